"""What a cast does to one element. Each rule takes a bit pattern and returns a bit pattern.

These are plain functions. The CPU kernels and the CUDA kernels both compile this very text.
Every `if` only picks between two values, so that the CPU can do eight elements at a time.
"""

from typing import NamedTuple

import numpy as np

from toolkit.kernels.machine import (
    as_float32,
    as_float64,
    compiles_to,
    f32,
    f64,
    float32_bits,
    float64_bits,
    i32,
    i64,
    inlined,
    rint,
    u32,
    u64,
)

MAGNITUDE32 = 0x7FFF_FFFF
INFINITY32 = 0x7F80_0000
NAN32 = 0x7FC0_0000
LARGEST32 = (2 - 2.0**-23) * 2.0**127
NAN64 = 0x7FF8_0000_0000_0000


class Codec(NamedTuple):
    """A format and a cast's options as run-time numbers, so one kernel serves many formats."""

    bits: int
    signed: int
    mantissa_bits: int = 0
    bias: int = 0
    max_code: int = 0
    infinity_code: int = -1  # -1 if there is none
    nan_code: int = 0
    nan_sign: int = 0  # the sign bit, if NaN keeps its sign
    zero_sign: int = 0  # the sign bit, if there is a -0
    ceiling: int = 0  # the float32 that all larger values are treated as
    nan_above: int = 0  # every float32 beyond this one becomes NaN
    on_overflow: int = 0  # this and the rest are for e8m0 alone
    on_underflow: int = 0
    round_up_by: int = 0


@compiles_to(lambda row: Codec(
    row[0], row[1], row[2], row[3], row[4], row[5], row[6],
    row[7], row[8], row[9], row[10], row[11], row[12], row[13],
))  # fmt: skip
def as_codec(row: np.ndarray) -> Codec:
    """A codec from a row of int32, which is how a CPU kernel is handed one."""
    return Codec(*row.tolist())


# Floats of 16 bits or fewer


@inlined
def float32_to_bfloat16(bits: int, _: Codec) -> int:
    """bfloat16 is the top half of a float32. Round to nearest, with ties to even.

    Adding just under half a step carries into the top half if the rest was over half a step.
    Adding the top half's last bit too makes a tie carry only from an odd code.
    """
    top = i32(u32(bits) >> 16)
    rounded = u32(bits + 0x7FFF + (top & 1)) >> 16
    is_nan = i32(bits & MAGNITUDE32) > i32(INFINITY32)
    return i32(top & 0x8000 | 0x7FC0) if is_nan else i32(rounded)


@inlined
def bfloat16_to_float32(code: int, _: Codec) -> int:
    return i32(code << 16)


@inlined
def float32_to_small(bits: int, to: Codec) -> int:
    """Round a float32 to float16, or to any signed float of 8 bits or fewer.

    The hardware does the rounding. Add a power of two so large that its last bit is worth one
    step of the target: the sum is rounded to nearest, ties to even, and its low bits count steps.
    """
    magnitude = i32(bits & MAGNITUDE32)
    clamped = min(magnitude, to.ceiling)
    dropped = (23 - to.mantissa_bits) & 31
    smallest_normal = i32((128 - to.bias) << 23)  # below it, the steps get no finer
    octave = max(i32(clamped & INFINITY32), smallest_normal)
    large = i32(octave + (dropped << 23))
    steps = i32(float32_bits(as_float32(clamped) + as_float32(large)) - large)
    code = i32(steps + (u32(octave - smallest_normal) >> u32(dropped)))

    is_nan = magnitude > to.nan_above
    code = to.nan_code if is_nan else code
    sign = i32(i32(i32(bits) >> 31) & i32(1 << (to.bits - 1)))
    if not to.zero_sign:  # the same for every element, so the compiler asks only once
        sign = i32(0) if code == 0 else sign
    if not to.nan_sign:
        sign = i32(0) if is_nan else sign
    return i32(code | sign)


@inlined
def small_to_float32(code: int, of: Codec) -> int:
    """The way back. Every value of these types is exact in float32."""
    sign_first = i32(code << ((32 - of.bits) & 31))
    magnitude = i32(u32(sign_first & MAGNITUDE32) >> u32((32 - of.bits) & 31))
    bits = i32((magnitude << ((23 - of.mantissa_bits) & 31)) + ((127 - of.bias) << 23))

    step = as_float32((128 - of.bias - of.mantissa_bits) << 23)  # a subnormal counts these
    is_subnormal = magnitude < i32(1 << of.mantissa_bits)
    bits = float32_bits(f32(magnitude) * step) if is_subnormal else bits

    is_nan = (magnitude > of.max_code) | (sign_first == i32(of.nan_code << ((32 - of.bits) & 31)))
    bits = i32(NAN32) if is_nan & (of.nan_sign != 0) else bits
    bits = i32(INFINITY32) if magnitude == of.infinity_code else bits
    return i32(bits | (sign_first & ~MAGNITUDE32))


@inlined
def float32_to_float16(bits: int, to: Codec) -> int:
    """The general rule. A CPU that has one instruction for this uses it, for the same bits."""
    return float32_to_small(bits, to)


@inlined
def float32_to_e8m0(bits: int, to: Codec) -> int:
    """e8m0 is float32's exponent field alone: a power of two, with no sign and no zero."""
    magnitude = i32(bits & MAGNITUDE32)
    # 2**-127 is subnormal in float32. Spread its octave out to the width of the others.
    spread = i32((magnitude - 0x40_0000) * 2) if magnitude < 0x80_0000 else magnitude
    code = i32(i32(spread + to.round_up_by) >> 23)
    code = to.on_underflow if magnitude < 0x40_0000 else code
    code = to.on_overflow if magnitude > 0x7F00_0000 else code
    return to.nan_code if magnitude > INFINITY32 else code


