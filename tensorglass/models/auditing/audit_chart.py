"""The picture of an audit: each tensor's extreme value, along the graph."""

from itertools import compress

import numpy as np

from tensorglass.models.auditing.audit_report import Audit, Finding
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, legend, note, table
from tensorglass.scene.charts import LEFT, LogAxis, draw_frame, draw_y_tick
from tensorglass.scene.labels import label
from tensorglass.scene.picture import Picture
from toolkit.errors import refusal

HEIGHT, MOST_SIGNS = 190, 500


def audit(report: Audit) -> Picture:
    """Each float tensor's extreme value, in graph order, against the target's limit."""
    if not isinstance(report, Audit):
        raise refusal("show.audit", "pass what tk.audit returned.")
    tensors, limit = report.tensors, float(report.target.largest)
    drawing, width = Canvas(), theme.ROOM - LEFT - 10
    decades = np.log10([limit, *(abs(t.largest) or 1 for t in tensors)])
    # Beyond four decades over the limit, the scale would squeeze all the other tensors flat.
    low, high = max(np.floor(decades.min()), -8) - 0.5, min(decades.max(), decades[0] + 4) + 1
    axis = LogAxis(high, low, 0, HEIGHT)

    def height(decade: float) -> float:
        return axis.pixel(float(np.clip(decade, low, high - 0.5)))

    if not report.scheme:  # with a scale, nothing is out of range
        drawing.add(Box(LEFT, 0, width, height(decades[0]), theme.ALARM_FILL))
    draw_frame(drawing, 0, HEIGHT, width)
    for decade in range(int(np.ceil(low)), int(high), int((high - low) // 6) + 1):
        draw_y_tick(drawing, height(decade), label(10.0**decade))
    kinds = {
        "▲": (theme.ALARM, "out of range"),
        "■": (theme.ACCENT, f"loses over {report.notable:.0%}"),
        "▼": (theme.INK, "flushes a little"),
        "•": (theme.MUTED, "unharmed"),
    }
    step = -(-len(tensors) // MOST_SIGNS) or 1
    for place, (tensor, decade) in enumerate(zip(tensors, decades[1:], strict=True)):
        applies = tensor.out_of_range, tensor.is_serious, tensor.report.flushed, True
        sign = next(compress(kinds, applies))
        if tensor.out_of_range or place % step == 0:
            x = LEFT + width * (place + 1) / (len(tensors) + 1)
            key = Key(tensor.kind, tensor.tensor)
            drawing.text(x, height(decade), sign, theme.SMALL, kinds[sign][0], align=0.5, key=key)
            drawing.notes[key] = _about(tensor)
    words = "Across: tensors in graph order. Up: the size of each one's extreme value."
    if not report.scheme:
        words += (
            f" The shaded zone is beyond {label(limit)}; what is far beyond is drawn at its top."
        )
    drawing.below(note(words), 6)
    drawing.below(legend((sign, theme.PLAIN, meaning) for sign, (_, meaning) in kinds.items()), 8)
    rows = [(f.tensor, f.kind, label(f.largest), f"{f.loss:.2%}") for f in report.findings[:5]]
    fills = [theme.ALARM_FILL if f.out_of_range else theme.PLAIN for f in report.findings]
    keys = [Key(f.kind, f.tensor) for f in report.findings[:5]]
    drawing.notes.update(zip(keys, map(_about, report.findings), strict=False))
    if rows:
        drawing.below(table(("worst first", "kind", "extreme", "loss"), rows, fills, keys), 10)
    caption = " ".join([report.verdict, *report.remarks, *report.notes])
    title = f"Audit of {report.model}, for {report.scheme or report.target.name}"
    return Picture(title, drawing, caption, report)


def _about(found: Finding) -> str:
    return (
        f"The {found.kind} {found.tensor[-60:]} reaches {found.largest:.3g} and loses "
        f"{found.loss:.2%}: {found.out_of_range:,} out of range, {found.report.flushed:,} flushed."
    )
