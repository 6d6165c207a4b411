"""A model as steps that read and make named tensors, whether it came from ONNX or from torch."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from toolkit.inference.onnx_files import subgraphs

_CARRIERS = ("Cast", "CastLike", "Identity", "Dropout")
RESHAPES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity")
SCALED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


@dataclass(frozen=True, eq=False)
class Step:
    name: str  # a node's, or the dotted name of the torch submodule that it ran in
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    node: onnx.NodeProto | None = field(default=None, repr=False)
    position: int = -1  # of the node, in its file

    @classmethod
    def of(cls, position: int, node: onnx.NodeProto) -> "Step":
        outputs = tuple(filter(None, node.output))
        name = node.name or next(iter(outputs), node.op_type)
        return cls(name, node.op_type, tuple(_reads(node)), outputs, node, position)

    @property
    def attributes(self) -> dict[str, Any]:
        listed = self.node.attribute if self.node else ()
        return {attribute.name: attribute_value(attribute) for attribute in listed}

    @property
    def plain_op(self) -> str:
        """MatMulInteger stands in for MatMul."""
        return self.op.removesuffix("Integer")

    @property
    def is_quantised(self) -> bool:
        """Whether its small integers stand for real numbers."""
        marks = "Quantize", "Dequantize", "Integer", "NBits", "QLinear", "QGemm", "QAttention"
        return any(mark in self.op for mark in marks)

    @property
    def is_carrier(self) -> bool:
        """Whether it hands its first input on, changed only in type."""
        return self.op in _CARRIERS + SCALED

    @property
    def is_move(self) -> bool:
        return self.is_carrier or self.op in (*RESHAPES, "Concat", "Split", "Slice", "Expand")


def steps_in(graph: onnx.GraphProto) -> list[Step]:
    return [Step.of(k, node) for k, node in enumerate(graph.node)]


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside."""
    yield from filter(None, node.input)
    for _, graph in subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)]
        yield from (name for name in (*used, *(x.name for x in graph.output)) if name not in own)


class Dataflow:
    """`steps` are in an order that can run, with work on constants just before it is needed."""

    def __init__(
        self, steps: Sequence[Step], inputs: Iterable[str], outputs: Iterable[str]
    ) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.makers = {name: step for step in steps for name in step.outputs}
        self.users: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            for name in dict.fromkeys(step.inputs):
                self.users[name].append(step)
        varying = self.after(self.inputs)
        self.varying = {*self.inputs, *(name for step in varying for name in step.outputs)}
        self.steps = list(self._in_order([step for step in steps if step in varying] + [*steps]))
        self.places = {step: k for k, step in enumerate(self.steps)}

    def _in_order(self, steps: list[Step]) -> Iterator[Step]:
        seen: set[Step] = set()
        pending = [(step, False) for step in reversed(steps)]
        while pending:
            step, is_ready = pending.pop()
            if is_ready:
                yield step
            elif step not in seen:
                seen.add(step)
                before = [
                    self.makers[name] for name in reversed(step.inputs) if name in self.makers
                ]
                pending += [(step, True), *((earlier, False) for earlier in before)]

    def place(self, tensor: str) -> int:
        return self.places[self.makers[tensor]] if tensor in self.makers else -1

    def ordered(self, steps: Iterable[Step]) -> list[Step]:
        return sorted(steps, key=self.places.__getitem__)

    def after(self, tensors: Iterable[str], not_through: Container[str] = ()) -> set[Step]:
        """Every step that depends on one of `tensors`, unless only through such operators."""
        found: set[Step] = set()
        pending = list(tensors)
        while pending:
            for step in self.users.get(pending.pop(), ()):
                if step not in found and step.op not in not_through:
                    found.add(step)
                    pending += step.outputs
        return found

    def before(
        self, tensors: Iterable[str], is_known: Callable[[str], bool] = lambda _: False
    ) -> set[Step]:
        """The steps that it takes to make `tensors` from those that are known."""
        found: set[Step] = set()
        pending = list(tensors)
        while pending:
            name = pending.pop()
            if (step := self.makers.get(name)) and step not in found and not is_known(name):
                found.add(step)
                pending += step.inputs
        return found

    def source(self, tensor: str) -> str:
        """What `tensor` was before any casts and quantising."""
        while (step := self.makers.get(tensor)) and step.is_carrier and step.inputs:
            tensor = step.inputs[0]
        return tensor

    def origin(self, tensor: str) -> Step:
        """The step that makes `tensor`, or the integer product of which it is the scaled form."""
        step = self.makers[tensor]
        before = self.makers.get(self.source(step.inputs[0])) if step.op == "Mul" else None
        return before if before and before.op.endswith("Integer") else step

    def awaits_bias(self, tensor: str) -> bool:
        """Whether all that happens to it next, but for casts, is that a constant is added."""
        while len(users := self.users.get(tensor, [])) == 1 and users[0].is_carrier:
            tensor = users[0].outputs[0]
        return len(users) == 1 and users[0].op == "Add" and not {*users[0].inputs} <= self.varying


def last_uses(steps: Iterable[Step]) -> Mapping[Step, list[str]]:
    """The tensors that can be dropped after each step."""
    last = {name: step for step in steps for name in (*step.outputs, *step.inputs)}
    found = defaultdict(list)
    for name, step in last.items():
        found[step].append(name)
    return found
