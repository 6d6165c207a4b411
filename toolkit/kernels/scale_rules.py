"""What quantising does to one block and to one element. The CPU and CUDA compile this very text.

All of the arithmetic is in float32, as ONNX has it. `f32` says so to plain Python.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from toolkit.kernels.machine import as_float32, f32, float32_bits, i32, inlined, u32
from toolkit.kernels.routes import Rule
from toolkit.kernels.rules import (
    INFINITY32,
    MAGNITUDE32,
    Codec,
    float32_to_integer,
    float32_to_small,
    small_to_float32,
)

TINIEST32, SMALLEST_NORMAL32 = 2.0**-149, 2.0**-126
MANTISSA32 = 0x7F_FFFF
SAFE_SCALE32 = (127 + 95) << 23  # the bits of 2^95: under it, not even an int32 can overflow


class Limits(NamedTuple):
    lowest: float  # of an element
    largest: float
    global_scale: float = 1.0  # every block's scale is multiplied by it


# A tensor as (outer, length, inner), where each run of `block` along the middle axis has a scale.
Layout = tuple[int, int, int]  # length, inner, block
Choose = Callable[[float, float, Limits, Codec], tuple[float, float]]
Apply = Callable[[float, float, float], float]


class Recipe(NamedTuple):
    """The rules that one kernel is compiled with."""

    read: Rule  # an element's bits to a float32's
    choose: Choose | None  # None: as given
    apply: Apply | None  # None: only measure
    write: Rule
    has_zeros: bool  # without zero points, only magnitudes are measured


# A block's range. Integer maxima vectorise where a float's would not, and they notice NaN.


@inlined
def widened(low: int, high: int, bits: int, keeps_sides: bool) -> tuple[int, int]:
    """Take in one more float32. As unsigned, the negative ones are the largest. Start from 0, 0."""
    if keeps_sides:
        return max(u32(low), u32(bits)), max(i32(high), i32(bits))
    return u32(low), max(i32(high), i32(bits & MAGNITUDE32))


@inlined
def ends(low: int, high: int) -> tuple[float, float]:
    """How far the range reaches below zero, and above it."""
    return as_float32(i32(low & MAGNITUDE32) if i32(low) < 0 else i32(0)), as_float32(high)


# From a block's range to its scale and zero point. Without one, `above` is the largest magnitude.


@inlined
def the_range(below: float, above: float, _: Limits, __: Codec) -> tuple[float, float]:
    return above, below


@inlined
def symmetric(below: float, above: float, of: Limits, _: Codec) -> tuple[float, float]:
    """The largest magnitude lands on the type's largest value."""
    return _ratio(above, of.largest), f32(0)


@inlined
def asymmetric(below: float, above: float, of: Limits, _: Codec) -> tuple[float, float]:
    """The range, which holds 0, is stretched over the whole type."""
    steps = f32(of.largest - of.lowest)
    scale = _ratio(f32(below + above), steps)
    scale = scale if scale < np.inf else f32(f32(below / steps) + f32(above / steps))
    return scale, min(_nearest(f32(of.lowest + f32(below / scale))), of.largest)


@inlined
def power_below(below: float, above: float, of: Limits, _: Codec) -> tuple[float, float]:
    """MX's own rule: line the exponents up. The top of the block's last octave is clipped."""
    octaves = (float32_bits(above) >> 23) - (float32_bits(of.largest) >> 23)
    return _power_of_two(octaves), f32(0)


@inlined
def power_above(below: float, above: float, of: Limits, _: Codec) -> tuple[float, float]:
    """The least power of two that clips nothing."""
    gap = float32_bits(above) - float32_bits(of.largest)
    return _power_of_two((gap + MANTISSA32) >> 23), f32(0)


@inlined
def small_float(below: float, above: float, of: Limits, kind: Codec) -> tuple[float, float]:
    """NVFP4's: a scale that is itself a small float, and not a subnormal one."""
    wanted = f32(f32(above / of.largest) / of.global_scale)
    bits = max(float32_bits(wanted), i32((128 - kind.bias) << 23))
    return as_float32(small_to_float32(float32_to_small(bits, kind), kind)), f32(0)


