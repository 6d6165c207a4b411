"""Finds a model's splits, concatenations, casts and scales, with what is known of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import onnx

from tensorglass.models.dataflow import SCALED, attribute_value
from toolkit.formats import BY_ONNX_NUMBER, Format
from toolkit.inference.onnx_files import OnnxFile, stored_tensors, subgraphs
from toolkit.inference.ports import Port

OPERATORS = ("Split", "Concat", "Cast", "CastLike", "SplitToSequence", "ConcatFromSequence")
STANDARD = ("", "ai.onnx")
_MAKE_DATA = ("ConstantOfShape", "Expand", "Range", "Tile")  # from shapes
_SMALL = 1 << 16  # elements in a constant that is read for its sizes or scales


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


def inferred(file: OnnxFile) -> onnx.ModelProto:
    """The model with shapes and types filled in, as far as they can be."""
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return onnx.shape_inference.infer_shapes(file.proto, data_prop=True)
    return file.proto


def ports_of(graph: onnx.GraphProto) -> dict[str, Port]:
    infos = [*graph.value_info, *graph.output, *graph.input]
    infos += [
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer
    ]
    return {info.name: Port.declared(info) for info in infos}


def opset_of(holder: onnx.ModelProto | onnx.FunctionProto) -> int:
    return next((entry.version for entry in holder.opset_import if entry.domain in STANDARD), 1)


def find_nodes(file: OnnxFile) -> list[Node]:
    model = inferred(file)
    found = list(_Scope(file, "", opset_of(model)).within(model.graph))
    for function in model.functions:
        scope = _Scope(file, f"function {function.name}", opset_of(function))
        found += scope.within(onnx.GraphProto(node=function.node))
    return found


@dataclass
class _Scope:
    file: OnnxFile
    name: str
    opset: int
    ports: dict[str, Port] = field(default_factory=dict)
    stored: dict[str, Any] = field(default_factory=dict)  # None where it is not one plain tensor
    shapes: set[str] = field(default_factory=set)  # tensors that hold extents, not data

    def within(self, graph: onnx.GraphProto) -> Iterator[Node]:
        self.ports |= ports_of(graph)
        self.stored |= {tensor.name: tensor for tensor in graph.initializer}
        for position, node in enumerate(graph.node):
            if node.op_type == "Constant":
                self.stored |= dict.fromkeys(node.output, constant_of(node))
            elif self._works_on_shapes(node):
                self.shapes.update(node.output)
            is_listed = node.op_type in OPERATORS and node.domain in STANDARD
            if (is_listed or node.op_type in SCALED) and node.input and node.output:
                yield self._describe(node, position)
            for attribute, inner in subgraphs(node):
                name = " / ".join(
                    filter(None, [self.name, f"{node.name or node.op_type} {attribute}"])
                )
                known = dict(self.ports), dict(self.stored), set(self.shapes)
                yield from _Scope(self.file, name, self.opset, *known).within(inner)

    def _works_on_shapes(self, node: onnx.NodeProto) -> bool:
        if node.op_type in ("Shape", "Size"):
            return True
        given = [name for name in node.input if name]
        if node.op_type in _MAKE_DATA or not all(
            n in self.shapes or n in self.stored for n in given
        ):
            return False
        return any(map(self.shapes.__contains__, given)) or all(
            map(self._is_extents, given or [""])
        )

    def _is_extents(self, name: str) -> bool:
        tensor = self.stored.get(name)
        is_long = tensor is not None and tensor.data_type == onnx.TensorProto.INT64
        return is_long and len(tensor.dims) <= 1 and sum(tensor.dims) <= 8  # type: ignore[union-attr]

    def _describe(self, node: onnx.NodeProto, position: int) -> Node:
        def ports(names: Sequence[str]) -> tuple[Port, ...]:
            return tuple(self.ports.get(n) or Port(n, "tensor", None, None) for n in names)

        takes_constant = node.op_type.startswith("Split") or node.op_type in SCALED
        second = self.stored.get(node.input[1]) if takes_constant and node.input[1:] else None
        is_small = second is not None and prod(second.dims) <= _SMALL
        return Node(
            name=node.name or node.output[0],
            op_type=node.op_type,
            scope=self.name,
            position=None if self.name else position,
            opset=self.opset,
            is_shape_arithmetic=node.output[0] in self.shapes,
            inputs=ports([name for name in node.input if name]),
            outputs=ports(node.output),
            attributes={a.name: attribute_value(a) for a in node.attribute},
            constants={node.input[1]: self.file.read(second)} if second and is_small else {},
        )


def constant_of(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """What a Constant node holds, if that is a dense tensor of numbers."""
    for attribute in node.attribute if node.op_type == "Constant" else ():
        value = attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return value
        dtype = {"value_int": np.int64, "value_float": np.float32}.get(attribute.name.rstrip("s"))
        if dtype and not attribute.ref_attr_name:
            return onnx.numpy_helper.from_array(np.array(value, dtype))
    return None


def formats_in(file: OnnxFile) -> set[Format | None]:
    """The types that a model stores, takes in or casts to: it computes in no others."""
    model = file.proto
    numbers = {tensor.data_type for tensor in stored_tensors(model)}
    numbers |= {info.type.tensor_type.elem_type for info in model.graph.input}
    nodes = [node for holder in (model.graph, *model.functions) for node in holder.node]
    numbers |= {a.i for node in nodes for a in node.attribute if a.name == "to"}
    return set(map(BY_ONNX_NUMBER.get, numbers))


def unknown_operators(model: onnx.ModelProto) -> list[str]:
    """Those that neither ONNX, ONNX Runtime's own domains, nor the model's functions define."""
    defined = {(function.domain, function.name) for function in model.functions}
    runtime_only = ("SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost")

    def unknown(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
        for node in nodes:
            is_known = (
                onnx.defs.has(node.op_type, "" if node.domain in STANDARD else node.domain)
                or (node.domain, node.op_type) in defined
                or node.domain.startswith("com.microsoft")
                or node.op_type in runtime_only
            )
            if not is_known:
                yield f"{node.domain}.{node.op_type}".lstrip(".")
            for _, graph in subgraphs(node):
                yield from unknown(graph.node)

    holders = model.graph, *model.functions
    return list(dict.fromkeys(name for holder in holders for name in unknown(holder.node)))
