"""Pictures of tensors as they are: one with its memory, or the inputs of a refused call."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import memory, theme
from tensorglass.scene.canvas import Key, flow, note
from tensorglass.scene.grid import Axes, Cell, compass, grid, heading
from tensorglass.scene.images import ImageStyle
from tensorglass.scene.labels import (
    axis_name,
    exact,
    label,
    subscript,
    typed_shape,
)
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import plain_grid, window_note
from tensorglass.scene.window import Index, window_on
from toolkit.errors import ToolkitError, counted
from toolkit.ops.arrays import as_array
from toolkit.ops.axes import layout_letters

MOST_INPUTS = 6


def tensor(x: ArrayLike, *, layout: str | None = None) -> Picture:
    """Draw `x`, and under it the memory that it reads. `layout` names the axes, as in "NHWC"."""
    array = as_array("show.tensor", x)
    letters = layout_letters("show.tensor", layout, array.shape)
    coloured = letters.index("C") if "C" in letters else 0
    axes = Axes(letters, coloured if array.ndim > 1 else None)
    window = window_on(array.shape, lambda index: [label(array[index])])
    has_strip = array.size > 0 and memory.fits_as_cells(array, window.cell_width)

    def cell(index: Index) -> Cell:
        fill = theme.piece_colour(index[coloured]) if array.ndim > 1 else theme.PLAIN
        return Cell(label(array[index]), fill, key=Key("x", index))

    if style := ImageStyle.of(array, letters):
        drawing = style.draw(array, side=452)
    else:
        drawing = compass(array.ndim, axes).below(grid(window, cell, axes), 6)
        drawing.below(window_note(window, array.size), 6)
        if has_strip:
            drawing.below(heading("memory", "the stored order, with each offset"))
            drawing.below(memory.cell_strip(array, cell, window.cell_width), 4)
    for index in np.ndindex(array.shape) if has_strip else window.indices():
        value, offset = exact(array[index]), memory.offset_of(array, index)
        drawing.notes[Key("x", index)] = f"x{subscript(index)} is {value}, at offset {offset}"
    caption = f"{counted(array.size, 'element')} of {counted(array.itemsize, 'byte')}."
    if array.ndim and array.size:
        kind = "contiguous" if array.flags.c_contiguous else "a strided view, not contiguous"
        caption += (
            f" The strides, in elements, are {memory.element_strides(array)[:12]}: it is {kind}."
        )
    if array.ndim > 1 and array.size and not style:
        caption += f" Colour follows {axis_name(coloured, letters)}."
    return Picture(f"A tensor, {typed_shape(array)}", drawing, caption, array)


def refused(
    call: str, inputs: Sequence[np.ndarray], error: ToolkitError, axes: Axes, names: object = None
) -> Picture:
    """The inputs, with the axis at fault marked. Those that differ from the first come first."""
    first, axis = inputs[0], axes.marked

    def trait(x: np.ndarray) -> tuple[object, ...]:
        return x.ndim, x.dtype, None if axis is None else x.shape[axis : axis + 1]

    def is_like_the_first(number: int) -> bool:
        return number > 0 and trait(inputs[number]) == trait(first)

    by_interest = sorted(range(len(inputs)), key=is_like_the_first)
    panels = []
    for number in sorted(by_interest[:MOST_INPUTS]):
        x = inputs[number]
        name = f"input #{number}" if call == "cat" else "x"
        if isinstance(names, list | tuple) and len(names) == len(inputs):
            name += f", {names[number]}"
        panel = heading(name, typed_shape(x))
        own = axes if x.ndim == first.ndim else Axes()
        if own.marked is not None:
            length = f"✗ {axis_name(own.marked, own.letters)} has length {x.shape[own.marked]:,}"
            panel.text(0, 30, length, colour=theme.ALARM, face="bold")
        panels.append(panel.below(plain_grid(x, own, theme.piece_colour(number)), 6))
    drawing = flow(panels)
    if len(panels) < len(inputs):
        drawing.below(note(f"{len(panels)} of {len(inputs):,} inputs are drawn."), 6)
    return Picture(f"This {call} is refused", drawing, error)
