"""A drawing as a plain list of marks, in pixels from the top left. Nothing here renders."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from toolkit.scene import theme
from toolkit.scene.lettering import drawable, fitted, width_of, wrapped


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    edge: str = "none"
    key: Hashable = None  # boxes that share a key are one element, seen in several places


class Text(NamedTuple):
    x: float
    y: float  # the middle of the line
    text: str
    size: float
    colour: str
    face: str


class Line(NamedTuple):
    x: float
    y: float
    offsets: np.ndarray
    colour: str
    weight: float


class Bitmap(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    pixels: np.ndarray


Mark = Box | Text | Line | Bitmap


class Canvas:
    """Grows to hold what is put on it. `notes` says in words what each key stands for."""

    def __init__(self) -> None:
        self.marks: list[Mark] = []
        self.notes: dict[Hashable, str] = {}
        self.width = self.height = 0.0

    def reach(self, right: float, bottom: float) -> None:
        self.width, self.height = max(self.width, right), max(self.height, bottom)

    def add(self, mark: Box | Bitmap) -> None:
        self.marks.append(mark)
        self.reach(mark.x + mark.width, mark.y + mark.height)

    def text(
        self, x: float, y: float, text: str, size: float = theme.BODY, colour: str = theme.INK,
        face: str = "plain", *, align: float = 0.0, room: float = theme.ROOM,
    ) -> float:  # fmt: skip
        """One line. `align` is 0 to start at `x`, 0.5 to centre, 1 to end. Returns its end."""
        text = drawable(fitted(text, room, size, face), face)
        width = width_of(text, size, face)
        left = x - align * width
        if text.strip():
            self.marks.append(Text(left, y, text, size, colour, face))
        self.reach(left + width, y + 0.7 * size)
        return left + width

    def cell(
        self, x: float, y: float, width: float, label: str, fill: str, edge: str = "none",
        key: Hashable = None, size: float = theme.BODY, colour: str = theme.INK,
    ) -> None:  # fmt: skip
        self.add(Box(x, y, width - 2, theme.CELL_HEIGHT - 2, fill, edge, key))
        middle = y + theme.CELL_HEIGHT / 2 - 1
        self.text(x + width / 2 - 1, middle, label, size, colour, align=0.5, room=width - 5)

    def line(
        self, points: Sequence[tuple[float, float]], colour: str = theme.INK, weight: float = 1.2
    ) -> None:
        offsets = np.array(points, float)
        self.marks.append(Line(0, 0, offsets, colour, weight))
        self.reach(*offsets.max(0))

    def paste(self, other: "Canvas", x: float, y: float) -> None:
        self.marks += [mark._replace(x=mark.x + x, y=mark.y + y) for mark in other.marks]
        self.notes |= other.notes
        self.reach(x + other.width, y + other.height)

    def below(self, other: "Canvas", gap: float = 16) -> "Canvas":
        """Put `other` under everything so far."""
        if other.marks:
            self.paste(other, 0, self.height + gap * bool(self.marks))
        return self


def paragraph(
    text: str, size: float = theme.BODY, colour: str = theme.INK, face: str = "plain",
    room: float = theme.ROOM,
) -> Canvas:  # fmt: skip
    canvas = Canvas()
    for number, line in enumerate(wrapped(text, room, size, face)):
        canvas.text(0, (0.7 + 1.4 * number) * size, line, size, colour, face, room=room)
    return canvas


def note(text: str) -> Canvas:
    return paragraph(text, theme.SMALL, theme.MUTED)


def flow(panels: Iterable[Canvas], gap: float = 28, line_gap: float = 14) -> Canvas:
    """Left to right, and on to a new line when the page is full."""
    canvas, x, y = Canvas(), 0.0, 0.0
    for panel in panels:
        if x and x + panel.width > theme.ROOM:
            x, y = 0, canvas.height + line_gap
        canvas.paste(panel, x, y)
        x += panel.width + gap
    return canvas


def legend(entries: Iterable[tuple[str, str, str]]) -> Canvas:
    """Each entry is a sign, its colour and its meaning."""
    panels = []
    for sign, colour, meaning in entries:
        panels.append(panel := Canvas())
        panel.cell(0, 0, 28, sign, colour, theme.RULE if colour == theme.PAPER else "none")
        panel.text(33, theme.CELL_HEIGHT / 2 - 1, meaning)
    return flow(panels, 20, 6)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], fills: Sequence[str]) -> Canvas:
    """Columns as wide as their text, the widest giving way first."""
    columns = zip(headings, *rows, strict=True)
    widths = [min(theme.ROOM, max(width_of(t[:200], theme.BODY) for t in c) + 24) for c in columns]
    while sum(widths) > theme.ROOM:
        widths[widths.index(max(widths))] -= 8
    canvas = Canvas()
    for number, row in enumerate([headings, *rows]):
        x, y = 8.0, number * theme.CELL_HEIGHT
        if number:
            canvas.add(Box(0, y, sum(widths), theme.CELL_HEIGHT - 2, fills[number - 1]))
        size, colour = (theme.BODY, theme.INK) if number else (theme.SMALL, theme.MUTED)
        for text, width in zip(row, widths, strict=True):
            canvas.text(x, y + theme.CELL_HEIGHT / 2 - 1, text, size, colour, room=width - 16)
            x += width
    return canvas
