"""Writes numbers as ASCII text in plain notation, with a space after each."""

import numpy as np
from numba import njit

from toolkit.kernels.cache import cached
from toolkit.kernels.machine import i64, inlined, u64
from toolkit.kernels.rules import as_codec
from toolkit.kernels.text.decimals import shortest_digits

MINUS, POINT, ZERO, SPACE = b"-.0 "
INF, NAN = (int.from_bytes(word) for word in (b"INF", b"NaN"))
LONGEST_TEXT = 350  # the smallest float64 takes 327 characters


@inlined
def write_decimal(text: np.ndarray, at: int, digits: int, power: int) -> int:
    """Write `digits * 10**power`, and return where it ends."""
    ten = u64(10)
    while power < 0 and digits % ten == 0:
        digits, power = digits // ten, power + 1
    length, rest = 1, digits // ten
    while rest != 0:
        length, rest = length + 1, rest // ten
    decimals = max(-power, 0)
    digits_end = at + max(length, decimals + 1) + i64(decimals > 0)
    point = digits_end - decimals - 1 if decimals else -1
    for place in range(digits_end - 1, at - 1, -1):
        if place == point:
            text[place] = POINT
        else:
            text[place] = ZERO + i64(digits % ten)
            digits //= ten
    for place in range(digits_end, digits_end + power):
        text[place] = ZERO
    return digits_end + max(power, 0)


@cached
@njit(nogil=True, error_model="numpy")
def print_all(values: np.ndarray, codec: np.ndarray, powers: np.ndarray, text: np.ndarray) -> int:
    """`values` are the bits of 64-bit integers or of IEEE floats. Returns the length written."""
    of = as_codec(codec)
    top_field = (1 << (of.bits - 1 - of.mantissa_bits)) - 1
    at = 0
    for index in range(len(values)):
        bits = i64(values[index])
        negative = of.signed & (bits >> (of.bits - 1))
        digits, power, word = u64(-bits if negative else bits), 0, 0
        if of.mantissa_bits:
            field = (bits >> of.mantissa_bits) & top_field
            mantissa = bits & ((1 << of.mantissa_bits) - 1)
            digits = u64(0)
            if field == top_field:
                word = NAN if mantissa else INF
            elif field or mantissa:
                found, power = shortest_digits(
                    field, mantissa, i64(of.mantissa_bits), top_field >> 1, powers
                )
                digits = u64(found)
        text[at] = MINUS
        at += i64(negative != 0 and word != NAN)
        if word:
            text[at], text[at + 1], text[at + 2] = word >> 16, (word >> 8) & 255, word & 255
            at += 3
        else:
            at = write_decimal(text, at, digits, power)
        text[at] = SPACE
        at += 1
    return at
