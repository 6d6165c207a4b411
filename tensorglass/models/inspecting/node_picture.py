"""The picture of one node of a model, at work on its real tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import numbers
from tensorglass.models.capture import SEEDED
from tensorglass.models.dataflow import SCALED_OPS, steps_in
from tensorglass.models.inspecting import spec
from tensorglass.models.inspecting.inspection import Inspection
from tensorglass.models.inspecting.nodes import Node, pieces_of, scale_port
from tensorglass.models.inspecting.quantisers import largest_magnitude
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, note, table
from tensorglass.scene.labels import label, short_name
from tensorglass.scene.picture import Picture
from tensorglass.show import casts, split_cat
from toolkit.errors import counted, refusal
from toolkit.ops.arrays import index_of

# So that a picture fits one screen:
MOST_CONNECTIONS, MOST_TENSORS, MOST_SAMPLES = 10, 24, 8  # rows in each kind of table
LONGEST_NAME = 28  # characters


def node(inspection: Inspection, which: Any) -> Picture:
    """The usual picture of one inspected node, by its number or name, on its real tensors."""
    if not isinstance(inspection, Inspection):
        raise refusal("show.node", "pass what tk.inspect returned, and a node's number or name.")
    chosen = inspection.node(which)
    number = next(k for k, other in enumerate(inspection.nodes) if other is chosen)
    run = inspection if chosen.scope else inspection.with_values  # no run shows a subgraph's values
    found = run.nodes[number]
    title = f"{found.op_type} node {found.name}"
    if found.not_captured:
        ports = (*found.inputs, *found.outputs)[:MOST_TENSORS]
        rows = [(port.name, port.shape_text, port.type_text) for port in ports]
        drawing = table(("tensor", "shape", "dtype"), rows, [theme.PLAIN] * len(rows))
        caption = " ".join([f"Not captured: {found.not_captured}.", *found.flags])
        return Picture(title, drawing, caption)
    draw = _quantising if found.op_type in SCALED_OPS else _operation
    usual = draw(found, run.values)
    remarks = _remarks(chosen, found)
    seeded = [] if run is inspection else [SEEDED]
    caption = " ".join([f"{usual.title}.", usual.caption, *remarks, *seeded])
    drawing = Canvas().below(usual.drawing).below(_connections(found, inspection))
    return Picture(title, drawing, caption, usual.result)


def _remarks(listed: Node, run: Node) -> list[str]:
    """Why it is flagged. A cast's own caption has already counted what it lost."""
    remarks = [
        "Flagged: this cast changes values." if flag.kind == "lossy" else f"Flagged: {flag}"
        for flag in run.flags
    ]
    kinds = {flag.kind for flag in run.flags}
    remarks += [f"Flagged: {flag}" for flag in listed.flags if flag.kind not in kinds]
    return remarks + [f"Note: {note}" for note in run.notes]


def _operation(node: Node, values: Mapping[str, Any]) -> Picture:
    """Our own picture of the split, cat or cast that the node stands for."""
    op, arguments, options = spec.call_of(node, values)
    if pieces := pieces_of(node):
        options["names"] = [_short(port.name) for port in pieces]
    options["name"] = (node.outputs if op == "cat" else node.inputs)[0].name
    draw: Any = {"split": split_cat.split, "cat": split_cat.cat, "cast": casts.cast}[op]
    return draw(*arguments, **options)


def _quantising(node: Node, values: Mapping[str, Any]) -> Picture:
    """A few values, evenly spaced, before and after."""
    before, after = values[node.inputs[0].name], values[node.outputs[0].name]
    scale = values[scale_port(node).name]
    rows = []
    for flat in np.linspace(0, before.size - 1, min(before.size, MOST_SAMPLES), dtype=int):
        index = index_of(flat, before.shape)
        rows.append((str(index), label(before[index]), label(after[index])))
    drawing = table(("at", "before", "after"), rows, [theme.PLAIN] * len(rows))
    caption = (
        f"It has {counted(scale.size, 'scale')}, of up to {largest_magnitude(scale):.3g}. "
        f"The result holds {counted(np.unique(numbers(after)).size, 'different value')}."
    )
    return Picture(f"{before.dtype} to {after.dtype}", drawing, caption, after)


def _short(name: str) -> str:
    return short_name(name, LONGEST_NAME)


def _connections(node: Node, inspection: Inspection) -> Canvas:
    """Which node makes each input and reads each output: a swap shows nowhere else."""
    graph = inspection.file.proto.graph
    steps = steps_in(graph)
    sources = {info.name: f"the model's input {k}" for k, info in enumerate(graph.input)}
    sources |= {name: f"{step.op} {step.name}" for step in steps for name in step.outputs}
    rows = []
    for k, port in enumerate(node.inputs):
        rows.append((f"in {k}", port.name, "from", [sources.get(port.name, "a weight")]))
    for k, port in enumerate(node.outputs):
        consumers = [f"{step.op} {step.name}" for step in steps if port.name in step.inputs]
        for position, output in enumerate(graph.output):
            if output.name == port.name:
                consumers.append(f"the model's output {position}")
        rows.append((f"out {k}", port.name, "to", consumers or ["nothing"]))
    shown = [
        (side, _short(name), f"{way} {', '.join(map(_short, who))}")
        for side, name, way, who in rows[:MOST_CONNECTIONS]
    ]
    keys = [Key("port", side) for side, *_ in shown]
    drawing = table(("", "tensor", ""), shown, [theme.PLAIN] * len(shown), keys)
    for key, (_, name, way, who) in zip(keys, rows, strict=False):
        drawing.notes[key] = f"{name}, {way} {', '.join(who[:3])}"
    more = len(rows) - MOST_CONNECTIONS
    return drawing.below(note(f"{more} more are in the report's table." if more > 0 else ""), 4)
