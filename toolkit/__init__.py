"""Tensorglass: see what split, concatenate and cast do, and in what order outputs come back."""

from typing import TYPE_CHECKING

from toolkit.errors import ToolkitError
from toolkit.on_demand import on_demand
from toolkit.ops.bits import bitcast, pack, unpack
from toolkit.ops.cast import cast
from toolkit.ops.cat import cat
from toolkit.ops.report import cast_report
from toolkit.ops.split import split

if TYPE_CHECKING:
    from toolkit.course.checking import check
    from toolkit.debug.audit import audit
    from toolkit.debug.diff import diff
    from toolkit.debug.inspection import inspect
    from toolkit.debug.loading import load
    from toolkit.inference.infer import infer
    from toolkit.inference.matching import match_outputs
    from toolkit.inference.model import Model
    from toolkit.inference.outputs import Outputs
    from toolkit.inference.pipeline import Pipeline
    from toolkit.inference.tensor_list import TensorList
    from toolkit.views import compare, show
    from toolkit.views.threads import trace
    from toolkit.widgets import explore

# `import toolkit` brings in no Numba, matplotlib, widgets or ONNX.
__getattr__ = on_demand(
    __name__,
    {
        "Model": "inference.model:Model",
        "Outputs": "inference.outputs:Outputs",
        "Pipeline": "inference.pipeline:Pipeline",
        "TensorList": "inference.tensor_list:TensorList",
        "audit": "debug.audit:audit",
        "bench": "bench",
        "check": "course.checking:check",
        "compare": "views.compare",
        "diff": "debug.diff:diff",
        "explore": "widgets.explore",
        "infer": "inference.infer:infer",
        "inspect": "debug.inspection:inspect",
        "load": "debug.loading:load",
        "match_outputs": "inference.matching:match_outputs",
        "samples": "samples",
        "show": "views.show",
        "trace": "views.threads:trace",
    },
)

__all__ = [
    "Model", "Outputs", "Pipeline", "TensorList", "ToolkitError", "audit", "bench", "bitcast",
    "cast", "cast_report", "cat", "check", "compare", "diff", "explore", "infer", "inspect", "load",
    "match_outputs", "pack", "samples", "show", "split", "trace", "unpack",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
