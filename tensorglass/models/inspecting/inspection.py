"""`tk.inspect`: every split, concatenate and cast in a model, and what is wrong with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from numbers import Integral
from typing import Any

from tensorglass.models.capture import LIMIT, Stepper
from tensorglass.models.dataflow import SCALED_OPS
from tensorglass.models.graph import unknown_operators
from tensorglass.models.inspecting import flagging, spec
from tensorglass.models.inspecting.fixed_lengths import FixedLength, find_fixed_length
from tensorglass.models.inspecting.nodes import Node
from tensorglass.models.inspecting.quantisers import largest_magnitude
from toolkit.errors import ToolkitError, brief, counted, refusal, suggestion, whole_number
from toolkit.inference.onnx_files import OnnxFile, open_model
from toolkit.inference.ports import Port, input_ports, port_rows
from toolkit.tables import Document, Report, Table

MOST_NOTES = 5  # above the tables; all are in .notes, and in the JSON


@dataclass(frozen=True, repr=False)
class Inspection(Report):
    """`nodes` are in graph order. `values` holds the captured tensors by name.

    `fixed_length` is the first Reshape that cannot follow one of the inputs' free axes.
    """

    file: OnnxFile
    nodes: tuple[Node, ...]
    values: Mapping[str, Any]
    was_run: bool = False
    fixed_length: FixedLength | None = None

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
            f"Node {number} ({node.name}): {flag}"
            for number, node in enumerate(self.nodes)
            for flag in node.flags
        ]
        fixed = [self.fixed_length.sentence] if self.fixed_length else []
        return *unknown, *fixed, *flags

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"Note on node {number} ({node.name}): {note}"
            for number, node in enumerate(self.nodes)
            for note in node.notes
        )

    def node(self, which: Any) -> Node:
        """A node by its number in `nodes`, or by its name."""
        is_number_or_name = isinstance(which, Integral | str)
        for number, node in enumerate(self.nodes):
            if which is node or (is_number_or_name and which in (number, node.name)):
                return node
        names = [node.name for node in self.nodes]
        raise refusal(
            "inspect",
            f"there is no node {brief(which)}.{suggestion(str(which), names)}",
            f"Give a number under {len(names)}, or one of {brief(names)}.",
        )

    @cached_property
    def with_values(self) -> "Inspection":
        """This inspection if it had feeds, or else one made with seeded feeds."""
        return self if self.was_run else self.run(None, LIMIT)

    def run(self, feeds: object, limit: int) -> "Inspection":
        model = Stepper("inspect", self.file, feeds)
        fixed = find_fixed_length(model) or self.fixed_length
        nodes, values = flagging.as_run(self.nodes, model, limit, may_stop=bool(fixed))
        return Inspection(self.file, nodes, values, was_run=True, fixed_length=fixed)

    def document(self) -> Document:
        """The findings first, and then a table of the ports and one for each kind of node."""
        if self.was_run:
            basis = "Shapes are from the real run."
        elif self.fixed_length:
            basis = "It was read, and run only to check a Reshape."
        else:
            basis = "It was read, and not run."
        parts: Document = [
            f"Inspection of {self.file.label}: {counted(len(self.nodes), 'node')} that split, "
            f"concatenate, cast or quantise; {counted(len(self.findings), 'finding')}. {basis}",
            *self.findings,
            *self.notes[:MOST_NOTES],
            Table(
                ("declared order", "name", "shape", "dtype"), port_rows(self.inputs, self.outputs)
            ),
        ]
        for title in ("data movement", "quantisation", "shape arithmetic"):
            chosen = [(k, n) for k, n in enumerate(self.nodes) if _section(n) == title]
            rows = [row for number, node in chosen for row in _rows(number, node)]
            if rows:
                parts.append(Table((title, "", "tensor", "shape", "dtype", "offset"), rows))
        return parts

    def as_dict(self) -> dict[str, Any]:
        def ports(group: Sequence[Port]) -> list[dict[str, Any]]:
            return [{"name": p.name, "shape": p.shape, "dtype": p.type_text} for p in group]

        shown = "name", "op_type", "scope", "is_shape_arithmetic", "attributes", "offsets"
        nodes = [
            {key: getattr(node, key) for key in (*shown, "flags", "notes", "not_captured")}
            | {"inputs": ports(node.inputs), "outputs": ports(node.outputs)}
            for node in self.nodes
        ]
        sides = {"inputs": ports(self.inputs), "outputs": ports(self.outputs)}
        return {"model": self.file.label, **sides, "nodes": nodes, "findings": self.findings}


def _section(node: Node) -> str:
    if node.op_type in SCALED_OPS:
        return "quantisation"
    return "shape arithmetic" if node.is_shape_arithmetic else "data movement"


def _rows(number: int, node: Node) -> list[tuple[str, ...]]:
    """A node's rows in the table: what it is down the first column, beside its tensors."""
    about = [f"{number} {node.op_type} {node.name}", f"  {_settings(node) or 'no attributes'}"]
    if node.scope:
        about.append(f"  in {node.scope}")
    if node.not_captured:
        about.append(f"  not captured: {node.not_captured}")
    side_of_pieces = "in" if node.op_type == "Concat" else "out"
    tensors = []
    for side, ports in (("in", node.inputs), ("out", node.outputs)):
        for k, port in enumerate(ports):
            offset = ""
            if side == side_of_pieces and node.offsets:
                offset = "?" if node.offsets[k] is None else str(node.offsets[k])
            tensors.append((f"{side} {k}", port.name, port.shape_text, port.type_text, offset))
    no_tensor = ("", "", "", "", "")
    return [(line or "", *(tensor or no_tensor)) for line, tensor in zip_longest(about, tensors)]


def _settings(node: Node) -> str:
    """Its attributes, with a type by its name, and with its scale if that is stored."""
    settings = dict(node.attributes)
    if "to" in settings and (target := spec.target_of(node)):
        settings["to"] = target.name
    if node.op_type in SCALED_OPS:
        for scale in node.constants.values():
            key = "scale" if scale.size == 1 else "largest scale"
            settings[key] = f"{largest_magnitude(scale):.3g}"
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def inspect(model: object, feeds: object = None, *, limit: int = LIMIT) -> Inspection:
    """List `model`'s Split, Concat, Cast and quantising nodes, and flag what is wrong.

    With `feeds`, the model is run and up to `limit` bytes of those nodes' tensors are captured.
    Without, it is only read, and its external weights stay on disk, unless a Reshape seems to have
    a fixed length where the inputs have a free one: that is checked by a run.

    >>> import toolkit as tk
    >>> [node.op_type for node in inspect(tk.samples.DIGITS_MODEL).nodes]
    ['Cast', 'Split', 'Concat', 'Split']
    """
    file, limit = open_model("inspect", model), whole_number("inspect", "limit", limit, least=0)
    structure = Inspection(file, flagging.as_read(file), {})
    if feeds is not None:
        return structure.run(feeds, limit)
    try:
        model_on_seeded_feeds = Stepper("inspect", file, None)
    except ToolkitError:  # it has an unknown operator, or an input that cannot be made up
        return structure
    return replace(structure, fixed_length=find_fixed_length(model_on_seeded_feeds))
