"""Tensorglass: see what split, concatenate and cast do, and in what order outputs come back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolkit.errors import ToolkitError
from toolkit.ops.bits import bitcast, pack, unpack
from toolkit.ops.cast import cast
from toolkit.ops.cat import cat
from toolkit.ops.report import cast_report
from toolkit.ops.split import split

if TYPE_CHECKING:
    from toolkit import bench, samples
    from toolkit.inference.infer import infer
    from toolkit.inference.model import Model
    from toolkit.inference.outputs import Outputs
    from toolkit.views import show

# Loaded on first use, so that `import toolkit` brings in no matplotlib, widgets or ONNX.
_LAZY = {
    "Model": "inference.model:Model",
    "Outputs": "inference.outputs:Outputs",
    "infer": "inference.infer:infer",
    "Pipeline": "inference.pipeline:Pipeline",
    "TensorList": "inference.tensor_list:TensorList",
    "match_outputs": "inference.matching:match_outputs",
    "show": "views.show",
    "compare": "views.compare",
    "explore": "widgets.explore",
    "samples": "samples",
    "bench": "bench",
}

__all__ = [
    "Model",
    "Outputs",
    "ToolkitError",
    "bench",
    "bitcast",
    "cast",
    "cast_report",
    "cat",
    "infer",
    "pack",
    "samples",
    "show",
    "split",
    "unpack",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'toolkit' has no attribute {name!r}")
    path, _, attribute = _LAZY[name].partition(":")
    module = import_module(f"toolkit.{path}")
    globals()[name] = found = getattr(module, attribute) if attribute else module
    return found


def __dir__() -> list[str]:
    return __all__
