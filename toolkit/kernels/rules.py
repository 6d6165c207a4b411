"""What a cast does to one element. Each rule takes a bit pattern and returns a bit pattern.

These are plain functions. The CPU loops and the CUDA kernels both compile this very text.
Every `if` only picks between two values, so that the CPU can do eight elements at a time.
"""

from typing import NamedTuple

from toolkit.kernels.machine import (
    as_float32,
    as_float64,
    f32,
    f64,
    float32_bits,
    float64_bits,
    i32,
    i64,
    rint,
    u64,
)

MAGNITUDE32 = 0x7FFF_FFFF
INFINITY32 = 0x7F80_0000
NAN32 = 0x7FC0_0000
NAN64 = 0x7FF8_0000_0000_0000


class Codec(NamedTuple):
    """A format and a cast's options as run-time numbers, so one kernel serves many formats."""

    bits: int
    signed: int
    mantissa_bits: int = 0
    bias: int = 0
    max_code: int = 0
    infinity_code: int = 0  # 0 if there is none
    nan_code: int = 0
    nan_sign: int = 0  # the sign bit, if NaN keeps its sign
    zero_sign: int = 0  # the sign bit, if there is a -0
    on_overflow: int = 0
    on_infinity: int = 0
    on_underflow: int = 0  # this and the next are for e8m0 alone
    round_up_by: int = 0


# Floats of 16 bits or fewer


def shift_and_round(value: int, shift: int) -> int:
    """Drop the low `shift` bits, rounding to nearest and ties to even.

    >>> [shift_and_round(quarters, 2) for quarters in (5, 6, 7, 10)]  # 1.25, 1.5, 1.75, 2.5
    [1, 2, 2, 2]
    """
    is_odd = i32(value >> (shift & 31)) & 1
    just_under_half = i32(MAGNITUDE32 >> ((32 - shift) & 31))
    return i32(i32(value + just_under_half + is_odd) >> (shift & 31))


def float32_to_small(bits: int, to: Codec) -> int:
    """Round a float32 to any signed float of 16 bits or fewer."""
    magnitude = i32(bits & MAGNITUDE32)
    finite = min(magnitude, i32(INFINITY32))

    # Below the target's smallest normal number, each step down loses one more bit.
    smallest_normal = i32(128 - to.bias)
    exponent = max(min(i32(finite >> 23), smallest_normal), i32(1))
    dropped = min(i32(23 - to.mantissa_bits + smallest_normal - exponent), i32(25))
    # Exponent and mantissa are rounded as one number: a carry moves up into the exponent.
    code = shift_and_round(i32(finite - ((exponent - 1) << 23)), dropped)

    sign = i32(i32(bits) >> 31) & i32(1 << (to.bits - 1))
    sign = i32(sign & to.zero_sign) if code == 0 else i32(sign)
    code = to.on_overflow if code > to.max_code else code
    code = to.on_infinity if magnitude == INFINITY32 else code
    nan = i32(to.nan_code | (sign & to.nan_sign))
    return nan if magnitude > INFINITY32 else i32(code | sign)


def small_to_float32(code: int, of: Codec) -> int:
    """Widen a signed float of 16 bits or fewer. Every one of them is exact in float32."""
    sign_bit = i32(1 << (of.bits - 1))
    sign = i32(code & sign_bit)
    magnitude = i32(code & (sign_bit - 1))
    bits = i32((magnitude << ((23 - of.mantissa_bits) & 31)) + ((127 - of.bias) << 23))

    # A subnormal counts steps of one size. bfloat16's are float32's own, and are right already.
    step = as_float32(max(128 - of.bias - of.mantissa_bits, 1) << 23)
    subnormals = i32(0 if of.bias == 127 else 1 << of.mantissa_bits)
    bits = float32_bits(f32(magnitude) * step) if magnitude < subnormals else bits

    special = i32(INFINITY32) if magnitude == of.infinity_code else i32(NAN32)
    bits = special if magnitude > of.max_code else bits
    is_fnuz_nan = (magnitude == 0) & (sign > of.zero_sign)
    return i32((i32(NAN32) if is_fnuz_nan else bits) | (sign << ((32 - of.bits) & 31)))


def float32_to_e8m0(bits: int, to: Codec) -> int:
    """e8m0 is float32's exponent field alone: a power of two, with no sign and no zero."""
    magnitude = i32(bits & MAGNITUDE32)
    # 2**-127 is subnormal in float32. Spread its octave out to the width of the others.
    spread = i32((magnitude - 0x40_0000) * 2) if magnitude < 0x80_0000 else magnitude
    code = i32(i32(spread + to.round_up_by) >> 23)
    code = to.on_underflow if magnitude < 0x40_0000 else code
    code = to.on_overflow if magnitude > 0x7F00_0000 else code
    return to.nan_code if magnitude > INFINITY32 else code


