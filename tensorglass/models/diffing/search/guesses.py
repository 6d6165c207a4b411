"""The small changes that need no like step in the reference, as where a port has other algebra."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations, permutations, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.models.capture import format_in
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.edits import Edit, Steps, on_its_line, reading
from tensorglass.models.diffing.search.pairing import FEW, in_format
from tensorglass.models.diffing.search.precision import distance, floor_of
from tensorglass.models.diffing.search.reference import is_numeric
from tensorglass.models.diffing.search.weights import arranged, stored
from tensorglass.models.diffing.search.window import Window
from tensorglass.models.diffing.step_text import called

LARGEST_NUMBER = 4096  # that is changed. As a count, a larger one could use up the memory
LARGEST_WEIGHT = 1 << 24  # elements, of one that is rearranged. Each way takes a copy
MOST_WEIGHTS, MOST_JOINED = 12, 3  # of the reference's, that are looked at and that make one


def other_numbers(window: Window) -> Iterator[Edit]:
    """In a torch call, a whole number is one more or less, or two of them are exchanged."""
    for step in window.ours:
        is_torch_call = hasattr(step.run, "with_arguments")
        has_weights = window.computed(step) != list(step.inputs)
        if has_weights or not is_torch_call:
            continue
        for changes in _changed_arguments(step.attributes):
            new = called(_with_arguments(changes, step)[0])
            cause = f"it is {called(step)}, where {new} gives the reference's result"
            for patch in on_its_line(window, step, partial(_with_arguments, changes)):
                yield Edit("attribute", step, patch, cause, f"Make it {new}.")


def _changed_arguments(arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for key, value in arguments.items():
        yield from ({key: other} for other in _neighbours(value))
    numbers = [key for key, value in arguments.items() if _is_small_number(value)]
    for a, b in combinations(numbers, 2):
        if arguments[a] != arguments[b]:
            yield {a: arguments[b], b: arguments[a]}


def _is_small_number(value: Any) -> bool:
    return type(value) is int and abs(value) <= LARGEST_NUMBER


def _neighbours(value: Any) -> Iterator[Any]:
    """With one of the numbers in it off by one."""
    if _is_small_number(value):
        yield from (value - 1, value + 1)
    elif isinstance(value, slice):
        yield from (slice(*ends) for ends in _neighbours((value.start, value.stop, value.step)))
    elif type(value) in (tuple, list):
        for k, item in enumerate(value):
            for other in _neighbours(item):
                yield type(value)([*value[:k], other, *value[k + 1 :]])


def _with_arguments(changes: Mapping[str, Any], step: GraphStep) -> Steps:
    run = step.run.with_arguments(changes)  # type: ignore[union-attr]
    return (replace(step, settings=step.attributes | dict(changes), run=run),)


class _Recipe(NamedTuple):
    """One way to make a weight from the reference's."""

    value: NDArray[Any]
    words: str


def rearranged_weights(window: Window) -> Iterator[Edit]:
    """A port may join several weights, or put the two halves of each head side by side."""
    if window.model.is_quantised:
        return
    for step in window.ours:
        for slot, name in enumerate(step.inputs):
            if name not in window.model.weights or not _is_layer(got := window.our_weight(name)):
                continue
            fmt = format_in(got)
            if any(distance(got, each.value) <= floor_of(fmt) for each in _recipes(window, got)):
                continue  # it is one of them already
            for value, words in _recipes(window, got):
                (new,) = stored(name, value)
                patch = {step: (new, reading(step, {slot: new.outputs[0]}))}
                cause = f"its weight {window.flow.source(name)!r} is not the reference's {words}"
                yield Edit(
                    "weight", step, patch, cause, "Give it those values.", None, (value, got)
                )


def _is_layer(weight: Any) -> bool:
    """Whether it may be a linear layer's matrix or bias."""
    fmt = format_in(weight) if is_numeric(weight) else None
    return bool(fmt and fmt.is_float and weight.ndim <= 2 and FEW < weight.size <= LARGEST_WEIGHT)


def _recipes(window: Window, like: NDArray[Any]) -> Iterator[_Recipe]:
    """Those that give a weight of this shape and type."""
    fmt = format_in(like)
    assert fmt
    for names, axis in _joins(window, like):
        whole = np.concatenate([window.their_weight(name) for name in names], axis)
        words = " and ".join(map(repr, names)) + (f", joined on axis {axis}" if names[1:] else "")
        ways = [_Recipe(whole, words)] if names[1:] else []
        for order, how in _interleavings(window, whole.shape[axis]):
            ways.append(_Recipe(whole.take(order, axis), f"{words}, with {how} along axis {axis}"))
        for value, words in ways:
            yield from (_Recipe(in_format(x, fmt), words) for x in arranged(value, like.shape))


def _joins(window: Window, like: NDArray[Any]) -> Iterator[tuple[tuple[str, ...], int]]:
    """The reference's weights that together are as large as `like`, and the axis to join on."""
    read = (name for step in window.theirs for name in step.inputs)
    names = [name for name in dict.fromkeys(read) if name in window.reference.record.weights]
    layers = {name: x for name in names[:MOST_WEIGHTS] if _is_layer(x := window.their_weight(name))}
    shapes = {name: x.shape for name, x in layers.items() if x.ndim == like.ndim}
    for count, axis in product(range(1, MOST_JOINED + 1), range(like.ndim)):
        for chosen in permutations(shapes, count):
            across = {shapes[name][:axis] + shapes[name][axis + 1 :] for name in chosen}
            if len(across) == 1 and sum(layers[name].size for name in chosen) == like.size:
                yield chosen, axis


def _interleavings(window: Window, length: int) -> Iterator[tuple[NDArray[np.intp], str]]:
    """Orders of `length` rows. A head is as wide as the last axis of some tensor near by."""
    made = (window.reference.sketches.get(n) for step in window.theirs for n in step.outputs)
    widths = {length, *(sketch.shape[-1] for sketch in made if sketch and sketch.shape)}
    for width in sorted(widths, reverse=True):
        if width > 2 and width % 2 == 0 and length % width == 0:
            order = np.arange(length).reshape(-1, 2, width // 2).transpose(0, 2, 1).reshape(-1)
            yield order, f"the halves of each {width} interleaved"
            yield np.argsort(order), f"the even places of each {width} before the odd"
