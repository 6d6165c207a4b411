"""`tk.explore`: each opens with a good example, or with your own tensor or model.

An explorer is some controls, over a `tk.show` picture, over the line of Python that gives the same
result. Whenever a control changes, its `draw` makes the picture and the line from one call.

Read `explorer.py` first, and then `scaling.py`, the shortest explorer. The others are in
`pieces.py` (split and cat), `numbers.py` (cast and bits), `ordering.py` (outputs) and
`pipeline_calls.py`. `arguments.py` spells the user's tensors in that line, `controls.py` makes the
widgets, and `stage.py` keeps a still picture for a notebook with no kernel. `explorer.css` lays
the controls out, and `explorer.js` gives them the keyboard.

The names in `__all__` are public. The modules are private.
"""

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
