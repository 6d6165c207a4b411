import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import toolkit as tk
from tests.tensors import random_bits, same_bits, storages, stored, tensors


def lengths(pieces):
    return [len(piece) for piece in pieces]


@given(x=tensors(), storage=storages, data=st.data())
def test_cat_undoes_split(device, x, storage, data):
    assume(device == "cpu" or x.dtype.kind != "S")
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, x.shape[axis]), max_size=4)))
    given_tensor = stored(x, storage)
    before = given_tensor.tobytes()
    pieces = tk.split(given_tensor, at=cuts, axis=axis, device=device)
    assert type(pieces) is tuple
    for piece, want in zip(pieces, np.split(x, cuts, axis), strict=True):
        assert same_bits(piece, want) and piece.flags.c_contiguous
        assert not np.shares_memory(piece, given_tensor)
    pieces = [stored(piece, data.draw(storages)) for piece in pieces]
    assert same_bits(tk.cat(pieces, axis, device=device), x)
    assert given_tensor.tobytes() == before


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize(
    "sizes",
    [[1, 1], [1, 1, 1], [1] * 4, [1] * 8, [2, 2], [3, 1], [5, 0, 9, 17], [32, 32], [70, 300, 1]],
)
@pytest.mark.parametrize("size", [3_000_017, 27_000_017])
def test_large_tensors_with_short_runs(device, is_slow, dtype, sizes, size):
    rows = 35 + size % 5 if is_slow else size // sum(sizes) // int(dtype[1])
    x = random_bits((rows, sum(sizes)), dtype)
    pieces = tk.split(x, sizes=sizes, axis=1, device=device)
    for piece, want in zip(pieces, np.split(x, np.cumsum(sizes)[:-1], 1), strict=True):
        assert same_bits(piece, want)
    assert same_bits(tk.cat(pieces, 1, device=device), x)


