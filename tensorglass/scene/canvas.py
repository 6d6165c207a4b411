"""A drawing as a plain list of marks, in pixels from the top left. Nothing here renders."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.lettering import fitted, width_of, wrapped

LINE_HEIGHT = 1.4  # in font sizes
Point = tuple[float, float]


class Key(NamedTuple):
    """One element of one tensor. Any other hashable value may be a key too."""

    tensor: Any
    at: Any = ()


class PlayStep(NamedTuple):
    """One step of Play. Each move glides from its source to its target, which is hollow before."""

    note: str
    moves: Sequence[tuple[Hashable, Hashable]] = ()
    lit: Sequence[Hashable] = ()


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    edge: str = "none"
    key: Hashable = None  # marks that share a key are one element, seen in several places


class Text(NamedTuple):
    x: float
    y: float  # the middle of the line
    text: str
    size: float
    colour: str
    face: str
    align: float = 0.0  # the share of its width that stays put, should a browser's font differ
    key: Hashable = None


class Line(NamedTuple):
    x: float
    y: float
    offsets: np.ndarray  # of its points, from x and y
    colour: str
    weight: float
    key: Hashable = None


class Bitmap(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    pixels: np.ndarray
    key: Hashable = None
    dark_pixels: np.ndarray | None = None  # for a dark page; a photograph has none


class Face(NamedTuple):
    """A parallelogram from the corner `x`, `y`, which is one face of a block."""

    x: float
    y: float
    sides: tuple[Point, Point]  # from that corner to its two neighbours
    cells: tuple[int, int]  # each side is ruled into so many
    fill: str
    key: Hashable = None


Mark = Box | Text | Line | Bitmap | Face


class Canvas:
    """Grows to hold what is put on it.

    `notes` says in words what each key stands for, `links` where it went, and `steps` what Play
    does. In an explorer, a click on a key of `presses` presses the button of that name.
    """

    def __init__(self) -> None:
        self.marks: list[Mark] = []
        self.notes: dict[Hashable, str] = {}
        self.links: list[tuple[Hashable, Hashable]] = []
        self.steps: list[PlayStep] = []
        self.presses: dict[Hashable, str] = {}
        self.width = self.height = 0.0

    def link(self, source: Hashable, *targets: Hashable) -> None:
        """Pointing at a key lights all that it came from and all that it went to, however far."""
        self.links += [(source, target) for target in targets]

    def reach(self, right: float, bottom: float) -> None:
        """Grow to hold this point."""
        self.width, self.height = max(self.width, right), max(self.height, bottom)

    def add(self, mark: Box | Bitmap) -> None:
        self.marks.append(mark)
        self.reach(mark.x + mark.width, mark.y + mark.height)

    def text(
        self, x: float, y: float, text: str, size: float = theme.BODY, colour: str = theme.INK,
        face: str = "plain", *, align: float = 0.0, room: float = theme.ROOM,
        key: Hashable = None,
    ) -> float:  # fmt: skip
        """One line. `align` is 0 to start at `x`, 0.5 to centre, 1 to end. Returns its end."""
        text = fitted(text, room, size, face)
        width = width_of(text, size, face)
        left = x - align * width
        if text.strip():
            self.marks.append(Text(left, y, text, size, colour, face, align, key))
        self.reach(left + width, y + LINE_HEIGHT / 2 * size)
        return left + width

    def cell(
        self, x: float, y: float, width: float, label: str, fill: str, edge: str = "none",
        key: Hashable = None, size: float = theme.BODY, colour: str = theme.INK,
    ) -> None:  # fmt: skip
        """A box with a label in its middle. It leaves a gap of 2 pixels to its neighbours."""
        self.add(Box(x, y, width - 2, theme.CELL_HEIGHT - 2, fill, edge, key))
        middle = y + theme.CELL_HEIGHT / 2 - 1
        self.text(
            x + width / 2 - 1, middle, label, size, colour, align=0.5, room=width - 5, key=key
        )

    def line(
        self, points: Sequence[tuple[float, float]], colour: str = theme.INK, weight: float = 1.2,
        key: Hashable = None,
    ) -> None:  # fmt: skip
        offsets = np.array(points, float)
        self.marks.append(Line(0, 0, offsets, colour, weight, key))
        self.reach(*offsets.max(0))

    def paste(self, other: "Canvas", x: float, y: float) -> None:
        """Put all of `other` here, with its top left corner at `x`, `y`."""
        if x or y:
            self.marks += [_shifted(mark, x, y) for mark in other.marks]
        else:
            self.marks += other.marks
        self.notes |= other.notes
        self.links += other.links
        self.steps += other.steps
        self.presses |= other.presses
        self.reach(x + other.width, y + other.height)

    def below(self, other: "Canvas", gap: float = 16) -> "Canvas":
        """Put `other` under everything so far."""
        if other.marks:
            self.paste(other, 0, self.height + gap if self.marks else self.height)
        return self


def outline_and_rules(
    sides: tuple[Point, Point], cells: tuple[int, int]
) -> tuple[list[Point], list[tuple[Point, Point]]]:
    """A face's corners, and the two ends of each line that rules it, from its first corner."""
    (ux, uy), (vx, vy) = sides
    rules = []
    for count, (x, y), (along_x, along_y) in zip(cells, sides, sides[::-1], strict=True):
        starts = [(x * k / count, y * k / count) for k in range(1, count)]
        rules += [((a, b), (a + along_x, b + along_y)) for a, b in starts]
    return [(0, 0), (ux, uy), (ux + vx, uy + vy), (vx, vy)], rules


