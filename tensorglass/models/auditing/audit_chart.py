"""The picture of an audit: the error on its way through the model, and what lies behind it."""

from collections.abc import Sequence
from math import ceil, floor, isfinite, log10

import numpy as np

from tensorglass.models.auditing import wording
from tensorglass.models.auditing.audit_report import Audit, Cure, Growth, Kept, Tradeoff
from tensorglass.models.auditing.wording import percent
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, flow, note, table
from tensorglass.scene.charts import LEFT, LogAxis, draw_frame, draw_y_tick
from tensorglass.scene.labels import label
from tensorglass.scene.picture import Picture
from toolkit.errors import refusal
from toolkit.formats import Format

HEIGHT, WIDTH = 150, theme.ROOM - LEFT - 10  # of a plot, in pixels
MOST_POINTS, MOST_ROWS = 90, 4  # more points would only cover one another
MOST_NAMED = 9  # steps along the axis
LOWEST, HIGHEST = -5, 1  # the decades of error that are told apart
ROW = 40  # pixels for a place's name and its bar
MARGIN = 2  # decades drawn beyond the type's range
NARROW, FIXED = ("●", theme.ALARM), ("■", theme.ACCENT)


def audit(report: Audit) -> Picture:
    """The error through the model, with and without the fix, and the values that fail."""
    if not isinstance(report, Audit):
        raise refusal("show.audit", "pass what tk.audit returned.")
    drawing = Canvas()
    if report.growth:
        drawing.below(_growth(report))
    if report.fix.tradeoffs:
        drawing.below(_tradeoffs(report))
    elif failing := _failing(report):
        drawing.below(_ranges(failing, report.target))
    elif report.findings and not report.survives:
        drawing.below(_worst_tensors(report))
    drawing.below(note(" ".join([report.method, *report.notes]).strip() or "Nothing was run."), 10)
    title = f"Audit of {report.model}, for {wording.target_name(report)}"
    return Picture(title, drawing, report.verdict, report)


class _ErrorPlot:
    """A frame with errors up a log axis, and the tolerance across it."""

    def __init__(self, errors: Sequence[float], tolerance: float, height: float) -> None:
        self.canvas, self.height = Canvas(), height
        shown = [log10(error) for error in (*errors, tolerance) if 0 < error < np.inf] or [0.0]
        self.low = min(max(floor(min(shown)), LOWEST), HIGHEST - 1)
        self.high = max(min(ceil(max(shown)), HIGHEST), self.low + 1)
        is_broken = not all(map(isfinite, errors))
        is_tiny = any(error < 10.0**self.low for error in errors)
        # What a log axis cannot hold has a line of its own, above or below it.
        top, bottom = (32 if is_broken else 10), height - (30 if is_tiny else 10)
        self.axis = LogAxis(self.high, self.low, top, bottom - top)
        draw_frame(self.canvas, 0, height, WIDTH)
        for decade in range(self.high, self.low - 1, -1 if self.high - self.low < 5 else -2):
            draw_y_tick(self.canvas, self.axis.pixel(decade), percent(10.0**decade))
        if is_broken:
            draw_y_tick(self.canvas, self.y(np.inf), "inf, NaN")
        if is_tiny:
            draw_y_tick(self.canvas, self.y(0), "≈ 0")
        if 10.0**self.low <= tolerance <= 10.0**self.high:
            for x in range(LEFT, LEFT + WIDTH - 5, 10):
                self.canvas.line([(x, self.y(tolerance)), (x + 5, self.y(tolerance))], theme.MUTED)

    def y(self, error: float) -> float:
        if not isfinite(error):
            return 10
        if error < 10.0**self.low:
            return self.height - 10
        return self.axis.pixel(min(log10(error), self.high))

    def series(self, points: Sequence[tuple[float, float, str]], style: tuple[str, str]) -> None:
        """Each point is a share of the width, an error, and what pointing at it says."""
        sign, colour = style
        places = [(LEFT + 10 + (WIDTH - 20) * share, self.y(error)) for share, error, _ in points]
        if len(places) > 1:
            self.canvas.line(places, colour, 1.6)
        radius = 3.5 if len(places) < MOST_POINTS / 2 else 2
        for (x, y), (share, _, words) in zip(places, points, strict=True):
            key = Key(sign, share)
            self.canvas.notes[key] = words
            if style == NARROW:
                turns = np.linspace(0, 2 * np.pi, 9)
                ring = zip(
                    x + radius / 2 * np.cos(turns), y + radius / 2 * np.sin(turns), strict=True
                )
                self.canvas.line(list(ring), colour, radius + 0.5, key)
            else:
                self.canvas.add(
                    Box(x - radius, y - radius, 2 * radius, 2 * radius, colour, key=key)
                )

    def finished(self, heading: str, entries: Sequence[tuple[tuple[str, str], str]]) -> Canvas:
        """With a heading and a legend above."""
        panels = [Canvas() for _ in range(len(entries) + 1)]
        panels[0].text(0, 10, heading, face="bold")
        for panel, ((sign, colour), meaning) in zip(panels[1:], entries, strict=True):
            end = panel.text(0, 10, sign, theme.SMALL, colour)
            panel.text(end + 6, 10, meaning, theme.SMALL)
        return flow(panels, 18, 2).below(self.canvas, 6)


