"""The picture of one node of a model, at work on its real tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import numbers
from tensorglass.models.capture import SEEDED
from tensorglass.models.dataflow import SCALED, steps_in
from tensorglass.models.graph import Node
from tensorglass.models.inspecting import spec
from tensorglass.models.inspecting.inspection import Inspection
from tensorglass.models.inspecting.quantisers import extent
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, note, table
from tensorglass.scene.labels import label
from tensorglass.scene.picture import Picture
from tensorglass.show import casts, split_cat
from toolkit.errors import counted, refusal
from toolkit.ops.arrays import index_of

MOST_ROWS = 10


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
