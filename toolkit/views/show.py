"""`tk.show`: each function takes an operation's own arguments, and returns a Picture."""

from typing import TYPE_CHECKING

from toolkit.on_demand import on_demand
from toolkit.views.bit_fields import bits
from toolkit.views.casts import cast
from toolkit.views.pieces import cat, split
from toolkit.views.tensors import tensor

if TYPE_CHECKING:
    from toolkit.views.models import audit, node
    from toolkit.views.output_order import outputs
    from toolkit.views.timeline import pipeline

# These need ONNX, which a first picture should not wait for.
__getattr__ = on_demand(
    __name__,
    {
        "audit": "views.models:audit",
        "node": "views.models:node",
        "outputs": "views.output_order:outputs",
        "pipeline": "views.timeline:pipeline",
    },
)

__all__ = ["audit", "bits", "cast", "cat", "node", "outputs", "pipeline", "split", "tensor"]


def __dir__() -> list[str]:
    return __all__
