"""What to flag in a quantised model: an absurd scale, and unlike pieces that share one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import MASKED, numbers
from tensorglass.models.dataflow import RESHAPES, Dataflow, GraphStep
from tensorglass.models.inspecting.nodes import Flag
from toolkit.errors import brief

ABSURD_SCALE = 1e4  # no activation or weight needs steps this wide
# Pieces are unlike if one is 16 times another: sharing a scale costs the smaller 4 of its 8 bits.
UNLIKE_RATIO = 16
FEW_STEPS = 8  # a piece that spans fewer steps than this has under 3 bits left
QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_BOUNDED = ("Sigmoid", "Softmax", "Tanh", "HardSigmoid")  # their results are at most 1


def largest_magnitude(x: NDArray[Any]) -> float:
    """Among the finite values."""
    sizes = abs(numbers(x))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def scale_flags(op: str, scale: NDArray[Any], x: NDArray[Any] | None = None) -> Iterator[Flag]:
    """Flag a scale that no real tensor needs. `x` is what is quantised by it, if that is known."""
    scales = abs(numbers(scale)).reshape(-1)
    is_absurd = np.isnan(scales) | (scales > ABSURD_SCALE)
    if op in QUANTISERS:
        is_absurd |= scales == 0
    if x is not None and scales.size == 1 and _is_set_by_a_mask(scales[0], numbers(x)):
        is_absurd[0] = True
    if is_absurd.any():
        first = scales[is_absurd.argmax()]
        why = "nothing can be divided by it."
        if 0 < first < np.inf:
            why = (
                f"all that is under {first / 2:.2g} becomes 0. A mask's huge negative is the usual "
                "cause: leave this tensor out of the quantisation, or use a smaller mask."
            )
        yield Flag.of("absurd scale", f"absurd scale of {first:.2g}: {why}")


def _is_set_by_a_mask(scale: float, values: NDArray[Any]) -> bool:
    """Whether there is a mask's huge negative, and every other value is less than one step."""
    has_mask = values.min(initial=0) <= MASKED
    return has_mask and 0 < largest_magnitude(values[values > MASKED]) < scale


def quantiser_after(flow: Dataflow, step: GraphStep) -> GraphStep | None:
    """The node that quantises this step's result, with at most some moves between."""
    pending = list(step.outputs)
    while pending:
        for consumer in flow.consumers.get(pending.pop(), ()):
            if consumer.op in QUANTISERS:
                return consumer
            if consumer.op in (*RESHAPES, "Concat"):
                pending += consumer.outputs
    return None


def stated_magnitude(
    flow: Dataflow, tensor: str, scales: Mapping[GraphStep, NDArray[Any]]
) -> float:
    """How large a tensor can be, going by the graph alone. It is 0 where that does not say."""
    while (step := flow.producers.get(tensor)) and step.op in RESHAPES:
        tensor = step.inputs[0]
    if step and step in scales and step.op == "DequantizeLinear":
        return 255 * largest_magnitude(scales[step])  # the most steps that a byte can span
    return 1.0 if step and step.op in _BOUNDED else 0.0


def shared_scale(names: Sequence[str], magnitudes: Sequence[float], scale: float) -> str | None:
    """Why one `scale` will not do for these pieces of a Concat. A magnitude of 0 is unknown."""
    known = [(size, name) for size, name in zip(magnitudes, names, strict=True) if size]
    if not known:
        return None
    least, name = min(known)
    are_alike = len(known) == len(names) and max(magnitudes) < UNLIKE_RATIO * least
    is_coarse = least < FEW_STEPS * scale
    if are_alike or not is_coarse:
        return None
    if least <= scale / 2:
        fate = "becomes 0 throughout"
    else:
        fate = f"keeps about {least / scale + 1:.0f} levels"
    return (
        f"the pieces share one scale, of {scale:.3g}, but {brief(name)} reaches only {least:.3g}, "
        f"so it {fate}. Quantise the pieces apart, or bring them to one range first."
    )
