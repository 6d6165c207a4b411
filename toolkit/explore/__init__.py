"""`tk.explore`: each opens with a good example, or with your own tensor or model."""

from toolkit.explore.arguments import held
from toolkit.explore.node_picker import NodesExplorer
from toolkit.explore.numbers import BitsExplorer, CastExplorer
from toolkit.explore.ordering import OutputsExplorer
from toolkit.explore.pieces import CatExplorer, SplitExplorer
from toolkit.explore.pipeline_calls import PipelineExplorer
from toolkit.explore.scaling import QuantizeExplorer

split, cat, cast, bits = SplitExplorer, CatExplorer, CastExplorer, BitsExplorer
outputs, pipeline, nodes = OutputsExplorer, PipelineExplorer, NodesExplorer
quantize = QuantizeExplorer

__all__ = ["bits", "cast", "cat", "held", "nodes", "outputs", "pipeline", "quantize", "split"]
