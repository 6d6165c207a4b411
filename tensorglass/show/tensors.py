"""Pictures of tensors as they are: one with its memory, or the inputs of a refused call."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import blocks, memory, theme
from tensorglass.scene.canvas import Canvas, Key, fits_under, flow, note
from tensorglass.scene.grid import Axes, Cell, compass, grid, heading
from tensorglass.scene.images import ImageStyle
from tensorglass.scene.labels import (
    axis_name,
    exact,
    label,
    names_of_axes,
    short,
    subscript,
    typed_shape,
)
from tensorglass.scene.magnifier import draw_lens, magnifier_on
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import plain_grid
from tensorglass.scene.window import MOST_AS_CELLS, Index, window_on
from toolkit.errors import ToolkitError, counted
from toolkit.ops.arrays import as_array
from toolkit.ops.axes import layout_letters

MOST_INPUTS, MOST_BLOCKS = 6, 4  # of a call that raised, as cells and as blocks
TALLEST_BLOCK = 220


def tensor(
    x: ArrayLike, *, layout: str | None = None, axis_names: str | Sequence[str] | None = None
) -> Picture:
    """Draw `x`, and under a small one the memory that it reads.

    `layout` names the axes by letters, as in "NHWC", and `axis_names` by words.
    """
    array = as_array("show.tensor", x)
    letters = layout_letters("show.tensor", layout, array.shape)
    names = names_of_axes("show.tensor", axis_names, letters, array.ndim)
    caption = f"{counted(array.size, 'element')} of {counted(array.itemsize, 'byte')}."
    if array.ndim and array.size:
        kind = "contiguous" if array.flags.c_contiguous else "a strided view, not contiguous"
        caption += (
            f" The strides, in elements, are {memory.element_strides(array)[:12]}: it is {kind}."
        )
    longer = next((axis for axis, length in enumerate(array.shape) if length > 1), 0)
    coloured = letters.index("C") if "C" in letters else longer
    axes = Axes(names, coloured if array.ndim > 1 else None)
    if style := ImageStyle.of(array, letters):
        drawing = style.draw(array, side=400)
    elif cells := _as_cells(array, axes):
        drawing = cells
        if array.ndim > 1 and array.size:
            caption += f" Colour follows {axis_name(coloured, names)}."
    else:
        drawing = _as_block(array, Axes(names))
    title = f"A tensor, {typed_shape(array)}"
    return Picture(title, drawing, caption, array, is_drawing_first=True)


def _story(x: np.ndarray, index: Index) -> str:
    return f"x{subscript(index)} is {exact(x[index])}, at offset {memory.offset_of(x, index)}"


def _as_cells(x: np.ndarray, axes: Axes) -> Canvas | None:
    """Every element, coloured along the marked axis. None if they do not fit one screen."""
    if x.size > MOST_AS_CELLS:
        return None
    window = window_on(x.shape, lambda index: [label(x[index])])

    def cell(index: Index) -> Cell:
        fill = theme.PLAIN if axes.marked is None else theme.piece_colour(index[axes.marked])
        return Cell(label(x[index]), fill, key=Key("x", index))

    drawing, body = compass(window, axes), grid(window, cell, axes)
    if window.size < x.size or not fits_under(drawing, body):
        return None
    drawing.below(body, 6)
    width = memory.strip_width(x, window.cell_width)
    if x.size and memory.fits_as_cells(x, width):
        stored = heading("memory", "the stored order, with each offset")
        if fits_under(drawing, stored.below(memory.cell_strip(x, cell, width), 4)):
            drawing.below(stored)
    drawing.notes |= {Key("x", index): _story(x, index) for index in window.indices()}
    return drawing


def _as_block(x: np.ndarray, axes: Axes) -> Canvas:
    """The block, with its first corner magnified."""
    view, first, fill = blocks.view_of(x.shape), (0,) * x.ndim, theme.PIECES[0]
    title = blocks.block_heading("x", typed_shape(x), view, x.shape, axes)
    room = theme.ROOM, TALLEST_BLOCK + 60
    block = blocks.measured_block(title, view, x.shape, axes, fill, Key("x", "all"), room)
    across, down, _ = view.ways
    near = magnifier_on(x.shape, first, across, down, lambda index: [short(x[index])], rows=4)
    cells = near.draw(
        f"x{near.subscript}", lambda k: Cell(short(x[k]), fill, key=Key("x", k)), axes
    )
    cells.notes = {Key("x", index): _story(x, index) for index in near.indices()}
    drawing, (left, top) = block.canvas, block.corner
    draw_lens(drawing, (left + 9, top + 9), drawing.height + 14)
    return drawing.below(cells, 0)


def refused(
    call: str, inputs: Sequence[np.ndarray], error: ToolkitError, axes: Axes, names: object = None
) -> Picture:
    """The inputs, with the axis at fault marked. Those that differ from the first come first."""
    first, axis = inputs[0], axes.marked

    def trait(x: np.ndarray) -> tuple[object, ...]:
        return x.ndim, x.dtype, None if axis is None else x.shape[axis : axis + 1]

    def is_like_the_first(number: int) -> bool:
        return number > 0 and trait(inputs[number]) == trait(first)

    def title(number: int) -> tuple[str, Axes]:
        name = f"input #{number}" if call == "cat" else "x"
        if isinstance(names, list | tuple) and len(names) == len(inputs):
            name += f", {names[number]}"
        return name, axes if inputs[number].ndim == first.ndim else Axes()

    def drawn(numbers: Sequence[int], *, as_blocks: bool) -> Canvas:
        longest = max(max(inputs[number].shape, default=1) for number in numbers)
        panels = [
            _input(inputs[k], *title(k), theme.piece_colour(k), longest if as_blocks else None)
            for k in sorted(numbers)
        ]
        rest = f"{len(panels)} of {len(inputs):,} inputs are drawn."
        return flow(panels).below(note(rest if len(panels) < len(inputs) else ""), 6)

    by_interest = sorted(range(len(inputs)), key=is_like_the_first)
    drawing = None
    if all(inputs[number].size <= MOST_AS_CELLS for number in by_interest[:MOST_INPUTS]):
        drawing = drawn(by_interest[:MOST_INPUTS], as_blocks=False)
    if drawing is None or drawing.height > 2 * TALLEST_BLOCK:
        drawing = drawn(by_interest[:MOST_BLOCKS], as_blocks=True)
    return Picture(f"This {call} is refused", drawing, error)


def _input(x: np.ndarray, name: str, axes: Axes, fill: str, longest: int | None) -> Canvas:
    """As cells, or with the `longest` length of all the inputs, as a block or a small image."""
    view = blocks.view_of(x.shape, axes.marked)
    if longest is None:
        panel = heading(name, typed_shape(x))
    else:
        panel = blocks.block_heading(name, typed_shape(x), view, x.shape, axes)
    if axes.marked is not None:
        length = f"✗ {axis_name(axes.marked, axes.letters)} has length {x.shape[axes.marked]:,}"
        panel.text(
            0, panel.height + 10, length, colour=theme.ALARM, face="bold", room=blocks.COLUMN
        )
    if longest is None or x.size == 0:
        return panel.below(plain_grid(x, axes, fill), 6)
    if style := ImageStyle.of(x, axes.letters):
        return panel.below(style.draw(x, fill, side=104, most_tiles=2), 6)
    room = blocks.COLUMN, TALLEST_BLOCK
    return blocks.measured_block(panel, view, x.shape, axes, fill, None, room, longest).canvas
