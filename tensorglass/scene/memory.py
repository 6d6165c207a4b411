"""Memory as a strip: the same elements as in the grid, in the order in which they are stored."""

from collections.abc import Callable

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas
from tensorglass.scene.grid import Cell
from tensorglass.scene.window import Index

MOST_LINES = 4  # of cells; a longer strip is no longer read at a glance
LINE_HEIGHT = theme.CELL_HEIGHT + 18  # with the offsets
STRIP_GAP = 12
MOST_SQUEEZE = 3  # pixels of a cell's width that its label does not need


def element_strides(x: np.ndarray) -> tuple[int, ...]:
    return tuple(stride // max(x.itemsize, 1) for stride in x.strides)


def offset_of(x: np.ndarray, index: Index) -> int:
    """How many elements past the tensor's lowest address one element lies."""
    offset = 0
    for k, stride, length in zip(index, x.strides, x.shape, strict=True):
        lowest = 0 if stride >= 0 else length - 1  # the position with the lowest address
        offset += stride * (k - lowest)
    return offset // max(x.itemsize, 1)


def span_of(x: np.ndarray) -> int:
    """How many elements lie from its lowest address to its highest, with those that it skips."""
    reaches = (abs(step) * (n - 1) for step, n in zip(element_strides(x), x.shape, strict=True))
    return 1 + sum(reaches) if x.size else 0


def fits_as_cells(x: np.ndarray, cell_width: float) -> bool:
    return max(x.size, span_of(x)) <= MOST_LINES * (theme.ROOM // cell_width)


def strip_width(x: np.ndarray, cell_width: float, strips: int = 1) -> float:
    """A grid's cell width, or a little less if that lets all of `x`, in `strips`, share a line."""
    share = (theme.ROOM - STRIP_GAP * (strips - 1)) // max(x.size, 1)
    return share if cell_width - MOST_SQUEEZE <= share < cell_width else cell_width


def cell_strip(x: np.ndarray, cell: Callable[[Index], Cell], width: float) -> Canvas:
    """Every stored element, with its offset above it. A hollow cell is one that `x` skips."""
    stored = {offset_of(x, index): index for index in np.ndindex(x.shape)}
    canvas, across = Canvas(), int(theme.ROOM // width)
    for offset in range(span_of(x)):
        line, column = divmod(offset, across)
        left, top = column * width, line * LINE_HEIGHT + 15
        canvas.text(left + width / 2 - 1, top - 8, str(offset), theme.SMALL, theme.MUTED, align=0.5)
        skipped = Cell("", theme.PAPER, theme.RULE)
        canvas.cell(left, top, width, *(cell(stored[offset]) if offset in stored else skipped))
    return canvas
