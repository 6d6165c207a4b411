"""One tensor as labelled cells: the last two axes are rows and columns, the others pick a block."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, product
from typing import NamedTuple

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow, note
from tensorglass.scene.lettering import width_of
from tensorglass.scene.window import GRID_ROOM, Index, Window, blocks_across

SKIP = 8  # the gap where positions are left out
# Only the last so many axes, and the marked one, are named: more would not fit on a line.
MOST_IN_COMPASS, MOST_IN_TITLE = 6, 8


class Cell(NamedTuple):
    label: str
    fill: str = theme.PLAIN
    edge: str = "none"
    key: Hashable = None


@dataclass(frozen=True)
class Axes:
    """How to name the axes, which one stands out, and which piece owns each position on it."""

    letters: str = ""  # a layout, such as "NCHW"
    marked: int | None = None
    colour: str = theme.ACCENT
    owner: Callable[[int], int] | None = None
    tag: Callable[[int], str] = "#{}".format  # the short name of a piece

    def style(self, axis: int) -> tuple[float, str, str]:
        """The size, colour and face of the text that belongs to this axis."""
        if axis == self.marked:
            return theme.SMALL, self.colour, "bold"
        return theme.SMALL, theme.MUTED, "plain"


def heading(name: str, detail: str, *, is_stacked: bool = False) -> Canvas:
    """Stacked on two lines, it lets narrow panels pack closely."""
    canvas = Canvas()
    right = canvas.text(0, 10, name, face="bold", room=220 if is_stacked else 360)
    x, y = (0, 27) if is_stacked else (right + 8, 10)
    canvas.text(x, y, detail, colour=theme.MUTED, room=theme.ROOM - x)
    return canvas


def compass(rank: int, axes: Axes) -> Canvas:
    """Which way each axis runs."""
    panels = []
    for axis in range(rank):
        if rank - axis <= MOST_IN_COMPASS or axis == axes.marked:
            way = {1: "runs across →", 2: "runs down ↓"}.get(rank - axis, "picks the block")
            letter = f" ({axes.letters[axis]})" if axes.letters else ""
            panel = Canvas()
            panel.text(0, 8, f"axis {axis}{letter} {way}", *axes.style(axis))
            panels.append(panel)
    return flow(panels, 18, 2)


def grid(window: Window, cell: Callable[[Index], Cell], axes: Axes = Axes()) -> Canvas:
    """The elements in `window`, each as `cell` says. A long vector wraps onto several lines."""
    shown = window.shown
    if window.size == 0:
        return note("empty: no elements")
    if not shown:
        canvas = Canvas()
        canvas.cell(0, 0, window.cell_width, *cell(()))
        return canvas
    if len(shown) == 1:
        is_unbroken = shown[0][-1] - shown[0][0] < len(shown[0])
        per_line = int((theme.ROOM if is_unbroken else GRID_ROOM) // window.cell_width)
        lines = [shown[0][k : k + per_line] for k in range(0, len(shown[0]), per_line)]
        blocks = [_block((), None, line, window, cell, axes) for line in lines]
        across = 1
    else:
        *leading, rows, columns = shown
        blocks = [_block(lead, rows, columns, window, cell, axes) for lead in product(*leading)]
        across = blocks_across([len(positions) for positions in shown], window.cell_width)
    canvas = Canvas()
    for first in range(0, len(blocks), across):
        canvas.below(flow(blocks[first : first + across], 16, 8), 8)
    return canvas


def _places(positions: Sequence[int], step: float) -> list[float]:
    """Where each position starts, in pixels."""
    places = [0.0]
    for before, after in pairwise(positions):
        gap = 0 if after == before + 1 else SKIP
        places.append(places[-1] + step + gap)
    return places


def _block(
    lead: Index, rows: Sequence[int] | None, columns: Sequence[int],
    window: Window, cell: Callable[[Index], Cell], axes: Axes,
) -> Canvas:  # fmt: skip
    """One matrix, at the index `lead` on the axes before it. A vector has no `rows`."""
    canvas, width, height = Canvas(), window.cell_width, theme.CELL_HEIGHT
    last = len(window.shown) - 1
    left = width_of(str(rows[-1]), theme.SMALL, "bold") + 6 if rows else 0
    top = 33 if lead else 16  # under the column numbers, and any title
    if lead:
        _block_title(canvas, left, lead, axes)
    xs = [left + x for x in _places(columns, width)]
    ys = [top + y for y in _places(rows or [0], height)]
    for column, x in zip(columns, xs, strict=True):
        canvas.text(x + width / 2 - 1, top - 8, str(column), *axes.style(last), align=0.5)
    for row, y in zip(rows or [0], ys, strict=True):
        if rows:
            canvas.text(left - 5, y + height / 2 - 1, str(row), *axes.style(last - 1), align=1)
        for column, x in zip(columns, xs, strict=True):
            canvas.cell(x, y, width, *cell((*lead, row, column) if rows else (column,)))

    if axes.marked == last:
        _brackets(canvas, axes, columns, xs, width, ys[-1] + height + 2, across=True)
    elif axes.marked == last - 1:
        _brackets(canvas, axes, rows or [], ys, height, xs[-1] + width + 2, across=False)
    return canvas


def _block_title(canvas: Canvas, x: float, lead: Index, axes: Axes) -> None:
    x = canvas.text(x, 8, "[", theme.SMALL, theme.MUTED)
    for axis, position in enumerate(lead):
        if len(lead) - axis <= MOST_IN_TITLE or axis == axes.marked:
            name = f"{axes.letters[axis]}=" if axes.letters else ""
            x = canvas.text(x, 8, f"{name}{position}, ", *axes.style(axis))
    x = canvas.text(x, 8, ":, :] ", theme.SMALL, theme.MUTED)
    if axes.owner and axes.marked is not None and axes.marked < len(lead):
        canvas.text(x, 8, axes.tag(axes.owner(lead[axes.marked])), theme.SMALL, room=80)


def _brackets(
    canvas: Canvas, axes: Axes, positions: Sequence[int], places: Sequence[float], step: float,
    edge: float, *, across: bool,
) -> None:  # fmt: skip
    """A bracket and a tag for each piece: under the columns, or else beside the rows."""
    if axes.owner is None:
        return
    place_of = dict(zip(positions, places, strict=True))
    for piece, owned in groupby(positions, axes.owner):
        own = [place_of[position] for position in owned]
        start, stop = own[0] + 1, own[-1] + step - 3
        middle, tag = (start + stop) / 2, axes.tag(piece)
        points = [(start, edge - 1), (start, edge + 3), (stop, edge + 3), (stop, edge - 1)]
        if across:
            canvas.line(points, theme.MUTED)
            canvas.text(middle, edge + 12, tag, theme.SMALL, align=0.5, room=stop - start + 4)
        else:
            canvas.line([(y, x) for x, y in points], theme.MUTED)
            canvas.text(edge + 7, middle, tag, theme.SMALL, room=56)
