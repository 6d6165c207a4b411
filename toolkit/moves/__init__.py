"""Where a tensor's elements went, and how near two tensors are."""

from toolkit.on_demand import on_demand

__getattr__ = on_demand(
    __name__, {"explain": "moves.explaining:explain", "follow": "show.flow:follow"}
)
