"""The picture of one number: its bits, their arithmetic, and the neighbours it lay between."""

from bisect import bisect_right
from fractions import Fraction
from functools import cache
from math import floor, isfinite
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, refusal
from toolkit.formats import FLOAT64, FORMATS, STRING, UNSIGNED, Format
from toolkit.ops.arrays import as_array
from toolkit.ops.cast import cast, source_format
from toolkit.ops.report import FATES, cast_and_report
from toolkit.scene import theme
from toolkit.scene.canvas import Box, Canvas, paragraph
from toolkit.scene.grid import Axes
from toolkit.scene.labels import label
from toolkit.scene.picture import Picture
from toolkit.show.casts import meaning
from toolkit.show.tensors import refused

Number = int | float


def bits(x: Any, to: Any = None, **options: Any) -> Picture:
    """Draw how the one number `x` is stored in the type `to`, or else in its own type."""
    before = as_array("show.bits", x)
    if before.size != 1:
        raise refusal(
            "show.bits", f"x has shape {before.shape}.", "Pick one element, or use tk.show.cast."
        )
    before = before.reshape(())
    try:
        after, report = cast_and_report(before, before.dtype if to is None else to, **options)
        if (row := FORMATS[report.target]) is STRING:
            raise refusal("show.bits", "a string has no bit fields.", "Give a numeric type as to.")
    except ToolkitError as error:
        return refused("cast", [before], error, Axes())
    code, fate = code_of(after), FATES[report.fates[()]]
    drawing = _boxes(code, row).below(paragraph(_arithmetic(code, row, after), face="code"), 12)
    value, stored = _number(before), _number(after)
    if row.kind != "bool" and isfinite(value) and fate != "undefined":
        drawing.below(_number_line(value, stored, row), 20)
    caption = (
        f"{label(before[()], 17)} is stored as {_exact(stored)}: {fate}, {meaning(fate, row)}."
    )
    return Picture(f"{label(before[()], 17)} in {row.name}", drawing, caption, after)


def fields(row: Format) -> list[str]:
    """The field of each bit, highest first."""
    if not row.is_float:
        return ["sign"] * row.signed + ["value"] * (row.bits - row.signed)
    return (
        ["sign"] * row.signed + ["exponent"] * row.exponent_bits + ["mantissa"] * row.mantissa_bits
    )


def code_of(x: np.ndarray) -> int:
    return int(x.view(UNSIGNED[x.itemsize])) % 2 ** source_format("bits", x.dtype).bits


def from_code(code: int, row: Format) -> np.ndarray:
    return np.array(code, UNSIGNED[row.dtype.itemsize]).view(row.dtype)


def _number(x: np.ndarray) -> Number:
    row = source_format("bits", x.dtype)
    if row is STRING and x.item().strip().lower() in ("true", "false"):
        return int(cast(x, "bool"))
    return int(x[()]) if row.is_integer else float(cast(x, FLOAT64))


def _exact(value: Number) -> str:
    return label(value, 17)


def _boxes(code: int, row: Format) -> Canvas:
    canvas, names = Canvas(), fields(row)
    width = min(44, theme.ROOM / row.bits)
    for place, (bit, name) in enumerate(zip(f"{code:0{row.bits}b}", names, strict=True)):
        canvas.add(Box(place * width, 0, width - 2, 40, theme.BIT_FIELDS[name]))
        canvas.text((place + 0.5) * width - 1, 20, bit, min(20, width), face="code", align=0.5)
    right = 0.0
    for name in dict.fromkeys(names):
        left = max(names.index(name) * width, right)
        right = canvas.text(left, 52, name, theme.SMALL, theme.MUTED) + 8
    return canvas


