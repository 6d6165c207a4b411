"""A large tensor's values, laid over the range of the type that it is cast to."""

import math

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, note
from tensorglass.scene.labels import label
from toolkit.errors import counted
from toolkit.formats import FLOAT64, Format
from toolkit.ops.arrays import plain
from toolkit.ops.cast import cast
from toolkit.ops.report import BLOCK, FATES, CastReport

OCTAVES = 1100  # float64 reaches 2**-1074 and 2**1024
LEFT, TOP, HEIGHT, MOST_BARS = 64, 36, 150, 96
PLOT_WIDTH = theme.ROOM - LEFT - 24


def _octaves(values: np.ndarray, target: Format) -> np.ndarray:
    """Floats go by size alone. Integers go by sign and size, since their range is lopsided."""
    exponent = np.frexp(values)[1]
    return exponent if target.is_float else np.copysign(exponent.clip(0), values).astype(int)


def _edge(octave: int, target: Format) -> float:
    """The value at an octave's left edge."""
    if octave > 1024 or (octave < -1023 and not target.is_float):
        return math.copysign(math.inf, octave)
    return math.ldexp(1, octave - 1) if target.is_float or octave > 0 else -math.ldexp(1, -octave)


def _tally(x: np.ndarray, report: CastReport, target: Format) -> np.ndarray:
    """How many elements of each octave met each fate."""
    flat, fates = plain(x).reshape(-1), report.fates.reshape(-1)
    counts = np.zeros(2 * OCTAVES * len(FATES), np.int64)
    for start in range(0, flat.size, 4 * BLOCK):
        block = slice(start, start + 4 * BLOCK)
        values = cast(flat[block], FLOAT64)
        has_place = np.isfinite(values) & ((values != 0) | (not target.is_float))
        bins = (_octaves(values, target) + OCTAVES) * len(FATES) + fates[block]
        counts += np.bincount(bins[has_place], minlength=counts.size)
    return counts.reshape(2 * OCTAVES, len(FATES))


def histogram(x: np.ndarray, report: CastReport, target: Format) -> Canvas:
    tally = _tally(x, report, target)
    off_axis = x.size - int(tally.sum())
    kinds = "zero, infinite or NaN" if target.is_float else "infinite or NaN"
    aside = f" {off_axis:,} elements are {kinds}, and have no bar." if off_axis else ""
    if off_axis == x.size:
        return note(aside.strip())
    if target.is_float:
        limits = [target.tiniest, target.largest]
        edges = [np.log2(limit) + 1 for limit in limits]
        edges[0] -= target.kind == "float"  # down to half the tiniest value, it rounds up
    else:
        limits = [target.lowest, target.largest]
        edges = [-float(np.log2(-limits[0])) if limits[0] else 0.0, np.log2(limits[1] + 1.0) + 1]
    used = np.flatnonzero(tally.any(1)) - OCTAVES
    first, stop = int(min(used[0], edges[0])), int(max(used[-1], edges[1])) + 1
    pad = max(2, (stop - first) // 6 + 1)
    first, stop = first - pad, stop + pad

    def place(octave: float) -> float:
        return LEFT + PLOT_WIDTH * (octave - first) / (stop - first)

    canvas, floor = Canvas(), TOP + HEIGHT
    low, high = map(place, edges)
    below = "flush zone" if target.kind == "float" else "out of range"
    for left, right, name in ((LEFT, low, below), (high, LEFT + PLOT_WIDTH, "overflow zone")):
        canvas.add(Box(left, TOP, right - left, HEIGHT, theme.ALARM_FILL))
        canvas.text((left + right) / 2, TOP + 10, name, theme.SMALL, theme.ALARM, align=0.5)
    canvas.line([(low, TOP - 3), (low, TOP - 8), (high, TOP - 8), (high, TOP - 3)], theme.ACCENT, 2)
    span = f"{target.name} holds {label(limits[0])} to {label(limits[1])}"
    middle = min(max((low + high) / 2, 260), theme.ROOM - 260)
    canvas.text(middle, TOP - 22, span, colour=theme.ACCENT, face="bold", align=0.5)

    group = -(-(stop - first) // MOST_BARS)
    starts = range(int(used[0]), int(used[-1]) + 1, group)
    bars = {k: tally[k + OCTAVES : k + OCTAVES + group].sum(0) for k in starts}
    decades = max(1, int(np.ceil(np.log10(max(bar.sum() for bar in bars.values())))))

    def height(count: float) -> float:
        return 6 + (HEIGHT - 28) * np.log10(count) / decades

    for octave, counts in bars.items():
        bottom, total = float(floor), counts.sum()
        for fate in np.flatnonzero(counts):  # each fate takes its share of the bar
            part, width = height(total) * counts[fate] / total, place(group) - place(0) - 1
            bottom -= part
            fill = theme.FATES[FATES[fate]][1]
            canvas.add(
                Box(place(octave), bottom, width, part, fill, theme.MUTED, Key("bar", octave))
            )
        fates = ", ".join(f"{n:,} {fate}" for n, fate in zip(counts, FATES, strict=True) if n)
        ends = _edge(octave, target), _edge(octave + group, target)
        span = f"{'of size' if target.is_float else 'from'} {label(ends[0])} to {label(ends[1])}"
        canvas.notes[Key("bar", octave)] = f"{counted(total, 'element')} {span}: {fates}"
    for decade in range(0, decades + 1, -(-decades // 5)):
        y = floor - height(10**decade)
        canvas.text(LEFT - 6, y, label(10.0**decade), theme.SMALL, theme.MUTED, align=1)
    canvas.line([(LEFT, TOP), (LEFT, floor), (LEFT + PLOT_WIDTH, floor)], theme.MUTED)
    tick = -(-(stop - first) // 8)
    for octave in range(first + (1 - first) % tick, stop, tick):
        if abs(octave) < 1023:
            value = _edge(octave, target) if octave or target.is_float else 0.0
            canvas.line([(place(octave), floor), (place(octave), floor + 4)], theme.MUTED)
            canvas.text(
                place(octave), floor + 14, label(value, 2), theme.SMALL, theme.MUTED, align=0.5
            )
    across = "size, without its sign" if target.is_float else "value"
    scales = f"Across: each element's {across}. Up: how many. Both scales are logarithmic."
    return canvas.below(note(scales + aside), 4)
