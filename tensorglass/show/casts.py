"""The picture of a cast: before and after, with each element's fate."""

from collections.abc import Sequence
from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, fits_under, flow, note
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.images import ImageStyle
from tensorglass.scene.labels import (
    FLOAT32_DIGITS,
    digits_apart,
    exact,
    label,
    names_of_axes,
    short_name,
    subscript,
    typed_shape,
)
from tensorglass.scene.picture import Picture
from tensorglass.scene.window import MOST_AS_CELLS, Index, window_on
from tensorglass.show.cast_blocks import cast_blocks
from tensorglass.show.conversion import UNRELATED, Conversion
from tensorglass.show.number_line import neighbours, number_line
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError
from toolkit.formats import STRING, Format
from toolkit.ops import cast as casting
from toolkit.ops.arrays import as_array, index_of
from toolkit.ops.axes import layout_letters
from toolkit.ops.bits import pack
from toolkit.ops.report import cast_and_report

MOST_NUMBER_LINES = 6  # two to a row
MOST_BITS_PACKED = 48  # six bytes fill one line, and hold whole elements of 2, 4 or 6 bits
BIT_WIDTH = 16  # pixels
PADDING = -1  # the owner of a bit that no element has


def cast(
    x: ArrayLike, to: object, *, name: str = "x", layout: str | None = None,
    axis_names: str | Sequence[str] | None = None, **options: Any,
) -> Picture:  # fmt: skip
    """Draw `tk.cast` with these arguments. A large tensor is drawn as a block, with a histogram.

    `name` labels the tensor, and `axis_names` its axes, as in "batch tokens dim". A `layout` with H
    and W makes an image.
    """
    before = as_array("cast", x)
    before = before if options.get("out") is None else before.copy()  # `out` may be `x` itself
    letters = layout_letters("show.cast", layout, before.shape)
    axes = Axes(names_of_axes("show.cast", axis_names, letters, before.ndim))
    try:
        result, report = cast_and_report(x, to, **options)
    except ToolkitError as error:
        return refused("cast", [before], error, axes)
    conversion = Conversion(before, as_array("cast", result), report, short_name(name))
    drawing = None
    if before.size <= MOST_AS_CELLS:
        drawing = _as_cells(conversion, FLOAT32_DIGITS) or _as_cells(conversion, None)
    if drawing is None:
        style = None if conversion.has_text else ImageStyle.of(before, letters)
        drawing = cast_blocks(conversion, axes, style)
    title = f"Cast {typed_shape(before)} to {report.target}"
    caption = str(report).replace(f"{report.source} to {report.target}, ", "")
    return Picture(title, drawing, caption, result, is_drawing_first=True)


def _as_cells(conversion: Conversion, digits: int | None) -> Canvas | None:
    """None if the cells do not fit one screen. Packed bytes and number lines take what is left."""
    drawing, footer, target = _grids(conversion, digits), conversion.legend(), conversion.target
    if drawing is None or not fits_under(drawing, footer):
        return None
    if 0 < target.bits < 8 and conversion.after.size:
        with_bytes = Canvas().below(footer).below(_packed(conversion.after, target))
        footer = with_bytes if fits_under(drawing, with_bytes) else footer
    lines = _number_lines(conversion)
    for count in range(MOST_NUMBER_LINES, 0, -2) if lines else ():
        detail = f"each between its two neighbours in {target.name}"
        detail = f"the first {count}, {detail}" if len(lines) > count else detail
        panel = heading("on the number line", detail).below(flow(lines[:count], 26, 10), 6)
        if fits_under(drawing, panel.below(footer)):
            return drawing.below(panel)
    return drawing.below(footer)


def _grids(conversion: Conversion, digits: int | None) -> Canvas | None:
    """Before and after as cells, if all fit. To or from strings, a third shows the way back."""
    after, source, target = conversion.after, conversion.source, conversion.target

    @cache
    def cells(index: Index) -> tuple[Cell, Cell]:
        return conversion.cells(index, digits)

    @cache
    def back(index: Index) -> Cell:
        value = casting.cast(np.array(after[index], after.dtype), source)[()]
        return Cell(exact(value), key=Key("back", index))

    panels = {
        ("before", source.name): lambda index: cells(index)[0],
        ("after", target.name): lambda index: cells(index)[1],
    }
    if (source is STRING) != (target is STRING):
        panels["and back again", source.name] = back
    window = window_on(after.shape, lambda index: [cell(index).label for cell in panels.values()])
    if window.size < after.size:
        return None
    grids = [heading(*name).below(grid(window, cell), 4) for name, cell in panels.items()]
    drawing = flow(grids, line_gap=10)
    for index in window.indices():
        old_key, new_key = Key("before", index), Key("after", index)
        drawing.notes[old_key] = words = conversion.story(index)
        drawing.link(old_key, new_key)
        drawing.link(new_key, Key("back", index))
        drawing.steps.append(PlayStep(words, [(old_key, new_key)]))
    return drawing


def _number_lines(conversion: Conversion) -> list[Canvas]:
    """One for each value that went to a neighbour, up to one more than are ever drawn."""
    lines: list[Canvas] = []
    target = conversion.target
    if conversion.has_text or target.kind == "bool":
        return lines
    for index in np.ndindex(conversion.before.shape):
        if conversion.fate(index) in ("exact", *UNRELATED) or len(lines) > MOST_NUMBER_LINES:
            continue
        value, stored = conversion.numbers(index)
        if isfinite(value) and stored in neighbours(value, target):
            keys = Key("before", index), Key("after", index)
            digits = digits_apart(value, stored, FLOAT32_DIGITS)
            name = (
                f"{conversion.name}{subscript(index)} = {label(conversion.before[index], digits)}"
            )
            is_long = digits_apart(*neighbours(value, target), digits) > FLOAT32_DIGITS
            width = theme.ROOM if is_long else theme.ROOM / 2 - 14
            lines.append(number_line(value, stored, target, width, *keys, name, digits))
    return lines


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