def e8m0_to_float32(code: int, of: Codec) -> int:
    return i32(NAN32) if code == of.nan_code else max(i32(code << 23), i32(0x40_0000))


# float32 and float64


def float32_to_float64(bits: int, _: Codec) -> int:
    value = as_float32(bits)
    nan = NAN64 | (i64(bits) >> 31 << 63)  # devices disagree on a converted NaN's payload
    return float64_bits(f64(value)) if value == value else i64(nan)


def float64_to_float32(bits: int, _: Codec) -> int:
    value = as_float64(bits)
    nan = NAN32 | (i64(bits) >> 63 << 31)
    return float32_bits(f32(value)) if value == value else i32(nan)


def float64_to_odd_float32(bits: int, of: Codec) -> int:
    """Cut to float32, and set the last bit if anything was lost.

    Rounding to nearest twice can turn a near tie into a tie. A value "rounded to odd" is never
    a tie in a narrower type, so the next step gives what rounding once would have given.
    """
    nearest = float64_to_float32(bits, of)
    before, after = abs(as_float64(bits)), abs(f64(as_float32(nearest)))
    toward_zero = i32(nearest - 1) if after > before else nearest
    return i32(toward_zero | 1) if after != before else nearest


# From integers


def integer_to_int64(bits: int, of: Codec) -> int:
    """Read the low bits of an integer of 32 bits or fewer, in two's complement if signed."""
    sign_bit = i64(of.signed) << (of.bits - 1)
    return ((i64(bits) & ((1 << of.bits) - 1)) ^ sign_bit) - sign_bit


def keep_low_bits(bits: int, to: Codec) -> int:
    return i64(bits) & ((1 << to.bits) - 1)


def int32_to_float32(bits: int, of: Codec) -> int:
    """For every integer type whose values fit int32."""
    return float32_bits(f32(i32(integer_to_int64(bits, of))))


def int64_to_float32(bits: int, of: Codec) -> int:
    return float32_bits(f32(i64(bits)) if of.signed else f32(u64(bits)))


def int64_to_float64(bits: int, of: Codec) -> int:
    return float64_bits(f64(i64(bits)) if of.signed else f64(u64(bits)))


def int64_to_odd_float32(bits: int, of: Codec) -> int:
    value = i64(bits)
    # Past 2**53 the trip through float64 would round. Fold the low bits into one sticky bit.
    is_long = (value > 2**53) | (value < (-(2**53) if of.signed else 0))
    sticky = 0x800 if value & 0x7FF else 0
    value = (value & ~0x7FF) | sticky if is_long else value
    return float64_to_odd_float32(int64_to_float64(value, of), of)


# To integers and bool


def float32_to_integer(bits: int, to: Codec) -> int:
    """Truncate to a type that fits int32. Out of range saturates, and NaN gives 0."""
    value = as_float32(bits)
    count = 1 << (to.bits - to.signed)
    lowest, too_big = f32(-count * to.signed), f32(count)
    inside = max(value, lowest) if value < too_big else f32(0)
    return i32(count - 1) if value >= too_big else i32(inside)


def float64_to_integer(bits: int, to: Codec) -> int:
    value = as_float64(bits)
    too_big = as_float64((1023 + to.bits - to.signed) << 52)
    inside = max(value, -too_big * to.signed) if value < too_big else 0.0
    whole = i64(inside - 2.0**64 if inside >= 2.0**63 else inside)
    largest = i64(u64(-1) >> u64(64 - to.bits + to.signed))
    return largest if value >= too_big else whole


def float32_to_tiny_integer(bits: int, to: Codec) -> int:
    """4-bit and 2-bit integers round, and then wrap. A huge float's low bits are all zero."""
    value = as_float32(bits)
    return i32(rint(value if abs(value) < f32(2**31) else f32(0))) & i32((1 << to.bits) - 1)


def float64_to_tiny_integer(bits: int, to: Codec) -> int:
    value = as_float64(bits)
    return keep_low_bits(i64(rint(value if abs(value) < 2.0**63 else 0.0)), to)


def is_nonzero(bits: int, of: Codec) -> int:
    """A float's sign bit is ignored, so that -0 is false."""
    value_bits = of.bits - (1 if of.mantissa_bits else 0)
    return 1 if u64(bits) & (u64(-1) >> u64(64 - value_bits)) else 0


def unchanged(bits: int, _: Codec) -> int:
    return bits
