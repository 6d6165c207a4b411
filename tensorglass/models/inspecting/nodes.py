"""Finds a model's splits, concatenations, casts and scales, with what is known of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import onnx

from tensorglass.models.dataflow import SCALED_OPS
from tensorglass.models.graph import (
    STANDARD_DOMAINS,
    attribute_value,
    constant_of,
    inferred,
    opset_of,
)
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.onnx_graphs import NodeVisit, Scope, walk
from toolkit.inference.ports import Port

OPERATORS = ("Split", "Concat", "Cast", "CastLike", "SplitToSequence", "ConcatFromSequence")
_MAKE_DATA = ("ConstantOfShape", "Expand", "Range", "Tile")  # from shapes
MOST_READ = 1 << 16  # elements in a constant of sizes or scales; a larger one stays on disk
MOST_AXES = 8  # so a longer list of integers is data, and not a shape


class Flag(str):
    """What is wrong with a node, as a sentence. Code asks for its `kind`."""

    kind: str  # impossible, lossy, unlike the spec, absurd scale, shared scale, or note

    @classmethod
    def of(cls, kind: str, sentence: str) -> "Flag":
        flag = cls(sentence)
        flag.kind = kind
        return flag


@dataclass(frozen=True)
class Node:
    """`position` is its place in the main graph; None in a subgraph or function, named by `scope`.

    `offsets` says where on the axis each piece starts, as far as that is known.
    """

    name: str
    op_type: str
    scope: str
    position: int | None
    opset: int
    is_shape_arithmetic: bool
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attributes: Mapping[str, Any]
    offsets: tuple[int | None, ...] = ()
    flags: tuple[Flag, ...] = ()
    notes: tuple[Flag, ...] = ()  # what is worth knowing, but is no finding
    not_captured: str = ""  # the reason, if there are no values
    constants: Mapping[str, Any] = field(default_factory=dict, repr=False)


def find_nodes(file: OnnxFile) -> list[Node]:
    """Those of the main graph and its subgraphs in order, and then those of each function."""
    model = inferred(file)
    found = list(_nodes_in(file, Scope(model.graph), opset_of(model)))
    for function in model.functions:
        found += _nodes_in(file, Scope.of_function(function), opset_of(function))
    return found


def _nodes_in(file: OnnxFile, top: Scope, opset: int) -> Iterator[Node]:
    known = {top: _KnownTensors().entering(top)}
    for visit in walk(top):
        node, here = visit.node, known[visit.scope]
        here.learn_from(node)
        is_listed = node.op_type in OPERATORS and node.domain in STANDARD_DOMAINS
        if (is_listed or node.op_type in SCALED_OPS) and node.input and node.output:
            yield _described(file, visit, here, opset)
        for scope in visit.inner:
            known[scope] = here.entering(scope)


@dataclass
class _KnownTensors:
    """What the graph has said so far of the tensors that one scope can read."""

    ports: dict[str, Port] = field(default_factory=dict)
    stored: dict[str, Any] = field(default_factory=dict)  # None where it is not one plain tensor
    shapes: set[str] = field(default_factory=set)  # tensors that hold extents, not data

    def entering(self, scope: Scope) -> "_KnownTensors":
        """A copy, with what `scope` declares added."""
        weights = {tensor.name: tensor for tensor in scope.weights}
        return _KnownTensors(self.ports | _ports_of(scope), self.stored | weights, set(self.shapes))

    def learn_from(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Constant":
            self.stored |= dict.fromkeys(node.output, constant_of(node))
        elif self._is_shape_arithmetic(node):
            self.shapes.update(node.output)

    def ports_of(self, names: Sequence[str]) -> tuple[Port, ...]:
        return tuple(self.ports.get(name) or Port(name, "tensor", None, None) for name in names)

    def _is_shape_arithmetic(self, node: onnx.NodeProto) -> bool:
        if node.op_type in ("Shape", "Size"):
            return True
        inputs = [name for name in node.input if name]
        reads_data = any(name not in self.shapes and name not in self.stored for name in inputs)
        if not inputs or reads_data or node.op_type in _MAKE_DATA:
            return False
        reads_a_shape = any(name in self.shapes for name in inputs)
        return reads_a_shape or all(_may_be_a_shape(self.stored[name]) for name in inputs)


def _may_be_a_shape(tensor: onnx.TensorProto | None) -> bool:
    if tensor is None or tensor.data_type != onnx.TensorProto.INT64:
        return False
    return len(tensor.dims) <= 1 and prod(tensor.dims) <= MOST_AXES


def _ports_of(scope: Scope) -> dict[str, Port]:
    graph = scope.graph
    if isinstance(graph, onnx.FunctionProto):  # its types depend on the caller
        return {}
    infos = [*graph.value_info, *graph.output, *graph.input]
    for weight in graph.initializer:
        infos.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    return {info.name: Port.declared(info) for info in infos}


def _described(file: OnnxFile, visit: NodeVisit, known: _KnownTensors, opset: int) -> Node:
    """The record of one node, with its sizes or scales if those are stored in the model."""
    node, constants = visit.node, {}
    if (node.op_type.startswith("Split") or node.op_type in SCALED_OPS) and len(node.input) > 1:
        tensor = known.stored.get(node.input[1])
        if tensor is not None and prod(tensor.dims) <= MOST_READ:
            constants[node.input[1]] = file.read(tensor)
    return Node(
        name=node.name or node.output[0],
        op_type=node.op_type,
        scope=visit.scope.name,
        position=None if visit.scope.name else visit.position,
        opset=opset,
        is_shape_arithmetic=node.output[0] in known.shapes,
        inputs=known.ports_of([name for name in node.input if name]),
        outputs=known.ports_of(node.output),
        attributes={attribute.name: attribute_value(attribute) for attribute in node.attribute},
        constants=constants,
    )


def by_interest(node: Node) -> tuple[bool, bool]:
    """A sort key: flagged nodes first, and shape arithmetic last."""
    return not node.flags, node.is_shape_arithmetic


def pieces_of(node: Node) -> tuple[Port, ...]:
    """A Split's outputs, or a Concat's inputs. Other nodes have no pieces."""
    return {"Split": node.outputs, "Concat": node.inputs}.get(node.op_type, ())


def scale_port(node: Node) -> Port:
    """A quantising node's scale: its second input, or its second output if it works one out."""
    return node.inputs[1] if len(node.inputs) > 1 else node.outputs[1]
