"""The picture of one number: its bits, their arithmetic, and the neighbours it lay between."""

from fractions import Fraction
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, PlayStep, paragraph
from tensorglass.scene.grid import Axes
from tensorglass.scene.labels import label
from tensorglass.scene.picture import Picture
from tensorglass.show.casts import meaning
from tensorglass.show.number_line import Number, exact, neighbours, number_in, number_line
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError, refusal
from toolkit.formats import FORMATS, STRING, UNSIGNED, Format
from toolkit.ops.arrays import as_array
from toolkit.ops.cast import source_format
from toolkit.ops.report import FATES, cast_and_report


def bits(x: ArrayLike, to: object = None, **options: Any) -> Picture:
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
    value, stored = number_in(before), number_in(after)
    if row.kind != "bool" and isfinite(value) and fate != "undefined":
        drawing.below(_rounding(value, stored, row), 20)
    caption = f"{label(before[()], 17)} is stored as {exact(stored)}: {fate}, {meaning(fate, row)}."
    return Picture(f"{label(before[()], 17)} in {row.name}", drawing, caption, after)


def fields(row: Format) -> list[str]:
    """The field of each bit, highest first."""
    sign = ["sign"] if row.signed else []
    if not row.is_float:
        return sign + ["value"] * (row.bits - len(sign))
    return sign + ["exponent"] * row.exponent_bits + ["mantissa"] * row.mantissa_bits


def code_of(x: np.ndarray) -> int:
    return int(x.view(UNSIGNED[x.itemsize])) % 2 ** source_format("bits", x.dtype).bits


def from_code(code: int, row: Format) -> np.ndarray:
    return np.array(code, UNSIGNED[row.dtype.itemsize]).view(row.dtype)


def _boxes(code: int, row: Format) -> Canvas:
    """Each bit says what flipping it would give. In an explorer, a click does flip it."""
    canvas, names, across = Canvas(), fields(row), min(row.bits, 32)
    width = min(56, theme.ROOM / across)
    for place, name in enumerate(names):
        bit = row.bits - 1 - place
        x, y, key = place % across * width, place // across * 66, Key("bit", bit)
        canvas.add(Box(x, y, width - 2, 40, theme.BIT_FIELDS[name], key=key))
        canvas.text(
            x + width / 2 - 1, y + 20, str(code >> bit & 1), 20, face="code", align=0.5, key=key
        )
        flipped = exact(number_in(from_code(code ^ (1 << bit), row)))
        canvas.notes[key] = f"Bit {bit}, of the {name}, is {code >> bit & 1}. Flipped: {flipped}"
        canvas.presses[key] = str(bit)
    right = 0.0
    for name in dict.fromkeys(names):
        left = max(names.index(name) * width, right)
        right = canvas.text(left, 52, name, theme.SMALL, theme.MUTED) + 8
    return canvas


def _arithmetic(code: int, row: Format, after: np.ndarray) -> str:
    value = number_in(after)
    negative, magnitude = divmod(code, 1 << (row.bits - row.signed))
    if not row.is_float:
        weight = f"-{1 << (row.bits - 1)} (the sign bit) + " if negative else ""
        return f"{weight}{magnitude} (the value bits, in binary) = {value}"
    if not isfinite(value):
        return f"{row.name} keeps this pattern for {exact(value)}."
    exponent, mantissa = divmod(magnitude, 1 << row.mantissa_bits)
    if row.kind == "scale":
        return f"2^({exponent} - {row.bias}) = {exact(value)}"
    share = f"({min(exponent, 1)} + {mantissa}/{1 << row.mantissa_bits})"
    remark = "  (exponent 0 is subnormal: no leading 1)" if exponent == 0 else ""
    power = f"2^({max(exponent, 1)} - {row.bias})"
    return f"{'+-'[negative]}{share} * {power} = {exact(value)}{remark}"


def _rounding(value: Number, stored: Number, row: Format) -> Canvas:
    canvas = number_line(value, stored, row, theme.ROOM, Key("given"), Key("stored"))
    lower, upper = neighbours(value, row)
    for share, neighbour in ((0.19, lower), (0.81, upper)):
        end = {row.largest: "the largest", row.lowest: "the lowest"}.get(neighbour, "neighbour")
        style = (f"{end}: chosen", theme.ACCENT) if neighbour == stored else (end, theme.MUTED)
        canvas.text(share * theme.ROOM, 64, style[0], theme.SMALL, style[1], align=0.5)
    lines = ["a fraction is cut toward zero"]
    if row.is_float or row.bits < 8:
        tie = (Fraction(lower) + Fraction(upper)) / 2
        goes = "round_mode decides" if row.kind == "scale" else "goes to the even one"
        lines = [
            exact(float(tie)) if Fraction(float(tie)) == tie else "halfway",
            f"the tie: {goes}",
        ]
    for y, line in zip((46, 64), lines, strict=False):
        canvas.text(theme.ROOM / 2, y, line, theme.SMALL, theme.MUTED, align=0.5)
    canvas.notes[Key("given")] = words = f"{exact(value)} becomes {exact(stored)}"
    canvas.link(Key("given"), Key("stored"))
    if stored in (lower, upper) and stored != value:
        canvas.steps.append(PlayStep(words, [(Key("given"), Key("stored"))]))
    return canvas
