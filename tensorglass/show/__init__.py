"""`tk.show`: each function takes an operation's own arguments, and returns a Picture.

Each runs the real operation, describes what happened, and then draws that description. If the
operation raises, the picture shows the inputs and the error. Read `tensors.py` first: it is the
shortest whole picture. Each of the others starts in the first file named here:

- split and cat: `split_cat.py`. `cut.py` describes either, and the `cut_` files draw it as
  cells, blocks or images.
- cast: `casts.py`. `conversion.py` describes it. `cast_blocks.py` and `histogram.py` draw a
  large one.
- bits: `bit_fields.py`. It shares `number_line.py` with cast.
- quantize: `scales.py`. `round_trip.py` describes it, and `scale_lines.py` draws a group's grid.
  `schemes.py` measures the other schemes, and `scheme_chart.py` draws them.
- outputs: `output_order.py`, with `unpacking.py` for `into=`. pipeline: `timeline.py`.

The names in `__all__` are public. The modules are private.
"""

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
