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
    from toolkit.inference.infer import infer
    from toolkit.inference.matching import match_outputs
    from toolkit.inference.model import Model
    from toolkit.inference.outputs import Outputs
    from toolkit.inference.pipeline import Pipeline
    from toolkit.inference.tensor_list import TensorList
    from toolkit.views import compare, show
    from toolkit.widgets import explore

# `import toolkit` brings in no Numba, matplotlib, widgets or ONNX.
__getattr__ = on_demand(
    __name__,
    {
        "Model": "inference.model:Model",
        "Outputs": "inference.outputs:Outputs",
        "Pipeline": "inference.pipeline:Pipeline",
        "TensorList": "inference.tensor_list:TensorList",
        "bench": "bench",
        "compare": "views.compare",
        "explore": "widgets.explore",
        "infer": "inference.infer:infer",
        "match_outputs": "inference.matching:match_outputs",
        "samples": "samples",
        "show": "views.show",
    },
)

__all__ = [
    "Model", "Outputs", "Pipeline", "TensorList", "ToolkitError", "bench", "bitcast", "cast",
    "cast_report", "cat", "compare", "explore", "infer", "match_outputs", "pack", "samples", "show",
    "split", "unpack",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
