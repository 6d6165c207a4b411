"""Runs a model on shapes alone: its arithmetic on shapes is done, and its other nodes are inferred.

That is quick at any length, and reads no large weight.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorglass.models.capture import Stepper
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.graph import STANDARD_DOMAINS, opset_of
from tensorglass.models.inspecting.nodes import MOST_AXES
from toolkit.errors import ToolkitError
from toolkit.inference.onnx_graphs import subgraphs

Shape = tuple[int, ...]
MOST_KEPT = 2 * MOST_AXES  # elements in a tensor that describes a shape; Pad has two for an axis


class Shaped(NamedTuple):
    shape: Shape
    onnx_type: int
    value: np.ndarray | None = None  # if it is small, and does not depend on the inputs' values

    @classmethod
    def of(cls, x: np.ndarray, is_known: bool = True) -> "Shaped":
        value = x if is_known and x.size <= MOST_KEPT else None
        return cls(x.shape, helper.np_dtype_to_tensor_dtype(x.dtype), value)


class Reshaping(NamedTuple):
    """What one Reshape was given. In `target`, each 0 has been replaced by the length it copies."""

    source: Shape
    target: Shape


@dataclass
class ShapeRun:
    """`tensors` lacks those whose shapes cannot be told, such as the result of a NonZero."""

    tensors: dict[str, Shaped]
    reshapings: dict[GraphStep, Reshaping] = field(default_factory=dict)
    stopped_at: GraphStep | None = None


def run_shapes(
    model: Stepper, inputs: Mapping[str, Shaped], freed: Mapping[GraphStep, int] | None = None
) -> ShapeRun:
    """Go as far as the shapes fit. Each Reshape in `freed` keeps the length of that one axis."""
    run = ShapeRun(dict(inputs))
    for name, weight in model.weights.items():
        is_small = prod(weight.dims) <= MOST_KEPT
        value = model.given(name) if is_small else None
        run.tensors[name] = Shaped(tuple(weight.dims), weight.data_type, value)
    for step in model.flow.steps:
        if not _is_plain(step) or any(name not in run.tensors for name in step.inputs):
            continue
        given = [run.tensors[name] for name in step.inputs]
        if step.op == "Reshape" and len(given) == 2 and given[1].value is not None:
            target = _target(step, given[0].shape, given[1].value, (freed or {}).get(step))
            run.reshapings[step] = Reshaping(given[0].shape, target)
            if not _fits(run.reshapings[step]):
                run.stopped_at = step
                break
            given[1] = Shaped.of(np.array(target, np.int64))
        try:
            run.tensors |= _outputs(model, step, given)
        except (ToolkitError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            run.stopped_at = step
            break
    return run


def _is_plain(step: GraphStep) -> bool:
    assert step.node
    is_standard = step.node.domain in STANDARD_DOMAINS and onnx.defs.has(step.op)
    return is_standard and not any(subgraphs(step.node))


def _target(step: GraphStep, source: Shape, stated: np.ndarray, freed_axis: int | None) -> Shape:
    target = stated.reshape(-1).tolist()
    for axis, length in enumerate(target[: len(source)]):
        if axis == freed_axis or (length == 0 and not step.attributes.get("allowzero")):
            target[axis] = source[axis]
    return tuple(target)


def _fits(reshaping: Reshaping) -> bool:
    size, stated = prod(reshaping.source), abs(prod(reshaping.target))
    if -1 in reshaping.target and stated:
        return size % stated == 0
    return size == stated


def _outputs(model: Stepper, step: GraphStep, given: list[Shaped]) -> dict[str, Shaped]:
    """Those of the step's outputs whose shapes can be told."""
    if step.op == "Shape":
        axes = slice(step.attributes.get("start"), step.attributes.get("end"))
        return {step.outputs[0]: Shaped.of(np.array(given[0].shape[axes], np.int64))}
    outputs = _inferred(model, step, given)
    are_small = all(prod(tensor.shape) <= MOST_KEPT for tensor in outputs.values())
    if outputs and are_small and all(tensor.value is not None for tensor in given):
        made = model.run(step, [tensor.value for tensor in given])
        return {name: Shaped.of(x) for name, x in zip(step.outputs, made, strict=True)}
    return outputs


def _inferred(model: Stepper, step: GraphStep, given: list[Shaped]) -> dict[str, Shaped]:
    """By ONNX's own rule for the operator."""
    assert step.node
    named = dict(zip(step.inputs, given, strict=True))
    types = {"": onnx.TypeProto()}  # for an input that is left out
    types |= {
        name: helper.make_tensor_type_proto(x.onnx_type, x.shape) for name, x in named.items()
    }
    values = {
        name: numpy_helper.from_array(x.value) for name, x in named.items() if x.value is not None
    }
    try:
        schema = onnx.defs.get_schema(step.op, opset_of(model.file.proto))
    except onnx.defs.SchemaError:  # a runtime's own version of an operator from a later opset
        return {}
    found = onnx.shape_inference.infer_node_outputs(schema, step.node, types, values)
    outputs = {}
    for name, inferred in found.items():
        tensor = inferred.tensor_type
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            outputs[name] = Shaped(tuple(d.dim_value for d in tensor.shape.dim), tensor.elem_type)
    return outputs
