"""On x86 without VNNI, ONNX Runtime adds pairs of uint8 by int8 products in 16 bits.

The sums saturate, so a sound int8 model gives wrong answers there. uint8 by uint8 is exact.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from tensorglass.explaining.closeness import numbers, relative_error
from toolkit.errors import ToolkitError
from toolkit.inference import runtime
from toolkit.inference.model import Model
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.onnx_graphs import all_nodes

# The positions of each factor and of its zero point, among the operator's inputs.
FACTORS = {
    "MatMulInteger": ((0, 2), (1, 3)),
    "ConvInteger": ((0, 2), (1, 3)),
    "MatMulIntegerToFloat": ((0, 4), (1, 5)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "QAttention": ((0, 6), (1, 7)),
}
FIRST_SEEN_SAFE = (1, 32)  # the version of ONNX Runtime; see `_would_abort`
_PROBE = """<ir_version: 10, opset_import: ["" : 21]>
probe (uint8[1,2] a, int8[2,1] b) => (int32[1,1] y) { y = MatMulInteger(a, b) }"""


@cache
def saturates() -> bool:
    """Whether this runtime, on this processor, has the fault."""
    a, b = np.full((1, 2), 255, np.uint8), np.full((2, 1), 127, np.int8)
    (product,) = Model(onnx.parser.parse_model(_PROBE)).run({"a": a, "b": b})
    return product.item() != 2 * 255 * 127


def make_exact(node: onnx.NodeProto, values: dict[str, Any]) -> None:
    """Move the node's int8 factors and their zero points up by 128, as new uint8 `values`."""
    for factor, zero_point in FACTORS.get(node.op_type, ()):
        if values[node.input[factor]].dtype != np.int8 or not saturates():
            continue
        while len(node.input) <= zero_point:
            node.input.append("")
        for position in (factor, zero_point):
            signed = values.get(node.input[position], np.zeros((), np.int8))
            name = f"unsigned {position}"
            node.input[position] = name
            values[name] = np.asarray(signed.view(np.uint8) ^ np.uint8(128))  # adds 128


def saturation(file: OnnxFile, feeds: Mapping[str, Any]) -> float:
    """The largest relative RMS error that the fault gives a float output. NaN if unknown."""
    if not saturates():
        return 0.0
    model, options = Model(file), runtime.session_options()
    options.add_session_config_entry("session.x64quantprecision", "1")
    floats = [port for port in model.outputs if port.format and port.format.is_float]
    if not floats:
        return 0.0
    if _would_abort(file.proto):
        return np.nan
    try:
        session = runtime.open_session("diff", file, options)
        exact = runtime.run_session(session, model.feed(feeds), floats, {})
    except ToolkitError:  # the option fails on a weight that two nodes share
        return np.nan
    usual = model.run(feeds, [port.name for port in floats])
    return max(map(relative_error, map(numbers, usual), map(numbers, exact)))


def _would_abort(model: onnx.ModelProto) -> bool:
    """With that option, ONNX Runtime 1.23 ends the process at a weight that has no zero point."""
    version = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
    if version >= FIRST_SEEN_SAFE:
        return False
    dequantisers = (node for node in all_nodes(model) if node.op_type == "DequantizeLinear")
    return any(not any(node.input[2:]) for node in dequantisers)
