"""Mistakes to plant. Each looks at one node, and changes it and returns True if it can."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorglass.models.capture import Stepper
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.graph import constant_of, opset_of
from toolkit.inference.onnx_files import OnnxFile

PRODUCTS = ("MatMul", "MatMulInteger", "Gemm", "Conv", "ConvInteger", "FusedConv")


class Patient:
    """A model, and the shape of each of its activations."""

    def __init__(self, model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> None:
        self.graph, self.shapes, self.opset, self.culprit = model.graph, shapes, opset_of(model), ""
        self.flow = Stepper("study", OnnxFile(model, None), None).flow
        self.stored = {t.name: t for t in self.graph.initializer}
        self.stored |= {n.output[0]: constant_of(n) for n in self.graph.node if constant_of(n)}

    def weight(self, name: str) -> np.ndarray | None:
        tensor = self.stored.get(self.flow.source(name))
        return None if tensor is None else numpy_helper.to_array(tensor)

    def store(self, value: np.ndarray) -> str:
        name = f"planted {len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def rewrite(self, step: GraphStep, slot: int, value: np.ndarray) -> bool:
        """Give this node alone another constant, by way of copies of any casts."""
        node = step.node
        while node.input[slot] not in self.stored:
            carrier = self.flow.producers[node.input[slot]].node
            self.graph.node.append(carrier)
            node.input[slot] += " planted"
            copy = self.graph.node[-1]
            copy.name, copy.output[0] = carrier.name + " planted", node.input[slot]
            node, slot = copy, 0
        node.input[slot] = self.store(value)
        return True

    def constants(self, step: GraphStep) -> list[tuple[int, np.ndarray]]:
        found = [(k, self.weight(name)) for k, name in enumerate(step.node.input)]
        return [(k, value) for k, value in found if value is not None]


def become(step: GraphStep, op: str, inputs: list[str], **attributes: Any) -> bool:
    step.node.CopyFrom(helper.make_node(op, inputs, step.outputs, step.name, **attributes))
    return True


def reshape_for_transpose(patient: Patient, step: GraphStep) -> bool:
    if step.op != "Transpose":
        return False
    shape = patient.store(np.int64(patient.shapes[step.outputs[0]]))
    return become(step, "Reshape", [step.inputs[0], shape])


def transposed_weight(patient: Patient, step: GraphStep) -> bool:
    w = patient.weight(step.inputs[1]) if step.op in PRODUCTS else None
    if w is None or w.shape[-1] != w.shape[-2] or w.shape[-1] == 1:
        return False
    return patient.rewrite(step, 1, w.swapaxes(-1, -2).copy())


def wrong_constant(patient: Patient, step: GraphStep) -> bool:
    found = patient.constants(step) if step.op in ("Mul", "Div") else []
    if not found or found[0][1].size > 1 or found[0][1].dtype.kind != "f" or abs(found[0][1]) > 99:
        return False
    return patient.rewrite(step, found[0][0], np.array(found[0][1] * 2, found[0][1].dtype))


def wrong_softmax_axis(patient: Patient, step: GraphStep) -> bool:
    return step.op == "Softmax" and become(step, "Softmax", [*step.inputs], axis=2)


def _is_residual(patient: Patient, step: GraphStep) -> bool:
    shapes = {patient.shapes.get(name) for name in (*step.inputs, *step.outputs)}
    return step.op == "Add" and len(shapes) == 1


def lost_residual(patient: Patient, step: GraphStep) -> bool:
    if not _is_residual(patient, step):
        return False
    branch = max(step.inputs, key=lambda name: patient.flow.place(patient.flow.source(name)))
    return become(step, "Add", [branch, branch])


def q_and_k_exchanged(patient: Patient, step: GraphStep) -> bool:
    """As a converter that fuses Q, K and V would do it: one Split, with its outputs misplaced."""
    flow = patient.flow

    def projection(name: str) -> str | None:
        while (producer := flow.producers.get(name)) and producer.op != "Reshape":
            if not (producer.is_move or producer.op == "Mul"):
                return None
            name = producer.inputs[0]
        while producer and (before := flow.producers.get(flow.source(producer.inputs[0]))).is_move:
            producer = before
        return producer and producer.inputs[0]

    if step.op not in ("MatMul", "FusedMatMul") or patient.constants(step):
        return False
    q, k = map(projection, step.inputs)
    if not q or not k or patient.shapes[q] != patient.shapes[k]:
        return False
    for name in (q, k):
        producer = flow.producers[name].node
        producer.output[0] += " fused"
    count = {"num_outputs": 2} if patient.opset >= 18 else {}
    patient.graph.node.extend([
        helper.make_node("Concat", [f"{q} fused", f"{k} fused"], ["qk"], "qk", axis=-1),
        helper.make_node("Split", ["qk"], [k, q], "Split", axis=-1, **count),
    ])  # fmt: skip
    patient.culprit = "Split"
    return True


def lost_bias(patient: Patient, step: GraphStep) -> bool:
    is_biased = step.op in ("Add", "Conv", "FusedConv", "Gemm", "LayerNormalization")
    found = (
        [(k, b) for k, b in patient.constants(step) if b.ndim == 1 and b.size > 8]
        if is_biased
        else []
    )
    return bool(found) and patient.rewrite(step, found[-1][0], np.zeros_like(found[-1][1]))


def wrong_activation(patient: Patient, step: GraphStep) -> bool:
    other = {"Relu": "Abs", "Erf": "Sigmoid", "Gelu": "Relu"}.get(step.op)
    return bool(other) and become(step, other, [*step.inputs])


def reversed_channels(patient: Patient, step: GraphStep) -> bool:
    w = patient.weight(step.inputs[1]) if step.op in PRODUCTS else None
    return w is not None and patient.rewrite(step, 1, np.flip(w, int(w.ndim == 4)).copy())


def subtracted_residual(patient: Patient, step: GraphStep) -> bool:
    return _is_residual(patient, step) and become(step, "Sub", [*step.inputs])


Mistake = Callable[[Patient, GraphStep], bool]
KINDS = (
    reshape_for_transpose, transposed_weight, wrong_constant, wrong_softmax_axis, lost_residual,
    q_and_k_exchanged, lost_bias, wrong_activation, reversed_channels, subtracted_residual,
)  # fmt: skip


def plant(
    model: onnx.ModelProto,
    shapes: dict[str, tuple[int, ...]],
    mistake: Mistake,
    random: np.random.Generator,
) -> str | None:
    """Plant it at a random depth. Returns the name of the node at fault, if it fits anywhere."""
    patient = Patient(model, shapes)
    steps = [step for step in patient.flow.steps if len(shapes.get(step.outputs[0], ())) > 1]
    for k in random.permutation(len(steps)):
        patient.culprit = steps[k].name
        if mistake(patient, steps[k]):
            return patient.culprit
    return None