@inlined
def for_small_floats(below: float, above: float, of: Limits, kind: Codec) -> tuple[float, float]:
    """NVFP4's global scale: the largest block's scale lands on the largest value of its type."""
    largest_scale = as_float32(small_to_float32(kind.max_code, kind))
    wanted = max(f32(above / f32(largest_scale * of.largest)), f32(SMALLEST_NORMAL32))
    return wanted if above > 0 else f32(1), f32(0)


@inlined
def _ratio(size: float, limit: float) -> float:
    return max(f32(size / limit), f32(TINIEST32)) if size > 0 else f32(1)


@inlined
def _power_of_two(exponent: int) -> float:
    return as_float32(max(i32(min(exponent + 127, 254) << 23), i32(0x40_0000)))


@inlined
def settled(scale: float, below: float, above: float) -> float:
    """A block that holds NaN or infinity has no scale."""
    return scale if (below < np.inf) & (above < np.inf) else f32(np.nan)


# One element


@inlined
def divided(value: float, scale: float, _: float) -> float:
    return f32(value / scale)


@inlined
def divided_by_a_power_of_two(value: float, scale: float, _: float) -> float:
    """Its reciprocal is exact, and takes no division: the exponent is negated."""
    reciprocal = i32((254 << 23) - (float32_bits(scale) & INFINITY32))
    return f32(value * as_float32(max(reciprocal, i32(0x40_0000))))  # 2**-127 is subnormal


@inlined
def divided_and_rounded(value: float, scale: float, zero_point: float) -> float:
    return f32(_nearest(f32(value / scale)) + zero_point)


@inlined
def multiplied(value: float, scale: float, zero_point: float) -> float:
    """Saturating, since the step nearest to float32's largest value may lie just beyond it."""
    product = f32(f32(value - zero_point) * scale)
    if (float32_bits(scale) & MAGNITUDE32) < SAFE_SCALE32:  # asked once for the whole block
        return product
    bits = float32_bits(product)
    was_finite = (float32_bits(value) & MAGNITUDE32) < INFINITY32
    has_overflowed = was_finite & ((bits & MAGNITUDE32) == INFINITY32)
    return as_float32(i32(bits - 1)) if has_overflowed else product  # the code before infinity's


@inlined
def _nearest(value: float) -> float:
    """Ties to even: beside so large a number, a float32 has no room for a fraction."""
    large = f32(1.5 * 2**23)
    return f32(f32(value + large) - large)


@inlined
def saturated_integer(bits: int, to: Codec) -> int:
    return i32(float32_to_integer(bits, to) & ((1 << to.bits) - 1))


@inlined
def with_nan_of(bits: int, result: float) -> int:
    """The result's bits. Devices disagree on a NaN that arithmetic has touched, so keep the old."""
    return float32_bits(result) if result == result else i32(bits | 0x7FC0_0000)


@cache
def steps_of(recipe: Recipe) -> tuple[Callable, Callable, Callable]:
    """Measuring an element, choosing a scale, and converting an element."""
    read, rule, apply, write, has_zeros = recipe

    @inlined
    def measure(low: int, high: int, element: int, a: Codec) -> tuple[int, int]:
        return widened(low, high, read(int(element), a), has_zeros)

    @inlined
    def choose(low: int, high: int, limits: Limits, c: Codec) -> tuple[float, float]:
        below, above = ends(int(low), int(high))
        scale, zero = rule(below, above, limits, c)  # type: ignore[misc]
        return settled(scale, below, above), zero

    @inlined
    def convert(element: int, scale: float, zero: float, limits: Limits, a: Codec, b: Codec) -> int:
        bits, scale = read(int(element), a), f32(f32(scale) * limits.global_scale)
        result = apply(as_float32(bits), scale, f32(zero))  # type: ignore[misc]
        return write(with_nan_of(bits, result) if rule is None else float32_bits(result), b)

    return measure, choose, convert
