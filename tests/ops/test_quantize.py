"""Quantising, against an oracle that goes element by element, and against other libraries."""

import math
import re
import tracemalloc
from fractions import Fraction

import gfloat
import numpy as np
import pytest
from gfloat import formats as known
from hypothesis import given, settings
from hypothesis import strategies as st

import toolkit as tk
from tests import exact
from tests.conftest import STAND_IN
from tests.tensors import same_bits
from toolkit.formats import BLOCK_FORMATS
from toolkit.ops.arrays import as_array

ELEMENTS = [n for n in exact.INTEGERS if n[-2:] not in ("32", "64")] + [
    n for n in exact.SMALL_FLOATS if n[:6] in ("float8", "float6", "float4") and "e8m0" not in n
]
MX = {
    "mxfp8_e4m3": known.format_info_mxfp8_e4m3, "mxfp8_e5m2": known.format_info_mxfp8_e5m2,
    "mxfp6_e2m3": known.format_info_mxfp6_e2m3, "mxfp6_e3m2": known.format_info_mxfp6_e3m2,
    "mxfp4": known.format_info_mxfp4_e2m1,
}  # fmt: skip


def weights(shape, seed=0):
    """Heavy tails, some exact ties, and a run of zeros."""
    random = np.random.default_rng(seed)
    x = random.standard_t(3, shape) * 2.0 ** random.integers(-12, 12)
    x = np.where(random.random(shape) < 0.3, random.integers(-24, 25, shape) / 4, x).astype("f4")
    x.reshape(-1)[: seed % 3 * 20] = 0
    return x


def f32(value):
    return exact.reference(value, "float32")


def quotient(a, b):
    return math.copysign(f32(Fraction(a) / Fraction(b)), a)


def oracle(values, to, global_scale=1.0, rule="floor", symmetric=None):
    """The scale, the zero point and the elements of one group, in rational arithmetic."""
    element = BLOCK_FORMATS[to].element.name if to in BLOCK_FORMATS else to
    is_integer = element in exact.INTEGERS
    low, high = exact.integer_range(to) if is_integer else (None, exact.ladder(element)[-2])
    top, zero = max(map(abs, values), default=0), 0
    if to in MX:
        power = math.frexp(top)[1] - math.frexp(high)[1] if top else -127
        power += rule == "ceil" and top > high * Fraction(2) ** power
        scale = 2.0 ** max(-127, min(power, 127))
    elif to == "nvfp4":
        scale = exact.reference(
            max(quotient(quotient(top, 6), global_scale), 2.0**-6), "float8_e4m3fn"
        )
    elif low == 0 or symmetric is False:
        below, above = -min(0, *values, 0), max(0, *values, 0)
        scale = quotient(f32(Fraction(below) + Fraction(above)), high - low) if top else 1.0
        zero = min(round(f32(low + Fraction(quotient(below, scale)))), high)
    else:
        scale = quotient(top, high) if top else 1.0
    ratios = [quotient(value, f32(Fraction(scale) * Fraction(global_scale))) for value in values]
    if is_integer:
        return scale, zero, [max(low, min(round(ratio) + zero, high)) for ratio in ratios]
    return scale, zero, [exact.reference(ratio, element) for ratio in ratios]


def assert_exact(x, to, device="cpu", **how):
    q = tk.quantize(x, to, device=device, **how)
    back, x = tk.dequantize(q, device=device), tk.cast(x, "float32")
    whole = 1.0 if q.global_scale is None else float(q.global_scale)
    assert to != "nvfp4" or whole == (quotient(float(abs(x).max(initial=0)), 448 * 6) or 1)
    assert q.values.shape == back.shape == x.shape
    for index in np.ndindex(q.scale.shape):
        if q.block:
            run = slice(index[q.axis] * q.block, (index[q.axis] + 1) * q.block)
            group = (*index[: q.axis], run, *index[q.axis + 1 :])
        else:
            group = (*[slice(None)] * (q.axis or 0), *index, ...)
        scale, zero, values = oracle(
            x[group].ravel().tolist(), to, whole, how.get("scale_rule"), how.get("symmetric")
        )
        assert (float(q.scale[index]), 0 if q.zero_point is None else int(q.zero_point[index])) == (
            scale,
            zero,
        )
        assert all(map(exact.same, exact.values_of(q.values[group]), values)), (index, values)
        step = Fraction(f32(Fraction(scale) * Fraction(whole)))
        assert back[group].ravel().tolist() == [f32((Fraction(v) - zero) * step) for v in values]


