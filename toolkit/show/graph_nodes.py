"""Pictures from inside a model: one node, and an audit along the graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from toolkit.errors import counted, refusal
from toolkit.models.debug import spec
from toolkit.models.debug.audit_report import Audit, Finding
from toolkit.models.debug.capture import SEEDED
from toolkit.models.debug.dataflow import SCALED, steps_in
from toolkit.models.debug.graph import Node
from toolkit.models.debug.inspection import Inspection
from toolkit.models.debug.scales import extent
from toolkit.moves.closeness import numbers
from toolkit.ops.arrays import index_of
from toolkit.scene import theme
from toolkit.scene.canvas import Box, Canvas, Key, legend, note, table
from toolkit.scene.labels import label
from toolkit.scene.picture import Picture
from toolkit.show import casts, split_cat

LEFT, HEIGHT = 64, 190
MOST_ROWS, MOST_SIGNS = 10, 500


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
    usual = _quantising(found, run.values) if found.op_type in SCALED else _usual(found, run.values)
    remarks = [f"Note: {flag}" for flag in (*found.flags, *found.notes) if flag.kind != "lossy"]
    seeded = [] if run is inspection else [SEEDED]
    caption = " ".join([f"{usual.title}.", usual.caption, *remarks, *seeded])
    drawing = Canvas().below(usual.drawing).below(_connections(found, inspection))
    return Picture(title, drawing, caption, usual.result)


def _usual(node: Node, values: Mapping[str, Any]) -> Picture:
    op, arguments, options = spec.call_of(node, values)
    pieces = {"Split": node.outputs, "Concat": node.inputs}.get(node.op_type)
    if pieces:
        options["names"] = [_short(port.name) for port in pieces]
    draw: Any = {"split": split_cat.split, "cat": split_cat.cat, "cast": casts.cast}[op]
    return draw(*arguments, **options)


def _quantising(node: Node, values: Mapping[str, Any]) -> Picture:
    sides = [port.name for port in (node.inputs[0], node.outputs[0])]
    before, after = (values[name] for name in sides)
    scale = values[(node.inputs if node.inputs[1:] else node.outputs)[1].name]
    rows = []
    for flat in np.linspace(0, before.size - 1, min(before.size, 8), dtype=int):
        index = index_of(flat, before.shape)
        rows.append((str(index), label(before[index]), label(after[index])))
    drawing = table(("at", "before", "after"), rows, [theme.PLAIN] * len(rows))
    caption = (
        f"It has {counted(scale.size, 'scale')}, of up to {extent(scale):.3g}. The result holds "
        f"{counted(np.unique(numbers(after)).size, 'different value')}."
    )
    return Picture(f"{before.dtype} to {after.dtype}", drawing, caption, after)


def _short(name: str) -> str:
    return name if len(name) <= 28 else f"…{name[-27:]}"


def _connections(node: Node, inspection: Inspection) -> Canvas:
    """Which node makes each input and reads each output: a swap shows nowhere else."""
    graph = inspection.file.proto.graph
    steps = steps_in(graph)
    ends = {info.name: [f"the model's input {k}"] for k, info in enumerate(graph.input)}
    ends |= {name: [f"{step.op} {step.name}"] for step in steps for name in step.outputs}
    rows = [
        (f"in {k}", p.name, "from", ends.get(p.name, ["a weight"]))
        for k, p in enumerate(node.inputs)
    ]
    for k, port in enumerate(node.outputs):
        users = [f"{step.op} {step.name}" for step in steps if port.name in step.inputs]
        users += [
            f"the model's output {j}" for j, o in enumerate(graph.output) if o.name == port.name
        ]
        rows.append((f"out {k}", port.name, "to", users or ["nothing"]))
    shown = [
        (side, _short(name), f"{way} {', '.join(map(_short, who))}")
        for side, name, way, who in rows[:MOST_ROWS]
    ]
    keys = [Key("port", side) for side, *_ in shown]
    drawing = table(("", "tensor", ""), shown, [theme.PLAIN] * len(shown), keys)
    for key, (_, name, way, who) in zip(keys, rows, strict=False):
        drawing.notes[key] = f"{name}, {way} {', '.join(who[:3])}"
    more = len(rows) - MOST_ROWS
    return drawing.below(note(f"{more} more are in the report's table." if more > 0 else ""), 4)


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

    if not report.scheme:  # with a scale, nothing is out of range
        drawing.add(Box(LEFT, 0, width, height(decades[0]), theme.ALARM_FILL))
    drawing.line([(LEFT, 0), (LEFT, HEIGHT), (LEFT + width, HEIGHT)], theme.MUTED)
    for decade in range(int(np.ceil(low)), int(high), int((high - low) // 6) + 1):
        drawing.text(
            LEFT - 6, height(decade), label(10.0**decade), theme.SMALL, theme.MUTED, align=1
        )
    kinds = {
        "▲": (theme.ALARM, "out of range"),
        "■": (theme.ACCENT, f"loses over {report.notable:.0%}"),
        "▼": (theme.INK, "flushes a little"),
        "•": (theme.MUTED, "unharmed"),
    }
    step = -(-len(tensors) // MOST_SIGNS) or 1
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
    return Picture(
        f"Audit of {report.model}, for {report.scheme or report.target.name}",
        drawing,
        caption,
        report,
    )


def _about(found: Finding) -> str:
    return (
        f"The {found.kind} {found.tensor[-60:]} reaches {found.largest:.3g} and loses "
        f"{found.loss:.2%}: {found.out_of_range:,} out of range, {found.report.flushed:,} flushed."
    )
