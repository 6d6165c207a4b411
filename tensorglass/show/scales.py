"""The picture of quantising: which scheme to choose, and what this one does to the tensor."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Canvas, Key, flow, note
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.labels import label, typed_shape
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import Index, window_on
from tensorglass.show.round_trip import RoundTrip
from tensorglass.show.scale_lines import group_lines
from tensorglass.show.scheme_chart import percent, scheme_chart
from tensorglass.show.schemes import best_of_each_size, measured, short_blocks
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError, counted
from toolkit.ops.arrays import as_array, index_of

MOST_AS_CELLS = 128  # four blocks of 32; a larger tensor is drawn as two maps
GRID_HEIGHTS, MAP_HEIGHTS = (200, 110), (150, 64)  # alone, and under the chart of the schemes
MAP_WIDTH = 270
MAP_ROWS, MAP_COLUMNS = 56, 270  # few enough to be stored as a PNG, which can be translucent
MAP_COLOUR = (224, 82, 28)  # from clear to solid, so that the page shows through, light or dark
SIGNS = {"flushed": "now zero", "saturated": "clipped to the grid's end"}


def quantize(x: ArrayLike, to: object = "int8", *, compare: bool = True, **how: Any) -> Picture:
    """Draw `tk.quantize` with these arguments. `compare` runs the usual schemes as well."""
    before = as_array("quantize", x)
    try:
        trip = RoundTrip(x, to, how)
    except ToolkitError as error:
        return refused("quantize", [before], error, Axes())
    q, title = trip.quantized, f"Quantize {typed_shape(before)} to {trip.name}"
    if not before.size:
        return Picture(title, note("empty: no elements"), "There is nothing to scale.", q)
    is_small, compare = before.size <= MOST_AS_CELLS, compare and trip.is_finite
    alone, under_chart = GRID_HEIGHTS if is_small else MAP_HEIGHTS
    tensor = (_grids if is_small else _maps)(trip, under_chart if compare else alone)
    lines, outlier = group_lines(trip, 2 if is_small and not compare else 1, is_brief=compare)
    cost = (
        f"{counted(q.scale.size, 'scale')}, {q.bits_per_value:.3g} bits a value, and an error of "
        f"{percent(trip.loss)} (relative RMS)."
    )
    drawing, sentences = Canvas(), [cost, short_blocks(trip), outlier]
    if compare:
        drawing, sentences[0] = _decision(trip)
    if not trip.is_finite:
        sentences.append("NaN and infinity are left out of the error.")
    drawing.below(tensor, 8).below(lines, 10)
    return Picture(title, drawing, " ".join(filter(None, sentences)), q)


def _decision(trip: RoundTrip) -> tuple[Canvas, str]:
    """The chart of the schemes, and the sentences that name the best and place this one."""
    schemes = measured(trip)
    best = best_of_each_size(schemes)
    named = ", ".join(f"{each.name} ({each.bits:.3g} bits, {percent(each.loss)})" for each in best)
    words = (
        f"The least error at each size: {named}. This one takes "
        f"{trip.quantized.bits_per_value:.3g} bits, for an error of {percent(trip.loss)} "
        "(relative RMS)."
    )
    return scheme_chart(schemes, best), words


def _grids(trip: RoundTrip, height: int) -> Canvas:
    """The tensor, its scales and what is read back, as cells with one colour for each group."""
    q = trip.quantized

    @cache
    def old(index: Index) -> Cell:
        colour = theme.piece_colour(trip.group(index))
        return Cell(label(trip.x[index]), colour, key=Key("x", index))

    @cache
    def new(index: Index) -> Cell:
        fate = trip.fate(index)
        sign = theme.FATES[fate][0] if fate in SIGNS else ""
        return Cell(sign + label(trip.back[index]), old(index).fill, key=Key("back", index))

    def scale(index: Index) -> Cell:
        group = int(np.ravel_multi_index(index, q.scale.shape)) if index else 0
        return Cell(
            label(float(q.scale[index])), theme.piece_colour(group), key=Key("scale", group)
        )

    window = window_on(trip.x.shape, lambda i: [old(i).label, new(i).label], q.axis, tallest=height)
    scales = window_on(q.scale.shape, lambda index: [scale(index).label], tallest=height)
    whole = "" if q.global_scale is None else f", times {label(float(q.global_scale))}"
    seen = {trip.fate(index) for index in window.indices()}
    signs = [f"{theme.FATES[fate][0]} {SIGNS[fate]}" for fate in SIGNS if fate in seen]
    axes = Axes(marked=q.axis)
    drawing = flow([
        heading("x", "coloured by scale").below(grid(window, old, axes), 4),
        heading("scale", q.scale.dtype.name + whole).below(grid(scales, scale), 4),
        heading("read back", ", ".join(signs)).below(grid(window, new, axes), 4),
    ], line_gap=6)  # fmt: skip
    for index in np.ndindex(trip.x.shape):
        group = trip.group(index)
        drawing.link(Key("x", index), Key("back", index))
        drawing.link(Key("scale", group), Key("back", index))
        drawing.notes[Key("x", index)] = drawing.notes[Key("back", index)] = trip.story(index)
    for group in range(q.scale.size):
        drawing.notes[Key("scale", group)] = f"{trip.group_name(group)}: {trip.scale_words(group)}"
    return drawing.below(window_note(window, trip.x.size), 4)


def _maps(trip: RoundTrip, height: int) -> Canvas:
    """Where the error lies and, if there are several, each element's scale, as heat maps."""
    shape = trip.x.shape
    rows = shape[0] if len(shape) > 1 else 1
    sides = {"error": abs(trip.error)}
    if trip.quantized.scale.size > 1:
        sides["scale"] = trip.scales
    across = "axis 1" if len(shape) == 2 else "the others"
    layout = f"axis 0 down, {across} across" if len(shape) > 1 else "axis 0 across"
    maps = [_map(name, layout, values.reshape(rows, -1), height) for name, values in sides.items()]
    drawing = flow(maps, 12)
    worst = index_of(abs(trip.error).argmax(), shape)
    drawing.notes[Key("map", "error")] = f"The largest error: {trip.story(worst)}"
    return drawing


