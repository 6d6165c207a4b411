"""Gives inspected nodes their flags: from the graph alone, and then from a real run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorglass.models.capture import Stepper, format_in
from tensorglass.models.dataflow import SCALED_OPS, Dataflow, GraphStep, steps_in
from tensorglass.models.inspecting import spec
from tensorglass.models.inspecting.nodes import Flag, Node, find_nodes, scale_port
from tensorglass.models.inspecting.quantisers import (
    QUANTISERS,
    largest_magnitude,
    quantiser_after,
    scale_flags,
    shared_scale,
    stated_magnitude,
)
from toolkit.errors import ToolkitError
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.ports import Port

IN_A_SUBGRAPH = "the runtime shows no values from in there"
NOT_REACHED = "the run stops before it"


def as_read(file: OnnxFile) -> tuple[Node, ...]:
    """The nodes, judged on what the graph states: shapes, types and stored scales."""
    nodes = find_nodes(file)
    steps = steps_in(file.proto.graph)
    flow = Dataflow(steps, (), ())
    stated_scales = {
        steps[node.position]: scale
        for node in nodes
        for scale in node.constants.values()
        if node.op_type in SCALED_OPS and node.position is not None
    }

    def flags(node: Node) -> Iterator[Flag]:
        yield from spec.static_flags(node)
        if node.position is None:
            return
        step = steps[node.position]
        yield from _scale_flags(flow, step, stated_scales.get(step))
        if step.op == "Concat" and (quantiser := quantiser_after(flow, step)):
            magnitudes = [stated_magnitude(flow, name, stated_scales) for name in step.inputs]
            yield from _shared_scale_flags(step, magnitudes, stated_scales.get(quantiser))

    return tuple(
        replace(_with_flags(node, flags(node)), not_captured=IN_A_SUBGRAPH if node.scope else "")
        for node in nodes
    )


def as_run(
    read: Sequence[Node], model: Stepper, limit: int, may_stop: bool
) -> tuple[tuple[Node, ...], dict[str, Any]]:
    """The nodes, judged on real values, and as many of those values as fit in `limit` bytes.

    With `may_stop`, the report already says why the model fails, so a failure only ends the run.
    """
    run = _JudgedRun(read, model, limit)
    try:
        for step, live in model.walk():
            if step.position not in run.numbers:
                model.advance(step, live)
            elif not run.judge(step, live):
                break
    except ToolkitError:
        if not may_stop:
            raise
    return tuple(run.nodes), run.values


class _JudgedRun:
    """What one run has found so far. Each of `nodes` is replaced when the run reaches it."""

    def __init__(self, read: Sequence[Node], model: Stepper, limit: int) -> None:
        self.read, self.model, self.limit = read, model, limit
        self.nodes = [replace(node, not_captured=node.not_captured or NOT_REACHED) for node in read]
        self.numbers = {node.position: k for k, node in enumerate(read)}
        self.values: dict[str, Any] = {}
        self._room = limit
        # For each quantiser still to come, the Concats before it and their pieces' magnitudes.
        self._concats: dict[GraphStep, list[tuple[GraphStep, list[float]]]] = defaultdict(list)

    def judge(self, step: GraphStep, live: dict[str, Any]) -> bool:
        """Run one of the nodes, flag it and keep its values. False if it cannot be run."""
        number = self.numbers[step.position]
        node = self.read[number]
        node = replace(node, inputs=_as_seen(node.inputs, live))
        if step.op.startswith("Split") and len(step.inputs) > 1:
            sizes = step.inputs[1]
            node = replace(node, constants={sizes: live[sizes]})
        if flag := spec.impossibility(node):
            self.nodes[number] = replace(node, flags=(flag,), not_captured=NOT_REACHED)
            return False
        self.model.advance(step, live)
        node = replace(node, outputs=_as_seen(node.outputs, live))
        if step.op in SCALED_OPS:
            scale, x = live[scale_port(node).name], live[step.inputs[0]]
            node = _with_flags(node, _scale_flags(self.model.flow, step, scale, x))
            self._flag_concats_before(step, scale)
        elif _has_named_outputs(node):
            node = _with_flags(node, spec.flags_from_values(node, live))
        if step.op == "Concat" and (quantiser := quantiser_after(self.model.flow, step)):
            magnitudes = [largest_magnitude(live[name]) for name in step.inputs]
            self._concats[quantiser].append((step, magnitudes))
        self.nodes[number] = self._captured(node, step, live)
        return True

    def _flag_concats_before(self, quantiser: GraphStep, scale: Any) -> None:
        for concat, magnitudes in self._concats.pop(quantiser, ()):
            number = self.numbers[concat.position]
            node = self.nodes[number]
            flags = [*node.flags, *_shared_scale_flags(concat, magnitudes, scale)]
            self.nodes[number] = _with_flags(node, flags)

    def _captured(self, node: Node, step: GraphStep, live: Mapping[str, Any]) -> Node:
        """Keep all of the node's tensors, or else say in the node why not."""
        if not _has_named_outputs(node):
            return replace(node, not_captured="one of its outputs has no name")
        tensors = (*step.inputs, *step.outputs)
        new = {name: live[name] for name in tensors if name not in self.values}
        size = sum(map(_bytes, new.values()))
        if size > self._room:
            return replace(node, not_captured=f"over the limit of {self.limit:,} bytes")
        self.values |= new
        self._room -= size
        return node


def _with_flags(node: Node, flags: Iterable[Flag]) -> Node:
    flags = list(flags)
    return replace(
        node,
        offsets=spec.offsets_of(node),
        flags=tuple(flag for flag in flags if flag.kind != "note"),
        notes=tuple(flag for flag in flags if flag.kind == "note"),
    )


def _scale_flags(flow: Dataflow, step: GraphStep, scale: Any, x: Any = None) -> Iterable[Flag]:
    """A DequantizeLinear is spared where its QuantizeLinear has the flag."""
    before = flow.producers.get(step.inputs[0])
    if scale is None or (before and before.op in QUANTISERS):
        return ()
    return scale_flags(step.op, scale, x if step.op in QUANTISERS else None)


def _shared_scale_flags(
    concat: GraphStep, magnitudes: Sequence[float], scale: Any
) -> Iterator[Flag]:
    is_shared = scale is not None and scale.size == 1
    if is_shared and (why := shared_scale(concat.inputs, magnitudes, largest_magnitude(scale))):
        yield Flag.of("shared scale", why)


def _has_named_outputs(node: Node) -> bool:
    return all(port.name for port in node.outputs)


def _as_seen(ports: Sequence[Port], live: Mapping[str, Any]) -> tuple[Port, ...]:
    """The ports, with the shapes and types that their tensors really have."""
    seen = []
    for port in ports:
        value = live.get(port.name)
        if isinstance(value, np.ndarray):
            port = replace(port, shape=value.shape, format=format_in(value))
        seen.append(port)
    return tuple(seen)


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)