@pytest.mark.parametrize("rows", [1, 3, 70, 3001])
def test_large_tensors_with_long_runs(rows):
    x = random_bits((rows, 40_000_003 // rows), "u1")
    pieces = tk.split(x, at=[7, 10_001], axis=1)
    assert same_bits(pieces[2], x[:, 10_001:])
    assert same_bits(tk.cat(pieces, 1), x)


@pytest.mark.parametrize(
    ("rule", "length", "parts", "want"),
    [
        ("onnx", 10, 4, [3, 3, 3, 1]), ("onnx", 6, 4, [2, 2, 2, 0]), ("onnx", 7, 3, [3, 3, 1]),
        ("balanced", 10, 4, [3, 3, 2, 2]), ("balanced", 5, 4, [2, 1, 1, 1]),
        ("balanced", 7, 3, [3, 2, 2]), ("chunk", 10, 4, [3, 3, 3, 1]), ("chunk", 6, 4, [2, 2, 2]),
        ("chunk", 5, 4, [2, 2, 1]), ("equal", 8, 4, [2, 2, 2, 2]), ("onnx", 0, 2, [0, 0]),
    ],
)  # fmt: skip
def test_rules(rule, length, parts, want):
    assert lengths(tk.split(np.arange(length), parts, rule=rule)) == want


def test_the_four_forms():
    assert lengths(tk.split(range(6), sizes=[4, 2])) == [4, 2]
    assert lengths(tk.split(range(6), at=[2, -1])) == [2, 3, 1]
    assert lengths(tk.split(range(7), every=3)) == [3, 3, 1]
    assert lengths(tk.split(range(7), sizes=np.array([0, 7]))) == [0, 7]


def test_layout_names_stored_axes():
    image = np.zeros((1, 4, 6, 3))
    assert tk.split(image, 3, axis="C", layout="NHWC")[0].shape == (1, 4, 6, 1)
    assert tk.split(image, 2, axis=1, layout="NHWC")[0].shape == (1, 2, 6, 3)
    assert tk.cat([image, image], "w", layout="nhwc").shape == (1, 4, 12, 3)


def test_views_share_memory():
    x = np.arange(6).reshape(2, 3)
    tk.split(x, 3, axis=1, copy=False)[1][:] = -1
    assert x.tolist() == [[0, -1, 2], [3, -1, 5]]


@pytest.mark.parametrize("dtype", ["U", "S", object, np.dtypes.StringDType()])
def test_text(dtype):
    x = np.array([["a", "bb" * 20], ["", "d"]], dtype)
    assert tk.cat(tk.split(x, 2, axis=1)[::-1], 1).tolist() == x[:, ::-1].tolist()


def test_text_of_different_widths_is_not_cut():
    assert tk.cat([["a"], ["long"]]).tolist() == ["a", "long"]


def test_out_that_overlaps_an_input(device):
    x = np.arange(12).reshape(3, 4)
    want = np.concatenate([x[:, 2:], x[:, :2]], 1)
    assert tk.cat([x[:, 2:], x[:, :2]], 1, out=x, device=device) is x
    assert same_bits(x, want)
    y = np.arange(6)
    tk.split(y, 2, out=[y[3:], y[:3]], device=device)
    assert y.tolist() == [3, 4, 5, 0, 1, 2]


def test_strided_out(device):
    out = np.zeros((4, 2), int)
    tk.cat([[1, 2], [3, 4]], out=out[:, 1], device=device)
    assert out.tolist() == [[0, 1], [0, 2], [0, 3], [0, 4]]


SIX = np.arange(6)
SAME = np.zeros(3, int)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"parts": 2, "every": 3}, "parts and every"),
        ({"parts": [4, 2]}, "sizes= or at="),
        ({"parts": 0}, "1 or more"),
        ({"parts": 2.0}, "whole number"),
        ({"parts": 5}, r"sizes=\[2, 1, 1, 1, 1\]"),
        ({"parts": 4, "rule": "equal"}, "multiple of 4"),
        ({"parts": 2, "rule": "numpy"}, "'balanced'"),
        ({"parts": 10**9}, "1,000,000 pieces"),
        ({"sizes": [2, 3]}, "add up to 5"),
        ({"sizes": [7, -1]}, "0 or more"),
        ({"at": [4, 2]}, "goes back from 4 to 2"),
        ({"at": [9]}, "outside"),
        ({"parts": 2, "axis": 1}, "no axis 1"),
        ({"parts": 2, "axis": "C"}, "no layout"),
        ({"parts": 2, "layout": "NC"}, "rank 1"),
        ({"parts": 2, "out": [SAME]}, "holds 1"),
        ({"parts": 2, "out": [SAME, SAME]}, "share memory"),
        ({"parts": 2, "out": [SAME, np.zeros(3)]}, r"out\[1\] is float64"),
        ({"parts": 2, "out": [SAME, SAME], "copy": False}, "Drop one"),
        ({"parts": 2, "device": "tpu"}, "'cpu'"),
    ],
)
def test_split_refusals(arguments, message):
    with pytest.raises(tk.ToolkitError, match=message):
        tk.split(SIX, **arguments)


def test_seven_into_five_is_refused_with_sizes_offered():
    with pytest.raises(tk.ToolkitError, match=r"sizes=\[2, 2, 1, 1, 1\]"):
        tk.split(range(7), 5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "empty"),
        (SIX, "one tensor"),
        ([1, 2], "0-d"),
        ([np.int64([16777217]), np.float32([0.5])], "input 1 is float32 but input 0 is int64"),
        ([np.int64([2**53 + 1]), []], "never promotes"),
        ([np.zeros((2, 3)), np.zeros((0, 5))], "differ on axis 1, and only axis 0"),
        ([np.zeros((2, 3)), np.zeros((2, 4))], "join on axis 1"),
        ([np.zeros((2, 3)), np.zeros(3)], "ranks"),
        ([[[1], [2, 3]]], "rectangular"),
        ([SIX, None], "input 1 is None"),
    ],
)
def test_cat_refusals(inputs, message):
    with pytest.raises(tk.ToolkitError, match=message):
        tk.cat(inputs)


def test_many_interleaved_outs_are_checked_without_trying_every_pair(monkeypatch):
    x, out, tried = random_bits((5, 300), "f4"), np.empty((5, 300), "f4"), []
    shares = np.shares_memory
    monkeypatch.setattr(np, "shares_memory", lambda *pair: tried.append(1) or shares(*pair))
    columns = [out[::-1, k : k + 1] for k in range(300)]
    tk.split(x, 300, axis=1, out=columns)
    assert same_bits(out[::-1], x) and not tried
    with pytest.raises(tk.ToolkitError, match=r"out\[7\] and out\[299\]"):
        tk.split(x, 300, axis=1, out=[*columns[:-1], out[:, 7:8]])
