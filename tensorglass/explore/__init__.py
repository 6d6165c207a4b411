"""`tk.explore`: each opens with a good example, or with your own tensor or model."""

from typing import TYPE_CHECKING

from tensorglass.explore.arguments import held
from tensorglass.explore.numbers import BitsExplorer, CastExplorer
from tensorglass.explore.ordering import OutputsExplorer
from tensorglass.explore.pieces import CatExplorer, SplitExplorer
from tensorglass.explore.pipeline_calls import PipelineExplorer
from tensorglass.explore.scaling import QuantizeExplorer
from toolkit.on_demand import on_demand

if TYPE_CHECKING:
    from tensorglass.models.inspecting.node_picker import NodesExplorer as nodes

split, cat, cast, bits = SplitExplorer, CatExplorer, CastExplorer, BitsExplorer
outputs, pipeline, quantize = OutputsExplorer, PipelineExplorer, QuantizeExplorer

# A feature's explorer lives with the feature, which imports this folder in turn.
__getattr__ = on_demand(
    __name__, {"nodes": "tensorglass.models.inspecting.node_picker:NodesExplorer"}
)

__all__ = ["bits", "cast", "cat", "held", "nodes", "outputs", "pipeline", "quantize", "split"]


def __dir__() -> list[str]:
    return __all__
