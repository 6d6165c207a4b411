"""The picture of an explanation: what was expected, above what came, and the line that fixes it."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.axis_moves import axis_move
from tensorglass.explaining.closeness import differences, measure, over_tolerance
from tensorglass.explaining.orders import Digit, Order, inner_sizes, places
from tensorglass.explaining.report import Explanation
from tensorglass.explaining.rounding import Rounding
from tensorglass.explaining.wording import FEW_PIECES, cut_at_axes
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, note, paragraph
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.hues import FILLS, MOST_BANDS, NO_HUE
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.maps import fill_map
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import plain_grid, window_note
from tensorglass.scene.window import Index, window_on
from toolkit.ops.arrays import index_of

Flat = NDArray[np.intp]  # positions in a flattened tensor

TITLES = {
    (): "Different, for no reason that was found",
    ("same",): "The same",
    ("moved",): "The same elements, in other places",
    ("cast",): "Changed by a cast",
    ("bitcast",): "The same bytes, read another way",
    ("scaled",): "Scaled or shifted",
    ("rounded",): "Rounded to a grid",
}
TALLEST = 200  # pixels for each tensor, so that both fit one screen with what is said of them
NOTICEABLE = 0.005  # a relative RMS error that shows in the digits of a cell


def picture_of(found: Explanation) -> Picture:
    drawing = _moves(found, found.order) if found.order and found.got.size > 1 else _values(found)
    if found.rounding:
        drawing.below(_levels(found.rounding))
    if fix := found.fix_for("got"):
        drawing.below(heading("To fix it", "")).below(paragraph(fix, face="code"), 2)
    return Picture(_title(found), drawing, str(found), found)


def _title(found: Explanation) -> str:
    if found.kinds == ("moved",) and found.noise > NOTICEABLE and found.order:
        return "In other places, and with noise"
    if found.kinds in TITLES:
        return TITLES[found.kinds]
    return f"{', '.join(found.kinds[:-1])} and {found.kinds[-1]}".capitalize()


def _moves(found: Explanation, order: Order) -> Canvas:
    """Coloured by the digit that shows the move best: one in pieces, or else the shortest."""
    expected, got, drawing = found.expected, found.got, Canvas()
    order = cut_at_axes(order, expected.shape)
    digits = list(zip(inner_sizes(order), order, strict=True))
    inner, digit = min(digits, key=lambda d: (d[1].step == 1, d[1].stride == d[0], d[1].extent))
    bands = _bands(digit)
    backwards = [(size, d, d.table.argsort()) for size, d in digits]

    def home(flat: Any) -> Any:
        """From a position in got to the element's position in expected."""
        return sum(table[flat // d.stride % d.extent] * size for size, d, table in backwards)

    def panel(name: str, x: NDArray[Any], homes: Callable[[Any], Any]) -> None:
        def hues(flat: Any) -> Any:
            return bands[homes(flat) // inner % digit.extent]

        cells, shown = _coloured(x, hues, homes)
        drawing.below(heading(name, typed_shape(x)).below(cells, 2))
        for at, place in zip(homes(shown).tolist(), places(order, homes(shown)), strict=True):
            drawing.notes[at] = f"expected{_index(at, expected)} is at got{_index(place, got)}"

    panel("expected", expected, lambda flat: flat)
    panel("got", got, home)
    remarks = ["An element has the same colour in both."]
    if NO_HUE in bands:
        remarks.append("The pale ones did not move.")
    if len(found.kinds) > 1 or found.noise > NOTICEABLE:
        remarks.append("The values have changed too.")
    return drawing.below(note(" ".join(remarks)), 8)


def _bands(digit: Digit) -> NDArray[np.intp]:
    """A colour for each index of the digit in expected, so that what moves together shares one."""
    count = min(digit.extent, MOST_BANDS)
    evenly = np.arange(digit.extent) * count // digit.extent
    if digit.step or digit.extent <= count:
        return evenly
    if len(digit.runs) <= FEW_PIECES:
        return np.repeat(np.arange(len(digit.runs)), [len(run) for run in digit.runs])
    if not (move := axis_move(digit.table)) or move.shards > 1:
        return evenly
    if (done := axis_move(digit.table.argsort())) and done.shards > 1:
        sizes = [piece.size for piece in sorted(done.pieces)]
        return np.repeat(np.arange(len(sizes)) % count, sizes)
    bands = []
    for number, piece in enumerate(move.pieces):
        extents = [loop.extent for loop in piece.loops]
        if len(extents) > 1:  # by the shortest of the loops that change places
            shortest = min(range(len(extents))[-2:], key=extents.__getitem__)
            turns = np.indices(extents)[shortest].ravel()
            bands.append(turns * min(count, extents[shortest]) // extents[shortest])
        else:
            is_in_place = piece.is_plain and piece.start == sum(map(len, bands))
            bands.append(np.full(piece.size, NO_HUE if is_in_place else number % count))
    return np.concatenate(bands)


def _coloured(
    x: NDArray[Any], hues: Callable[[Any], Any], keys: Callable[[Any], Any]
) -> tuple[Canvas, Flat]:
    """The cells that fit, with room for the axis along which the colours change most."""
    lines = [hues(np.arange(n) * prod(x.shape[k + 1 :])) for k, n in enumerate(x.shape)]
    axis = max(reversed(range(x.ndim)), key=lambda k: len(np.unique(lines[k])))

    def cell(index: Index) -> Cell:
        flat = np.ravel_multi_index(index, x.shape)
        return Cell(label(x[index]), FILLS[hues(flat)], key=int(keys(flat)))

    edges = np.flatnonzero(np.diff(lines[axis]))[:8].tolist()
    wanted = [0, *(edge + side for edge in edges for side in (0, 1))]
    window = window_on(x.shape, lambda index: [label(x[index])], axis, wanted, TALLEST)
    drawing = grid(window, cell)
    if len(window.shown[axis]) < x.shape[axis]:
        text = f"{window.size:,} of {x.size:,} cells. All {x.shape[axis]:,} indices of axis {axis}:"
        if np.count_nonzero(np.diff(lines[axis])) > theme.ROOM / 3:
            text = f"{text[:-1]}, whose stripes are so fine that they blend:"
        drawing.below(note(text).below(_strip(lines[axis]), 2), 4)
    else:
        drawing.below(window_note(window, x.size), 4)
    return drawing, np.ravel_multi_index(np.ix_(*window.shown), x.shape).ravel()


def _strip(hues: NDArray[np.intp]) -> Canvas:
    """One stripe for each index. Stripes that are finer than a pixel blend."""
    return fill_map(hues[None], FILLS, min(len(hues) * 12, theme.ROOM), 18)


def _index(flat: int, x: NDArray[Any]) -> str:
    return subscript(index_of(flat, x.shape))


def _values(found: Explanation) -> Canvas:
    """Side by side in one window if the shapes allow, with the worst element in view."""
    expected, got = found.expected, found.got
    if expected.shape != got.shape:
        return _plain("expected", expected).below(_plain("got", got))
    window = window_on(
        got.shape,
        lambda index: (f"✗ {label(x[index], 5)}" for x in (expected, got)),
        axis=next(iter(found.where), None),
        tallest=TALLEST,
    )
    for axis, at in enumerate(measure(expected, got).worst or ()):
        if at not in window.shown[axis]:
            window = window.along(axis, sorted([*window.shown[axis][:-1], at]))
    wrong, drawing = _marked(found), Canvas()

    def cell(index: Index) -> Cell:
        if wrong[index]:
            return Cell(f"✗ {label(got[index], 5)}", theme.ALARM_FILL, key=index)
        return Cell(label(got[index], 5), key=index)

    above = grid(window, lambda index: Cell(label(expected[index], 5), key=index))
    drawing.below(heading("expected", typed_shape(expected)).below(above, 2))
    drawing.below(heading("got", typed_shape(got)).below(grid(window, cell), 2))
    for index in window.indices():
        values = label(expected[index], 9), label(got[index], 9)
        drawing.notes[index] = f"{subscript(index)}: expected {values[0]}, got {values[1]}"
    drawing.below(window_note(window, got.size), 4)
    for axis, indices in found.where.items():
        if len(window.shown[axis]) < (length := got.shape[axis]):
            hues = np.where(np.isin(np.arange(length), indices), 2, NO_HUE)
            text = f"All {length:,} indices of axis {axis}. Those that differ are coloured:"
            drawing.below(note(text).below(_strip(hues), 2), 4)
    return drawing


def _marked(found: Explanation) -> NDArray[np.bool_]:
    """What a cast changed, or else what is over the tolerance. Rounding is no mistake."""
    if found.kind in ("same", "rounded"):
        return np.zeros(found.got.shape, bool)
    if found.kind in ("cast", "bitcast") and found.got.dtype.kind != "c":
        return differences(found.got, found.expected)
    return over_tolerance(found.expected, found.got, found.tolerance)


def _levels(rounding: Rounding) -> Canvas:
    """Each value of one group, with a line down to the level that it was rounded to."""
    before, after = rounding.example
    low, high = min(before.min(), after.min()), max(before.max(), after.max())
    left, top, bottom, drawing = 60, 8, 48, Canvas()

    def x_of(value: float) -> float:
        return float(left + (value - low) / (high - low) * (theme.ROOM - left - 30))

    for name, y in ("before", top), ("after", bottom):
        drawing.text(0, y, name, theme.SMALL, theme.MUTED)
    for start, end in zip(before, after, strict=True):
        drawing.line([(x_of(start), top), (x_of(end), bottom)], theme.ACCENT, 0.7)
    for level in np.unique(after):
        drawing.add(Box(x_of(level) - 1, bottom, 2, 8, theme.INK))
    for level in after.min(), after.max():
        drawing.text(x_of(level), bottom + 18, f"{level:.3g}", theme.SMALL, theme.MUTED, align=0.5)
    return heading("Rounding", f"{len(before)} values that share a scale").below(drawing, 4)


def _plain(name: str, x: NDArray[Any]) -> Canvas:
    return heading(name, typed_shape(x)).below(plain_grid(x, Axes()), 2)
