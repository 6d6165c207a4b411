"""Tensorglass: see what split, concatenate and cast do, and in what order outputs come back."""

from typing import TYPE_CHECKING

from toolkit.errors import ToolkitError
from toolkit.on_demand import on_demand

if TYPE_CHECKING:
    from toolkit import bench, compare, explore, samples, show
    from toolkit.course.checking import check
    from toolkit.models.debug.audit import audit
    from toolkit.models.debug.diff import diff
    from toolkit.models.debug.inspection import inspect
    from toolkit.models.infer import infer
    from toolkit.models.loading import load
    from toolkit.models.matching import match_outputs
    from toolkit.models.model import Model
    from toolkit.models.outputs import Outputs
    from toolkit.models.pipeline import Pipeline
    from toolkit.models.tensor_list import TensorList
    from toolkit.moves.explaining import explain
    from toolkit.ops.bits import bitcast, pack, unpack
    from toolkit.ops.cast import cast
    from toolkit.ops.cat import cat
    from toolkit.ops.quantize import dequantize, quantize
    from toolkit.ops.quantized import Quantized
    from toolkit.ops.report import cast_report
    from toolkit.ops.split import split
    from toolkit.show.flow import follow
    from toolkit.tracing.traces import trace

# `import toolkit` brings in no Numba, matplotlib, widgets or ONNX.
__getattr__ = on_demand(
    __name__,
    {
        "Model": "models.model:Model",
        "Outputs": "models.outputs:Outputs",
        "Pipeline": "models.pipeline:Pipeline",
        "Quantized": "ops.quantized:Quantized",
        "TensorList": "models.tensor_list:TensorList",
        "audit": "models.debug.audit:audit",
        "bench": "bench",
        "bitcast": "ops.bits:bitcast",
        "cast": "ops.cast:cast",
        "cast_report": "ops.report:cast_report",
        "cat": "ops.cat:cat",
        "check": "course.checking:check",
        "compare": "compare",
        "dequantize": "ops.quantize:dequantize",
        "diff": "models.debug.diff:diff",
        "explain": "moves.explaining:explain",
        "explore": "explore",
        "follow": "show.flow:follow",
        "formats": "formats",
        "infer": "models.infer:infer",
        "inspect": "models.debug.inspection:inspect",
        "kernels": "kernels",
        "load": "models.loading:load",
        "match_outputs": "models.matching:match_outputs",
        "pack": "ops.bits:pack",
        "quantize": "ops.quantize:quantize",
        "samples": "samples",
        "show": "show",
        "split": "ops.split:split",
        "trace": "tracing.traces:trace",
        "unpack": "ops.bits:unpack",
    },
)

__all__ = [
    "Model", "Outputs", "Pipeline", "Quantized", "TensorList", "ToolkitError", "audit", "bench",
    "bitcast", "cast", "cast_report", "cat", "check", "compare", "dequantize", "diff", "explain",
    "explore", "follow", "infer", "inspect", "load", "match_outputs", "pack", "quantize", "samples",
    "show", "split", "trace", "unpack",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
