"""The picture of a cast: before and after, with each element's fate."""

from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, flow, legend, note, table
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.labels import (
    FLOAT32_DIGITS,
    FLOAT64_DIGITS,
    exact,
    label,
    subscript,
    typed_shape,
)
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import Index, window_on
from tensorglass.show.histogram import histogram
from tensorglass.show.number_line import neighbours, number_in, number_line, rounds_to_nearest
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError
from toolkit.formats import FORMATS, STRING, Format
from toolkit.ops import cast as casting
from toolkit.ops.arrays import as_array, index_of
from toolkit.ops.bits import pack
from toolkit.ops.report import FATES, CastReport, cast_and_report

MOST_AS_CELLS = 96  # in a larger tensor a window would miss the elements that were harmed
MOST_NUMBER_LINES = 6
MOST_BITS_PACKED = 48  # six bytes fill one line, and hold whole elements of 2, 4 or 6 bits
BIT_WIDTH = 16  # pixels
PADDING = -1  # the owner of a bit that no element has
MEANINGS = {
    "exact": "unchanged",
    "rounded": "moved to a neighbour",
    "overflowed": "too large: now infinity or NaN",
    "saturated": "clamped to the limit",
    "flushed": "too small: now zero",
    "wrapped": "high bits dropped",
    "undefined": "ONNX leaves it open",
}


def meaning(fate: str, target: Format) -> str:
    truncates = fate == "rounded" and target.is_integer and not rounds_to_nearest(target)
    return "toward zero: the fraction is cut off" if truncates else MEANINGS[fate]


def cast(x: ArrayLike, to: object, **options: Any) -> Picture:
    """Draw `tk.cast` with these arguments. A large tensor is drawn as a histogram."""
    before = as_array("cast", x)
    before = before if options.get("out") is None else before.copy()  # `out` may be `x` itself
    try:
        result, report = cast_and_report(x, to, **options)
    except ToolkitError as error:
        return refused("cast", [before], error, Axes())
    after, source, target = as_array("cast", result), FORMATS[report.source], FORMATS[report.target]
    if before.size > MOST_AS_CELLS and STRING not in (source, target):
        drawing = histogram(before, report, target).below(_worst(before, after, report))
    else:
        drawing = _grids(before, after, report, source, target)
    drawing.below(
        legend(
            (*theme.FATES[fate], f"{count:,} {fate} ({meaning(fate, target)})")
            for fate, count in report.counts.items()
            if count
        )
    )
    if 0 < target.bits < 8 and after.size:
        drawing.below(_packed(after, target))
    caption = str(report).replace(f"{report.source} to {report.target}, ", "")
    return Picture(f"Cast {typed_shape(before)} to {target.name}", drawing, caption, result)


def _grids(
    before: np.ndarray, after: np.ndarray, report: CastReport, source: Format, target: Format
) -> Canvas:
    """Before and after as cells. To or from strings, a third grid shows the way back."""

    @cache
    def digits(index: Index) -> int:
        """Enough to show that a changed value changed."""
        if STRING in (source, target):
            return FLOAT64_DIGITS
        if _fate(report, index) == "exact":
            return FLOAT32_DIGITS
        return _digits_apart(before[index], after[index])

    @cache
    def old(index: Index) -> Cell:
        return Cell(label(before[index], digits(index)), key=Key("before", index))

    @cache
    def new(index: Index) -> Cell:
        sign, colour = theme.FATES[_fate(report, index)]
        return Cell(f"{sign} {label(after[index], digits(index))}", colour, key=Key("after", index))

    @cache
    def back(index: Index) -> Cell:
        value = casting.cast(np.array(after[index], after.dtype), source)[()]
        return Cell(exact(value), key=Key("back", index))

    panels = {("before", source.name): old, ("after", target.name): new}
    if (source is STRING) != (target is STRING):
        panels["and back again", source.name] = back
    window = window_on(
        before.shape, lambda index: [cell(index).label for cell in panels.values()], tallest=300
    )
    grids = [heading(*name).below(grid(window, cell), 4) for name, cell in panels.items()]
    drawing = flow(grids, line_gap=10)
    for index in window.indices():
        old_key, new_key = Key("before", index), Key("after", index)
        words = _story(before, after, index, _fate(report, index), target)
        drawing.notes[old_key] = words
        drawing.link(old_key, new_key)
        drawing.link(new_key, Key("back", index))
        drawing.steps.append(PlayStep(words, [(old_key, new_key)]))
    drawing.below(window_note(window, before.size), 6)
    if STRING in (source, target) or target.kind == "bool":
        return drawing
    changed = [index for index in window.indices() if _fate(report, index) != "exact"]
    return drawing.below(_number_lines(before, after, changed, target))


