"""Exact conversion between decimal digits and binary floats, by 128-bit powers of ten."""

import math
from functools import cache

import numpy as np

from toolkit.kernels.machine import i64, inlined, u64

LOWEST_POWER, HIGHEST_POWER = -350, 330  # beyond these, every float64 is zero or infinite
LAST_EXACT_POWER = 55  # 5**55 is the last to fit 128 bits
INFINITY64 = 0x7FF0_0000_0000_0000
LOG10_2, LOG10_THREE_QUARTERS = math.log10(2), math.log10(0.75)


@cache
def powers_of_ten() -> np.ndarray:
    """For each power: its top 128 bits as two words, then the binary exponent of the last bit."""
    words = []
    for power in range(LOWEST_POWER, HIGHEST_POWER + 1):
        scaled = (10 ** (power - LOWEST_POWER) << 1400) // 10**-LOWEST_POWER
        spare = scaled.bit_length() - 128
        words += [*divmod(scaled >> spare, 2**64), u64(spare - 1400)]
    return np.array(words, np.uint64)


@inlined
def multiply_wide(a: int, b: int) -> tuple[int, int]:
    """The high and low words of a 128-bit product."""
    half, mask = u64(32), u64(0xFFFF_FFFF)
    middle = (a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half)
    carry = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (carry >> half), u64(a * b)


@inlined
def times_power_of_ten(digits: int, power: int, powers: np.ndarray) -> tuple[int, int, bool]:
    """`digits * 10**power` as its top 64 bits, a binary exponent, and whether more bits follow."""
    exponent = 0
    while power < 0 and digits % u64(5) == 0:  # 0.5 is exact, though a tenth is not
        digits, power, exponent = digits // u64(5), power + 1, exponent - 1
    for step in range(6):
        shift = 32 >> step
        shift = shift if digits >> u64(64 - shift) == 0 else 0
        digits, exponent = digits << u64(shift), exponent - shift

    row = 3 * (power - LOWEST_POWER)
    high, middle = multiply_wide(digits, u64(powers[row]))
    carry, low = multiply_wide(digits, u64(powers[row + 1]))
    middle = u64(middle + carry)
    high += u64(middle < carry)
    exponent += i64(powers[row + 2]) + 128
    if high >> u64(63) == 0:
        high, middle = (high << u64(1)) | (middle >> u64(63)), u64(middle << u64(1))
        exponent -= 1
    return high, exponent, (middle | low) != 0 or not 0 <= power <= LAST_EXACT_POWER


@inlined
def round_to_float64(top: int, exponent: int, more: bool, to_odd: bool) -> tuple[int, bool]:
    """The float64 bits of what `times_power_of_ten` gave, and whether they are inexact."""
    field = exponent + 63 + 1023
    if field >= 2047:
        return INFINITY64 - i64(to_odd), True
    dropped = 11 + max(0, 1 - field)
    if dropped > 64:
        return i64(to_odd), True
    with_half = i64(top >> u64(dropped - 1))
    more = more or u64(top << u64(65 - dropped)) != 0
    bits = (with_half >> 1) + (max(field - 1, 0) << 52)
    half = with_half & 1
    inexact = more or half != 0
    return (bits | i64(inexact) if to_odd else bits + (half & (bits | i64(more)))), inexact


@inlined
def in_quarters(quarters: int, exponent: int, power: int, powers: np.ndarray) -> int:
    """`quarters * 2**exponent / 10**power`, rounded to odd so that comparisons stay exact."""
    top, scale, more = times_power_of_ten(u64(quarters), -power, powers)
    shift = -(scale + exponent)
    return i64(top >> u64(shift)) | i64(more or u64(top << u64(64 - shift)) != 0)


@inlined
def shortest_digits(
    field: int, mantissa: int, mantissa_bits: int, bias: int, powers: np.ndarray
) -> tuple[int, int]:
    """The fewest digits, and their power of ten, that read back as this positive float.

    This is Raffaello Giulietti's Schubfach method. Take the largest power of ten no wider than
    the span of numbers that read back. The span then holds a multiple of that power, and at
    most one multiple of the next.
    """
    whole = mantissa | (1 << mantissa_bits if field else 0)
    exponent = max(field, 1) - bias - mantissa_bits
    lopsided = mantissa == 0 and field > 1  # at a power of two, the neighbour below is nearer
    power = math.floor(exponent * LOG10_2 + (LOG10_THREE_QUARTERS if lopsided else 0.0))
    loses_ties = whole & 1
    low = in_quarters(4 * whole - (1 if lopsided else 2), exponent, power, powers) + loses_ties
    high = in_quarters(4 * whole + 2, exponent, power, powers) - loses_ties
    value = in_quarters(4 * whole, exponent, power, powers)

    below = value >> 2
    tens = below // 10
    if low <= 40 * tens:
        return tens, power + 1
    if 40 * tens + 40 <= high:
        return tens + 1, power + 1
    nearer_above = (value & 3) + (below & 1) > 2
    go_up = 4 * below < low or (nearer_above and 4 * below + 4 <= high)
    return below + i64(go_up), power
