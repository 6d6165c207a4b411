"""The picture of an audit: each tensor's extreme value, along the graph."""

from math import ceil

import numpy as np

from tensorglass.models.auditing.audit_report import Audit, Finding
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, legend, note, table
from tensorglass.scene.charts import LEFT, LogAxis, draw_frame, draw_y_tick
from tensorglass.scene.labels import label
from tensorglass.scene.picture import Picture
from toolkit.errors import refusal

HEIGHT = 190  # pixels
MOST_SIGNS = 500  # more would only cover one another
MOST_ROWS, MOST_TICKS = 5, 6
# In decades. A longer axis would squeeze all the other tensors flat.
LOWEST, MOST_OVER_LIMIT = -8, 4
OUT_OF_RANGE, LOSSY, FLUSHING, UNHARMED = "▲", "■", "▼", "•"
COLOURS = {
    OUT_OF_RANGE: theme.ALARM,
    LOSSY: theme.ACCENT,
    FLUSHING: theme.INK,
    UNHARMED: theme.MUTED,
}


def audit(report: Audit) -> Picture:
    """Each float tensor's extreme value, in graph order, against the target's limit."""
    if not isinstance(report, Audit):
        raise refusal("show.audit", "pass what tk.audit returned.")
    drawing = _chart(report)
    words = "Across: tensors in graph order. Up: the size of each one's extreme value."
    if not report.scheme:
        limit = label(float(report.target.largest))
        words += f" The shaded zone is beyond {limit}; what is far beyond is drawn at its top."
    drawing.below(note(words), 6)
    meanings = {
        OUT_OF_RANGE: "out of range",
        LOSSY: f"loses over {report.notable:.0%}",
        FLUSHING: "flushes a little",
        UNHARMED: "unharmed",
    }
    drawing.below(legend((sign, theme.PLAIN, meaning) for sign, meaning in meanings.items()), 8)
    if worst := report.findings[:MOST_ROWS]:
        rows = [(f.tensor, f.kind, label(f.largest), f"{f.loss:.2%}") for f in worst]
        fills = [theme.ALARM_FILL if f.out_of_range else theme.PLAIN for f in worst]
        keys = [Key(f.kind, f.tensor) for f in worst]
        drawing.notes.update(zip(keys, map(_about, worst), strict=True))
        drawing.below(table(("worst first", "kind", "extreme", "loss"), rows, fills, keys), 10)
    caption = " ".join([report.verdict, *report.remarks, *report.notes])
    title = f"Audit of {report.model}, for {report.scheme or report.target.name}"
    return Picture(title, drawing, caption, report)


def _chart(report: Audit) -> Canvas:
    """A sign for each tensor, on a log axis. The zone beyond the target's limit is shaded."""
    tensors = report.tensors
    drawing, width = Canvas(), theme.ROOM - LEFT - 10
    limit = np.log10(float(report.target.largest))
    decades = np.log10([abs(tensor.largest) or 1 for tensor in tensors])
    low = max(np.floor(decades.min(initial=limit)), LOWEST) - 0.5
    high = min(decades.max(initial=limit), limit + MOST_OVER_LIMIT) + 1
    axis = LogAxis(high, low, 0, HEIGHT)

    def height(decade: float) -> float:
        return axis.pixel(float(np.clip(decade, low, high - 0.5)))

    if not report.scheme:  # with a scale, nothing is out of range
        drawing.add(Box(LEFT, 0, width, height(limit), theme.ALARM_FILL))
    draw_frame(drawing, 0, HEIGHT, width)
    for decade in range(int(np.ceil(low)), int(high), int((high - low) // MOST_TICKS) + 1):
        draw_y_tick(drawing, height(decade), label(10.0**decade))
    every = max(ceil(len(tensors) / MOST_SIGNS), 1)
    for place, (tensor, decade) in enumerate(zip(tensors, decades, strict=True)):
        if tensor.out_of_range or place % every == 0:
            x = LEFT + width * (place + 1) / (len(tensors) + 1)
            sign, key = _sign(tensor), Key(tensor.kind, tensor.tensor)
            drawing.text(x, height(decade), sign, theme.SMALL, COLOURS[sign], align=0.5, key=key)
            drawing.notes[key] = _about(tensor)
    return drawing


def _sign(found: Finding) -> str:
    if found.out_of_range:
        return OUT_OF_RANGE
    if found.is_serious:
        return LOSSY
    return FLUSHING if found.report.flushed else UNHARMED


def _about(found: Finding) -> str:
    return (
        f"The {found.kind} {found.tensor[-60:]} reaches {found.largest:.3g} and loses "
        f"{found.loss:.2%}: {found.out_of_range:,} out of range, {found.report.flushed:,} flushed."
    )
