"""A large tensor's values, laid over the range of the type that it is cast to.

The bars are octaves: octave k holds the sizes from 2**(k - 1) up to 2**k. For an integer type,
negative octaves hold negative values, and octave 0 holds everything between -1 and 1.
"""

import math

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, note
from tensorglass.scene.charts import LEFT, LogAxis, draw_frame, draw_y_tick
from tensorglass.scene.labels import label
from toolkit.errors import counted
from toolkit.formats import FLOAT64, Format
from toolkit.ops.arrays import plain
from toolkit.ops.cast import cast
from toolkit.ops.report import BLOCK, FATES, CastReport

OCTAVES = 1100  # float64 reaches 2**-1074 and 2**1024
LARGEST_EXPONENT = 1023  # of a float64
TOP, HEIGHT, MOST_BARS = 30, 84, 96
BOTTOM = TOP + HEIGHT
SHORTEST_BAR = 6  # for one element, whose logarithm is 0
MOST_X_TICKS, MOST_Y_STEPS = 8, 3
PLOT_WIDTH = theme.ROOM - LEFT - 24


def _octaves(values: np.ndarray, target: Format) -> np.ndarray:
    """Floats go by size alone. Integers go by sign and size, since their range is lopsided."""
    exponent = np.frexp(values)[1]
    return exponent if target.is_float else np.copysign(exponent.clip(0), values).astype(int)


def _edge(octave: int, target: Format) -> float:
    """The value at an octave's left edge."""
    if octave > LARGEST_EXPONENT + 1 or (octave < -LARGEST_EXPONENT and not target.is_float):
        return math.copysign(math.inf, octave)
    if target.is_float or octave > 0:
        return math.ldexp(1, octave - 1)
    return -math.ldexp(1, -octave)


def _tally(x: np.ndarray, report: CastReport, target: Format) -> np.ndarray:
    """How many elements of each octave met each fate."""
    flat, fates = plain(x).reshape(-1), report.fates.reshape(-1)
    counts = np.zeros(2 * OCTAVES * len(FATES), np.int64)
    for start in range(0, flat.size, 4 * BLOCK):
        block = slice(start, start + 4 * BLOCK)
        values = cast(flat[block], FLOAT64)
        has_place = np.isfinite(values)
        if target.is_float:
            has_place &= values != 0
        bins = (_octaves(values, target) + OCTAVES) * len(FATES) + fates[block]
        counts += np.bincount(bins[has_place], minlength=counts.size)
    return counts.reshape(2 * OCTAVES, len(FATES))


