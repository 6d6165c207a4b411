"""A model as steps that read and make named tensors, whether it came from ONNX or from torch."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from tensorglass.models.graph import attribute_value
from toolkit.inference.onnx_graphs import subgraphs

RESHAPES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity")
SCALED_OPS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_CARRIERS = ("Cast", "CastLike", "Identity", "Dropout", *SCALED_OPS)
_MOVES = (*_CARRIERS, *RESHAPES, "Concat", "Split", "Slice", "Expand")


class Line(NamedTuple):
    """A line of a torch model's source. Its text is empty if the source cannot be had."""

    file: str
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{Path(self.file).name}:{self.number}"

    @property
    def quoted(self) -> str:
        """The place and the code, to stand inside a sentence."""
        return f"{self.place} `{self.text}`" if self.text else self.place

    def __str__(self) -> str:
        return f"{self.place}: {self.text}".removesuffix(": ")


@dataclass(frozen=True, eq=False)
class GraphStep:
    """One ONNX node, or one call of a torch function. A `Record` fills in the last fields."""

    name: str
    op: str  # as its own framework spells it
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    node: onnx.NodeProto | None = field(default=None, repr=False)
    position: int = -1  # of the node, in its file
    onnx_op: str = ""  # for a torch function, the ONNX operator that is most like it
    module: str = ""  # the dotted name of the torch submodule that it ran in
    line: Line | None = None
    overwrites: str = ""  # the input whose memory it changed, if it worked in place
    site: Hashable = field(default=None, repr=False)  # shared by the calls that one expression made
    settings: Mapping[str, Any] | None = field(default=None, repr=False)  # with defaults filled in
    run: Callable[[Sequence[Any]], list[Any]] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, position: int, node: onnx.NodeProto) -> "GraphStep":
        outputs = tuple(filter(None, node.output))
        name = node.name or next(iter(outputs), node.op_type)
        return cls(name, node.op_type, tuple(_reads(node)), outputs, node, position)

    @property
    def attributes(self) -> dict[str, Any]:
        if self.settings is not None:
            return dict(self.settings)
        listed = self.node.attribute if self.node else ()
        return {attribute.name: attribute_value(attribute) for attribute in listed}

    @property
    def plain_op(self) -> str:
        """One word for like steps: MatMul, for MatMulInteger and for torch's matmul too."""
        return self.onnx_op or self.op.removesuffix("Integer")

    @property
    def is_quantised(self) -> bool:
        """Whether its small integers stand for real numbers."""
        marks = "Quantize", "Dequantize", "Integer", "NBits", "QLinear", "QGemm", "QAttention"
        return any(mark in self.op for mark in marks)

    @property
    def is_carrier(self) -> bool:
        """Whether it hands its first input on, changed only in type."""
        return self.plain_op in _CARRIERS

    @property
    def is_move(self) -> bool:
        """Whether it only puts values in other places or types, and does no arithmetic."""
        return self.plain_op in _MOVES

    @property
    def only_moves_one(self) -> bool:
        """Whether all of its result comes from one tensor, unchanged."""
        return self.is_move and self.plain_op != "Concat"


def steps_in(graph: onnx.GraphProto) -> list[GraphStep]:
    return [GraphStep.of(k, node) for k, node in enumerate(graph.node)]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside."""
    yield from filter(None, node.input)
    for _, graph in subgraphs(node):
        own = {tensor.name for tensor in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)]
        used += [info.name for info in graph.output]
        yield from (name for name in used if name not in own)


class Dataflow:
    """The steps of a model, with the step that produces each tensor and those that consume it.

    `steps` are in an order that can run, with work on constants just before it is needed.
    `varying` holds the tensors that depend on the inputs. All others are the same in every run.
    """

    def __init__(
        self, steps: Sequence[GraphStep], inputs: Iterable[str], outputs: Iterable[str]
    ) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.producers = {name: step for step in steps for name in step.outputs}
        self.consumers: dict[str, list[GraphStep]] = defaultdict(list)
        for step in steps:
            for name in dict.fromkeys(step.inputs):
                self.consumers[name].append(step)
        self.sites: dict[Hashable, list[GraphStep]] = defaultdict(list)
        for step in steps:
            if step.site:
                self.sites[step.site].append(step)
        varying = self.after(self.inputs)
        self.varying = {*self.inputs, *(name for step in varying for name in step.outputs)}
        varying_first = [step for step in steps if step in varying] + list(steps)
        self.steps = list(self._in_order(varying_first))
        self.places = {step: k for k, step in enumerate(self.steps)}

    def _in_order(self, steps: list[GraphStep]) -> Iterator[GraphStep]:
        """Each step once, after those that it needs. With a stack, since graphs can be deep."""
        seen: set[GraphStep] = set()
        pending = [(step, False) for step in reversed(steps)]
        while pending:
            step, is_ready = pending.pop()
            if is_ready:
                yield step
            elif step not in seen:
                seen.add(step)
                pending.append((step, True))
                for name in reversed(step.inputs):
                    if name in self.producers:
                        pending.append((self.producers[name], False))

    def place(self, tensor: str) -> int:
        return self.places[self.producers[tensor]] if tensor in self.producers else -1

    def ordered(self, steps: Iterable[GraphStep]) -> list[GraphStep]:
        return sorted(steps, key=self.places.__getitem__)

    def after(self, tensors: Iterable[str], not_through: Container[str] = ()) -> set[GraphStep]:
        """Every step that depends on one of `tensors`, unless only through such operators."""
        found: set[GraphStep] = set()
        pending = list(tensors)
        while pending:
            for step in self.consumers.get(pending.pop(), ()):
                if step not in found and step.op not in not_through:
                    found.add(step)
                    pending += step.outputs
        return found

    def made_from(self, step: GraphStep) -> list[str]:
        """This step's outputs, and every tensor that depends on them, in order."""
        steps = self.ordered({step, *self.after(step.outputs)})
        return [name for each in steps for name in each.outputs]

    def before(
        self, tensors: Iterable[str], is_known: Callable[[str], bool] = lambda _: False
    ) -> set[GraphStep]:
        """The steps that it takes to make `tensors` from those that are known."""
        found: set[GraphStep] = set()
        pending = list(tensors)
        while pending:
            name = pending.pop()
            if (step := self.producers.get(name)) and step not in found and not is_known(name):
                found.add(step)
                pending += step.inputs
        return found

    def source(self, tensor: str) -> str:
        """What `tensor` was before any casts and quantising."""
        while (step := self.producers.get(tensor)) and step.is_carrier and step.inputs:
            tensor = step.inputs[0]
        return tensor

    def origin(self, tensor: str) -> GraphStep:
        """The step that makes `tensor`, or the integer product of which it is the scaled form."""
        step = self.producers[tensor]
        before = self.producers.get(self.source(step.inputs[0])) if step.op == "Mul" else None
        return before if before and before.op.endswith("Integer") else step


def last_uses(steps: Iterable[GraphStep]) -> Mapping[GraphStep, list[str]]:
    """The tensors that can be dropped after each step."""
    last = {name: step for step in steps for name in (*step.outputs, *step.inputs)}
    found = defaultdict(list)
    for name, step in last.items():
        found[step].append(name)
    return found
