"""What an ONNX model says of itself without being run: its constants, types and operators."""

from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from toolkit.formats import BY_ONNX_NUMBER, Format
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.onnx_graphs import all_nodes, functions_of, stored_tensors

STANDARD_DOMAINS = ("", "ai.onnx")
# ONNX Runtime puts these in the standard domain, though ONNX does not define them.
_RUNTIME_ONLY = ("SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost")
# The attributes in which a Constant node may hold plain numbers.
_NUMBER_ATTRIBUTES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


def inferred(file: OnnxFile) -> onnx.ModelProto:
    """The model with shapes and types filled in, as far as they can be."""
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return onnx.shape_inference.infer_shapes(file.proto, data_prop=True)
    return file.proto


def opset_of(holder: onnx.ModelProto | onnx.FunctionProto) -> int:
    versions = (entry.version for entry in holder.opset_import if entry.domain in STANDARD_DOMAINS)
    return next(versions, 1)


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """As a Python value. One that a function takes from its caller is "@name"."""
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def constant_of(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """What a Constant node holds, if that is a dense tensor of numbers."""
    if node.op_type != "Constant":
        return None
    for attribute in node.attribute:
        value = attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return value
        if attribute.name in _NUMBER_ATTRIBUTES and not attribute.ref_attr_name:
            return onnx.numpy_helper.from_array(np.array(value, _NUMBER_ATTRIBUTES[attribute.name]))
    return None


def formats_in(file: OnnxFile) -> set[Format | None]:
    """The types that a model stores, takes in or casts to: it computes in no others."""
    model = file.proto
    numbers = {tensor.data_type for tensor in stored_tensors(model)}
    numbers |= {info.type.tensor_type.elem_type for info in model.graph.input}
    for node in all_nodes(model):
        numbers |= {attribute.i for attribute in node.attribute if attribute.name == "to"}
    return {BY_ONNX_NUMBER.get(number) for number in numbers}


def unknown_operators(model: onnx.ModelProto) -> list[str]:
    """Those that neither ONNX, ONNX Runtime's own domains, nor the model's functions define."""
    functions = functions_of(model)

    def is_known(node: onnx.NodeProto) -> bool:
        return (
            onnx.defs.has(node.op_type, "" if node.domain in STANDARD_DOMAINS else node.domain)
            or (node.domain, node.op_type) in functions
            or node.domain.startswith("com.microsoft")
            or node.op_type in _RUNTIME_ONLY
        )

    unknown = (node for node in all_nodes(model) if not is_known(node))
    return list(dict.fromkeys(f"{node.domain}.{node.op_type}".lstrip(".") for node in unknown))
