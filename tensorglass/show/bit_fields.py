"""The picture of one number: its bits, their arithmetic, and the neighbours it lay between."""

from fractions import Fraction
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, PlayStep, paragraph
from tensorglass.scene.grid import Axes
from tensorglass.scene.labels import exact
from tensorglass.scene.picture import Picture
from tensorglass.show.conversion import UNRELATED, meaning
from tensorglass.show.number_line import (
    LOWER_AT,
    UPPER_AT,
    Number,
    neighbours,
    number_in,
    number_line,
    rounds_to_nearest,
)
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError, refusal
from toolkit.formats import FORMATS, STRING, UNSIGNED, Format
from toolkit.ops.arrays import as_array
from toolkit.ops.cast import source_format
from toolkit.ops.report import FATES, cast_and_report

BITS_PER_LINE = 32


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
        fmt = FORMATS[report.target]
        if fmt is STRING:
            raise refusal("show.bits", "a string has no bit fields.", "Give a numeric type as to.")
    except ToolkitError as error:
        return refused("cast", [before], error, Axes())
    code, fate = code_of(after), FATES[report.fates[()]]
    drawing = _boxes(code, fmt).below(paragraph(_arithmetic(code, fmt, after), face="code"), 12)
    value, stored = number_in(before), number_in(after)
    if fmt.kind != "bool" and isfinite(value) and fate not in UNRELATED:
        drawing.below(_rounding(value, stored, fmt), 20)
    caption = f"{exact(before[()])} is stored as {exact(stored)}: {fate}, {meaning(fate, fmt)}."
    return Picture(f"{exact(before[()])} in {fmt.name}", drawing, caption, after)


def fields(fmt: Format) -> list[str]:
    """The field of each bit, highest first."""
    sign = ["sign"] if fmt.signed else []
    if not fmt.is_float:
        return sign + ["value"] * (fmt.bits - len(sign))
    return sign + ["exponent"] * fmt.exponent_bits + ["mantissa"] * fmt.mantissa_bits


def code_of(x: np.ndarray) -> int:
    """The bit pattern of one number."""
    return int(x.view(UNSIGNED[x.itemsize])) % 2 ** source_format("bits", x.dtype).bits


def from_code(code: int, fmt: Format) -> np.ndarray:
    return np.array(code, UNSIGNED[fmt.dtype.itemsize]).view(fmt.dtype)


def _boxes(code: int, fmt: Format) -> Canvas:
    """Each bit says what flipping it would give. In an explorer, a click does flip it."""
    canvas, names, across = Canvas(), fields(fmt), min(fmt.bits, BITS_PER_LINE)
    width = min(56, theme.ROOM / across)
    for place, name in enumerate(names):
        bit = fmt.bits - 1 - place
        digit, key = (code >> bit) & 1, Key("bit", bit)
        line, column = divmod(place, across)
        x, y = column * width, line * 66
        canvas.add(Box(x, y, width - 2, 40, theme.BIT_FIELDS[name], key=key))
        canvas.text(x + width / 2 - 1, y + 20, str(digit), 20, face="code", align=0.5, key=key)
        flipped = exact(number_in(from_code(code ^ (1 << bit), fmt)))
        canvas.notes[key] = f"Bit {bit}, of the {name}, is {digit}. Flipped: {flipped}"
        canvas.presses[key] = str(bit)
    right = 0.0
    for name in dict.fromkeys(names):
        left = max(names.index(name) * width, right)
        right = canvas.text(left, 52, name, theme.SMALL, theme.MUTED) + 8
    return canvas


def _arithmetic(code: int, fmt: Format, after: np.ndarray) -> str:
    """The formula that gives the value from its fields."""
    value = number_in(after)
    magnitude_bits = fmt.bits - 1 if fmt.signed else fmt.bits
    sign_bit, magnitude = divmod(code, 1 << magnitude_bits)
    if not fmt.is_float:
        weight = f"-{1 << (fmt.bits - 1)} (the sign bit) + " if sign_bit else ""
        return f"{weight}{magnitude} (the value bits, in binary) = {value}"
    if not isfinite(value):
        return f"{fmt.name} keeps this pattern for {exact(value)}."
    exponent, mantissa = divmod(magnitude, 1 << fmt.mantissa_bits)
    if fmt.kind == "scale":
        return f"2^({exponent} - {fmt.bias}) = {exact(value)}"
    sign, fraction = "-" if sign_bit else "+", f"{mantissa}/{1 << fmt.mantissa_bits}"
    if exponent == 0:
        remark = "(exponent 0 is subnormal: no leading 1)"
        return f"{sign}(0 + {fraction}) * 2^(1 - {fmt.bias}) = {exact(value)}  {remark}"
    return f"{sign}(1 + {fraction}) * 2^({exponent} - {fmt.bias}) = {exact(value)}"


def _rounding(value: Number, stored: Number, fmt: Format) -> Canvas:
    """The value between its two neighbours, with the rule that chose one of them."""
    given_key, stored_key = Key("given"), Key("stored")
    canvas = number_line(value, stored, fmt, theme.ROOM, given_key, stored_key)

    def write(share: float, y: float, text: str, colour: str = theme.MUTED) -> None:
        canvas.text(share * theme.ROOM, y, text, theme.SMALL, colour, align=0.5)

    lower, upper = neighbours(value, fmt)
    for share, neighbour in ((LOWER_AT, lower), (UPPER_AT, upper)):
        name = {fmt.largest: "the largest", fmt.lowest: "the lowest"}.get(neighbour, "neighbour")
        if neighbour == stored:
            write(share, 64, f"{name}: chosen", theme.ACCENT)
        else:
            write(share, 64, name)
    if rounds_to_nearest(fmt):
        tie = (Fraction(lower) + Fraction(upper)) / 2
        is_a_float64 = Fraction(float(tie)) == tie
        rule = "round_mode decides" if fmt.kind == "scale" else "goes to the even one"
        write(0.5, 46, exact(float(tie)) if is_a_float64 else "halfway")
        write(0.5, 64, f"the tie: {rule}")
    else:
        write(0.5, 46, "a fraction is cut toward zero")

    words = f"{exact(value)} becomes {exact(stored)}"
    canvas.notes[given_key] = words
    canvas.link(given_key, stored_key)
    if stored in (lower, upper) and stored != value:
        canvas.steps.append(PlayStep(words, [(given_key, stored_key)]))
    return canvas
