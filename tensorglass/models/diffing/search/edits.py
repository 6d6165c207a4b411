"""The small changes to one step that could turn the candidate's into the reference's.

Each function proposes one kind, blindly, from what the two sides hold: proof.py runs them. A
*donor* is the reference's step from which a change is taken. rewiring.py has the other kinds.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.reference import Sketch
from tensorglass.models.diffing.search.weights import replacements
from tensorglass.models.diffing.search.window import Window
from tensorglass.models.diffing.step_text import attribute_differences, called, described
from toolkit.errors import refusal

ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}

Steps = tuple[GraphStep, ...]
Patch = Mapping[GraphStep, Steps]  # the steps that take the place of each


class Edit(NamedTuple):
    kind: str
    step: GraphStep  # the candidate's, that is blamed
    patch: Patch
    cause: str  # a clause about that step
    change: str  # a sentence that says what was done
    donor: GraphStep | None = None
    weights: tuple[NDArray[Any], NDArray[Any]] | None = None  # the reference's and the candidate's
    undoes_rounding: bool = False  # if so, it would improve a healthy model too


def on_its_line(
    window: Window, step: GraphStep, changed: Callable[[GraphStep], Steps]
) -> Iterator[Patch]:
    """Changing a line of code changes every call that it makes. Failing that, this call alone."""
    if (calls := window.calls_like(step))[1:]:
        yield {call: changed(call) for call in calls}
    yield {step: changed(step)}


def reading(step: GraphStep, new: Mapping[int, str]) -> GraphStep:
    """With other inputs at these positions."""
    return replace(step, inputs=tuple(new.get(k, name) for k, name in enumerate(step.inputs)))


def _like_steps(window: Window) -> list[tuple[GraphStep, GraphStep]]:
    """Each step with each donor that could stand in its place, first those that read the same."""
    sketches = window.reference.sketches

    def shared(pair: tuple[GraphStep, GraphStep]) -> int:
        ours = set(map(window.replay.holds, pair[0].inputs))
        return len(ours & set(map(window.reference.same.get, pair[1].inputs)) - {None})

    def fits(step: GraphStep, donor: GraphStep) -> bool:
        ours = [window.sketch(name) for name in window.computed(step)]
        theirs = [sketches.get(name) for name in window.their_computed(donor)]
        sizes = [sorted(x.size if x else 0 for x in side) for side in (ours, theirs)]
        if len(step.outputs) != len(donor.outputs):
            return False
        # A function such as cos suits a tensor of any size.
        is_function = _keeps_shape(step, window.sketch) and _keeps_shape(donor, sketches.get)
        return sizes[0] == sizes[1] or is_function

    pairs = (pair for pair in product(window.ours, window.theirs) if fits(*pair))
    return sorted(pairs, key=shared, reverse=True)


def _keeps_shape(step: GraphStep, sketch_of: Callable[[str], Sketch | None]) -> bool:
    """Whether it computes, from one tensor alone, another of the same shape."""
    if step.is_move or len(step.inputs) != 1:
        return False
    read, made = sketch_of(step.inputs[0]), sketch_of(step.outputs[0])
    return bool(read and made and read.shape == made.shape)


def _as_donor(window: Window, donor: GraphStep, keeps_weights: bool, step: GraphStep) -> Steps:
    """The donor, on this step's inputs."""
    inputs: Sequence[str | None] = step.inputs
    if not keeps_weights:
        ours, theirs = iter(window.computed(step)), window.their_computed(donor)
        inputs = [next(ours) if name in theirs else None for name in donor.inputs]
    formats = [sketch and sketch.format for sketch in map(window.sketch, step.outputs)]
    return (window.borrowed(donor, inputs, step.outputs, formats),)


def other_attributes(window: Window) -> Iterator[Edit]:
    for step, donor in _like_steps(window):
        is_like = step.op == donor.op and len(step.inputs) == len(donor.inputs)
        if is_like and (words := attribute_differences(step, donor)):
            for patch in on_its_line(window, step, partial(_as_donor, window, donor, True)):
                yield Edit("attribute", step, patch, *words, donor)


def other_weights(window: Window) -> Iterator[Edit]:
    theirs = window.reference.record.weights
    donors = {name: step for step in window.theirs for name in step.inputs if name in theirs}
    reads = [(step, *read) for step in window.ours for read in enumerate(step.inputs)]
    for (step, slot, name), other in product(reads, donors):
        if name not in window.model.weights:
            continue
        for steps, cause, change, pair, undoes_rounding in replacements(window, name, other):
            patch = {step: (*steps, reading(step, {slot: steps[-1].outputs[0]}))}
            yield Edit("weight", step, patch, cause, change, donors[other], pair, undoes_rounding)


def other_operators(window: Window) -> Iterator[Edit]:
    """A donor's operator. Ports may differ in their algebra, so each of + - * / is tried too."""
    for step, donor in _like_steps(window):
        is_other = step.op != donor.op and not (step.is_carrier or donor.is_carrier)
        if is_other and len(step.inputs) == len(donor.inputs):
            cause = f"it is {called(step)}, where the reference has {called(donor)}"
            for patch in on_its_line(window, step, partial(_as_donor, window, donor, True)):
                yield Edit("operator", step, patch, cause, f"Make it {called(donor)}.", donor)
    for step, op in product(window.ours, ARITHMETIC):
        operands = len(step.inputs) + len(_numbers_in(step))
        if step.plain_op in ARITHMETIC and step.plain_op != op and operands == 2:
            word = op if step.node else op.lower()
            cause = f"it is {called(step)}, where {word} gives the reference's result"
            for patch in on_its_line(window, step, partial(_as_arithmetic, window, op)):
                yield Edit("operator", step, patch, cause, f"Make it {word}.")


def _numbers_in(step: GraphStep) -> list[float]:
    """In torch, the 2 of `x * 2` is an attribute."""
    return [x for x in step.attributes.values() if type(x) in (int, float)]


def _as_arithmetic(window: Window, op: str, step: GraphStep) -> Steps:
    dtype = (sketch := window.sketch(step.outputs[0])) and sketch.format.dtype
    if sketch and sketch.format.is_integer and op == "Div" and not step.node:
        dtype = np.dtype(np.float32)  # as torch divides integers

    def run(inputs: Sequence[Any]) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(ARITHMETIC[op](*inputs, *_numbers_in(step)), dtype)]
        except (TypeError, ValueError) as error:
            raise refusal("diff", f"{op} failed: {error}.") from None

    return (replace(step, run=run),)


def other_steps(window: Window) -> Iterator[Edit]:
    """The donor whole, with its own weights."""
    for step, donor in _like_steps(window):
        has_no_weights = len(step.inputs) == len(donor.inputs) == len(window.computed(step))
        # Arithmetic in the place of a move is better told as a step that was lost.
        is_unlike = step.is_move and not donor.is_move
        if has_no_weights or is_unlike or step.is_carrier or donor.is_carrier:
            continue
        ours, theirs = described(step, window.model), described(donor, window.reference.record)
        cause = f"it is {ours}, where the reference has {theirs}"
        patch = {step: _as_donor(window, donor, False, step)}
        yield Edit("step", step, patch, cause, f"Make it {theirs}.", donor, None, not step.is_move)
