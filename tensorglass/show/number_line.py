"""A number between the two values of a type that are nearest to it."""

from bisect import bisect_right
from collections.abc import Hashable
from fractions import Fraction
from functools import cache
from math import floor

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas
from tensorglass.scene.labels import label
from toolkit.formats import FLOAT64, STRING, UNSIGNED, Format
from toolkit.ops.cast import cast, source_format

Number = int | float
MARKER = 12


def number_in(x: np.ndarray) -> Number:
    row = source_format("bits", x.dtype)
    if row is STRING and cast(x, STRING).item().strip().lower() in ("true", "false"):
        return int(cast(x, "bool"))
    return int(x[()]) if row.is_integer else float(cast(x, FLOAT64))


def exact(value: Number) -> str:
    return label(value, 17)


@cache
def _all_values(row: Format) -> list[float]:
    codes = np.arange(1 << row.bits, dtype=UNSIGNED[row.dtype.itemsize])
    values = cast(codes.view(row.dtype), FLOAT64)
    return (np.unique(values[np.isfinite(values)]) + 0.0).tolist()


def neighbours(value: Number, row: Format) -> tuple[Number, Number]:
    """The two values of the type that `value` lies between, or the last two if it is beyond."""
    if row.is_integer:
        lower = min(max(floor(value), int(row.lowest)), int(row.largest) - 1)
        return lower, lower + 1
    if row.bits <= 16:
        known = _all_values(row)
    else:
        near = cast(float(min(max(value, row.lowest), row.largest)), row)
        known = np.unique(np.nextafter(near, cast([row.lowest, near, row.largest], row))).tolist()
    place = min(max(bisect_right(known, value), 1), len(known) - 1)
    return known[place - 1], known[place]


def number_line(
    value: Number, stored: Number, row: Format, width: float, source: Hashable, target: Hashable,
    name: str = "", digits: int = 17,
) -> Canvas:  # fmt: skip
    """The value's marker has the key `source`, and that of the neighbour it went to, `target`."""
    lower, upper = neighbours(value, row)
    share = (Fraction(value) - Fraction(lower)) / (Fraction(upper) - Fraction(lower))
    near = min(max(share, Fraction(-1, 4)), Fraction(5, 4))
    left, right, y = 0.19 * width, 0.81 * width, 28.0
    canvas = Canvas()
    canvas.line([(0, y), (width, y)], theme.MUTED)
    if row.is_float or row.bits < 8:
        canvas.line([(width / 2, y - 6), (width / 2, y + 6)], theme.MUTED)
    for x, neighbour in ((left, lower), (right, upper)):
        chosen = neighbour == stored
        fill, key = (theme.ACCENT, target) if chosen else (theme.PAPER, None)
        canvas.add(Box(x - MARKER / 2, y - MARKER / 2, MARKER, MARKER, fill, theme.ACCENT, key))
        face = "bold" if chosen else "plain"
        text = label(neighbour, digits)
        canvas.text(x, y + 18, text, theme.SMALL, face=face, align=0.5, room=0.38 * width)
    x = left + float(near) * (right - left)
    canvas.add(Box(x - 3, y - 10, 6, 20, theme.ALARM, key=source))
    words = f"{name or exact(value)}{'' if near == share else ', further out'}"
    canvas.text(x, 8, words, theme.SMALL, theme.ALARM, "bold", align=x / width, room=width)
    return canvas