def _map(name: str, layout: str, values: np.ndarray, height: int) -> Canvas:
    """One heat map, with its colour bar. Where elements share a pixel, it shows the largest."""
    least = float(values.min())
    for axis, most in enumerate((MAP_ROWS, MAP_COLUMNS)):
        starts = np.arange(0, values.shape[axis], ceil(values.shape[axis] / most))
        values = np.maximum.reduceat(values, starts, axis)
    top = float(values.max())
    rows, columns = values.shape
    # Whole pixels, since a browser would blur the edges of the blocks.
    zoomed = values.repeat(MAP_ROWS // rows, axis=0).repeat(MAP_COLUMNS // columns, axis=1)
    body, key = Canvas(), Key("map", name)
    body.add(Box(0, 0, MAP_WIDTH + 2, height + 2, theme.PAPER, theme.RULE, key))
    body.add(Bitmap(1, 1, MAP_WIDTH, height, _shaded(zoomed / (top or 1)), key))
    body.notes[key] = f"From {label(least)} to {label(top)}. A pixel shows its largest element."
    bar = MAP_WIDTH + 7
    body.add(Bitmap(bar, 1, 8, height, _shaded(np.linspace(1, 0, MAP_ROWS)[:, None])))
    for y, value in ((7, top), (height - 5, 0.0)):
        body.text(bar + 11, y, label(value, 2), theme.SMALL, theme.MUTED, room=56)
    return heading(name, layout).below(body, 2)


def _shaded(shares: np.ndarray) -> np.ndarray:
    """RGBA pixels. The square root keeps one outlier from leaving the rest blank."""
    pixels = np.empty((*shares.shape, 4), np.uint8)
    pixels[..., :3] = MAP_COLOUR
    pixels[..., 3] = 255 * np.sqrt(shares)
    return pixels