def _tolerance_entry(report: Audit) -> tuple[tuple[str, str], str]:
    return ("- -", theme.MUTED), f"tolerance, {percent(report.tolerance)}"


def _growth(report: Audit) -> Canvas:
    """Where there are too many results to draw, a point is the middle one of several by error."""
    count = min(len(report.growth), MOST_POINTS)
    bins = np.array_split(np.arange(len(report.growth)), count)
    narrow, fixed = [], []
    for k, members in enumerate(bins):
        share, results = k / max(count - 1, 1), [report.growth[m] for m in members]
        narrow.append(_point(share, [(r.error, r) for r in results], ""))
        if kept := [(r.error_when_kept, r) for r in results if r.error_when_kept is not None]:
            fixed.append(_point(share, kept, ", with the fix"))
    plot = _ErrorPlot([error for _, error, _ in narrow + fixed], report.tolerance, HEIGHT)
    plot.series(narrow, NARROW)
    plot.series(fixed, FIXED)
    _name_steps(plot.canvas, report.growth)
    entries = [(NARROW, "all quantised" if report.scheme else "all narrow")]
    entries += [(FIXED, "worst layers wide" if report.scheme else "with the fix")] if fixed else []
    return plot.finished("Error through the model", [*entries, _tolerance_entry(report)])


def _name_steps(canvas: Canvas, growth: Sequence[Growth]) -> None:
    """Under the plot: each by the first word of its name, if there is room."""
    y, count = HEIGHT + 12, len(growth)
    if count <= MOST_NAMED:
        for k, result in enumerate(growth):
            share, word = k / max(count - 1, 1), result.where.split(" ")[0].rstrip(",")
            x, align = LEFT + 10 + (WIDTH - 20) * share, 0.75 if share == 1 else 0.5
            canvas.text(
                x,
                y,
                word,
                theme.SMALL,
                theme.MUTED,
                align=align,
                room=min(0.95 * WIDTH / count, 80),
            )
        return
    middle = f"{count:,} results"
    if count > MOST_POINTS:
        middle += "; each point is the median of its stretch"
    for share, words in [(0, "first step"), (0.5, middle), (1, "last step")]:
        canvas.text(LEFT + WIDTH * share, y, words, theme.SMALL, theme.MUTED, align=share)


