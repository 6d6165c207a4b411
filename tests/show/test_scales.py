import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene.canvas import Box, Key
from tensorglass.show.round_trip import RoundTrip
from tensorglass.show.schemes import measured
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
    assert "▲ clipped to the grid's end" in floor
    assert "▲6" in floor and "8" in ceil and not any("clipped" in text for text in ceil)


def test_the_schemes_are_measured_on_this_tensor():
    spoilt = WEIGHT.copy()
    spoilt[40, 7] = 50
    picture = tk.show.quantize(spoilt, "int8")
    error = np.linalg.norm(tk.dequantize(tk.quantize(spoilt, "nvfp4")) - spoilt) / np.linalg.norm(
        spoilt
    )
    assert f"an error of {error:.1%}" in picture.drawing.notes[Key("scheme", "nvfp4")]
    assert "nvfp4" not in texts(tk.show.quantize(spoilt, compare=False))


def test_the_best_of_each_size_is_marked_named_and_beaten_by_none_as_small():
    x = np.random.default_rng(0).standard_t(4, (16, 256)).astype(np.float32)
    picture = tk.show.quantize(x, "int4", axis=0)
    schemes = measured(RoundTrip(x, "int4", {"axis": 0}))
    assert {"int4 in blocks of 32", "int4 in blocks of 128", "fp8 per channel"} <= {
        scheme.name for scheme in schemes
    }
    for scheme in schemes:
        made = eval(scheme.call)
        back = tk.dequantize(made) if isinstance(made, tk.Quantized) else tk.cast(made, "float32")
        assert scheme.loss == pytest.approx(np.linalg.norm(back - x) / np.linalg.norm(x), 1e-4)
        rivals = [other.loss for other in schemes if other.bits < int(scheme.bits) + 1]
        assert (f"{scheme.name} (" in picture.caption) == (scheme.loss == min(rivals))
    assert texts(picture).count("★") == picture.caption.count("%)") >= 3
    assert "this: int4 per channel" in texts(picture) and picture.canvas.height < 700


def test_a_convs_short_blocks_are_said_and_full_ones_are_tried():
    weight = np.random.default_rng(0).standard_normal((8, 64, 3, 3), np.float32)
    picture = tk.show.quantize(weight, "mxfp4")
    assert "a block holds only 3, not 32. Try axis=1." in picture.caption
    assert "axis=1): 4.25 bits" in picture.drawing.notes[Key("scheme", "mxfp4 on axis 1")]
    assert "short" not in tk.show.quantize(weight, "mxfp4", axis=1).caption
    assert "Try" not in tk.show.quantize(weight[:, :1], "mxfp4").caption


@pytest.mark.parametrize("x", [None, WEIGHT, WEIGHT.reshape(4, 48, 4, 4)])
def test_a_click_chooses_that_very_scheme(x):
    explorer = tk.explore.quantize(x, "int4", symmetric=False)
    for key, press in explorer.picture.drawing.presses.items():
        explorer.schemes.children[int(press)].click()
        assert f"this: {key.at}" in texts(explorer.picture)
