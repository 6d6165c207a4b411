"""A tensor whose elements are coloured by where they came from."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import NDArray
from PIL import Image

from toolkit.ops.arrays import Shape
from toolkit.scene import theme
from toolkit.scene.canvas import Bitmap, Canvas, note
from toolkit.scene.grid import Cell, grid
from toolkit.scene.window import Index, Window, window_on

UNCOLOURED = -1
MOST_ROWS, MOST_COLUMNS, MOST_BLENDED = 48, 300, 1 << 20
Hues = Callable[[NDArray[np.intp]], NDArray[np.intp]]  # from flat positions to numbers of colours


def fill(hue: int) -> str:
    return theme.PLAIN if hue == UNCOLOURED else theme.piece_colour(hue)


def cells(
    shape: Shape,
    cell: Callable[[int], Cell],
    hues: Hues,
    tallest: float,
    wanted: Sequence[int] = (),
) -> tuple[Canvas, Window]:
    """The cells that fit, by flat position, and if that is not all of them, a map of the whole."""

    def at(index: Index) -> Cell:
        return cell(int(np.ravel_multi_index(index, shape)) if shape else 0)

    window = window_on(shape, lambda index: [at(index).label], len(shape) - 1, wanted, tallest)
    drawing = grid(window, at)
    if window.size < (size := int(np.prod(shape))):
        drawing.below(_map(size, shape[-1], hues, window.size), 4)
    return drawing, window


def _map(size: int, columns: int, hues: Hues, shown: int) -> Canvas:
    rows = min(size // columns, max(1, MOST_BLENDED // columns))
    colours = np.array([to_rgb(colour) for colour in (*theme.PIECES, theme.PLAIN)]) * 255
    numbers = hues(np.arange(rows * columns)).reshape(rows, columns)
    pixels = colours.astype(np.uint8)[np.where(numbers < 0, -1, numbers % len(theme.PIECES))]
    small = min(columns, MOST_COLUMNS), min(rows, MOST_ROWS)
    blended = np.asarray(Image.fromarray(pixels).resize(small, Image.Resampling.BOX))
    part = "all" if rows * columns == size else f"the first {rows * columns:,} of"
    canvas = note(f"{shown:,} cells above; {part} {size:,} below, by rows")
    canvas.add(Bitmap(0, 20, min(columns * 12, MOST_COLUMNS), min(rows * 12, MOST_ROWS), blended))
    return canvas
