"""A tensor whose elements each have a hue: the cells that fit, and a map of the whole."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import NDArray
from PIL import Image

from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Canvas, note
from tensorglass.scene.grid import Cell, grid
from tensorglass.scene.window import Index, Window, window_on
from toolkit.ops.arrays import Shape

MOST_BANDS = len(theme.PIECES)
FILLS = (*theme.PIECES, theme.PLAIN)  # by hue
NO_HUE = -1  # which picks the last of those
Hues = Callable[[NDArray[np.intp]], NDArray[np.intp]]  # from flat positions


def cells(
    shape: Shape, cell: Callable[[int], Cell], hues: Hues, tallest: float, wanted: Sequence[int]
) -> tuple[Canvas, Window]:
    """The cells that fit, by flat position, and if that is not all of them, a map of the whole."""

    def at(index: Index) -> Cell:
        return cell(int(np.ravel_multi_index(index, shape)) if shape else 0)

    window = window_on(shape, lambda index: [at(index).label], len(shape) - 1, wanted, tallest)
    drawing = grid(window, at)
    if window.size < (size := prod(shape)):
        rows, columns = min(size, max(1 << 20, shape[-1])) // shape[-1], shape[-1]
        colours = (np.array([*map(to_rgb, FILLS)]) * 255).astype(np.uint8)
        pixels = Image.fromarray(colours.take(hues(np.arange(rows * columns)).reshape(rows, -1), 0))
        blended = pixels.resize((min(columns, 300), min(rows, 48)), Image.Resampling.BOX)
        part = "all" if rows * columns == size else f"the first {rows * columns:,} of"
        whole = note(f"{window.size:,} cells above; {part} {size:,} below, by rows")
        whole.add(Bitmap(0, 20, min(columns * 12, 300), min(rows * 12, 48), np.asarray(blended)))
        drawing.below(whole, 4)
    return drawing, window
