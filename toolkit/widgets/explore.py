"""`tk.explore`: each opens with a good example, or with your own tensor or model."""

from toolkit.widgets.inference import OutputsExplorer, PipelineExplorer
from toolkit.widgets.nodes import NodesExplorer
from toolkit.widgets.numbers import BitsExplorer, CastExplorer
from toolkit.widgets.pieces import CatExplorer, SplitExplorer

split, cat, cast, bits = SplitExplorer, CatExplorer, CastExplorer, BitsExplorer
outputs, pipeline, nodes = OutputsExplorer, PipelineExplorer, NodesExplorer

__all__ = ["bits", "cast", "cat", "nodes", "outputs", "pipeline", "split"]
