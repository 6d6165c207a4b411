"""The picture of quantising: which elements share a scale, and what that costs them."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Canvas, Key, flow, legend, note
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import Index, window_on
from tensorglass.show.round_trip import RoundTrip
from tensorglass.show.scale_lines import group_lines, scheme_bars
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError, counted
from toolkit.ops.arrays import as_array, index_of

MOST_AS_CELLS = 128  # four blocks of 32; a larger tensor is drawn as two maps
MAP_WIDTH, MAP_HEIGHT = 320, 200
SHADES = np.array([[247, 244, 232], [238, 136, 102], [70, 10, 30]])  # RGB, from pale to dark
SIGNS = {"flushed": "now zero", "saturated": "clipped to the grid's end"}


def quantize(x: ArrayLike, to: object = "int8", *, compare: bool = True, **how: Any) -> Picture:
    """Draw `tk.quantize` with these arguments. `compare` adds other schemes, on the same tensor."""
    before = as_array("quantize", x)
    try:
        trip = RoundTrip(x, to, how)
    except ToolkitError as error:
        return refused("quantize", [before], error, Axes())
    q, title = trip.quantized, f"Quantize {typed_shape(before)} to {trip.name}"
    if not before.size:
        return Picture(title, note("empty: no elements"), "There is nothing to scale.", q)
    is_small = before.size <= MOST_AS_CELLS
    drawing = _grids(trip) if is_small else _maps(trip)
    lines, remark = group_lines(trip, most=3 if is_small else 1)
    drawing.below(lines, 18)
    if compare and trip.is_finite:
        drawing.below(scheme_bars(trip), 18)
    caption = (
        f"{counted(q.scale.size, 'scale')}, {q.bits_per_value:.3g} bits a value, and an error of "
        f"{trip.loss:.1%} (relative RMS). {remark}"
    )
    if not trip.is_finite:
        caption += " NaN and infinity are left out of the error."
    return Picture(title, drawing, caption.strip(), q)


def _grids(trip: RoundTrip) -> Canvas:
    """The tensor, its scales and what is read back, as cells with one colour for each group."""
    q = trip.quantized

    def old(index: Index) -> Cell:
        colour = theme.piece_colour(trip.group(index))
        return Cell(label(trip.x[index]), colour, key=Key("x", index))

    def new(index: Index) -> Cell:
        fate = trip.fate(index)
        sign = theme.FATES[fate][0] if fate in SIGNS else ""
        return Cell(sign + label(trip.back[index]), old(index).fill, key=Key("back", index))

    def scale(index: Index) -> Cell:
        group = int(np.ravel_multi_index(index, q.scale.shape)) if index else 0
        return Cell(
            label(float(q.scale[index])), theme.piece_colour(group), key=Key("scale", group)
        )

    window = window_on(trip.x.shape, lambda i: [old(i).label, new(i).label], q.axis, tallest=200)
    scales = window_on(q.scale.shape, lambda index: [scale(index).label], tallest=200)
    whole = "" if q.global_scale is None else f", times {label(float(q.global_scale))}"
    axes = Axes(marked=q.axis)
    drawing = flow([
        heading("x", "coloured by scale").below(grid(window, old, axes), 4),
        heading("scale", q.scale.dtype.name + whole).below(grid(scales, scale), 4),
        heading("read back", "by tk.dequantize").below(grid(window, new, axes), 4),
    ])  # fmt: skip
    for index in np.ndindex(trip.x.shape):
        group = trip.group(index)
        drawing.link(Key("x", index), Key("back", index))
        drawing.link(Key("scale", group), Key("back", index))
        drawing.notes[Key("x", index)] = drawing.notes[Key("back", index)] = trip.story(index)
        drawing.notes[Key("scale", group)] = f"{trip.group_name(group)}: {trip.scale_words(group)}"
    seen = {trip.fate(index) for index in window.indices()}
    signs = [(theme.FATES[fate][0], theme.PLAIN, SIGNS[fate]) for fate in SIGNS if fate in seen]
    return drawing.below(window_note(window, trip.x.size), 4).below(legend(signs), 8)


def _maps(trip: RoundTrip) -> Canvas:
    """Each element's scale, and its error, as two heat maps."""
    shape = trip.x.shape
    rows, columns = (shape[0], trip.x.size // shape[0]) if len(shape) > 1 else (1, shape[0])
    sides = {"each element's scale": trip.scales, "where the error lies": abs(trip.error)}
    drawing = flow(_map(name, values.reshape(rows, columns)) for name, values in sides.items())
    across = "axis 1" if len(shape) == 2 else "the other axes"
    layout = f"Axis 0 runs down, and {across} across." if len(shape) > 1 else "Axis 0 runs across."
    if rows > MAP_HEIGHT or columns > MAP_WIDTH:
        layout += " A pixel shows the largest of its elements."
    worst = index_of(abs(trip.error).argmax(), shape)
    drawing.notes[Key("map", "where the error lies")] = f"The largest: {trip.story(worst)}"
    return drawing.below(note(f"{layout} The largest error is at x{subscript(worst)}."), 6)


def _map(name: str, values: np.ndarray) -> Canvas:
    """One heat map. Where elements share a pixel, it shows the largest of them."""
    for axis, most in enumerate((MAP_HEIGHT, MAP_WIDTH)):
        starts = np.arange(0, values.shape[axis], ceil(values.shape[axis] / most))
        values = np.maximum.reduceat(values, starts, axis)
    top = float(values.max())
    share = np.sqrt(values / (top or 1))  # so that one outlier does not leave the rest blank
    pixels = np.stack([np.interp(share, [0, 0.5, 1], channel) for channel in SHADES.T], -1)
    height = min(MAP_HEIGHT, max(40, MAP_WIDTH * len(values) // values.shape[1]))
    # Whole pixels, since a browser would blur the edges of the blocks.
    rows, columns = values.shape
    zoomed = pixels.repeat(ceil(height / rows), axis=0).repeat(ceil(MAP_WIDTH / columns), axis=1)
    body, key = Canvas(), Key("map", name)
    body.add(Box(0, 0, MAP_WIDTH + 2, height + 2, theme.RULE, key=key))
    body.add(Bitmap(1, 1, MAP_WIDTH, height, zoomed.astype(np.uint8), key))
    body.notes[key] = f"From {label(float(values.min()))} to {label(top)}."
    return heading(name, "").below(body, 4).below(note(f"Pale is 0, and dark is {label(top)}."), 2)
