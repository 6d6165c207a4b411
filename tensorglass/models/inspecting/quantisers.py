"""What to flag in a quantised model: an absurd scale, and unlike pieces that share one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import MASKED, numbers
from tensorglass.models.dataflow import RESHAPES, Dataflow, Step
from tensorglass.models.graph import Flag
from toolkit.errors import brief

ABSURD = 1e4  # no activation or weight needs steps this wide
WIDELY, FEW_STEPS = 16, 8
QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_BOUNDED = ("Sigmoid", "Softmax", "Tanh", "HardSigmoid")


def extent(x: NDArray[Any]) -> float:
    """The largest finite magnitude."""
    sizes = abs(numbers(x))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def scale_flags(op: str, scale: NDArray[Any], x: NDArray[Any] | None = None) -> Iterator[Flag]:
    steps = abs(numbers(scale)).reshape(-1)
    is_absurd = ~(steps <= ABSURD) | ((steps == 0) & (op in QUANTISERS))
    if x is not None and steps.size == 1 and (values := numbers(x)).min(initial=0) <= MASKED:
        is_absurd |= 0 < extent(values[values > MASKED]) < steps[0]
    if is_absurd.any():
        step = steps[is_absurd.argmax()]
        why = "nothing can be divided by it."
        if 0 < step < np.inf:
            why = (
                f"all that is under {step / 2:.2g} becomes 0. A mask's huge negative is the usual "
                "cause: leave this tensor out of the quantisation, or use a smaller mask."
            )
        yield Flag.of("absurd scale", f"absurd scale of {step:.2g}: {why}")


def quantiser_after(flow: Dataflow, step: Step) -> Step | None:
    """The node that quantises this step's result, with at most some moves between."""
    pending = list(step.outputs)
    while pending:
        for user in flow.users.get(pending.pop(), ()):
            if user.op in QUANTISERS:
                return user
            pending += user.outputs if user.op in (*RESHAPES, "Concat") else ()
    return None


def stated_extent(flow: Dataflow, tensor: str, scales: Mapping[Step, NDArray[Any]]) -> float:
    """How large a tensor can be, going by the graph alone. It is 0 where that does not say."""
    while (step := flow.makers.get(tensor)) and step.op in RESHAPES:
        tensor = step.inputs[0]
    if step and step in scales and step.op == "DequantizeLinear":
        return 255 * extent(scales[step])
    return 1.0 if step and step.op in _BOUNDED else 0.0


def shared_scale(names: Sequence[str], extents: Sequence[float], step: float) -> str | None:
    """Why one `step` will not do for these pieces of a Concat."""
    least, name = min(((e, n) for e, n in zip(extents, names, strict=True) if e), default=(0, ""))
    are_alike = all(extents) and max(extents) < WIDELY * least
    if are_alike or not 0 < least < FEW_STEPS * step:
        return None
    fate = (
        "becomes 0 throughout"
        if least <= step / 2
        else f"keeps about {least / step + 1:.0f} levels"
    )
    return (
        f"the pieces share one scale, of {step:.3g}, but {brief(name)} reaches only {least:.3g}, "
        f"so it {fate}. Quantise the pieces apart, or bring them to one range first."
    )