def histogram(x: np.ndarray, report: CastReport, target: Format) -> Canvas:
    """A bar for each octave, coloured by fate, over the zones that the target cannot hold."""
    tally = _tally(x, report, target)
    off_axis = x.size - int(tally.sum())
    kinds = "zero, infinite or NaN" if target.is_float else "infinite or NaN"
    aside = f" {off_axis:,} that are {kinds} have no bar." if off_axis else ""
    if off_axis == x.size:
        return note(f"Every element is {kinds}, so there is no histogram.")

    used = np.flatnonzero(tally.any(axis=1)) - OCTAVES
    low, high = _held_octaves(target)
    first, stop = int(min(used[0], low)), int(max(used[-1], high)) + 1
    margin = max(2, (stop - first) // 6 + 1)  # room for the names of the two zones
    first, stop = first - margin, stop + margin
    across = LogAxis(first, stop, LEFT, PLOT_WIDTH)

    octaves_per_bar = math.ceil((stop - first) / MOST_BARS)
    bars = {
        octave: tally[octave + OCTAVES :][:octaves_per_bar].sum(axis=0)
        for octave in range(int(used[0]), int(used[-1]) + 1, octaves_per_bar)
    }
    decades = max(1, math.ceil(np.log10(max(counts.sum() for counts in bars.values()))))
    heights = LogAxis(0, decades, SHORTEST_BAR, HEIGHT - 28)

    canvas = Canvas()
    _draw_zones(canvas, across.pixel(low), across.pixel(high), target)
    width = across.pixel(octaves_per_bar) - across.pixel(0) - 1
    for octave, counts in bars.items():
        key = Key("bar", octave)
        if counts.any():
            height = heights.pixel(np.log10(counts.sum()))
            _draw_bar(canvas, across.pixel(octave), width, height, counts, key)
        canvas.notes[key] = _bar_words(counts, octave, octave + octaves_per_bar, target)
    for decade in range(0, decades + 1, math.ceil(decades / MOST_Y_STEPS)):
        draw_y_tick(canvas, BOTTOM - heights.pixel(decade), label(10.0**decade))
    draw_frame(canvas, TOP, BOTTOM, PLOT_WIDTH)
    _draw_x_ticks(canvas, across, target)
    what = "size" if target.is_float else "value"
    scales = f"How many have each {what}, on log scales.{aside}"
    canvas.text(LEFT, canvas.height + 9, scales, theme.SMALL, theme.MUTED, room=theme.ROOM - LEFT)
    return canvas


def _held_octaves(target: Format) -> tuple[float, float]:
    """Where, in octaves, the values that the type can hold begin and end."""
    if target.is_float:
        low = np.log2(target.tiniest) + 1
        if target.kind == "float":  # down to half the tiniest value, it rounds up
            low -= 1
        return low, np.log2(target.largest) + 1
    low = -float(np.log2(-target.lowest)) if target.lowest else 0.0
    return low, np.log2(target.largest + 1.0) + 1


def _draw_zones(canvas: Canvas, low: float, high: float, target: Format) -> None:
    """Shade what lies outside the pixels from `low` to `high`, and bracket what lies inside."""
    below = "flush zone" if target.kind == "float" else "out of range"
    for left, right, name in ((LEFT, low, below), (high, LEFT + PLOT_WIDTH, "overflow zone")):
        canvas.add(Box(left, TOP, right - left, HEIGHT, theme.ALARM_FILL))
        canvas.text((left + right) / 2, TOP + 10, name, theme.SMALL, theme.ALARM, align=0.5)
    canvas.line([(low, TOP - 3), (low, TOP - 8), (high, TOP - 8), (high, TOP - 3)], theme.ACCENT, 2)
    least = target.tiniest if target.is_float else target.lowest
    words = f"{target.name} holds {label(least)} to {label(target.largest)}"
    middle = min(max((low + high) / 2, 260), theme.ROOM - 260)  # the longest words stay on the page
    canvas.text(middle, TOP - 20, words, colour=theme.ACCENT, face="bold", align=0.5)


def _draw_bar(
    canvas: Canvas, x: float, width: float, height: float, counts: np.ndarray, key: Key
) -> None:
    """Each fate takes its share of the bar."""
    y = float(BOTTOM)
    for fate in np.flatnonzero(counts):
        part = height * counts[fate] / counts.sum()
        y -= part
        _, fill = theme.FATES[FATES[fate]]
        canvas.add(Box(x, y, width, part, fill, theme.MUTED, key))


def _bar_words(counts: np.ndarray, start: int, stop: int, target: Format) -> str:
    fates = ", ".join(f"{n:,} {fate}" for n, fate in zip(counts, FATES, strict=True) if n)
    low, high = label(_edge(start, target)), label(_edge(stop, target))
    span = f"of size {low} to {high}" if target.is_float else f"from {low} to {high}"
    return f"{counted(counts.sum(), 'element')} {span}: {fates}"


def _draw_x_ticks(canvas: Canvas, across: LogAxis, target: Format) -> None:
    first, stop = int(across.first), int(across.last)
    step = math.ceil((stop - first) / MOST_X_TICKS)
    for octave in range(first, stop):
        is_ticked = (octave - 1) % step == 0  # octave 1 starts at the value 1
        if is_ticked and abs(octave) < LARGEST_EXPONENT:
            value = _edge(octave, target) if octave or target.is_float else 0.0
            x = across.pixel(octave)
            canvas.line([(x, BOTTOM), (x, BOTTOM + 4)], theme.MUTED)
            canvas.text(x, BOTTOM + 14, label(value, 2), theme.SMALL, theme.MUTED, align=0.5)
