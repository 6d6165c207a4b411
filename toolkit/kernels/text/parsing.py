"""Reads numbers from ASCII text. The grammar of a number lives here alone."""

import numpy as np
from numba import njit

from toolkit.kernels.cache import cached
from toolkit.kernels.machine import i64, inlined, u64
from toolkit.kernels.rules import NAN64
from toolkit.kernels.text.decimals import (
    HIGHEST_POWER,
    INFINITY64,
    LOWEST_POWER,
    round_to_float64,
    times_power_of_ten,
)

# What to make of the text.
NEAREST_FLOAT, ODD_FLOAT, INTEGER, TRUTH = range(4)
# How it went. TOO_CLOSE has more digits than the kernel keeps, and they decide the rounding.
EXACT, INEXACT, TOO_CLOSE, NOT_A_NUMBER, DOES_NOT_FIT = range(5)

PLUS, MINUS, POINT, ZERO, LETTER_E = b"+-.0e"
INF, INFINITY, NAN, TRUE, FALSE = map(int.from_bytes, b"inf infinity nan true false".split())
LOWER_CASE = 0x20
NEARLY_FULL = (2**64 - 1) // 10  # one more digit fits if it is 5 or less
HUGE_EXPONENT = 10**15  # no text is long enough for its digits to offset this


@inlined
def is_space(code: int) -> bool:
    return code == 32 or 9 <= code <= 13


@inlined
def read_word(text: np.ndarray, start: int, stop: int) -> int:
    """Up to eight letters as one number, in lower case."""
    word = 0
    for at in range(start, min(stop, start + 8)):
        word = (word << 8) | i64(text[at]) | LOWER_CASE
    return word if stop - start <= 8 else 0


@inlined
def read_decimal(text: np.ndarray, at: int, stop: int) -> tuple[bool, int, int, bool, bool]:
    """Is it a number; its digits and power of ten; were digits dropped; were any of them not 0."""
    digits, power, seen, after_point, full, lost = u64(0), 0, False, 0, False, False
    while at < stop:
        digit = u64(i64(text[at]) - ZERO)
        if digit <= u64(9):
            seen = True
            full = full or digits + u64(digit > u64(5)) > u64(NEARLY_FULL)
            if full:
                power, lost = power + 1 - after_point, lost or digit != 0
            else:
                digits, power = digits * u64(10) + digit, power - after_point
        elif text[at] == POINT and not after_point:
            after_point = 1
        else:
            break
        at += 1
    if at + 1 < stop and text[at] | LOWER_CASE == LETTER_E:
        sign = text[at + 1]
        at += 2 if (sign == PLUS or sign == MINUS) and at + 2 < stop else 1
        exponent = 0
        while at < stop and ZERO <= text[at] <= ZERO + 9:
            exponent = min(exponent * 10 + i64(text[at]) - ZERO, HUGE_EXPONENT)
            at += 1
        power += -exponent if sign == MINUS else exponent
    return seen and at == stop, digits, power, full, lost


@inlined
def to_float(digits: int, power: int, lost: bool, odd: bool, powers: np.ndarray) -> tuple[int, int]:
    """The float64 bits of `digits * 10**power`, and how it went."""
    within = max(LOWEST_POWER, min(power, HIGHEST_POWER))
    top, exponent, more = times_power_of_ten(digits, within, powers)
    bits, inexact = round_to_float64(top, exponent, more or lost, odd)
    # Lost digits add under 16 to `top`, which matters only if that carries into the kept bits.
    if lost and power == within and i64(top) & 0x3FF >= 0x3F0:
        return bits, TOO_CLOSE
    return bits, INEXACT if inexact else EXACT


@inlined
def to_integer(digits: int, power: int, full: bool, lost: bool, limit: int) -> tuple[int, int]:
    """`digits * 10**power` with its fraction cut off, if that is within `limit`."""
    while power < 0 and digits != 0:
        digits, power, lost = digits // u64(10), power + 1, lost or digits % u64(10) != 0
    while power > 0 and not full and digits <= u64(NEARLY_FULL):
        digits, power = digits * u64(10), power - 1
    if power > 0 or digits > limit:
        return 0, DOES_NOT_FIT
    return i64(digits), INEXACT if lost else EXACT


@inlined
def parse_one(
    text: np.ndarray, start: int, stop: int, wanted: int, limits: np.ndarray, powers: np.ndarray
) -> tuple[int, int]:
    """One text's result, as the bits of an int64 or a float64, and how it went."""
    while start < stop and is_space(text[start]):
        start += 1
    while start < stop and is_space(text[stop - 1]):
        stop -= 1
    negative = i64(start < stop and text[start] == MINUS)
    signed = negative | i64(start < stop and text[start] == PLUS)
    is_number, digits, power, full, lost = read_decimal(text, start + signed, stop)

    if not is_number:
        word = read_word(text, start + signed, stop)
        if wanted == TRUTH and not signed and (word == TRUE or word == FALSE):
            return i64(word == TRUE), EXACT
        if word != INF and word != INFINITY and word != NAN:
            return 0, NOT_A_NUMBER
        if wanted == INTEGER:
            return 0, DOES_NOT_FIT
        bits, status = NAN64 if word == NAN else INFINITY64, EXACT
    elif digits == 0:
        bits, status = 0, EXACT
    elif wanted == INTEGER:
        bits, status = to_integer(digits, power, full, lost, u64(limits[negative]))
    else:
        bits, status = to_float(digits, power, lost, wanted != NEAREST_FLOAT, powers)

    if wanted == TRUTH:
        return i64(bits != 0), EXACT if bits == 0 or bits == 1023 << 52 else INEXACT
    if wanted == INTEGER:
        return i64(-bits if negative else bits), status
    return bits | i64(negative << 63), status


@cached
@njit(nogil=True, error_model="numpy")
def parse_all(
    text: np.ndarray,
    width: int,
    wanted: int,
    limits: np.ndarray,
    powers: np.ndarray,
    results: np.ndarray,
    statuses: np.ndarray,
) -> None:
    """Texts are padded with zero bytes to `width`, or each ends in one if `width` is 0."""
    start = 0
    for index in range(len(results)):
        stop = start + width
        if width:
            while stop > start and text[stop - 1] == 0:
                stop -= 1
        else:
            while text[stop] != 0:
                stop += 1
        results[index], statuses[index] = parse_one(text, start, stop, wanted, limits, powers)
        start = start + width if width else stop + 1
