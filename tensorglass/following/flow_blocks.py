"""A large tensor as coloured blocks. Only the axes along which the colour changes take room."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.following.factors import MIXED
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, paragraph
from tensorglass.scene.grid import Cell
from tensorglass.scene.hues import MOST_BANDS
from tensorglass.scene.lettering import width_of

WIDEST, NARROWEST, NARROWEST_BLOCK = 300, 130, 9  # pixels
STRIP_HEIGHT, ROW_HEIGHT = 34, 19
MOST_ROWS, MOST_COLUMNS = 6, 32  # more blocks than these would be too small to label
SHORT_AXIS = 12  # up to here each index has a block of its own, so that copies can be counted
THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT, MOST_THUMBNAIL_ROWS = 64, 16, 4


class Blocks(NamedTuple):
    """The start of a tensor's swatches: the last axis that varies runs across, the others down."""

    across: int | None
    down: list[int]
    swatches: NDArray[np.int32]  # by row, and by stretch between two `edges`
    edges: list[int]
    row_stride: int = 1  # how many indices each row stands for

    def runs(self, row: int) -> Iterator[tuple[int, int, int]]:
        """The first stretch of each block, the one after its last, and its swatch."""
        swatches = self.swatches[row]
        starts = [0, *(np.flatnonzero(np.diff(swatches)) + 1).tolist(), len(swatches)]
        is_short = self.edges == list(range(len(self.edges))) and not self.down
        for start, stop in pairwise(self.edges if is_short else starts):
            yield start, stop, int(swatches[start])


def blocks_of(swatches: NDArray[np.int32], most_rows: int = MOST_ROWS) -> Blocks:
    varying = [k for k in range(swatches.ndim) if np.diff(swatches, axis=k).any()]
    if not varying:
        return Blocks(None, [], swatches.reshape(1, -1)[:, :1], [0, 1])
    if rows_of_one_colour := _as_rows(swatches, varying):
        return rows_of_one_colour
    *down, across = varying
    index = tuple(slice(None) if k in varying else 0 for k in range(swatches.ndim))
    rows = swatches[index].reshape(-1, swatches.shape[across])[:most_rows]
    changes = np.flatnonzero(np.diff(rows).any(axis=0)) + 1
    edges = [0, *changes.tolist(), rows.shape[1]][: MOST_COLUMNS + 1]
    if rows.shape[1] <= SHORT_AXIS:
        edges = list(range(rows.shape[1] + 1))
    return Blocks(across, down, rows[:, edges[:-1]], edges)


def _as_rows(swatches: NDArray[np.int32], varying: list[int]) -> Blocks | None:
    """Even bands of a matrix's rows run down, so as not to look like bands of its columns."""
    long_axes = [k for k, length in enumerate(swatches.shape) if length > 1]
    if len(long_axes) < 2 or varying != long_axes[-2:-1]:
        return None
    down, across = long_axes[-2:]
    line = swatches[tuple(slice(None) if k == down else 0 for k in range(swatches.ndim))]
    starts = [0, *(np.flatnonzero(np.diff(line)) + 1).tolist(), len(line)]
    heights = {1} if len(line) <= MOST_BANDS else set(np.diff(starts).tolist())
    if len(heights) > 1 or len(line) // min(heights) > MOST_BANDS:
        return None
    (stride,) = heights
    return Blocks(across, [down], line[::stride, None], [0, swatches.shape[across]], stride)


def _places(edges: list[int], width: float, least: float) -> list[float]:
    """In proportion, but that each stretch first gets the `least` width."""
    least = min(least, width / (len(edges) - 1))
    spare = width - least * (len(edges) - 1)
    return [k * least + spare * edge / edges[-1] for k, edge in enumerate(edges)]


def block_drawing(
    swatches: NDArray[np.int32], axes: tuple[str, ...], share: float, cell: Callable[[int], Cell]
) -> Canvas:
    """`share` is its size against the largest tensor beside it. `cell` describes a swatch."""
    blocks, shape = blocks_of(swatches), swatches.shape
    cells = {int(number): cell(int(number)) for number in np.unique(blocks.swatches)}
    labelled = max(width_of(one.label, theme.SMALL) for one in cells.values()) + 8
    width = min(WIDEST, max(NARROWEST, WIDEST * share, labelled * (len(blocks.edges) - 1)))
    rows = len(blocks.swatches)
    height = ROW_HEIGHT if blocks.down else STRIP_HEIGHT
    last_index = str((rows - 1) * blocks.row_stride)
    left = width_of(last_index, theme.SMALL) + 5 if len(blocks.down) == 1 else 0
    xs = [left + x for x in _places(blocks.edges, width, max(NARROWEST_BLOCK, min(labelled, 40)))]

    canvas = Canvas()
    for row in range(rows):
        top = row * height
        if left:
            index = str(row * blocks.row_stride)
            canvas.text(left - 5, top + height / 2 - 1, index, theme.SMALL, theme.MUTED, align=1)
        for start, stop, number in blocks.runs(row):
            label, fill, _, key = cells[number]
            room = xs[stop] - xs[start] - 2
            canvas.add(Box(xs[start], top, room, height - 2, fill, key=key))
            if width_of(label, theme.SMALL) <= room:
                middle = xs[start] + room / 2, top + height / 2 - 1
                canvas.text(*middle, label, theme.SMALL, align=0.5, key=key)

    axes = tuple(f"axis {k}" if name == MIXED else name for k, name in enumerate(axes))
    ways = []
    if blocks.across is not None:
        ways.append(f"→ {_extent(axes[blocks.across], blocks.edges[-1], shape[blocks.across])}")
    if blocks.down:
        name = "·".join(axes[k] for k in blocks.down)
        shown, length = rows * blocks.row_stride, prod(shape[k] for k in blocks.down)
        ways.append(f"↓ {_extent(name, shown, length)}")
    return canvas.below(paragraph(",  ".join(ways), theme.SMALL, theme.MUTED, room=WIDEST + 80), 2)


def _extent(name: str, shown: int, length: int) -> str:
    return f"{name}: {length:,}" if shown == length else f"{name}: first {shown:,} of {length:,}"


def thumbnail(swatches: NDArray[np.int32], fill: Callable[[int], str]) -> Canvas:
    blocks, canvas = blocks_of(swatches, MOST_THUMBNAIL_ROWS), Canvas()
    xs = _places(blocks.edges, THUMBNAIL_WIDTH, 4)
    height = THUMBNAIL_HEIGHT / len(blocks.swatches)
    for row in range(len(blocks.swatches)):
        for start, stop, number in blocks.runs(row):
            canvas.add(Box(xs[start], row * height, xs[stop] - xs[start], height, fill(number)))
    return canvas
