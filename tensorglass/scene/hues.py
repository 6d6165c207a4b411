"""A tensor whose elements each have a hue: the cells that fit, and a map of the whole."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, note
from tensorglass.scene.grid import Cell, grid
from tensorglass.scene.maps import fill_map
from tensorglass.scene.window import Index, Window, window_on
from toolkit.ops.arrays import Shape

MOST_BANDS = len(theme.PIECES)
FILLS = (*theme.PIECES, theme.PLAIN)  # by hue
NO_HUE = -1  # which picks the last of those
Hues = Callable[[NDArray[np.intp]], NDArray[np.integer]]  # from flat positions
MOST_MAPPED = 1 << 20  # elements, which keeps the map quick to draw
MAP_WIDTH, MAP_HEIGHT, WIDEST_ELEMENT = 300, 48, 12  # pixels


def cells(
    shape: Shape, cell: Callable[[int], Cell], hues: Hues, tallest: float, wanted: Sequence[int]
) -> tuple[Canvas, Window]:
    """The cells that fit, by flat position, and if that is not all of them, a map of the whole."""

    def at(index: Index) -> Cell:
        return cell(int(np.ravel_multi_index(index, shape)) if shape else 0)

    window = window_on(shape, lambda index: [at(index).label], len(shape) - 1, wanted, tallest)
    drawing = grid(window, at)
    if window.size < prod(shape):
        drawing.below(_map(shape, hues, window.size), 4)
    return drawing, window


def _map(shape: Shape, hues: Hues, cells_drawn: int) -> Canvas:
    """The last axis runs across, and all the others down. Elements that share a pixel blend."""
    size, columns = prod(shape), shape[-1]
    rows = max(1, min(size, MOST_MAPPED) // columns)
    mapped = rows * columns
    part = "all" if mapped == size else f"the first {mapped:,} of"
    drawing = note(f"{cells_drawn:,} cells above; {part} {size:,} below, by rows")
    width, height = min(columns * WIDEST_ELEMENT, MAP_WIDTH), min(rows * WIDEST_ELEMENT, MAP_HEIGHT)
    chosen = hues(np.arange(mapped)).reshape(rows, columns)
    drawing.paste(fill_map(chosen, FILLS, width, height), 0, 20)
    return drawing