def _arithmetic(code: int, row: Format, after: np.ndarray) -> str:
    value = _number(after)
    negative, magnitude = divmod(code, 1 << (row.bits - row.signed))
    if not row.is_float:
        weight = f"-{1 << (row.bits - 1)} (the sign bit) + " * negative
        return f"{weight}{magnitude} (the value bits, in binary) = {value}"
    if not isfinite(value):
        return f"{row.name} keeps this pattern for {_exact(value)}."
    exponent, mantissa = divmod(magnitude, 1 << row.mantissa_bits)
    if row.kind == "scale":
        return f"2^({exponent} - {row.bias}) = {_exact(value)}"
    share = f"({min(exponent, 1)} + {mantissa}/{1 << row.mantissa_bits})"
    remark = "  (exponent 0 is subnormal: no leading 1)" * (exponent == 0)
    power = f"2^({max(exponent, 1)} - {row.bias})"
    return f"{'+-'[negative]}{share} * {power} = {_exact(value)}{remark}"


@cache
def _all_values(row: Format) -> np.ndarray:
    codes = np.arange(1 << row.bits, dtype=UNSIGNED[row.dtype.itemsize])
    values = cast(codes.view(row.dtype), FLOAT64)
    return np.unique(values[np.isfinite(values)]) + 0.0


def _neighbours(value: Number, row: Format) -> tuple[Number, Number]:
    """The two values of the type that `value` lies between, or the last two if it is beyond."""
    if row.is_integer:
        lower = min(max(floor(value), int(row.lowest)), int(row.largest) - 1)
        return lower, lower + 1
    if row.bits <= 16:
        known = _all_values(row)
    else:
        near = cast(float(min(max(value, row.lowest), row.largest)), row)
        known = np.unique(np.nextafter(near, cast([row.lowest, near, row.largest], row)))
    place = min(max(bisect_right(known, value, key=float), 1), len(known) - 1)
    return float(known[place - 1]), float(known[place])


def _number_line(value: Number, stored: Number, row: Format) -> Canvas:
    lower, upper = _neighbours(value, row)
    share = (Fraction(value) - Fraction(lower)) / (Fraction(upper) - Fraction(lower))
    left, right, y = 130.0, theme.ROOM - 130.0, 46.0
    canvas = Canvas()
    canvas.line([(0, y), (theme.ROOM, y)], theme.MUTED)
    for x, neighbour in ((left, lower), (right, upper)):
        chosen = neighbour == stored
        canvas.add(Box(x - 7, y - 7, 14, 14, theme.ACCENT if chosen else theme.PAPER, theme.ACCENT))
        canvas.text(x, y + 22, _exact(neighbour), face="bold" if chosen else "plain", align=0.5)
        end = {row.largest: "the largest", row.lowest: "the lowest"}.get(neighbour, "neighbour")
        remark = f"{end}: chosen" if chosen else end
        canvas.text(
            x, y + 41, remark, theme.SMALL, theme.ACCENT if chosen else theme.MUTED, align=0.5
        )
    middle = (left + right) / 2
    if row.is_float or row.bits < 8:
        canvas.line([(middle, y - 7), (middle, y + 7)], theme.MUTED)
        tie = (Fraction(lower) + Fraction(upper)) / 2
        text = _exact(float(tie)) if Fraction(float(tie)) == tie else "halfway"
        canvas.text(middle, y + 22, text, theme.SMALL, theme.MUTED, align=0.5)
        goes = "round_mode decides" if row.kind == "scale" else "goes to the even one"
        canvas.text(middle, y + 41, f"the tie: {goes}", theme.SMALL, theme.MUTED, align=0.5)
    else:
        canvas.text(
            middle, y + 22, "a fraction is cut toward zero", theme.SMALL, theme.MUTED, align=0.5
        )
    near = min(max(share, Fraction(-1, 4)), Fraction(5, 4))
    x = left + float(near) * (right - left)
    canvas.line(
        [(x, y - 24), (x, y - 9), (x - 4, y - 15), (x, y - 9), (x + 4, y - 15)], theme.ALARM, 2
    )
    far = "" if near == share else ", further out"
    align = min(max(float(near), 0.0), 1.0) if far else 0.5
    canvas.text(x, y - 36, _exact(value) + far, colour=theme.ALARM, face="bold", align=align)
    return canvas
