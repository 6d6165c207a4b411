"""Random changes to one node of an ONNX model. None of them knows what the node is for."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorglass.models.dataflow import GraphStep
from tensorglass.models.record import Record

KINDS = ("drop", "add", "operator", "exchange", "input", "attribute", "weight")
_FAMILIES = (
    ("Add", "Sub", "Mul", "Div"),
    ("Relu", "Erf", "Tanh", "Sigmoid", "Abs", "Sqrt", "Neg", "Sin", "Cos", "Gelu"),
    ("Softmax", "LogSoftmax"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
)


def changed_weight(weight: np.ndarray, random: np.random.Generator) -> tuple[str, np.ndarray]:
    if weight.dtype.kind != "f":
        return "shuffled", random.permutation(weight.ravel()).reshape(weight.shape)
    ways = {"scaled": weight * 1.5}
    if weight.size > 1:
        one_off = weight.copy()
        one_off.flat[random.integers(weight.size)] += 10 * abs(weight).max()
        ways |= {"reversed": np.flip(weight, -1), "zeroed": weight * 0, "with one wrong": one_off}
    if weight.ndim > 1 and weight.shape[-1] == weight.shape[-2]:
        ways["transposed"] = weight.swapaxes(-1, -2)
    how = random.choice(list(ways))
    return how, np.array(ways[how], weight.dtype, order="C")


class Mutant:
    """Each kind is a method. It returns what it did, or None if the node does not suit it.

    `places` then holds the nodes at which the mistake may fairly be placed.
    """

    def __init__(
        self, model: onnx.ModelProto, record: Record, values: dict[str, Any], random: Any
    ) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self.graph, self.record, self.random = self.model.graph, record, random
        self.types = {name: (x.shape, x.dtype) for name, x in values.items()}
        steps = [step for step in record.flow.steps if step.outputs[0] in values]
        self.step: GraphStep = self._one_of(steps)
        self.node, self.places = self.graph.node[self.step.position], {self.step.name}

    def _one_of(self, options: Any) -> Any:
        return options[self.random.integers(len(options))] if options else None

    def drop(self) -> str | None:
        made, flow = self.step.outputs[0], self.record.flow
        kept = self._one_of([n for n in self.step.inputs if self.types.get(n) == self.types[made]])
        if not kept or made in flow.outputs:
            return None
        self.places = {reader.name for reader in flow.consumers[made]}
        self.graph.node.remove(self.node)
        for node in self.graph.node:
            node.input[:] = [kept if name == made else name for name in node.input]
        return "dropped"

    def add(self) -> str | None:
        made = self.step.outputs[0]
        if self.types[made][1] != np.float32:
            return None
        op = self._one_of(["Tanh", "Relu", "Neg", "Add"])
        self.node.output[0] = before = f"{made} before"
        stray = helper.make_node(op, [before] * (2 if op == "Add" else 1), [made], "stray")
        self.graph.node.insert(self.step.position + 1, stray)
        self.places = {"stray"}
        return f"followed by {op}"

    def operator(self) -> str | None:
        family = next((ops for ops in _FAMILIES if self.step.op in ops), ())
        if not (op := self._one_of([op for op in family if op != self.step.op])):
            return None
        self.node.op_type = op
        return f"made {op}"

    def exchange(self) -> str | None:
        if len(self.node.input) < 2:
            return None
        j, k = self.random.choice(len(self.node.input), 2, replace=False)
        self.node.input[j], self.node.input[k] = self.node.input[k], self.node.input[j]
        return f"inputs {j} and {k} exchanged"

    def input(self) -> str | None:
        slot = self._one_of([k for k, name in enumerate(self.node.input) if name in self.types])
        if slot is None:
            return None
        old, flow = self.node.input[slot], self.record.flow
        earlier = (n for n in self.types if flow.place(n) < flow.places[self.step] and n != old)
        if not (new := self._one_of([n for n in earlier if self.types[n] == self.types[old]][-6:])):
            return None
        self.node.input[slot] = new
        return f"reads {new} for {old}"

    def attribute(self) -> str | None:
        """One that is left at its default counts too."""
        attributes = self.step.attributes
        key = self._one_of([k for k, x in attributes.items() if isinstance(x, int | float | list)])
        if not key:
            return None
        old = attributes[key]
        if isinstance(old, list):
            new = self.random.permutation(old).tolist()
        elif isinstance(old, float):
            new = old * 2 if old >= 0.5 else 0.01
        else:
            new = old + self._one_of([-2, -1, 1])
        kept = [attribute for attribute in self.node.attribute if attribute.name != key]
        self.node.ClearField("attribute")
        self.node.attribute.extend([*kept, helper.make_attribute(key, new)])
        return f"{key} {new} for {old}"

    def weight(self) -> str | None:
        slot = self._one_of([k for k, n in enumerate(self.node.input) if n in self.record.weights])
        if slot is None:
            return None
        how, value = changed_weight(self.record.weight(self.node.input[slot]), self.random)
        self.graph.initializer.append(numpy_helper.from_array(value, "mutated"))
        self.node.input[slot] = "mutated"
        return f"input {slot} {how}"