def _fate(report: CastReport, index: Index) -> str:
    return FATES[report.fates[index]]


def _digits_apart(first: object, second: object) -> int:
    look_alike = label(first, FLOAT32_DIGITS) == label(second, FLOAT32_DIGITS)
    return FLOAT64_DIGITS if look_alike else FLOAT32_DIGITS


def _story(before: np.ndarray, after: np.ndarray, index: Index, fate: str, target: Format) -> str:
    change = f"was {exact(before[index])} and is {exact(after[index])}"
    return f"x{subscript(index)} {change}: {fate}, {meaning(fate, target)}"


def _number_lines(
    before: np.ndarray, after: np.ndarray, changed: list[Index], target: Format
) -> Canvas:
    """A number line for each of the first values that went to a neighbour."""
    lines, count = [], 0
    for index in changed:
        value, stored = (number_in(np.asarray(x[index])) for x in (before, after))
        if isfinite(value) and stored in neighbours(value, target):
            count += 1
            if count <= MOST_NUMBER_LINES:
                keys = Key("before", index), Key("after", index)
                digits = _digits_apart(value, stored)
                name = f"x{subscript(index)} = {label(before[index], digits)}"
                width = theme.ROOM / 2 - 14
                lines.append(number_line(value, stored, target, width, *keys, name, digits))
    if not lines:
        return Canvas()
    detail = f"each between its two neighbours in {target.name}"
    detail = f"the first {MOST_NUMBER_LINES}, {detail}" if count > MOST_NUMBER_LINES else detail
    return heading("on the number line", detail).below(flow(lines, 26, 10), 6)


def _worst(before: np.ndarray, after: np.ndarray, report: CastReport) -> Canvas:
    if not report.worst:
        return Canvas()
    fates = [_fate(report, index) for index in report.worst]
    rows = [
        (
            f"x{subscript(index)}",
            label(before[index], FLOAT32_DIGITS),
            label(after[index], FLOAT32_DIGITS),
            fate,
        )
        for index, fate in zip(report.worst, fates, strict=True)
    ]
    fills = [theme.FATES[fate][1] for fate in fates]
    keys = [Key("after", index) for index in report.worst]
    drawing = table(("the worst elements", "before", "after", "fate"), rows, fills, keys)
    for key, fate in zip(keys, fates, strict=True):
        drawing.notes[key] = _story(before, after, key.at, fate, FORMATS[report.target])
    return drawing


def _packed(after: np.ndarray, target: Format) -> Canvas:
    """The first bytes as `tk.pack` makes them, with each element's bits in its own colour."""
    values = np.array(after.flat[: MOST_BITS_PACKED // target.bits], after.dtype)
    owners = _owners_of_bits(values).reshape(-1, 8)
    panels = []
    for place, byte in enumerate(pack(values).tolist()):
        panel = Canvas()
        panel.text(0, 8, f"byte {place}: 0x{byte:02x}", theme.SMALL, theme.MUTED)
        highest_first = owners[place][::-1].tolist()
        for number in dict.fromkeys(highest_first):
            first, count = highest_first.index(number), highest_first.count(number)
            left, width, key = BIT_WIDTH * first, BIT_WIDTH * count, Key("packed", number)
            if number == PADDING:
                name, fill = "pad", theme.PLAIN
            else:
                name, fill = f"[{number}]", theme.piece_colour(number)
                index = index_of(number, after.shape)
                panel.link(Key("after", index), key)
                panel.notes[key] = f"x{subscript(index)} is {exact(values[number])}"
            panel.cell(left, 18, width, f"{byte:08b}"[first : first + count], fill, key=key)
            panel.text(left + width / 2 - 1, 53, name, theme.SMALL, align=0.5)
        panels.append(panel)
    drawing = heading("packed", "as ONNX stores it: the first element in the lowest bits")
    drawing.below(flow(panels, 12), 4)
    if values.size < after.size:
        drawing.below(note(f"The first {values.size} of {after.size:,} elements."), 2)
    return drawing


def _owners_of_bits(values: np.ndarray) -> np.ndarray:
    """The element that each packed bit belongs to, found by packing one element of all ones."""
    owners = np.full(8 * pack(values).size, PADDING)
    for number in range(values.size):
        mask = np.zeros(values.size, np.uint8)
        mask[number] = 0xFF
        bits = np.unpackbits(pack(mask.view(values.dtype)), bitorder="little")
        owners[bits == 1] = number
    return owners