@pytest.mark.parametrize("to", [*ELEMENTS, *BLOCK_FORMATS])
def test_every_type_against_the_oracle(device, to):
    assert_exact(weights((3, 37), 2), to, device, **({} if to in BLOCK_FORMATS else {"axis": 0}))


@settings(max_examples=15 if STAND_IN else 60)  # there, most examples compile kernels of their own
@given(
    shape=st.lists(st.integers(0, 7), max_size=4),
    to=st.sampled_from(["int8", "uint4", "mxfp4", "nvfp4"]),
    data=st.data(),
)
def test_every_grouping(device, shape, to, data):
    shape = shape or [1] * (to in BLOCK_FORMATS)
    how = {}
    if shape:
        how["axis"] = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
        how["block"] = data.draw(st.none() | st.integers(1, 8))
    assert_exact(weights(shape, data.draw(st.integers(0, 99))), to, device, **how)


@pytest.mark.parametrize("to", ["int8", "float8_e4m3fn", "mxfp4", "mxfp8_e5m2"])
@pytest.mark.parametrize("size", [0, 1e-37, 3e38])
def test_the_ends_of_float32(device, to, size):
    how = {"scale_rule": "ceil"} if size < 1 and to in MX else {}
    x = np.float32([0.9 * size, -0.3 * size, 0])
    assert_exact(x, to, device, **how)


@pytest.mark.parametrize("to", ["int8", "uint8", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("x", [[1e-45, 0], [3e38, -3e38]])
def test_a_scale_is_never_zero_or_infinite(to, x):
    back = tk.dequantize(tk.quantize(np.float32(x), to))
    assert np.allclose(back, x, rtol=0.2, atol=2e-45)


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float64", ">f4", "int64", "uint32", "bool"]
)
def test_other_sources(dtype):
    assert_exact(
        tk.cast(abs(weights((5, 9))), np.dtype(dtype)).astype(dtype).T,
        "int8",
        axis=1,
        symmetric=False,
    )


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((700, 900), None), ((700, 900), 0), ((700, 900), 1), ((9, 70, 900), 1), ((3, 70_000), 0)],
)
def test_groups_that_are_measured_in_parts(device, is_slow, shape, axis):
    x = weights([min(n, 300) if n == max(shape) else 2 for n in shape] if is_slow else shape)
    others = tuple(k for k in range(x.ndim) if k != axis)
    scale = abs(x).max(others, keepdims=True) / np.float32(127)
    q = tk.quantize(x, "int8", axis=axis, device=device)
    assert same_bits(q.scale, scale.squeeze()) and same_bits(
        q.values, np.rint(x / scale).astype("i1")
    )
    assert same_bits(tk.dequantize(q, "bf16", device=device), tk.cast(q.values * scale, "bf16"))


