"""`tk.explore`: each opens with a good example, or with your own tensor or model."""

from toolkit.explore.node_picker import NodesExplorer
from toolkit.explore.numbers import BitsExplorer, CastExplorer
from toolkit.explore.pieces import CatExplorer, SplitExplorer
from toolkit.explore.running import OutputsExplorer, PipelineExplorer

split, cat, cast, bits = SplitExplorer, CatExplorer, CastExplorer, BitsExplorer
outputs, pipeline, nodes = OutputsExplorer, PipelineExplorer, NodesExplorer

__all__ = ["bits", "cast", "cat", "nodes", "outputs", "pipeline", "split"]