def _point(share: float, errors: list[tuple[float, Growth]], how: str) -> tuple[float, float, str]:
    error, result = sorted(errors, key=lambda entry: entry[0])[len(errors) // 2]
    state = f"is {percent(error)} off" if isfinite(error) else "has new inf or NaN values"
    return share, error, f"{result.where[-90:]} {state}{how}."


def _tradeoffs(report: Audit) -> Canvas:
    """Error against bits a weight, and the layers that cost most."""
    tried, cures = report.fix.tradeoffs, report.fix.cures
    tried = tuple(k for k in tried if k.wide < report.layer_count)  # the last has no error to draw
    choices: list[Tradeoff | Cure] = [*tried, *cures]
    most = 8 * ceil(max(k.bits for k in choices) / 8)
    plot = _ErrorPlot([k.error for k in choices], report.tolerance, HEIGHT - 30)
    about = "{}: {:.3g} bits a weight, {} off.".format
    plot.series(
        [
            (k.bits / most, k.error, about(f"The worst {k.wide} wide", k.bits, percent(k.error)))
            for k in tried
        ],
        NARROW,
    )
    for name, bits, error in cures:
        plot.series([(bits / most, error, about(f"With {name}", bits, percent(error)))], FIXED)
    for bits in range(0, most + 1, max(most // 8, 1)):
        x, words = LEFT + 10 + (WIDTH - 20) * bits / most, str(bits) if bits else "0 bits"
        plot.canvas.text(x, plot.height + 12, words, theme.SMALL, theme.MUTED, align=0.5)
    entries = [(NARROW, "as the worst layers are left wide")]
    entries += [(FIXED, "with finer scales")] if cures else []
    drawing = plot.finished("Error against bits a weight", entries)
    rows = [(str(cost.place), percent(cost.error)) for cost in report.fix.costs[:3]]
    return drawing.below(table(("worst layers", "error"), rows, [theme.PLAIN] * len(rows)), 6)


def _failing(report: Audit) -> list[Kept]:
    """One of each family, since its twins in the other layers fail in the same way."""
    return [kept for kept, _ in wording.by_family(report.keep_wide) if kept.values][:MOST_ROWS]


def _ranges(failing: Sequence[Kept], target: Format) -> Canvas:
    """A bar from each tensor's smallest size to its largest, over the range that the type holds."""
    shown = [(kept, kept.values) for kept in failing if kept.values]
    tiniest, largest = log10(target.tiniest), log10(target.largest)
    low = max(min(log10(values.smallest) for _, values in shown), tiniest - 3 * MARGIN)
    high = min(max(log10(values.largest) for _, values in shown), largest + 3 * MARGIN)
    marks = {"tiniest": target.tiniest, "largest": target.largest}
    if any(kept.reason == "integers" for kept in failing):
        marks["whole numbers exact to"] = 2 ** (target.mantissa_bits + 1)
    # A limit that is far from the values is left out: bfloat16's would squeeze them to a dot.
    marks = {
        n: size for n, size in marks.items() if low - 3 * MARGIN < log10(size) < high + 3 * MARGIN
    }
    decades = [low, high, *map(log10, marks.values())]
    axis = LogAxis(min(decades) - 0.5, max(decades) + 0.5, 0, theme.ROOM)

    def x_of(size: float) -> float:
        return float(np.clip(axis.pixel(log10(size)), 0, theme.ROOM))

    drawing = Canvas()
    drawing.text(0, 10, f"The values that fail, against the range of {target.name}", face="bold")
    for number, (kept, values) in enumerate(shown):
        top, key = 26 + number * ROW, Key("kept", number)
        end = drawing.text(0, top + 8, str(kept), theme.SMALL, room=theme.ROOM - 110, key=key)
        drawing.text(end + 10, top + 8, kept.reason, theme.SMALL, theme.ALARM, key=key)
        drawing.add(Box(0, top + 18, theme.ROOM, 16, theme.ALARM_FILL))
        left, right = x_of(target.tiniest), x_of(target.largest)
        drawing.add(Box(left, top + 18, right - left, 16, theme.PLAIN))
        left, right = x_of(values.smallest), x_of(values.largest)
        drawing.add(
            Box(min(left, theme.ROOM - 4), top + 23, max(right - left, 4), 6, theme.ACCENT, key=key)
        )
        for size in marks.values():
            drawing.line([(x_of(size), top + 17), (x_of(size), top + 35)])
        sizes = f"Its sizes run from {label(values.smallest)} to {label(values.largest)}."
        drawing.notes[key] = f"{kept.why.capitalize()}. {sizes}"
    bottom = 26 + len(shown) * ROW + 6
    for line, (name, size) in enumerate(marks.items()):
        x, y = x_of(size), bottom + (18 if line == 2 else 0)
        drawing.text(x, y, f"{name} {label(float(size))}", theme.SMALL, align=x / theme.ROOM)
    words = "Each bar runs from a tensor's smallest size to its largest, on a log scale."
    return drawing.below(note(f"{words} Red is outside the type's range."), 2)


def _worst_tensors(report: Audit) -> Canvas:
    """With no fix to show, the tensors that suffer most when narrowed by themselves."""
    worst = report.findings[:MOST_ROWS]
    rows = [(f.where or f.tensor, f.kind, label(f.largest), f"{f.loss:.2%}") for f in worst]
    fills = [theme.ALARM_FILL if f.out_of_range else theme.PLAIN for f in worst]
    return table(("worst single tensors", "kind", "extreme", "loss"), rows, fills)
