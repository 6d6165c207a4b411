"""Gives inspected nodes their flags: from the graph alone, and then from a real run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorglass.models.capture import Stepper, format_in
from tensorglass.models.dataflow import SCALED, Dataflow, Step, steps_in
from tensorglass.models.graph import Flag, Node, find_nodes
from tensorglass.models.inspecting import spec
from tensorglass.models.inspecting.quantisers import (
    QUANTISERS,
    extent,
    quantiser_after,
    scale_flags,
    shared_scale,
    stated_extent,
)
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.ports import Port


def _judged(node: Node, flags: Iterable[Flag]) -> Node:
    flags = list(flags)
    return replace(
        node,
        offsets=spec.offsets_of(node),
        flags=tuple(flag for flag in flags if flag.kind != "note"),
        notes=tuple(flag for flag in flags if flag.kind == "note"),
    )


def _scale_flags(flow: Dataflow, step: Step, scale: Any, x: Any = None) -> Iterable[Flag]:
    """A DequantizeLinear is spared where its QuantizeLinear has the flag."""
    before = flow.makers.get(step.inputs[0])
    if scale is None or (before and before.op in QUANTISERS):
        return ()
    return scale_flags(step.op, scale, x if step.op in QUANTISERS else None)


def _sharing(step: Step, extents: Sequence[float], scale: Any) -> Iterator[Flag]:
    is_shared = scale is not None and scale.size == 1
    if is_shared and (why := shared_scale(step.inputs, extents, extent(scale))):
        yield Flag.of("shared scale", why)


def as_read(file: OnnxFile) -> tuple[Node, ...]:
    nodes = find_nodes(file)
    steps = steps_in(file.proto.graph)
    flow = Dataflow(steps, (), ())
    stated = {
        steps[node.position]: scale
        for node in nodes
        for scale in node.constants.values()
        if node.op_type in SCALED and node.position is not None
    }

    def flags(node: Node) -> Iterator[Flag]:
        yield from spec.static_flags(node)
        if node.position is None:
            return
        step = steps[node.position]
        yield from _scale_flags(flow, step, stated.get(step))
        if step.op == "Concat" and (after := quantiser_after(flow, step)):
            extents = [stated_extent(flow, name, stated) for name in step.inputs]
            yield from _sharing(step, extents, stated.get(after))

    hidden = "the runtime shows no values from in there"
    return tuple(
        replace(_judged(node, flags(node)), not_captured=hidden if node.scope else "")
        for node in nodes
    )


def as_run(
    read: Sequence[Node], model: Stepper, limit: int
) -> tuple[tuple[Node, ...], dict[str, Any]]:
    """The nodes, judged on real values, and as many of those values as fit in `limit` bytes."""
    stopped = "the run stops before it"
    nodes = [replace(node, not_captured=node.not_captured or stopped) for node in read]
    numbers = {node.position: k for k, node in enumerate(read)}
    kept: dict[str, Any] = {}
    room = limit
    joins: dict[Step | None, list[tuple[Step, list[float]]]] = {}  # by the node that quantises each
    for step, live in model.walk():
        if step.position not in numbers:
            model.advance(step, live)
            continue
        node = read[k := numbers[step.position]]
        sizes = {name: live[name] for name in step.inputs[1:2] if step.op.startswith("Split")}
        node = replace(node, inputs=_real(node.inputs, live), constants=sizes or node.constants)
        if flag := spec.impossibility(node):
            nodes[k] = replace(node, flags=(flag,), not_captured=stopped)
            break
        model.advance(step, live)
        node = replace(node, outputs=_real(node.outputs, live))
        if step.op in SCALED:
            scale = live[(step.inputs if step.inputs[1:] else step.outputs)[1]]
            node = _judged(node, _scale_flags(model.flow, step, scale, live[step.inputs[0]]))
            for join, extents in joins.pop(step, ()):
                concat = nodes[at := numbers[join.position]]
                nodes[at] = _judged(concat, [*concat.flags, *_sharing(join, extents, scale)])
        elif all(port.name for port in node.outputs):
            node = _judged(node, spec.flags_from_values(node, live))
        if step.op == "Concat" and (after := quantiser_after(model.flow, step)):
            extents = [extent(live[name]) for name in step.inputs]
            joins.setdefault(after, []).append((step, extents))
        new = {name: live[name] for name in (*step.inputs, *step.outputs) if name not in kept}
        if not all(port.name for port in node.outputs):
            node = replace(node, not_captured="one of its outputs has no name")
        elif (size := sum(map(_bytes, new.values()))) <= room:
            kept |= new
            room -= size
        else:
            node = replace(node, not_captured=f"over the limit of {limit:,} bytes")
        nodes[k] = node
    return tuple(nodes), kept


def _real(ports: Sequence[Port], live: Mapping[str, Any]) -> tuple[Port, ...]:
    return tuple(
        replace(port, shape=x.shape, format=format_in(x))
        if isinstance(x := live.get(port.name), np.ndarray)
        else port
        for port in ports
    )


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)
