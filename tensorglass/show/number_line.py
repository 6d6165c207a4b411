"""A number between the two values of a type that are nearest to it."""

from bisect import bisect_right
from collections.abc import Hashable
from fractions import Fraction
from functools import cache
from math import floor

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas
from tensorglass.scene.labels import FLOAT64_DIGITS, digits_apart, exact, label
from toolkit.formats import FLOAT64, STRING, UNSIGNED, Format
from toolkit.ops.cast import cast, source_format

Number = int | float
MARKER = 12
LOWER_AT, UPPER_AT = 0.19, 0.81  # shares of the line's width, which leave room beyond each
MOST_BEYOND = Fraction(1, 4)  # of the gap between the two; a value further out is drawn there
MOST_BITS_LISTED = 16  # up to here, all of a type's values make a short list


def number_in(x: np.ndarray) -> Number:
    """The one element of `x`, of any type, as a Python number."""
    fmt = source_format("bits", x.dtype)
    if fmt is STRING and cast(x, STRING).item().strip().lower() in ("true", "false"):
        return int(cast(x, "bool"))
    return int(x[()]) if fmt.is_integer else float(cast(x, FLOAT64))


def rounds_to_nearest(fmt: Format) -> bool:
    """A cast to an integer of 8 bits or more cuts the fraction off instead."""
    return fmt.is_float or fmt.bits < 8


@cache
def _all_values(fmt: Format) -> list[float]:
    codes = np.arange(1 << fmt.bits, dtype=UNSIGNED[fmt.dtype.itemsize])
    values = cast(codes.view(fmt.dtype), FLOAT64)
    return (np.unique(values[np.isfinite(values)]) + 0.0).tolist()  # -0 + 0 is 0


def neighbours(value: Number, fmt: Format) -> tuple[Number, Number]:
    """The two values of the type that `value` lies between, or the last two if it is beyond."""
    if fmt.is_integer:
        lower = min(max(floor(value), int(fmt.lowest)), int(fmt.largest) - 1)
        return lower, lower + 1
    if fmt.bits <= MOST_BITS_LISTED:
        known = _all_values(fmt)
    else:
        near = cast(float(min(max(value, fmt.lowest), fmt.largest)), fmt)
        toward = cast([fmt.lowest, near, fmt.largest], fmt)  # one down, itself, and one up
        known = np.unique(np.nextafter(near, toward)).tolist()
    place = min(max(bisect_right(known, value), 1), len(known) - 1)
    return known[place - 1], known[place]


def number_line(
    value: Number, stored: Number, fmt: Format, width: float, source: Hashable, target: Hashable,
    name: str = "", digits: int = FLOAT64_DIGITS,
) -> Canvas:  # fmt: skip
    """The value's marker has the key `source`, and that of the neighbour it went to, `target`."""
    lower, upper = neighbours(value, fmt)
    digits = digits_apart(lower, upper, digits)
    share = (Fraction(value) - Fraction(lower)) / (Fraction(upper) - Fraction(lower))
    near = min(max(share, -MOST_BEYOND), 1 + MOST_BEYOND)
    left, right, y = LOWER_AT * width, UPPER_AT * width, 28.0
    canvas = Canvas()
    canvas.line([(0, y), (width, y)], theme.MUTED)
    if rounds_to_nearest(fmt):  # a tick at the tie
        canvas.line([(width / 2, y - 6), (width / 2, y + 6)], theme.MUTED)
    for x, neighbour in ((left, lower), (right, upper)):
        chosen = neighbour == stored
        fill, key = (theme.ACCENT, target) if chosen else (theme.PAPER, None)
        canvas.add(Box(x - MARKER / 2, y - MARKER / 2, MARKER, MARKER, fill, theme.ACCENT, key))
        face = "bold" if chosen else "plain"
        text = label(neighbour, digits)
        canvas.text(x, y + 18, text, theme.SMALL, face=face, align=0.5, room=2 * left)
    x = left + float(near) * (right - left)
    canvas.add(Box(x - 3, y - 10, 6, 20, theme.ALARM, key=source))
    words = f"{name or exact(value)}{'' if near == share else ', further out'}"
    canvas.text(x, 8, words, theme.SMALL, theme.ALARM, "bold", align=x / width, room=width)
    return canvas
