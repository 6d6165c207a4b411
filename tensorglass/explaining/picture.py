"""The picture of an explanation: what was expected, above what came, and the line that mends it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import differences, measure, numbers, typical_size
from tensorglass.explaining.orders import Order, inner_sizes, places
from tensorglass.explaining.report import Explanation
from tensorglass.explaining.wording import cut_at_axes
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, note, paragraph
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.hues import FILLS, MOST_BANDS, cells
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import plain_grid, window_note
from tensorglass.scene.window import Index, window_on
from toolkit.ops.arrays import index_of

TITLES = {
    "same": "The same",
    "moved": "The same elements, in other places",
    "cast": "Changed by a cast",
    "bitcast": "The same bytes, read another way",
    "scaled": "Scaled or shifted",
    None: "Different, for no reason that was found",
}


def picture_of(found: Explanation) -> Picture:
    drawing = _moves(found, found.order) if found.order and found.got.size > 1 else _values(found)
    if found.code and found.kind != "same":
        drawing.below(heading("To mend it", "")).below(paragraph(found.code, face="code"), 2)
    return Picture(TITLES[found.kind], drawing, str(found), found)


def _moves(found: Explanation, order: Order) -> Canvas:
    """Coloured by the digit that shows the move best: one in pieces, or else the shortest."""
    expected, got, drawing = found.expected, found.got, Canvas()
    order = cut_at_axes(order, expected.shape)
    digits = list(zip(inner_sizes(order), order, strict=True))
    inner, digit = min(digits, key=lambda d: (d[1].step == 1, d[1].stride == d[0], d[1].extent))
    count = min(digit.extent, MOST_BANDS)
    bands = np.arange(digit.extent) * count // digit.extent
    if not digit.step and digit.extent > count:
        bands = np.repeat(np.arange(len(digit.runs)) % count, [*map(len, digit.runs)])

    backwards = [(size, d, d.table.argsort()) for size, d in digits]

    def home(flat: Any) -> Any:
        return sum(table[flat // d.stride % d.extent] * size for size, d, table in backwards)

    def panel(name: str, x: NDArray[Any], homes: Callable[[Any], Any]) -> None:
        def hue(flat: Any) -> Any:
            return bands[homes(flat) // inner % digit.extent]

        def cell(flat: int) -> Cell:
            return Cell(label(x.flat[flat]), FILLS[hue(flat)], key=int(homes(flat)))

        edges = np.flatnonzero(np.diff(hue(np.arange(x.shape[-1]))))[:8]
        wanted = [0, *(int(edge) + k for edge in edges for k in (0, 1))]
        drawn, window = cells(x.shape, cell, hue, 240, wanted)
        drawing.below(heading(name, typed_shape(x)).below(drawn, 2))
        shown = homes(np.ravel_multi_index(np.ix_(*window.shown), x.shape)).ravel()
        for at, place in zip(shown.tolist(), places(order, shown), strict=True):
            drawing.notes[at] = f"expected{_index(at, expected)} is at got{_index(place, got)}"

    panel("expected", expected, lambda flat: flat)
    panel("got", got, home)
    return drawing.below(note("An element has the same colour in both."), 8)


def _index(flat: int, x: NDArray[Any]) -> str:
    return subscript(index_of(flat, x.shape))


def _values(found: Explanation) -> Canvas:
    """Side by side in one window if the shapes allow, with the worst element in view."""
    expected, got = found.expected, found.got
    if expected.shape != got.shape:
        return _plain("expected", expected).below(_plain("got", got))
    near = measure(expected, got)
    window = window_on(
        got.shape, lambda index: (f"✗ {label(x[index], 5)}" for x in (expected, got)), tallest=240
    )
    for axis, at in enumerate(near.worst or ()):
        if at not in window.shown[axis]:
            window = window.along(axis, sorted([*window.shown[axis][:-1], at]))
    part, drawing = [x[np.ix_(*window.shown)] if x.ndim else x for x in (expected, got)], Canvas()
    wrong = _strays(found, near.tolerance, *part)
    marked = {at for at, is_wrong in zip(window.indices(), wrong.flat, strict=True) if is_wrong}

    def cell(index: Index) -> Cell:
        if index in marked and found.kind != "same":
            return Cell(f"✗ {label(got[index], 5)}", theme.ALARM_FILL, key=index)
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
        room = tolerance * (abs(a) + typical_size(numbers(found.expected), numbers(found.got)))
        return wrong & ~(abs(a - b) < room)


def _plain(name: str, x: NDArray[Any]) -> Canvas:
    return heading(name, typed_shape(x)).below(plain_grid(x, Axes()), 2)