def _shifted(mark: Mark, x: float, y: float) -> Mark:
    # Several times faster than _replace, and every mark comes this way many times.
    return tuple.__new__(type(mark), (mark.x + x, mark.y + y, *mark[2:]))


def fits_under(drawing: Canvas, other: Canvas, gap: float = 16) -> bool:
    """Whether the two, one over the other, fit one screen."""
    is_narrow = max(drawing.width, other.width) <= theme.ROOM + 2  # an edge may be in the margin
    return is_narrow and drawing.height + gap + other.height <= theme.SCREEN


def paragraph(
    text: str, size: float = theme.BODY, colour: str = theme.INK, face: str = "plain",
    room: float = theme.ROOM,
) -> Canvas:  # fmt: skip
    canvas = Canvas()
    for number, line in enumerate(wrapped(text, room, size, face)):
        canvas.text(
            0, (LINE_HEIGHT / 2 + LINE_HEIGHT * number) * size, line, size, colour, face, room=room
        )
    return canvas


def note(text: str) -> Canvas:
    return paragraph(text, theme.SMALL, theme.MUTED)


def flow(
    panels: Iterable[Canvas], gap: float = 28, line_gap: float = 14, room: float = theme.ROOM
) -> Canvas:
    """Left to right, and on to a new line when the page is full."""
    canvas, x, y = Canvas(), 0.0, 0.0
    for panel in panels:
        if x and x + panel.width > room:
            x, y = 0, canvas.height + line_gap
        canvas.paste(panel, x, y)
        x += panel.width + gap
    return canvas


def legend(entries: Iterable[tuple[str, str, str]]) -> Canvas:
    """Each entry is a sign, its colour and its meaning."""
    panels = []
    for sign, colour, meaning in entries:
        panel = Canvas()
        panel.cell(0, 0, 28, sign, colour, theme.RULE if colour == theme.PAPER else "none")
        panel.text(33, theme.CELL_HEIGHT / 2 - 1, meaning)
        panels.append(panel)
    return flow(panels, 20, 6)


def table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], fills: Sequence[str],
    keys: Sequence[Hashable] = (),
) -> Canvas:  # fmt: skip
    """Columns as wide as their text, the widest giving way first. Each row may have a key."""
    widths = [_column_width(column) for column in zip(headings, *rows, strict=True)]
    while sum(widths) > theme.ROOM:
        widths[widths.index(max(widths))] -= 8
    canvas = Canvas()

    def write(row: Sequence[str], top: float, size: float, colour: str, key: Hashable) -> None:
        x, middle = 8.0, top + theme.CELL_HEIGHT / 2 - 1
        for text, width in zip(row, widths, strict=True):
            canvas.text(x, middle, text, size, colour, room=width - 16, key=key)
            x += width

    write(headings, 0, theme.SMALL, theme.MUTED, None)
    for number, row in enumerate(rows):
        top, key = (number + 1) * theme.CELL_HEIGHT, keys[number] if keys else None
        canvas.add(Box(0, top, sum(widths), theme.CELL_HEIGHT - 2, fills[number], key=key))
        write(row, top, theme.BODY, theme.INK, key)
    return canvas


def _column_width(texts: Sequence[str]) -> float:
    widest = max(width_of(text[:200], theme.BODY) for text in texts)  # 200 letters fill any page
    return min(theme.ROOM, widest + 24)
