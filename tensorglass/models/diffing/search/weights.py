"""What one of the candidate's weights could be replaced by, given one of the reference's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import numbers
from tensorglass.models.capture import format_in
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.pairing import FEW, in_format
from tensorglass.models.diffing.search.precision import distance, floor_of
from tensorglass.models.diffing.search.reference import is_numeric
from tensorglass.models.diffing.search.window import Window
from tensorglass.models.diffing.step_text import spelled

ROUNDED = 0.5  # a relative RMS error, up to which a quantised weight may be a mere rounding
LEVELS = 127  # on each side of zero, in int8


class Replacement(NamedTuple):
    steps: tuple[GraphStep, ...]  # the last of them gives the new weight
    cause: str
    change: str
    pair: tuple[NDArray[Any], NDArray[Any]] | None = None  # for `explain`
    undoes_rounding: bool = False


def replacements(window: Window, ours: str, theirs: str) -> Iterator[Replacement]:
    got, expected = window.our_weight(ours), window.their_weight(theirs)
    if not (is_numeric(got) and is_numeric(expected)):
        return
    fmt, their_format = format_in(got), format_in(expected)
    assert fmt and their_format
    name = window.flow.source(ours)
    if max(got.size, expected.size) <= FEW:
        if fmt.is_float == their_format.is_float and distance(got, expected) > floor_of(fmt):
            a, b = spelled(got), spelled(expected)
            cause = f"its input {name!r} is {a}, where the reference has {b}"
            yield Replacement(stored(name, in_format(expected, fmt)), cause, f"Make it {b}.")
        return
    if got.size != expected.size:
        return
    is_coded = fmt.is_integer and their_format.is_float
    is_quantised = is_coded or window.our_weight(name).itemsize < min(got.itemsize, 2)
    ways = list(arranged(expected, got.shape))
    values = [_as_codes(way, got) if is_coded else in_format(way, fmt) for way in ways]
    for way, value in zip(ways, values, strict=True):
        error = distance(got, value)
        if error <= floor_of(fmt):
            continue
        if is_quantised and not is_coded and _has_one_scale(window, ours):
            yield from _by_channel(name, way, got)
        cause = f"its weight {name!r} is not the reference's {theirs!r}"
        is_rounding = is_quantised and error < ROUNDED
        change = "Give it the reference's values."
        yield Replacement(stored(name, value), cause, change, (way, got), is_rounding)


def stored(name: str, value: NDArray[Any]) -> tuple[GraphStep]:
    new = f"{name} (fixed)"
    return (GraphStep(new, "Constant", (), (new,), run=lambda _: [value]),)


def _dequantised(
    name: str, codes: NDArray[Any], scales: NDArray[Any]
) -> tuple[GraphStep, GraphStep]:
    """As two steps, so that the replay allows for the rounding."""
    (constant,), new = stored(name, codes), f"{name} (dequantised)"
    scaling = GraphStep(
        new, "DequantizeLinear", constant.outputs, (new,), run=lambda x: [x[0] * scales]
    )
    return constant, scaling


def arranged(weight: NDArray[Any], shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """In this shape. torch's `linear` and ONNX's MatMul store a matrix each the other way round."""
    if np.squeeze(weight).shape == tuple(n for n in shape if n != 1):
        yield weight.reshape(shape)
    if weight.ndim == 2 and weight.T.shape == shape:
        yield np.ascontiguousarray(weight.T)


def _as_codes(weight: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    """Quantised to span what `like` does, whose scale is applied by some later step."""
    weight, codes = numbers(weight), numbers(like)
    spread = (weight - weight.mean()) * (codes.std() / (weight.std() or 1)) + codes.mean()
    return np.rint(spread).clip(codes.min(), codes.max()).astype(like.dtype)


def _has_one_scale(window: Window, name: str) -> bool:
    step = window.flow.producers.get(name)
    return bool(
        step and step.op == "DequantizeLinear" and window.our_weight(step.inputs[1]).size == 1
    )


def _by_channel(name: str, weight: NDArray[Any], got: NDArray[Any]) -> Iterator[Replacement]:
    """If `got` is `weight` rounded with one scale, the same with a scale for each channel."""
    weight = numbers(weight)
    if weight.ndim < 2 or abs(numbers(got) - weight).max() > abs(weight).max() / LEVELS:
        return
    flushed = np.count_nonzero((got == 0) & (weight != 0))
    cause = (
        f"its weight {name!r} has one scale, which rounds {flushed:,} of its {got.size:,} values "
        "to zero"
    )
    for axis in (0, weight.ndim - 1):
        others = tuple(k for k in range(weight.ndim) if k != axis)
        scales = abs(weight).max(others, keepdims=True).clip(np.finfo(np.float32).tiny) / LEVELS
        steps = _dequantised(
            name, np.rint(weight / scales).astype(np.int8), scales.astype(got.dtype)
        )
        change = f"Use a scale for each channel, along axis {axis}."
        yield Replacement(steps, cause, change, undoes_rounding=True)
