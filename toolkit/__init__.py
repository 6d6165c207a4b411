"""Exact split, concatenate, cast and quantize on Numba kernels, and multi-output inference.

Read `ops/cast.py` first, and follow it down into `kernels/`. `formats.py` is the table of number
formats that everything consults, and `inference/` runs ONNX models and keeps their outputs' order.

This package works alone. What draws, teaches and diagnoses is in `tensorglass`, and is offered
here too under the same names, so that `import toolkit as tk` is all that a notebook needs.
The names in `__all__` are public. docs/api.md lists the few modules that are; the rest are private.
"""

from typing import TYPE_CHECKING

from toolkit.errors import ToolkitError
from toolkit.on_demand import on_demand

if TYPE_CHECKING:
    from tensorglass import (
        audit,
        bench,
        check,
        compare,
        diff,
        explain,
        explore,
        follow,
        inspect,
        load,
        load_weights,
        map_weights,
        match_outputs,
        samples,
        show,
        trace,
    )
    from toolkit.inference.infer import infer
    from toolkit.inference.model import Model
    from toolkit.inference.outputs import Outputs
    from toolkit.inference.pipeline import Pipeline
    from toolkit.inference.tensor_list import TensorList
    from toolkit.ops.bits import bitcast, pack, unpack
    from toolkit.ops.cast import cast
    from toolkit.ops.cat import cat
    from toolkit.ops.quantize import dequantize, quantize
    from toolkit.ops.quantized import Quantized
    from toolkit.ops.report import cast_report
    from toolkit.ops.split import split

# `import toolkit` brings in no Numba, matplotlib, widgets or ONNX.
__getattr__ = on_demand(
    __name__,
    {
        "Model": "toolkit.inference.model:Model",
        "Outputs": "toolkit.inference.outputs:Outputs",
        "Pipeline": "toolkit.inference.pipeline:Pipeline",
        "Quantized": "toolkit.ops.quantized:Quantized",
        "TensorList": "toolkit.inference.tensor_list:TensorList",
        "bitcast": "toolkit.ops.bits:bitcast",
        "cast": "toolkit.ops.cast:cast",
        "cast_report": "toolkit.ops.report:cast_report",
        "cat": "toolkit.ops.cat:cat",
        "dequantize": "toolkit.ops.quantize:dequantize",
        "infer": "toolkit.inference.infer:infer",
        "pack": "toolkit.ops.bits:pack",
        "quantize": "toolkit.ops.quantize:quantize",
        "split": "toolkit.ops.split:split",
        "unpack": "toolkit.ops.bits:unpack",
        "formats": "toolkit.formats",
        "kernels": "toolkit.kernels",
        "audit": "tensorglass:audit",
        "bench": "tensorglass:bench",
        "check": "tensorglass:check",
        "compare": "tensorglass:compare",
        "diff": "tensorglass:diff",
        "explain": "tensorglass:explain",
        "explore": "tensorglass:explore",
        "follow": "tensorglass:follow",
        "inspect": "tensorglass:inspect",
        "load": "tensorglass:load",
        "load_weights": "tensorglass:load_weights",
        "map_weights": "tensorglass:map_weights",
        "match_outputs": "tensorglass:match_outputs",
        "samples": "tensorglass:samples",
        "show": "tensorglass:show",
        "trace": "tensorglass:trace",
    },
)

__all__ = [
    "Model", "Outputs", "Pipeline", "Quantized", "TensorList", "ToolkitError", "audit", "bench",
    "bitcast", "cast", "cast_report", "cat", "check", "compare", "dequantize", "diff", "explain",
    "explore", "follow", "infer", "inspect", "load", "load_weights", "map_weights", "match_outputs",
    "pack", "quantize", "samples", "show", "split", "trace", "unpack",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