@pytest.mark.parametrize(
    ("to", "width"),
    [("mxfp4", 1024), ("mxfp4", 1000), ("nvfp4", 1000), ("nvfp4", 1024), ("mxfp8_e5m2", 1024)],
)
def test_a_large_tensors_own_kernel_gives_a_small_ones_bits(to, width):
    x = weights((300, width))
    x[:, 0] = abs(x).max()  # so that each part has the same global scale
    q, parts = tk.quantize(x, to), [tk.quantize(part, to) for part in np.split(x, 3)]
    for read in (lambda q: q.values, lambda q: q.scale, tk.dequantize):
        assert same_bits(read(q), np.concatenate([*map(read, parts)]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_global_scale_counts_by_its_value(device, dtype):
    x = weights((2, 16))
    q = tk.quantize(x, "nvfp4", global_scale=tk.cast(2, dtype), device=device)
    wanted = tk.quantize(x, "nvfp4", global_scale=2)
    assert same_bits(q.values, wanted.values) and same_bits(q.scale, wanted.scale)
    assert same_bits(tk.dequantize(q, device=device), tk.dequantize(wanted))


def test_given_scales_saturate_and_keep_nan(device):
    x = np.float32([2.5, 3.5, 1e30, -np.inf, np.nan, -np.nan])
    assert tk.quantize(x, "int4", scale=1, zero_point=1, device=device).values.tolist() == [
        3,
        5,
        7,
        -8,
        0,
        0,
    ]
    q = tk.quantize(x, "e5m2", scale=2.0, device=device)
    assert same_bits(q.values, tk.cast(np.where(x == x, x / 2, x), "e5m2"))
    assert same_bits(tk.dequantize(q, device=device)[4:], x[4:])


@pytest.mark.gpu
def test_values_stay_on_the_device():
    from numba import cuda

    x = weights((2, 40))
    q = tk.quantize(cuda.to_device(x), "nvfp4")
    back = tk.dequantize(q)
    assert not isinstance(q.values, np.ndarray) and not isinstance(back, np.ndarray)
    assert same_bits(as_array("test", back), tk.dequantize(tk.quantize(x, "nvfp4")))


@pytest.mark.parametrize("to", MX)
def test_against_gfloat(to):
    x = weights((6, 32), 1)
    wanted = [
        gfloat.quantize_block(MX[to], row.astype(float), gfloat.compute_scale_amax) for row in x
    ]
    assert np.array_equal(tk.dequantize(tk.quantize(x, to)), wanted)


@pytest.mark.parametrize("rule", ["floor", "ceil"])
def test_against_torchao(rule):
    torch, mx = (
        pytest.importorskip("torch"),
        pytest.importorskip("torchao.prototype.mx_formats.mx_tensor"),
    )
    mode = {"floor": mx.ScaleCalculationMode.FLOOR, "ceil": mx.ScaleCalculationMode.RCEIL}[rule]
    x = weights((64, 128))
    for to, dtype in (("mxfp4", torch.float4_e2m1fn_x2), ("mxfp8_e4m3", torch.float8_e4m3fn)):
        scales, values = mx.to_mx(torch.from_numpy(x), dtype, 32, mode)
        q = tk.quantize(torch.from_numpy(x), to, scale_rule=rule)
        assert np.array_equal(tk.pack(q.values), values.view(torch.uint8).ravel())
        assert np.array_equal(q.scale.view("u1"), scales.view(torch.uint8))


def test_bits_per_value():
    x = np.ones((64, 128), np.float32)
    assert [tk.quantize(x, to).bits_per_value for to in ("mxfp4", "mxfp6_e3m2")] == [4.25, 6.25]
    assert tk.quantize(x, "nvfp4").bits_per_value == 4.5 + 32 / x.size
    assert tk.quantize(x, "uint4", block=64).bits_per_value == 4 + 36 / 64
    assert tk.quantize(x[:0], "int8").bits_per_value == 8


@pytest.mark.parametrize(
    "how", [{"to": "mxfp4"}, {"to": "nvfp4"}, {"to": "int8", "axis": 0}, {"to": "uint8", "axis": 1}]
)
def test_there_is_no_full_size_temporary(how):
    x = np.ones((1024, 1024), np.float32)
    tk.quantize(x, **how)
    tracemalloc.start()
    tk.quantize(x, **how)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - x.size < 0.2 * x.nbytes


X = np.ones((4, 70), np.float32)


@pytest.mark.parametrize(
    ("to", "how", "message"),
    [
        *[
            ("int8", {"scale": bad}, r"above zero, in shape \(\)")
            for bad in (0, -1, np.nan, np.inf, 1e-60)
        ],
        ("int8", {"scale": [1, 0, 1, 1], "axis": 0}, r"scale\[1\] is 0.*\(4,\)"),
        ("int8", {"scale": np.ones(4), "axis": 1}, r"in shape \(70,\)"),
        *[
            ("int8", {"scale": tk.cast([1, bad, 2, 1], t), "axis": 0}, r"scale\[1\]")
            for t, bad in (("e8m0", np.nan), ("e4m3fnuz", np.nan), ("f16", -0.0), ("bf16", -1))
        ],
        ("int8", {"scale": np.ones(4)}, "which axis="),
        ("mxfp4", {"scale": np.ones((4, 2))}, r"in shape \(4, 3\)"),
        ("mxfp4", {"scale": np.full((4, 3), 0.3)}, r"not a float8_e8m0fnu.*\(4, 3\)"),
        ("uint4", {"scale": 1, "zero_point": 16}, "from 0 to 15"),
        ("e4m3", {"scale": 1, "zero_point": 1}, "Give zeros"),
        ("int8", {"zero_point": 1}, "without its scale"),
        ("uint8", {"symmetric": True}, "needs a zero point"),
        ("mxfp4", {"symmetric": False}, "has no zero point"),
        ("int8", {"scale_rule": "ceil"}, "MX formats alone"),
        ("int8", {"block": 0}, "1 or more"),
        ("int8", {"axis": 2}, "no axis 2"),
        ("float16", {}, "use tk.cast"),
        ("mxfp8", {}, "'mxfp8_e4m3'.* or .*'mxfp8_e5m2'"),
    ],
)
def test_refusals(to, how, message):
    with pytest.raises(tk.ToolkitError, match=message):
        tk.quantize(X, to, **how)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("how", [{"to": "mxfp4"}, {"to": "nvfp4"}, {"to": "uint8", "axis": 1}])
def test_no_scale_is_worked_out_from_nan_or_infinity(device, bad, how):
    x = np.ones((3, 5))
    x[2, 1] = bad
    with pytest.raises(tk.ToolkitError, match=r"index \(2, 1\)"):
        tk.quantize(x, device=device, **how)


@pytest.mark.parametrize("to", ["int3", "q4_0", "fp8", "flot16", "mxpf4", 999])
def test_an_unknown_type_is_offered_only_those_that_work(to):
    with pytest.raises(tk.ToolkitError) as caught:
        tk.quantize([1.0], to)
    offered = caught.value.mend.removeprefix("Choose one of ").rstrip(".").split(", ")
    for name in offered + re.findall(r"mean '(\w+)'", caught.value.cause):
        assert tk.quantize([0.0], name).values.shape == (1,)
    assert to == "fp8" or "mxfp4" in offered


def test_cast_points_here():
    with pytest.raises(tk.ToolkitError, match=r"tk.quantize\(x, 'mxfp4'\)"):
        tk.cast(X, "MXFP4")


def test_stored_scales_may_be_negative_or_zero(device):
    q = tk.Quantized(tk.cast([[1, -8], [3, 7]], "int4"), np.float16([-0.5, 0]), axis=0)
    assert tk.dequantize(q, device=device).tolist() == [[-0.5, 4], [0, 0]]
    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(tk.ToolkitError, match=r"scale\[1\].*Give finite numbers, in"):
            tk.Quantized(q.values, [-1, bad], axis=0)


def test_scales_that_are_still_bytes_are_refused():
    values, scales = tk.cast(np.ones(32), "fp4"), np.uint8([128])
    with pytest.raises(tk.ToolkitError, match=r"tk.bitcast\(scale, 'e8m0'\)"):
        tk.Quantized(values, scales, block=32)
    with pytest.raises(tk.ToolkitError, match=r"tk.bitcast\(scale, 'e8m0'\)"):
        tk.quantize(np.ones(32), "mxfp4", scale=scales)


def test_the_last_e8m0_scale_makes_its_block_nan(device):
    q = tk.Quantized(
        tk.cast([0, 1, 2, 3], "fp4"), tk.bitcast(np.uint8([255, 128]), "e8m0"), block=2
    )
    assert np.array_equal(tk.dequantize(q, device=device), [np.nan, np.nan, 4, 6], equal_nan=True)


@pytest.mark.parametrize("shape", [(7, 9), (2, 6, 8), (1, 1), (0, 5)])
def test_a_scale_for_each_tile(device, shape):
    values = tk.cast(weights(shape), "int8")
    tiles = (*shape[:-2], -(-shape[-2] // 3), -(-shape[-1] // 4))
    scales, zeros = weights(tiles, 3), np.random.default_rng(0).integers(-9, 9, tiles)
    q = tk.Quantized(values, scales, zeros, block=(3, 4))

    def spread(x):
        return x.repeat(3, -2).repeat(4, -1)[..., : shape[-2], : shape[-1]].astype("f4")

    wanted = (values - spread(zeros)) * spread(scales)
    assert np.array_equal(tk.dequantize(q, device=device), wanted)
    assert "each 3 by 4 tile" in repr(q)


def test_tiles_are_offered_and_checked():
    values = np.ones((4, 4), np.int8)
    with pytest.raises(tk.ToolkitError, match=r"block=\(rows, columns\)"):
        tk.Quantized(values, np.ones((2, 2)), block=2)
    with pytest.raises(tk.ToolkitError, match="last two axes"):
        tk.Quantized(values, np.ones((2, 2)), axis=0, block=(2, 2))


def test_torch_pairs_of_float4():
    torch = pytest.importorskip("torch")
    q = tk.quantize(weights((3, 64)), "mxfp4")
    pairs = torch.from_numpy(tk.pack(q.values)).view(3, 32).view(torch.float4_e2m1fn_x2)
    scales = torch.from_numpy(q.scale.view("u1")).view(torch.float8_e8m0fnu)
    assert same_bits(tk.dequantize(tk.Quantized(pairs, scales, block=32)), tk.dequantize(q))
    assert same_bits(tk.unpack(pairs, "fp4", (3, 64)), q.values)


def test_the_division_is_in_float32_whatever_the_scale():
    assert tk.quantize(np.float16([5.44921875]), "int8", scale=np.float16(0.1)).values == 55


def test_nvfp4_takes_its_global_scale():
    x = weights((3, 32))
    q = tk.quantize(x, "nvfp4")
    for how in ({"scale": q.scale}, {}):
        again = tk.quantize(x, "nvfp4", global_scale=q.global_scale, **how)
        assert same_bits(tk.dequantize(again), tk.dequantize(q))
    assert tk.quantize([3.0], "nvfp4", global_scale=0.25).scale.tolist() == [2]
    with pytest.raises(tk.ToolkitError, match="Give global_scale="):
        tk.quantize(x, "nvfp4", scale=q.scale)
    with pytest.warns(UserWarning, match="taken as 1"):
        assert tk.quantize([3.0], "nvfp4", scale=[2]).values.tolist() == [1.5]
    with pytest.raises(tk.ToolkitError, match="nvfp4 alone"):
        tk.quantize(x, "mxfp4", global_scale=1)


@pytest.mark.parametrize(
    "how",
    [{"to": to} for to in ("int8", "uint8", "nvfp4")] + [{"to": "mxfp4", "scale_rule": "ceil"}],
)
def test_the_largest_float32_comes_back_finite(device, how):
    x = np.finfo(np.float32).max * np.float32([-1, 0, 1])
    back = tk.dequantize(tk.quantize(x, **how), device=device)
    assert np.allclose(back, x, rtol=0.01)


def test_a_stored_infinity_stays_infinite(device):
    q = tk.Quantized(np.float32([np.inf, -np.inf]).astype(tk.cast(0, "e5m2").dtype), 0.5)
    assert tk.dequantize(q, device=device).tolist() == [np.inf, -np.inf]


def test_an_operation_on_a_quantized_tensor_says_to_dequantise():
    q = tk.quantize(X, "int8")
    for call in (lambda: tk.cat([q, q]), lambda: tk.split(q, 2), lambda: tk.cast(q, "float16")):
        with pytest.raises(tk.ToolkitError, match="Dequantise first"):
            call()
