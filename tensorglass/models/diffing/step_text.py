"""A step in words, the same way for ONNX and for torch."""

from typing import Any

import numpy as np
import onnx

from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.pairing import FEW
from tensorglass.models.diffing.search.reference import is_numeric
from tensorglass.models.record import Record
from toolkit.errors import brief

LONGEST_VALUE = 60  # characters of one attribute


def spelled(value: Any) -> str:
    """An attribute or a small tensor, as it would be typed."""
    if isinstance(value, onnx.TensorProto) and np.prod(value.dims) <= FEW:
        value = onnx.numpy_helper.to_array(value)
    if isinstance(value, onnx.TensorProto | onnx.GraphProto):
        return "…"
    if isinstance(value, np.ndarray):
        text = np.array2string(value, separator=", ", formatter={"all": str}, threshold=FEW)
        return " ".join(text.split())  # NumPy breaks rows and long lines
    if isinstance(value, float):
        return str(np.float32(value)) if np.float32(value) == value else f"{value:.8g}"
    if isinstance(value, slice):
        ends = ["" if end is None else str(end) for end in (value.start, value.stop, value.step)]
        return ":".join(ends).removesuffix(":")
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled, value))}]"
    return "..." if value is Ellipsis else brief(value)


def _arguments(step: GraphStep) -> list[str]:
    """Its attributes. torch's that were given by position have a number for a name."""
    texts = {key: spelled(value)[:LONGEST_VALUE] for key, value in step.attributes.items()}
    if step.op == "Cast":
        return [f"to={onnx.TensorProto.DataType.Name(step.attributes['to']).lower()}"]
    return [text if key.isdigit() else f"{key}={text}" for key, text in texts.items()]


def called(step: GraphStep) -> str:
    """Its operator and attributes, such as `Softmax(axis=-1)`."""
    return f"{step.op}({', '.join(_arguments(step))})".removesuffix("()")


def described(step: GraphStep, record: Record) -> str:
    """The same with its weights: a small one by value, and a large one by name."""
    weights = [operand(name, record) for name in step.inputs if name in record.weights]
    return f"{step.op}({', '.join([*weights, *_arguments(step)])})".removesuffix("()")


def in_full(step: GraphStep, record: Record, longest_name: int) -> str:
    """The same with all of its inputs."""
    inputs = [tail(operand(name, record), longest_name) for name in step.inputs]
    return f"{step.op}({', '.join([*inputs, *_arguments(step)])})"


def operand(name: str, record: Record) -> str:
    if name in record.weights and is_numeric(value := record.weight(name)) and value.size <= FEW:
        return spelled(value)
    return record.flow.source(name) if name in record.weights else name


def tail(text: str, longest: int) -> str:
    """An exporter's names differ at their ends, so that is the part to keep."""
    return text if len(text) <= longest else f"…{text[1 - longest :]}"


def attribute_differences(ours: GraphStep, theirs: GraphStep) -> tuple[str, str] | None:
    """For two steps with one operator: a clause on how they differ, and what to change."""
    a, b = ({key: spelled(x) for key, x in step.attributes.items()} for step in (ours, theirs))
    keys = [key for key in a | b if a.get(key) != b.get(key)]
    if not keys:
        return None
    if len(keys) > 1 or (key := keys[0]).isdigit() or key == "to":
        cause = f"it is {called(ours)}, where the reference has {called(theirs)}"
        return cause, f"Make it {called(theirs)}."
    cause = f"its {key} is {a.get(key, 'not set')}, where the reference has {b.get(key, 'none')}"
    return cause, f"Set {key} to {b[key]}." if key in b else f"Leave {key} out."
