"""Pictures from inside a model: one node, and an audit along the graph."""

from typing import Any

import numpy as np

from toolkit.errors import refusal
from toolkit.models.debug import spec
from toolkit.models.debug.audit_report import Audit
from toolkit.models.debug.capture import SEEDED
from toolkit.models.debug.inspection import Inspection
from toolkit.scene import theme
from toolkit.scene.canvas import Box, Canvas, legend, note, table
from toolkit.scene.labels import label
from toolkit.scene.picture import Picture
from toolkit.show import casts, split_cat

LEFT, HEIGHT = 64, 190


def node(inspection: Inspection, which: Any) -> Picture:
    """The usual picture of one inspected node, by its number or name, on its real tensors."""
    if not isinstance(inspection, Inspection):
        raise refusal("show.node", "pass what tk.inspect returned, and a node's number or name.")
    number = [id(n) for n in inspection.nodes].index(id(inspection.node(which)))
    run = inspection if inspection.nodes[number].scope else inspection.with_values
    found = run.nodes[number]
    title = f"{found.op_type} node {found.name}"
    if found.not_captured:
        rows = [(p.name, p.shape_text, p.type_text) for p in (*found.inputs, *found.outputs)][:24]
        drawing = table(("tensor", "shape", "dtype"), rows, [theme.PLAIN] * len(rows))
        return Picture(
            title, drawing, " ".join([f"Not captured: {found.not_captured}.", *found.flags])
        )
    op, arguments, options = spec.call_of(found, run.values)
    usual = {"split": split_cat.split, "cat": split_cat.cat, "cast": casts.cast}[op](
        *arguments, **options
    )  # type: ignore[operator]
    remarks = [f"Note: {flag}" for flag in found.flags if flag.kind != "lossy"]
    caption = " ".join(
        [f"{usual.title}.", usual.caption, *remarks, *[SEEDED] * (run is not inspection)]
    )
    return Picture(title, usual.drawing, caption, usual.result)


def audit(report: Audit) -> Picture:
    """Each float tensor's extreme value, in graph order, against the target's limit."""
    if not isinstance(report, Audit):
        raise refusal("show.audit", "pass what tk.audit returned.")
    tensors, limit = report.tensors, float(report.target.largest)
    drawing, width = Canvas(), theme.ROOM - LEFT - 10
    decades = np.log10([limit, *(abs(t.largest) or 1 for t in tensors)])
    # Beyond four decades over the limit, the scale would squeeze all the other tensors flat.
    low, high = max(np.floor(decades.min()), -8) - 0.5, min(decades.max(), decades[0] + 4) + 1

    def height(decade: float) -> float:
        return HEIGHT * (1 - (float(np.clip(decade, low, high - 0.5)) - low) / (high - low))

    drawing.add(Box(LEFT, 0, width, height(decades[0]), theme.ALARM_FILL))
    drawing.line([(LEFT, 0), (LEFT, HEIGHT), (LEFT + width, HEIGHT)], theme.MUTED)
    for decade in range(int(np.ceil(low)), int(high), int((high - low) // 6) + 1):
        drawing.text(
            LEFT - 6, height(decade), label(10.0**decade), theme.SMALL, theme.MUTED, align=1
        )
    kinds = {
        "▲": (theme.ALARM, "out of range"),
        "■": (theme.ACCENT, "loses over 1%"),
        "▼": (theme.INK, "flushes a little"),
        "•": (theme.MUTED, "unharmed"),
    }
    step = -(-len(tensors) // 1500) or 1
    for place, (tensor, decade) in enumerate(zip(tensors, decades[1:], strict=True)):
        sign = (
            "▲"
            if tensor.out_of_range
            else "■"
            if tensor.is_serious
            else "▼"
            if tensor.report.flushed
            else "•"
        )
        if tensor.out_of_range or place % step == 0:
            x = LEFT + width * (place + 1) / (len(tensors) + 1)
            drawing.text(x, height(decade), sign, theme.SMALL, kinds[sign][0], align=0.5)
    drawing.below(note(
        "Across: tensors in graph order. Up: the size of each one's extreme value. The "
        "shaded zone "
        f"is beyond {label(limit)}; what is far beyond is drawn at its top."
    ), 6)  # fmt: skip
    drawing.below(legend((sign, theme.PLAIN, meaning) for sign, (_, meaning) in kinds.items()), 8)
    rows = [(f.tensor, f.kind, label(f.largest), f"{f.loss:.2%}") for f in report.findings[:5]]
    fills = [theme.ALARM_FILL if f.out_of_range else theme.PLAIN for f in report.findings]
    drawing.below(
        table(("worst first", "kind", "extreme", "loss"), rows, fills) if rows else Canvas(), 10
    )
    caption = " ".join([report.verdict, *report.notes])
    return Picture(f"Audit of {report.model}, for {report.target.name}", drawing, caption, report)
