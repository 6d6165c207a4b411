"""One tensor as labelled cells: the last two axes are rows and columns, the others pick a block."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, product
from typing import NamedTuple

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, flow, note
from tensorglass.scene.lettering import spread, width_of
from tensorglass.scene.window import GRID_ROOM, Index, Window, blocks_across

# The gap where positions are left out. With more than FEW_SKIPS there is room only for narrow ones.
SKIP, NARROW_SKIP, FEW_SKIPS = 18, 8, 3
# Only the last so many axes, and the marked one, are named: more would not fit on a line.
MOST_IN_COMPASS, MOST_IN_TITLE = 6, 8
LONGEST_TAG = 130  # pixels


class Cell(NamedTuple):
    label: str
    fill: str = theme.PLAIN
    edge: str = "none"
    key: Hashable = None


@dataclass(frozen=True)
class Axes:
    """How to name the axes, which one stands out, and which piece owns each position on it."""

    letters: Sequence[str] = ""  # a layout, such as "NCHW", or a word for each axis
    marked: int | None = None
    colour: str = theme.ACCENT
    owner: Callable[[int], int] | None = None
    tag: Callable[[int], str] = "#{}".format  # the short name of a piece

    def style(self, axis: int | None) -> tuple[float, str, str]:
        """The size, colour and face of the text that belongs to this axis."""
        if axis is not None and axis == self.marked:
            return theme.SMALL, self.colour, "bold"
        return theme.SMALL, theme.MUTED, "plain"


def heading(
    name: str, detail: str, *, is_stacked: bool = False, room: float = theme.ROOM
) -> Canvas:
    """Stacked on two lines, it lets narrow panels pack closely."""
    canvas = Canvas()
    right = canvas.text(0, 10, name, face="bold", room=220 if is_stacked else room / 2)
    x, y = (0, 27) if is_stacked else (right + 8, 10)
    canvas.text(x, y, detail, colour=theme.MUTED, room=room - x)
    return canvas


def compass(window: Window, axes: Axes) -> Canvas:
    """Which way each axis runs."""
    panels, laid_out = [], window.laid_out
    for place, axis in enumerate(laid_out):
        from_the_end = len(laid_out) - place
        if from_the_end <= MOST_IN_COMPASS or axis == axes.marked:
            way = {1: "runs across →", 2: "runs down ↓"}.get(from_the_end, "picks the block")
            letter = f" ({axes.letters[axis]})" if axes.letters else ""
            panel = Canvas()
            panel.text(0, 8, f"axis {axis}{letter} {way}", *axes.style(axis))
            panels.append(panel)
    return flow(panels, 18, 2)


def grid(window: Window, cell: Callable[[Index], Cell], axes: Axes = Axes()) -> Canvas:
    """The elements in `window`, each as `cell` says. A long vector wraps onto several lines."""
    shown = [window.shown[axis] for axis in window.laid_out]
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
    skips = [after != before + 1 for before, after in pairwise(positions)]
    gap = SKIP if sum(skips) <= FEW_SKIPS else NARROW_SKIP
    places = [0.0]
    for is_skip in skips:
        places.append(places[-1] + step + (gap if is_skip else 0))
    return places


def dots(canvas: Canvas, x: float, y: float, *, across: bool, room: float = SKIP) -> None:
    """Three dots round this point, which say that elements are left out."""
    for offset in (-room / 4, 0, room / 4):
        left, top = (x + offset, y) if across else (x, y + offset)
        side = min(2, room / 6)
        canvas.add(Box(left - side / 2, top - side / 2, side, side, theme.MUTED))


def _mark_skips(canvas: Canvas, xs: Sequence[float], ys: Sequence[float], width: float) -> None:
    """Dots in each gap, level with the first row or under the first column."""
    height = theme.CELL_HEIGHT
    for left, right in pairwise(xs):
        if (room := right - left - width) > 1:
            dots(canvas, right - room / 2 - 1, ys[0] + height / 2 - 1, across=True, room=room)
    for top, bottom in pairwise(ys):
        if (room := bottom - top - height) > 1:
            dots(canvas, xs[0] + width / 2 - 1, bottom - room / 2 - 1, across=False, room=room)


def _block(
    lead: Index, rows: Sequence[int] | None, columns: Sequence[int],
    window: Window, cell: Callable[[Index], Cell], axes: Axes,
) -> Canvas:  # fmt: skip
    """One matrix, at the index `lead` on the axes before it. A vector has no `rows`."""
    canvas, width, height = Canvas(), window.cell_width, theme.CELL_HEIGHT
    laid_out = window.laid_out
    last, before_last = laid_out[-1], laid_out[-2] if rows else -1
    left = width_of(str(rows[-1]), theme.SMALL, "bold") + 6 if rows else 0
    top = 33 if lead else 16  # under the column numbers, and any title
    index = [0] * len(window.shown)
    for axis, position in zip(laid_out, lead, strict=False):
        index[axis] = position
    if lead:
        _block_title(canvas, left, index, (before_last, last), axes)
    xs = [left + x for x in _places(columns, width)]
    ys = [top + y for y in _places(rows or [0], height)]
    for column, x in zip(columns, xs, strict=True):
        canvas.text(x + width / 2 - 1, top - 8, str(column), *axes.style(last), align=0.5)
    for row, y in zip(rows or [0], ys, strict=True):
        if rows:
            canvas.text(left - 5, y + height / 2 - 1, str(row), *axes.style(before_last), align=1)
            index[before_last] = row
        for column, x in zip(columns, xs, strict=True):
            index[last] = column
            canvas.cell(x, y, width, *cell(tuple(index)))
    _mark_skips(canvas, xs, ys, width)

    if axes.marked == last:
        _brackets(canvas, axes, columns, xs, width, ys[-1] + height + 2, across=True)
    elif axes.marked == before_last:
        _brackets(canvas, axes, rows or [], ys, height, xs[-1] + width + 2, across=False)
    return canvas


def _block_title(
    canvas: Canvas, x: float, index: Sequence[int], whole_axes: Sequence[int], axes: Axes
) -> None:
    """The subscript that picks this matrix, which has all of its two `whole_axes`."""
    x = canvas.text(x, 8, "[", theme.SMALL, theme.MUTED)
    for axis, position in enumerate(index):
        end = "] " if axis == len(index) - 1 else ", "
        if axis in whole_axes:
            x = canvas.text(x, 8, f":{end}", theme.SMALL, theme.MUTED)
        elif len(index) - axis <= MOST_IN_TITLE + 2 or axis == axes.marked:
            name = f"{axes.letters[axis]}=" if axes.letters else ""
            x = canvas.text(x, 8, f"{name}{position}{end}", *axes.style(axis))
    if axes.owner and axes.marked is not None and axes.marked not in whole_axes:
        canvas.text(x, 8, axes.tag(axes.owner(index[axes.marked])), theme.SMALL, room=LONGEST_TAG)


def _brackets(
    canvas: Canvas, axes: Axes, positions: Sequence[int], places: Sequence[float], step: float,
    edge: float, *, across: bool,
) -> None:  # fmt: skip
    """A bracket and a tag for each piece: under the columns, or else beside the rows."""
    if axes.owner is None:
        return
    place_of = dict(zip(positions, places, strict=True))
    tags, middles, rooms = [], [], []
    for piece, owned in groupby(positions, axes.owner):
        own = [place_of[position] for position in owned]
        start, stop = own[0] + 1, own[-1] + step - 3
        middle, tag = (start + stop) / 2, axes.tag(piece)
        points = [(start, edge - 1), (start, edge + 3), (stop, edge + 3), (stop, edge - 1)]
        if across:
            canvas.line(points, theme.MUTED)
            tags.append(tag)
            middles.append(middle)
            rooms.append(stop - start + 4)
        else:
            canvas.line([(y, x) for x, y in points], theme.MUTED)
            canvas.text(edge + 7, middle, tag, theme.SMALL, room=LONGEST_TAG)
    # A tag may be wider than its bracket, so long as each can stay under its own.
    widths = [min(width_of(tag, theme.SMALL), LONGEST_TAG) for tag in tags]
    moved = spread(middles, [width + 6 for width in widths], -3, theme.ROOM)
    if all(abs(to - at) < room / 2 for to, at, room in zip(moved, middles, rooms, strict=True)):
        middles, rooms = moved, widths
    for tag, middle, room in zip(tags, middles, rooms, strict=True):
        canvas.text(middle, edge + 12, tag, theme.SMALL, align=0.5, room=room)
