"""`tk.show`: each function takes an operation's own arguments, and returns a Picture."""

from typing import TYPE_CHECKING

from tensorglass.show.bit_fields import bits
from tensorglass.show.casts import cast
from tensorglass.show.split_cat import cat, split
from tensorglass.show.tensors import tensor
from toolkit.on_demand import on_demand

if TYPE_CHECKING:
    from tensorglass.models.auditing.audit_chart import audit
    from tensorglass.models.diffing.drift import diff
    from tensorglass.models.inspecting.node_picture import node
    from tensorglass.show.output_order import outputs
    from tensorglass.show.scales import quantize
    from tensorglass.show.timeline import pipeline

# A first picture should not wait for these, most of which need ONNX.
__getattr__ = on_demand(
    __name__,
    {
        "audit": "tensorglass.models.auditing.audit_chart:audit",
        "diff": "tensorglass.models.diffing.drift:diff",
        "quantize": "tensorglass.show.scales:quantize",
        "node": "tensorglass.models.inspecting.node_picture:node",
        "outputs": "tensorglass.show.output_order:outputs",
        "pipeline": "tensorglass.show.timeline:pipeline",
    },
)

__all__ = [
    "audit", "bits", "cast", "cat", "diff", "node", "outputs", "pipeline", "quantize", "split",
    "tensor",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
