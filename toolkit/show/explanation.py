"""The picture of an explanation: what was expected, above what came, and the line that mends it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.moves.closeness import differences, measure, numbers, typical_size
from toolkit.moves.explaining import Explanation
from toolkit.moves.orders import Order, inner_sizes, places, sources
from toolkit.moves.wording import cut_at_axes
from toolkit.scene import theme
from toolkit.scene.canvas import Canvas, note, paragraph
from toolkit.scene.grid import Axes, Cell, grid, heading
from toolkit.scene.labels import label, subscript, typed_shape
from toolkit.scene.picture import Picture
from toolkit.scene.window import Index, Window, window_on
from toolkit.show.flow_colours import FILLS, Hues, cells
from toolkit.show.tensors import plain_grid, window_note

TITLES = {
    "same": "The same",
    "moved": "The same elements, in other places",
    "cast": "Changed by a cast",
    "bitcast": "The same bytes, read another way",
    "scaled": "Scaled or shifted",
    None: "Different, for no reason that was found",
}


def picture_of(found: Explanation) -> Picture:
    drawing = _values(found) if found.order is None else _moves(found, found.order)
    if found.code and found.kind != "same":
        drawing.below(heading("To mend it", "")).below(paragraph(found.code, face="code"), 2)
    return Picture(TITLES[found.kind], drawing, str(found), found)


def _hues(order: Order, shape: tuple[int, ...]) -> Hues:
    """By the digit that shows the move best: one in pieces, else the shortest that has moved."""
    digits = list(zip(inner_sizes(order := cut_at_axes(order, shape)), order, strict=True))
    if not digits:
        return np.zeros_like
    inner, digit = min(digits, key=lambda d: (d[1].step == 1, d[1].stride == d[0], d[1].extent))
    count = min(digit.extent, len(theme.PIECES))
    ends = np.cumsum([len(run) for run in digit.runs])
    if digit.step or digit.extent == count:
        return lambda flat: flat // inner % digit.extent * count // digit.extent
    return lambda flat: ends.searchsorted(flat // inner % digit.extent, "right") % count


def _moves(found: Explanation, order: Order) -> Canvas:
    hues, drawing = _hues(order, found.expected.shape), Canvas()

    def panel(name: str, x: NDArray[Any], homes: Hues) -> None:
        def cell(flat: int) -> Cell:
            home = homes(np.array([flat]))
            return Cell(label(x.flat[flat]), FILLS[hues(home)[0]], key=int(home[0]))

        row = hues(homes(np.arange(min(x.shape[-1:], default=0))))
        edges = np.flatnonzero(np.diff(row))[:8]
        wanted = [0, *(int(edge) + k for edge in edges for k in (0, 1))]
        drawn, window = cells(x.shape, cell, lambda flat: hues(homes(flat)), 240, wanted)
        drawing.below(heading(name, typed_shape(x)).below(drawn, 2))
        for index in window.indices():
            home = int(homes(np.array([np.ravel_multi_index(index, x.shape) if index else 0]))[0])
            belongs = _index(home, found.expected.shape)
            lies = _index(places(order, np.array([home]))[0], found.got.shape)
            drawing.notes[home] = f"expected{belongs} is at got{lies}"

    panel("expected", found.expected, lambda flat: flat)
    panel("got", found.got, lambda flat: sources(order, flat))
    return drawing.below(note("An element has the same colour in both."), 8)


def _index(flat: int, shape: tuple[int, ...]) -> str:
    return subscript(tuple(map(int, np.unravel_index(flat, shape))))


def _values(found: Explanation) -> Canvas:
    """Side by side in one window if the shapes allow, with the worst element in view."""
    expected, got = found.expected, found.got
    if expected.shape != got.shape:
        return _plain("expected", expected).below(_plain("got", got))
    near = measure(expected, got)
    window = window_on(
        got.shape, lambda index: (f"≠ {label(x[index], 5)}" for x in (expected, got)), tallest=240
    )
    window, drawing = _around(window, near.worst or ()), Canvas()
    part = [x[np.ix_(*window.shown)] if x.ndim else x for x in (expected, got)]
    wrong = _strays(found, near.tolerance, *part)
    marked = {at for at, is_wrong in zip(window.indices(), wrong.flat, strict=True) if is_wrong}

    def cell(index: Index) -> Cell:
        if index in marked and found.kind != "same":
            return Cell(f"≠ {label(got[index], 5)}", theme.ALARM_FILL, key=index)
        return Cell(label(got[index], 5), key=index)

    above = grid(window, lambda index: Cell(label(expected[index], 5), key=index))
    drawing.below(heading("expected", typed_shape(expected)).below(above, 2))
    drawing.below(heading("got", typed_shape(got)).below(grid(window, cell), 2))
    for index in window.indices():
        values = label(expected[index], 9), label(got[index], 9)
        drawing.notes[index] = f"{subscript(index)}: expected {values[0]}, got {values[1]}"
    return drawing.below(window_note(window, got.size), 4)


def _strays(
    found: Explanation, tolerance: float, expected: NDArray[Any], got: NDArray[Any]
) -> NDArray[np.bool_]:
    """Where nothing explains the difference, marks on mere rounding noise would hide it."""
    wrong = got != expected if got.dtype.kind == "c" else differences(got, expected)
    if found.kind or not tolerance:
        return wrong
    a, b = numbers(expected), numbers(got)
    with np.errstate(all="ignore"):
        room = tolerance * (abs(a) + typical_size(numbers(found.expected)))
        return wrong & ~(abs(a - b) < room)


def _plain(name: str, x: NDArray[Any]) -> Canvas:
    return heading(name, typed_shape(x)).below(plain_grid(x, Axes()), 2)


def _around(window: Window, index: Index) -> Window:
    """The same window, with this element in it."""
    for axis, at in enumerate(index):
        if at not in window.shown[axis]:
            window = window.along(axis, sorted([*window.shown[axis][:-1], at]))
    return window
