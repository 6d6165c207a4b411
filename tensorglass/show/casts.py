"""The picture of a cast: before and after, with each element's fate."""

from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, flow, legend, note, table
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import Index, window_on
from tensorglass.show.histogram import histogram
from tensorglass.show.number_line import neighbours, number_in, number_line
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError
from toolkit.formats import FORMATS, STRING, Format
from toolkit.ops import cast as casting
from toolkit.ops.arrays import as_array, index_of
from toolkit.ops.bits import pack
from toolkit.ops.report import FATES, CastReport, cast_and_report

MOST_AS_CELLS, MOST_LINES = 96, 6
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
    truncates = fate == "rounded" and target.is_integer and target.bits >= 8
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
    @cache
    def digits(index: Index) -> int:
        """Enough to show that a changed value changed."""
        alike = report.fates[index] and label(before[index], 9) == label(after[index], 9)
        return 17 if alike or STRING in (source, target) else 9

    @cache
    def old(index: Index) -> Cell:
        return Cell(label(before[index], digits(index)), key=Key("before", index))

    @cache
    def new(index: Index) -> Cell:
        sign, colour = theme.FATES[FATES[report.fates[index]]]
        return Cell(f"{sign} {label(after[index], digits(index))}", colour, key=Key("after", index))

    @cache
    def back(index: Index) -> Cell:
        value = casting.cast(np.array(after[index], after.dtype), source)[()]
        return Cell(label(value, 17), key=Key("back", index))

    panels = {("before", source.name): old, ("after", target.name): new}
    if (source is STRING) != (target is STRING):
        panels["and back again", source.name] = back
    window = window_on(
        before.shape, lambda index: [cell(index).label for cell in panels.values()], tallest=300
    )
    grids = [heading(*name).below(grid(window, cell), 4) for name, cell in panels.items()]
    drawing = flow(grids, line_gap=10)
    for index in window.indices():
        fate = FATES[report.fates[index]]
        move = Key("before", index), Key("after", index)
        drawing.notes[move[0]] = words = _story(before, after, index, fate, target)
        drawing.links += [move, (move[1], Key("back", index))]
        drawing.steps.append(PlayStep(words, [move]))
    drawing.below(window_note(window, before.size), 6)
    if STRING in (source, target) or target.kind == "bool":
        return drawing
    return drawing.below(
        _slides(before, after, [i for i in window.indices() if report.fates[i]], target)
    )


def _story(before: np.ndarray, after: np.ndarray, index: Index, fate: str, target: Format) -> str:
    change = f"was {label(before[index], 17)} and is {label(after[index], 17)}"
    return f"x{subscript(index)} {change}: {fate}, {meaning(fate, target)}"


def _slides(before: np.ndarray, after: np.ndarray, changed: list[Index], target: Format) -> Canvas:
    """A number line for each of the first values that went to a neighbour."""
    lines, count = [], 0
    for index in changed:
        value, stored = (number_in(np.asarray(x[index])) for x in (before, after))
        if isfinite(value) and stored in neighbours(value, target):
            count += 1
            if count <= MOST_LINES:
                keys = Key("before", index), Key("after", index)
                digits = 9 if label(value, 9) != label(stored, 9) else 17
                name = f"x{subscript(index)} = {label(before[index], digits)}"
                width = theme.ROOM / 2 - 14
                lines.append(number_line(value, stored, target, width, *keys, name, digits))
    if not lines:
        return Canvas()
    detail = f"each between its two neighbours in {target.name}"
    detail = f"the first {MOST_LINES}, {detail}" if count > MOST_LINES else detail
    return heading("on the number line", detail).below(flow(lines, 26, 10), 6)


def _worst(before: np.ndarray, after: np.ndarray, report: CastReport) -> Canvas:
    if not report.worst:
        return Canvas()
    fates = [FATES[report.fates[index]] for index in report.worst]
    rows = [
        (f"x{subscript(index)}", label(before[index], 9), label(after[index], 9), fate)
        for index, fate in zip(report.worst, fates, strict=True)
    ]
    fills = [theme.FATES[fate][1] for fate in fates]
    keys = [Key("after", index) for index in report.worst]
    drawing = table(("the worst elements", "before", "after", "fate"), rows, fills, keys)
    for key, fate in zip(keys, fates, strict=True):
        drawing.notes[key] = _story(before, after, key.at, fate, FORMATS[report.target])
    return drawing


def _packed(after: np.ndarray, target: Format) -> Canvas:
    """The first bytes, with each element's bits found by packing a mask of them."""
    values = np.array(after.flat[: 48 // target.bits], after.dtype)
    raw = pack(values)
    owners = np.full(8 * raw.size, -1)
    for number in range(values.size):
        mask = (np.arange(values.size) == number).astype(np.uint8) * 255
        owners[np.unpackbits(pack(mask.view(after.dtype)), bitorder="little") == 1] = number
    panels = []
    for place, byte in enumerate(raw.tolist()):
        panels.append(panel := Canvas())
        panel.text(0, 8, f"byte {place}: 0x{byte:02x}", theme.SMALL, theme.MUTED)
        held = owners[8 * place : 8 * place + 8][::-1].tolist()
        for number in dict.fromkeys(held):
            first, count = held.index(number), held.count(number)
            fill = theme.piece_colour(number) if number >= 0 else theme.PLAIN
            bits, key = f"{byte:08b}"[first : first + count], Key("packed", number)
            panel.cell(16 * first, 18, 16 * count, bits, fill, key=key)
            if number >= 0:
                index = index_of(number, after.shape)
                panel.link(Key("after", index), key)
                panel.notes[key] = f"x{subscript(index)} is {label(values[number], 17)}"
            name = f"[{number}]" if number >= 0 else "pad"
            panel.text(16 * first + 8 * count - 1, 53, name, theme.SMALL, align=0.5)
    drawing = heading("packed", "as ONNX stores it: the first element in the lowest bits")
    rest = f"The first {values.size} of {after.size:,} elements."
    return drawing.below(flow(panels, 12), 4).below(
        note(rest if values.size < after.size else ""), 2
    )
