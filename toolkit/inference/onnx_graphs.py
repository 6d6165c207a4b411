"""The one walk over an ONNX model's nodes.

Nodes are in three kinds of place: the main graph, the subgraphs of nodes such as If and Loop, and
the bodies of the model's own functions. Each such place is a `Scope`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx

Functions = Mapping[tuple[str, str], onnx.FunctionProto]  # by domain and name


@dataclass(frozen=True, eq=False)
class Scope:
    """A graph or a function's body. `name` says where it is, and is empty for the main graph."""

    graph: Any  # a GraphProto or a FunctionProto
    name: str = ""
    outer: "Scope | None" = None  # for a subgraph, the scope whose tensors it may read

    @classmethod
    def of_function(cls, function: onnx.FunctionProto) -> "Scope":
        return cls(function, f"function {function.name}")

    @property
    def weights(self) -> Sequence[onnx.TensorProto]:
        return self.graph.initializer if isinstance(self.graph, onnx.GraphProto) else ()


class NodeVisit(NamedTuple):
    node: onnx.NodeProto
    scope: Scope
    position: int  # among the nodes of its scope
    inner: tuple[Scope, ...]  # the scopes inside this node, whose nodes come next


def walk(scope: Scope, functions: Functions | None = None) -> Iterator[NodeVisit]:
    """Each node in order, followed by the nodes inside it. Calls to `functions` are entered too."""
    prefix = f"{scope.name} / " if scope.name else ""
    for position, node in enumerate(scope.graph.node):
        inner = [
            Scope(graph, f"{prefix}{node.name or node.op_type} {attribute}", outer=scope)
            for attribute, graph in subgraphs(node)
        ]
        if functions and (node.domain, node.op_type) in functions:
            inner.append(Scope.of_function(functions[node.domain, node.op_type]))
        yield NodeVisit(node, scope, position, tuple(inner))
        for inner_scope in inner:
            yield from walk(inner_scope, functions)


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """The graphs that a node holds, each with the name of its attribute."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for graph in attribute.graphs:
            yield attribute.name, graph


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(function.domain, function.name): function for function in model.functions}


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node once: those of the main graph and its subgraphs, then those of each function."""
    for scope in (Scope(model.graph), *map(Scope.of_function, model.functions)):
        yield from (visit.node for visit in walk(scope))


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every weight and constant, in subgraphs and functions too."""
    yield from model.graph.initializer
    for node in all_nodes(model):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for _, graph in subgraphs(node):
            yield from graph.initializer
