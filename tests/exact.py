"""An independent reference for Cast, in rational arithmetic. It shares nothing with the kernels.

A float format here is just the sorted list of its values, which gfloat supplies. Rounding is a
search for the nearer neighbour.
"""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import cache

import gfloat
import ml_dtypes  # noqa: F401
import numpy as np
from gfloat import formats as known


def _fnuz(name, precision, bias):
    return gfloat.FormatInfo(
        name, 8, precision, bias=bias, is_signed=True, domain=gfloat.Domain.Finite,
        has_nz=False, num_high_nans=0, has_subnormals=True, is_twos_complement=False,
    )  # fmt: skip


SMALL_FLOATS = {
    "float16": known.format_info_binary16,
    "bfloat16": known.format_info_bfloat16,
    "float8_e4m3fn": known.format_info_ocp_e4m3,
    "float8_e4m3fnuz": _fnuz("e4m3fnuz", 4, 8),
    "float8_e5m2": known.format_info_ocp_e5m2,
    "float8_e5m2fnuz": _fnuz("e5m2fnuz", 3, 16),
    "float8_e8m0fnu": known.format_info_ocp_e8m0,
    "float6_e2m3fn": known.format_info_ocp_e2m3,
    "float6_e3m2fn": known.format_info_ocp_e3m2,
    "float4_e2m1fn": known.format_info_ocp_e2m1,
}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
NUMERIC = ["bool", *INTEGERS, "float32", "float64", *SMALL_FLOATS]


@cache
def integer_range(name):
    bits = int(name.split("int")[1])
    return (0, 2**bits - 1) if name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


@cache
def every_value(name):
    info = SMALL_FLOATS[name]
    return [gfloat.decode_float(info, code).fval for code in range(2**info.k)]


@cache
def ladder(name):
    """Every finite value from zero up, and the one that would come next."""
    steps = sorted({abs(value) for value in every_value(name) if math.isfinite(value)})
    return [*steps, 2 * steps[-1] - steps[-2]]


@cache
def midpoints(name):
    steps = ladder(name)
    return [(low + high) / 2 for low, high in zip(steps, steps[1:], strict=False)]  # noqa: RUF007


def values_of(array):
    """Python numbers, which compare exactly across int, float and Fraction."""
    name = array.dtype.name
    if name in SMALL_FLOATS:
        table = every_value(name)
        return [table[code] for code in array.view(f"u{array.itemsize}").ravel().tolist()]
    return [int(v) if name == "bool" else v for v in array.ravel().tolist()]


def is_negative(value):
    return math.copysign(1, value) < 0 if isinstance(value, float) else value < 0


def _to_small_float(value, name, saturate, opset):
    sign = -1.0 if is_negative(value) else 1.0
    steps, fnuz = ladder(name), name.endswith("fnuz")
    always_saturates = name[:6] in ("float6", "float4")
    if value != value:
        return steps[-2] if always_saturates else math.nan
    rung = bisect_left(midpoints(name), abs(value))
    if rung % 2 and rung < len(steps) - 1 and midpoints(name)[rung] == abs(value):
        rung += 1
    if rung < len(steps) - 1:
        return 0.0 if fnuz and rung == 0 else sign * steps[rung]
    if fnuz and abs(value) == math.inf and opset is not None and opset < 24:
        return math.nan
    if always_saturates or (saturate and name.startswith("float8")):
        return sign * steps[-2]
    return sign * math.inf if name in ("float16", "bfloat16", "float8_e5m2") else math.nan


def _to_e8m0(value, saturate, round_mode):
    size = abs(value)
    if value != value:
        return math.nan
    if not 2.0**-127 <= size <= 2.0**127:
        return (2.0**127 if size > 1 else 2.0**-127) if saturate else math.nan
    below = 2.0 ** (math.frexp(size)[1] - 1)
    below = below / 2 if below > size else below
    up = {"up": size > below, "down": False, "nearest": size >= 1.5 * below}[round_mode]
    return 2 * below if up else below


def _to_wide_float(value, name):
    if value != value or value == 0 or abs(value) == math.inf:
        return float(value)
    digits, lowest, highest = (24, -149, 128) if name == "float32" else (53, -1074, 1024)
    size = abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent += size >= Fraction(2) ** exponent
    step = Fraction(2) ** max(exponent - digits, lowest)
    nearest = round(size / step) * step
    return (-1 if value < 0 else 1) * (math.inf if nearest >= 2**highest else float(nearest))


def _to_integer(value, name):
    low, high = integer_range(name)
    if isinstance(value, float):
        if high > 15:
            return 0 if value != value else int(max(low, min(value, high)))
        value = round(value) if math.isfinite(value) else 0
    return (value - low) % (high - low + 1) + low


def reference(value, name, saturate=True, round_mode="up", opset=None):
    if name == "bool":
        return int(value != 0)
    if name in INTEGERS:
        return _to_integer(value, name)
    if name == "float8_e8m0fnu":
        return _to_e8m0(value, saturate, round_mode)
    if name in SMALL_FLOATS:
        return _to_small_float(value, name, saturate, opset)
    return _to_wide_float(value, name)


def same(got, want):
    if want != want:
        return got != got
    return got == want and (want != 0 or is_negative(got) == is_negative(want))


@cache
def hard_inputs(name):
    """Every bit pattern up to 16 bits. For wider types, every target's ties and limits."""
    dtype = np.dtype(name)
    if name == "bool":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        is_float = name in SMALL_FLOATS
        count = len(every_value(name)) if is_float else 2 ** int(name.split("int")[1])
        return np.arange(count, dtype=f"u{dtype.itemsize}").view(dtype)

    points = {2.0**k * m for k in range(-152, 130) for m in (1, 1.5, 1 + 2**-24, 1 + 3 * 2**-24)}
    points |= {k / 2 for k in range(70)} | {2.0**k - 0.5 for k in (7, 8, 15, 16, 31, 32)}
    points |= {2.0**128 - 2.0**103, 2.0**128 - 2.0**104}
    for small in SMALL_FLOATS:
        for rungs in (ladder(small), midpoints(small)):
            points.update(rungs[:: 1 if len(rungs) < 300 else 61], rungs[:4], rungs[-4:])
    noise = np.frombuffer(np.random.default_rng(7).bytes(1000 * dtype.itemsize), dtype)
    if name in INTEGERS:
        whole = {int(point) for point in points} | {
            2**k + m * 2 ** (k - 53) for k in range(53, 64) for m in (1, 3)
        }
        low, high = integer_range(name)
        near = {sign * n + step for n in whole for sign in (1, -1) for step in (-1, 0, 1)}
        return np.concatenate([np.array(sorted(n for n in near if low <= n <= high), dtype), noise])
    with np.errstate(over="ignore"):
        bits = np.array([*sorted(points), math.inf]).astype(dtype).view(f"u{dtype.itemsize}")
    near = np.concatenate([bits - 1, bits, bits + 1]).view(dtype)
    return np.concatenate([near, -near, noise])
