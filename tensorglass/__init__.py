"""Tensorglass: see what split, concatenate and cast do, and in what order outputs come back.

This package draws, teaches and diagnoses. The operations themselves are in `toolkit`, and are
offered here too. Each feature is one folder, with its own picture: docs/internals/ has the map.
The names in `__all__` are public. docs/api.md lists the few modules that are; the rest are private.
"""

from typing import TYPE_CHECKING

import toolkit
from toolkit.on_demand import on_demand

if TYPE_CHECKING:
    from tensorglass import bench, compare, explore, samples, show
    from tensorglass.checkpoints.loading import load
    from tensorglass.checkpoints.mapping.report import map_weights
    from tensorglass.checkpoints.weights import load_weights
    from tensorglass.course.checking import check
    from tensorglass.cuda_trace.traces import trace
    from tensorglass.explaining.explanation import explain
    from tensorglass.explaining.matching import match_outputs
    from tensorglass.following.flow import follow
    from tensorglass.models.auditing.audit import audit
    from tensorglass.models.diffing.diff import diff
    from tensorglass.models.inspecting.inspection import inspect
    from toolkit import (
        Model,
        Outputs,
        Pipeline,
        Quantized,
        TensorList,
        ToolkitError,
        bitcast,
        cast,
        cast_report,
        cat,
        dequantize,
        infer,
        pack,
        quantize,
        split,
        unpack,
    )

_OWN = {
    "audit": "tensorglass.models.auditing.audit:audit",
    "bench": "tensorglass.bench",
    "check": "tensorglass.course.checking:check",
    "compare": "tensorglass.compare",
    "diff": "tensorglass.models.diffing.diff:diff",
    "explain": "tensorglass.explaining.explanation:explain",
    "explore": "tensorglass.explore",
    "follow": "tensorglass.following.flow:follow",
    "inspect": "tensorglass.models.inspecting.inspection:inspect",
    "load": "tensorglass.checkpoints.loading:load",
    "load_weights": "tensorglass.checkpoints.weights:load_weights",
    "map_weights": "tensorglass.checkpoints.mapping.report:map_weights",
    "match_outputs": "tensorglass.explaining.matching:match_outputs",
    "samples": "tensorglass.samples",
    "show": "tensorglass.show",
    "trace": "tensorglass.cuda_trace.traces:trace",
}
_FROM_TOOLKIT = {name: f"toolkit:{name}" for name in (*toolkit.__all__, "formats", "kernels")}
__getattr__ = on_demand(__name__, _FROM_TOOLKIT | _OWN)

__all__ = [
    "Model", "Outputs", "Pipeline", "Quantized", "TensorList", "ToolkitError", "audit", "bench",
    "bitcast", "cast", "cast_report", "cat", "check", "compare", "dequantize", "diff", "explain",
    "explore", "follow", "infer", "inspect", "load", "load_weights", "map_weights", "match_outputs",
    "pack", "quantize", "samples", "show", "split", "trace", "unpack",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
