"""`tk.show`: each function takes an operation's own arguments, and returns a Picture."""

from toolkit.views.bit_fields import bits
from toolkit.views.casts import cast
from toolkit.views.output_order import outputs
from toolkit.views.pieces import cat, split
from toolkit.views.tensors import tensor
from toolkit.views.timeline import pipeline

__all__ = ["bits", "cast", "cat", "outputs", "pipeline", "split", "tensor"]
