import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene.canvas import Box, Key
from tests.show.readable import assert_readable, texts

X = np.float32([[0.3, -0.5, 0.1, 9, -0.7, 0.4], [0.3, -0.5, 0.1, 0.8, 0.02, -0.04]])
WEIGHT = tk.samples.weights()["hidden.weight"]


@pytest.mark.parametrize(
    ("x", "to", "how"),
    [
        (X, "int4", {"block": 4}), (X, "nvfp4", {}), (X, "uint16", {"axis": 0}), (0 * X, "mxfp4", {}), (X[:0], "int8", {}),
        (np.float32(3), "int8", {}), (X * np.float32(3e37), "mxfp8_e5m2", {}), (X * np.float32(1e-40), "int8", {}),
        (np.float32([1, np.nan, np.inf]), "e4m3", {"scale": 0.5}), (np.full(200, np.nan, "f4"), "int8", {"scale": 1}),
        (WEIGHT, "mxfp4", {}), (WEIGHT.ravel(), "int8", {}), (np.tile(WEIGHT, (9, 2, 9)), "int4", {"axis": 0}),
        (WEIGHT[:2].reshape(2, 2, 2, 3, 4), "int2", {"block": 1}), (X, "float16", {}), (X, "int8", {"axes": 0}),
    ],
)  # fmt: skip
def test_any_tensor_is_drawn_with_the_real_result(x, to, how):
    picture = tk.show.quantize(x, to, **how)
    assert_readable(picture)
    assert bool(picture.error) == (to == "float16" or "axes" in how)
    if not picture.error:
        assert picture.result.values.tobytes() == tk.quantize(x, to, **how).values.tobytes()


def test_a_block_shares_its_colour_with_its_scale_and_the_outlier_is_named():
    picture = tk.show.quantize(X, "int4", block=4)
    fills = {mark.key: mark.fill for mark in picture.drawing.marks if isinstance(mark, Box)}
    assert [fills[Key("x", (1, k))] for k in (0, 3, 4)] == [
        fills[Key("scale", k)] for k in (2, 2, 3)
    ]
    assert "outlier x[0, 3], 9" in picture.caption and "lose 100.0%" in picture.caption
    assert texts(picture).count("▼0") == 3 and "x[0, 0:4]" in texts(picture)
    assert "stored as 7" in picture.drawing.notes[Key("x", (1, 3))]
    assert "outlier" not in tk.show.quantize(X[1, :4], "int4").caption


def test_floor_clips_and_ceil_does_not():
    floor, ceil = (
        texts(tk.show.quantize([7.5, 1], "mxfp4", scale_rule=rule)) for rule in ("floor", "ceil")
    )
    assert "▲6" in floor and "8" in ceil and "clipped to the grid's end" not in ceil


def test_the_schemes_are_measured_on_this_tensor():
    spoilt = WEIGHT.copy()
    spoilt[40, 7] = 50
    picture = tk.show.quantize(spoilt, "int8")
    error = np.linalg.norm(tk.dequantize(tk.quantize(spoilt, "nvfp4")) - spoilt) / np.linalg.norm(
        spoilt
    )
    assert f"an error of {error:.2%}" in picture.drawing.notes[Key("scheme", "nvfp4")]
    assert "nvfp4" not in texts(tk.show.quantize(spoilt, compare=False))
