"""A few neighbouring elements of a block, magnified into cells that can be read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tensorglass.scene import theme
from tensorglass.scene.blocks import COLUMN
from tensorglass.scene.canvas import Box, Canvas, Point
from tensorglass.scene.grid import SKIP, Axes, Cell, dots
from tensorglass.scene.lettering import width_of
from tensorglass.scene.window import NARROWEST_CELL, Index

MOST_COLUMNS, WIDEST_CELL = 6, 120
PADDING, PARTING = 8, 8  # pixels inside the frame, and between two pieces
ROW_SKIP = 14  # the gap for rows that are left out
LENS = 13  # the side of the square that marks the magnified place


@dataclass(frozen=True)
class Magnifier:
    """The elements round the index `at`, on the axes that run `across` and `down`."""

    shape: Sequence[int]
    at: Index
    across: int | None
    down: int | None
    columns: range
    rows: range
    cell_width: float

    def index(self, row: int, column: int) -> Index:
        moved = {self.down: row, self.across: column}
        return tuple(moved.get(axis, position) for axis, position in enumerate(self.at))

    def indices(self) -> list[Index]:
        return [self.index(row, column) for row in self.rows for column in self.columns]

    @property
    def subscript(self) -> str:
        """The slice that holds these elements, such as `[0, 0:3, 382:386]`."""
        spans = {self.down: self.rows, self.across: self.columns}
        parts = [
            f"{spans[axis].start}:{spans[axis].stop}" if axis in spans else str(position)
            for axis, position in enumerate(self.at)
        ]
        return f"[{', '.join(parts)}]"

    def draw(
        self, title: str, cell: Callable[[Index], Cell], axes: Axes,
        renumber: Callable[[int], int] | None = None, height: float = 0,
    ) -> Canvas:  # fmt: skip
        """The cells in a frame of at least that `height`, with dots where the tensor goes on.

        With `renumber`, the pieces stand apart on the marked axis, and have their own numbers.
        """
        canvas, width = Canvas(), self.cell_width

        def ruler(
            axis: int | None, span: range, start: float, step: float
        ) -> list[tuple[int, float]]:
            """The number that is written for each position, and where its cell starts."""
            is_parted = renumber is not None and axis == axes.marked
            numbers = [renumber(k) if renumber and is_parted else k for k in span]
            places = [start + (_skip(axis == self.across) if span.start else 0)]
            for number in numbers[1:]:
                places.append(places[-1] + step + (PARTING if number == 0 else 0))
            return list(zip(numbers, places, strict=True))

        left = _numbers_width(self.down, self.rows)
        columns = ruler(self.across, self.columns, left, width)
        rows = ruler(self.down, self.rows, 16, theme.CELL_HEIGHT)
        for number, x in columns if self.across is not None else ():
            canvas.text(x + width / 2 - 1, 8, str(number), *axes.style(self.across), align=0.5)
        for row, (number, y) in zip(self.rows, rows, strict=True):
            middle = y + theme.CELL_HEIGHT / 2 - 1
            if self.down is not None:
                canvas.text(left - 5, middle, str(number), *axes.style(self.down), align=1)
            for column, (_, x) in zip(self.columns, columns, strict=True):
                canvas.cell(x, y, width, *cell(self.index(row, column)), size=theme.SMALL)
            for x in self._gaps(self.across, self.columns, columns, width):
                dots(canvas, x, middle, across=True)
        for y in self._gaps(self.down, self.rows, rows, theme.CELL_HEIGHT):
            for _, x in columns:
                dots(canvas, x + width / 2 - 1, y, across=False, room=ROW_SKIP)
        return framed(title, canvas, COLUMN, height)

    def _gaps(
        self, axis: int | None, span: range, ruler: Sequence[tuple[int, float]], step: float
    ) -> list[float]:
        """The middle of the gap at each end of `span` beyond which the axis goes on."""
        half = _skip(axis == self.across) / 2
        gaps = [ruler[0][1] - half - 1] if span.start else []
        if axis is not None and span.stop < self.shape[axis]:
            gaps.append(ruler[-1][1] + step + half - 1)
        return gaps


def magnifier_on(
    shape: Sequence[int], at: Index, across: int | None, down: int | None,
    labels: Callable[[Index], Iterable[str]], rows: int, pieces: int = 1,
) -> Magnifier:  # fmt: skip
    """So many `rows`, and as many columns as fit with legible `labels`, among so many `pieces`."""

    def around(axis: int | None, count: int) -> range:
        """`at` is the first of the second half, unless the axis ends too soon."""
        if axis is None:
            return range(1)
        start = max(min(at[axis] - count // 2, shape[axis] - count), 0)
        return range(start, min(start + count, shape[axis]))

    for count in range(MOST_COLUMNS, 1, -1):
        spans = around(across, count), around(down, rows)
        indices = Magnifier(shape, at, across, down, *spans, 0).indices()
        widths = [width_of(text[:99], theme.SMALL) for index in indices for text in labels(index)]
        number = width_of(str(spans[0][-1]), theme.SMALL, "bold")
        width = min(max(NARROWEST_CELL, max(number, *widths) + 7), WIDEST_CELL)
        partings = (min(count, pieces) - 1) * PARTING
        margins = 2 * PADDING + _numbers_width(down, spans[1]) + 2 * SKIP + partings
        if margins + len(spans[0]) * width <= COLUMN:
            break
    return Magnifier(
        shape, at, across, down, *spans, min(width, (COLUMN - margins) / len(spans[0]))
    )


def _skip(is_across: bool) -> float:
    return SKIP if is_across else ROW_SKIP


def _numbers_width(axis: int | None, rows: range) -> float:
    return 0 if axis is None else width_of(str(rows[-1]), theme.SMALL, "bold") + 6


def framed(title: str, body: Canvas, width: float, height: float = 0) -> Canvas:
    canvas = Canvas()
    canvas.add(Box(0, 0, width, max(height, body.height + 26 + PADDING), theme.PAPER, theme.RULE))
    canvas.text(PADDING, 14, title, theme.SMALL, theme.MUTED, room=width - 2 * PADDING)
    canvas.paste(body, max((width - body.width) / 2, 0), 26)
    return canvas


def draw_lens(canvas: Canvas, centre: Point, frame_top: float) -> None:
    """A square round the magnified place, and a line from it down to the frame."""
    (x, y), half = centre, LENS / 2
    corners = [(0, half), (half, half), (half, -half), (-half, -half), (-half, half), (0, half)]
    square = [(x + right, y + down) for right, down in corners]
    canvas.line(square, theme.PAPER, 3.5)  # so that it shows on a photograph too
    canvas.line(square, theme.INK, 1.5)
    canvas.line([(x, y + half), (x, frame_top)], theme.MUTED, 1)
