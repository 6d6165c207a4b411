"""`tk.inspect`: every split, concatenate and cast in a model, and what is wrong with them."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from toolkit.errors import ToolkitError, brief, counted, refusal, suggestion, whole_number
from toolkit.formats import format_of
from toolkit.models.debug import spec
from toolkit.models.debug.capture import LIMIT, Probe
from toolkit.models.debug.graph import Node, find_nodes, unknown_operators
from toolkit.models.onnx_files import OnnxFile, open_model
from toolkit.models.ports import Port, input_ports
from toolkit.tables import Document, Report, Table


@dataclass(frozen=True, repr=False)
class Inspection(Report):
    """`nodes` are in graph order. `values` holds the captured tensors by name."""

    file: OnnxFile
    nodes: tuple[Node, ...]
    values: Mapping[str, Any]
    was_run: bool = False

    @property
    def inputs(self) -> tuple[Port, ...]:
        return input_ports(self.file.proto.graph)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(map(Port.declared, self.file.proto.graph.output))

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.outputs)

    @property
    def findings(self) -> tuple[str, ...]:
        unknown = [
            f"The operator {name} is unknown, so the model cannot be run."
            for name in unknown_operators(self.file.proto)
        ]
        flags = [
            f"Node {k} ({n.name}): {flag}" for k, n in enumerate(self.nodes) for flag in n.flags
        ]
        return *unknown, *flags

    def node(self, which: Any) -> Node:
        """A node by its number in `nodes`, or by its name."""
        names = [node.name for node in self.nodes]
        for number, node in enumerate(self.nodes):
            if which is node or (
                isinstance(which, Integral | str) and which in (number, node.name)
            ):
                return node
        raise refusal(
            "inspect",
            f"there is no node {brief(which)}.{suggestion(str(which), names)}",
            f"Give a number under {len(names)}, or one of {brief(names)}.",
        )

    @cached_property
    def with_values(self) -> "Inspection":
        """This inspection if it had feeds, or else one made with seeded feeds."""
        return self if self.was_run else _captured(self, Probe("inspect", self.file, None), LIMIT)

    def document(self) -> Document:
        ports = [
            (f"{side} {k}", port.name, port.shape_text, port.type_text)
            for side, group in (("input", self.inputs), ("output", self.outputs))
            for k, port in enumerate(group)
        ]
        basis = "Shapes are from the real run." if self.was_run else "It was read, and not run."
        parts: Document = [
            f"Inspection of {self.file.label}: {counted(len(self.nodes), 'node')} that split, "
            f"concatenate or cast; {counted(len(self.findings), 'finding')}. {basis}",
            *self.findings,
            Table(("declared order", "name", "shape", "dtype"), ports),
        ]
        for title, wanted in (("data movement", False), ("shape arithmetic", True)):
            chosen = [(k, n) for k, n in enumerate(self.nodes) if n.is_shape_arithmetic == wanted]
            rows = [row for number, node in chosen for row in _rows(number, node)]
            parts += [Table((title, "", "tensor", "shape", "dtype", "offset"), rows)] * bool(rows)
        return parts

    def as_dict(self) -> dict[str, Any]:
        def ports(group: Sequence[Port]) -> list[dict[str, Any]]:
            return [{"name": p.name, "shape": p.shape, "dtype": p.type_text} for p in group]

        shown = (
            "name",
            "op_type",
            "scope",
            "is_shape_arithmetic",
            "attributes",
            "offsets",
            "flags",
            "not_captured",
        )
        nodes = [
            {key: getattr(node, key) for key in shown}
            | {"inputs": ports(node.inputs), "outputs": ports(node.outputs)}
            for node in self.nodes
        ]
        sides = {"inputs": ports(self.inputs), "outputs": ports(self.outputs)}
        return {"model": self.file.label, **sides, "nodes": nodes, "findings": self.findings}


def _rows(number: int, node: Node) -> list[tuple[str, ...]]:
    attributes = dict(node.attributes)
    if "to" in attributes and (target := spec.target_of(node)):
        attributes["to"] = target.name
    about = [
        f"{number} {node.op_type} {node.name}",
        "  "
        + (", ".join(f"{key}={value}" for key, value in attributes.items()) or "no attributes"),
        *[f"  in {node.scope}"] * bool(node.scope),
        *[f"  not captured: {node.not_captured}"] * bool(node.not_captured),
    ]
    tensors = []
    for side, ports in (("in", node.inputs), ("out", node.outputs)):
        offsets = node.offsets if (side == "in") == (node.op_type == "Concat") else ()
        for k, port in enumerate(ports):
            offset = "" if not offsets else "?" if offsets[k] is None else str(offsets[k])
            tensors.append((f"{side} {k}", port.name, port.shape_text, port.type_text, offset))
    count = max(len(about), len(tensors))
    about, tensors = about + [""] * count, tensors + [("",) * 5] * count
    return [(about[k], *tensors[k]) for k in range(count)]


def inspect(model: Any, feeds: Any = None, *, limit: int = LIMIT) -> Inspection:
    """List `model`'s Split, Concat and Cast nodes and their kin, and flag what is wrong.

    With `feeds`, the model is run and up to `limit` bytes of those nodes' tensors are captured.
    Without, it is only read, and its external weights stay on disk.

    >>> import toolkit as tk
    >>> [node.op_type for node in inspect(tk.samples.DIGITS_MODEL).nodes]
    ['Cast', 'Split', 'Concat', 'Split']
    """
    file, limit = open_model("inspect", model), whole_number("inspect", "limit", limit, least=0)
    nodes = [
        replace(
            node,
            offsets=spec.offsets_of(node),
            flags=tuple(spec.static_flags(node)),
            not_captured="the runtime shows no values from in there" * bool(node.scope),
        )
        for node in find_nodes(file)
    ]
    structure = Inspection(file, tuple(nodes), {})
    return (
        structure if feeds is None else _captured(structure, Probe("inspect", file, feeds), limit)
    )


def _tensors(node: Node) -> list[str]:
    return [port.name for port in (*node.inputs, *node.outputs) if port.name]


def _captured(structure: Inspection, probe: Probe, limit: int) -> Inspection:
    nodes = list(structure.nodes)

    def reachable() -> list[int]:
        stop = len(probe.file.proto.graph.node) if probe.stop is None else probe.stop
        return [k for k, n in enumerate(nodes) if n.position is not None and n.position < stop]

    def measure() -> dict[str, tuple[int, ...]]:
        return probe.shapes(list(dict.fromkeys(t for k in reachable() for t in _tensors(nodes[k]))))

    try:
        shapes = measure()
    except ToolkitError:
        if not _stop_at_impossible_node(nodes, probe):
            raise
        shapes = measure()

    kept: dict[str, int] = {}
    chosen = []
    for k in reachable():
        known = {t: probe.size_of(t, shapes[t]) for t in _tensors(nodes[k]) if t in shapes}
        sizes = {t: known.get(t, max(known.values(), default=0)) for t in _tensors(nodes[k])}
        if sum((kept | sizes).values()) <= limit:
            kept |= sizes
            chosen.append(k)
    values = probe.values(list(kept))

    def real(ports: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(
            replace(
                port,
                shape=shapes.get(port.name, port.shape),
                format=format_of(values[port.name].dtype)
                if port.name in values.keys() & shapes
                else port.format,
            )
            for port in ports
        )

    ran = set(reachable())
    for k, node in enumerate(nodes):
        if k in ran:
            node = replace(node, inputs=real(node.inputs), outputs=real(node.outputs))
            node = replace(node, offsets=spec.offsets_of(node))
        if k in chosen and all(port.name for port in node.outputs):
            node = replace(node, flags=tuple(spec.flags_from_values(node, values)))
        elif not node.scope:
            reason = f"over the limit of {limit:,} bytes" if k in ran else "the run stops before it"
            node = replace(node, not_captured=reason)
        nodes[k] = node
    return Inspection(structure.file, tuple(nodes), values, was_run=True)


def _stop_at_impossible_node(nodes: list[Node], probe: Probe) -> bool:
    """If a Split or Concat is why the model fails, flag it, and stop the probe just before it."""

    def on_arrival(k: int) -> Node | None:
        node, probe.stop = nodes[k], nodes[k].position
        names = [port.name for port in node.inputs]
        try:
            shapes = probe.shapes(list(dict.fromkeys(names)))
            sizes = probe.values(names[1:]) if node.op_type == "Split" else {}
        except ToolkitError:
            return None
        inputs = tuple(replace(port, shape=shapes.get(port.name)) for port in node.inputs)
        return replace(node, inputs=inputs, constants=sizes)

    suspects = [k for k, n in enumerate(nodes) if n.op_type in ("Split", "Concat") and not n.scope]
    reached = bisect_left(suspects, True, key=lambda k: on_arrival(k) is None)
    last = on_arrival(suspects[reached - 1]) if reached else None
    if last is None or not (flag := spec.impossibility(last)):
        return False
    nodes[suspects[reached - 1]] = replace(last, flags=(flag,))
    return True
