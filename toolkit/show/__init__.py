"""`tk.show`: each function takes an operation's own arguments, and returns a Picture."""

from typing import TYPE_CHECKING

from toolkit.on_demand import on_demand
from toolkit.show.bit_fields import bits
from toolkit.show.casts import cast
from toolkit.show.split_cat import cat, split
from toolkit.show.tensors import tensor

if TYPE_CHECKING:
    from toolkit.show.audit_chart import audit
    from toolkit.show.drift import diff
    from toolkit.show.graph_nodes import node
    from toolkit.show.output_order import outputs
    from toolkit.show.scales import quantize
    from toolkit.show.timeline import pipeline

# A first picture should not wait for these, most of which need ONNX.
__getattr__ = on_demand(
    __name__,
    {
        "audit": "show.audit_chart:audit",
        "diff": "show.drift:diff",
        "quantize": "show.scales:quantize",
        "node": "show.graph_nodes:node",
        "outputs": "show.output_order:outputs",
        "pipeline": "show.timeline:pipeline",
    },
)

__all__ = [
    "audit", "bits", "cast", "cat", "diff", "node", "outputs", "pipeline", "quantize", "split",
    "tensor",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