@inlined
def e8m0_to_float32(code: int, of: Codec) -> int:
    return i32(NAN32) if code == of.nan_code else max(i32(code << 23), i32(0x40_0000))


# float32 and float64


@inlined
def float32_to_float64(bits: int, _: Codec) -> int:
    value = as_float32(bits)
    nan = NAN64 | (i64(bits) >> 31 << 63)  # devices disagree on a converted NaN's payload
    return float64_bits(f64(value)) if value == value else i64(nan)


@inlined
def float64_to_float32(bits: int, _: Codec) -> int:
    value = as_float64(bits)
    nan = NAN32 | (i64(bits) >> 63 << 31)
    return float32_bits(f32(value)) if value == value else i32(nan)


@inlined
def float64_to_odd_float32(bits: int, _: Codec) -> int:
    """Cut to 13 mantissa bits, and set the last if anything was lost. The result fits float32.

    Rounding to nearest twice can turn a near tie into a tie. A value "rounded to odd" is never
    a tie in a narrower type, so the next step gives what rounding once would have given.
    """
    sign = i32(i64(bits) >> 32) & ~MAGNITUDE32  # a GPU may drop a NaN's
    return i32(_rounded_to_odd(bits) | sign)


@inlined
def _rounded_to_odd(bits: int) -> int:
    lost = (1 << 39) - 1
    odd = as_float64((i64(bits) | ((i64(bits) & lost) + lost)) & ~lost)
    return float32_bits(f32(odd))


@inlined
def keep_finite(bits: int, _: Codec) -> int:
    """Clamp a finite float64 to float32's range, for a cast that treats infinity differently."""
    value = as_float64(bits)
    is_huge = (abs(value) > LARGEST32) & (abs(value) < np.inf)
    return float64_bits(LARGEST32 if value > 0 else -LARGEST32) if is_huge else i64(bits)


# From integers


@inlined
def integer_to_int64(bits: int, of: Codec) -> int:
    """Read the low bits of an integer of 32 bits or fewer, in two's complement if signed."""
    sign_bit = i64(of.signed) << (of.bits - 1)
    return ((i64(bits) & ((1 << of.bits) - 1)) ^ sign_bit) - sign_bit


@inlined
def keep_low_bits(bits: int, to: Codec) -> int:
    return i64(bits) & ((1 << to.bits) - 1)


@inlined
def int32_to_float32(bits: int, of: Codec) -> int:
    """For every integer type whose values fit int32."""
    sign_bit = i32(of.signed << (of.bits - 1))
    value = i32(i32(bits & i32((1 << of.bits) - 1)) ^ sign_bit)
    return float32_bits(f32(i32(value - sign_bit)))


@inlined
def int64_to_float32(bits: int, of: Codec) -> int:
    return float32_bits(f32(i64(bits)) if of.signed else f32(u64(bits)))


@inlined
def int64_to_float64(bits: int, of: Codec) -> int:
    return float64_bits(f64(i64(bits)) if of.signed else f64(u64(bits)))


@inlined
def int64_to_odd_float32(bits: int, of: Codec) -> int:
    value = i64(bits)
    # Past 2**53 the trip through float64 would round. Fold the low bits into one sticky bit.
    is_long = (value > 2**53) | (value < (-(2**53) if of.signed else 0))
    sticky = 0x800 if value & 0x7FF else 0
    value = (value & ~0x7FF) | sticky if is_long else value
    return float64_to_odd_float32(int64_to_float64(value, of), of)


# To integers and bool


@inlined
def float32_to_integer(bits: int, to: Codec) -> int:
    """Truncate to a type that fits int32. Out of range saturates, and NaN gives 0."""
    value = as_float32(bits)
    count = 1 << (to.bits - to.signed)
    lowest, too_big = f32(-count * to.signed), f32(count)
    inside = max(value, lowest) if value < too_big else f32(0)
    return i32(count - 1) if value >= too_big else i32(inside)


@inlined
def float64_to_integer(bits: int, to: Codec) -> int:
    value = as_float64(bits)
    too_big = as_float64((1023 + to.bits - to.signed) << 52)
    inside = max(value, -too_big * to.signed) if value < too_big else 0.0
    whole = i64(inside - 2.0**64 if inside >= 2.0**63 else inside)
    largest = i64(u64(-1) >> u64(64 - to.bits + to.signed))
    return largest if value >= too_big else whole


@inlined
def float32_to_tiny_integer(bits: int, to: Codec) -> int:
    """4-bit and 2-bit integers round, and then wrap. A huge float's low bits are all zero."""
    value = as_float32(bits)
    whole = i32(rint(value if abs(value) < f32(2**31) else f32(0)))
    return i32(whole & ((1 << to.bits) - 1))


@inlined
def float64_to_tiny_integer(bits: int, to: Codec) -> int:
    value = as_float64(bits)
    return keep_low_bits(i64(rint(value if abs(value) < 2.0**63 else 0.0)), to)


@inlined
def is_nonzero(bits: int, of: Codec) -> int:
    """A float's sign bit is ignored, so that -0 is false."""
    value_bits = of.bits - (1 if of.mantissa_bits else 0)
    return 1 if u64(bits) & (u64(-1) >> u64(64 - value_bits)) else 0


@inlined
def unchanged(bits: int, _: Codec) -> int:
    return bits
