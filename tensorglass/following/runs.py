"""Follows a function's elements by running it on random inputs as well as on the real ones."""

import io
import warnings
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from copy import copy
from inspect import signature
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import number_format
from tensorglass.following.limits import (
    MOST_ELEMENTS,
    MOST_LINES,
    CannotFollow,
    cpu_memory_of,
    save_within_limit,
)
from tensorglass.following.lineage import Lineage
from tensorglass.following.probes import Range, probe_inputs
from tensorglass.following.recording import Run, holds_numbers
from tensorglass.following.steps import FlowStep
from tensorglass.nesting import tensors_in, with_tensors
from toolkit.errors import brief, known_names, refusal, whole_number
from toolkit.ops.arrays import as_array, index_of

PROBE_COUNTS = (8, 24, 72)  # one of each kind at first, and more as long as doubts remain
MOST_PROBED = 1 << 25  # elements in all the probes, past which no more are added
FEWEST_ON_THE_PATH = 6  # probes that took the real run's path; fewer would match by chance


class Followed:
    """What `tk.follow` found.

    `held` names the inputs whose values could not be varied. `branches` says whether other values
    take another path through the code. `not_put_back` names what the runs have left changed.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        if not callable(function):
            fix = "Pass the function itself, and then its inputs: tk.follow(f, x)."
            raise refusal("follow", f"the first argument is {brief(function)}.", fix)
        try:
            runner = _Runner(function, inputs, keywords)
        except CannotFollow as stop:
            raise refusal("follow", f"{stop.cause}.", stop.fix) from None
        real = runner.real
        self.result, self.error = real.result, real.error
        self.failed_at = real.failed_at.get(real.error)
        with _silenced():
            self.held = runner.choose_ranges()
            steps, self.branches = runner.compare()
        self.not_put_back = runner.saved.not_restored()
        input_count = len(real.sightings[0])
        self.inputs, self.steps = steps[:input_count], steps[input_count:]
        _qualify_shared_names(steps)

    def copy(self) -> "Followed":
        """With steps of its own, whose axes can be given other names. The arrays are shared."""
        twins = {step: copy(step) for step in (*self.inputs, *self.steps)}
        for twin in twins.values():
            twin.parents = [twins[step] for step in twin.parents]
            twin.operands = [twins[step] for step in twin.operands]
            twin.same_as = twin.same_as and twins[twin.same_as]
        other = copy(self)
        other.inputs = [twins[step] for step in self.inputs]
        other.steps = [twins[step] for step in self.steps]
        return other

    def source(self, name: str, index: int | Sequence[int]) -> tuple[str, tuple[int, ...]] | None:
        """The earliest named tensor, and the index in it, that this element is a move or cast of.

        None if it was computed there, is a constant, is an input's own, or could not be followed.
        A name that was assigned twice means its last value.
        """
        latest = {step.name: step for step in (*self.inputs, *self.steps)}
        step = latest[known_names("source", "name", [name], latest)[0]]
        given = index if np.iterable(index) else [index]
        at = tuple(whole_number("source", "an index", k) for k in given)
        fits = all(-n <= k < n for k, n in zip(at, step.shape, strict=False))
        if not fits or len(at) != len(step.shape):
            raise refusal("source", f"{name} has shape {step.shape}, and no element {brief(at)}.")
        origin = int(step.origins.reshape(step.shape)[at])
        if not 0 <= origin < step.first:
            return None
        root, place = self.element(origin)
        return root.name, place

    def element(self, number: int) -> tuple[FlowStep, tuple[int, ...]]:
        """The step that has the element of this number, and its index there."""
        everything = [*self.inputs, *self.steps]
        step = everything[bisect(everything, number, key=lambda step: step.first) - 1]
        return step, index_of(number - step.first, step.shape)


@contextmanager
def _silenced() -> Iterator[None]:
    """Only the real run may print or warn."""
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _qualify_shared_names(steps: list[FlowStep]) -> None:
    """Where two functions use one name, the inner one's gets its function's name in front."""
    scopes_using = Counter(name for name, _ in {(step.name, step.scope) for step in steps})
    for step in steps:
        if step.scope and scopes_using[step.name] > 1:
            step.name = f"{step.scope}.{step.name}"


class _Runner:
    """Runs a function on stand-ins for its inputs, each time from the same state."""

    def __init__(self, function: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function, self.arguments = function, (inputs, keywords)
        given = self._by_name(inputs, keywords)
        self.tensors: dict[str, Any] = {}
        for name, argument in given.items():
            self.tensors.update(tensors_in(argument, name))
        _check_inputs(self.tensors)
        self.saved = save_within_limit(function, *given.values())
        self.ranges: dict[str, Range] = dict.fromkeys(self.tensors, "held")
        self.real = Run(function)
        self._record(self.real, 0)  # with every input held, it has the real values

    def _by_name(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        with suppress(TypeError, ValueError):  # they do not fit, or it has no signature
            parameters = signature(getattr(self.function, "forward", self.function))
            return parameters.bind_partial(*inputs).arguments | keywords
        return {"input": inputs[0] if len(inputs) == 1 else inputs, **keywords}

    def _record(self, run: Run, number: int) -> None:
        stand_ins = probe_inputs(list(self.tensors.values()), list(self.ranges.values()), number)
        inputs, keywords = with_tensors(self.arguments, stand_ins)
        try:
            run.record(lambda: self.function(*inputs, **keywords), self._by_name(inputs, keywords))
            run.result = self.saved.unshared(run.result)
        finally:
            self.saved.restore()

    def _probe(self, number: int) -> Run:
        # Random values may never end a loop. This leaves room for any path of a like length.
        run = Run(self.function, most_lines=4 * self.real.lines + 1000)
        with suppress(CannotFollow):
            self._record(run, number)
        return run

    def _likeness(self) -> int:
        """How many of the real run's tensors a probe also has, in the same shape."""

        def shapes(run: Run) -> set[object]:
            return {(key, snapshot.values.shape) for key, snapshot in run.snapshots.items()}

        return len(shapes(self.real) & shapes(self._probe(0)))

    def choose_ranges(self) -> list[str]:
        """Decide how far each input may vary, and return the names of those that may not.

        Floats are data. Integers and masks may be data too, or positions that random values would
        spoil, so each gets the widest range that leaves a probe as like the real run as before.
        """
        arrays = {name: as_array("follow", x) for name, x in self.tensors.items()}
        for name, array in arrays.items():
            if number_format(array).is_float:
                self.ranges[name] = "any"
        for place, (name, array) in enumerate(arrays.items()):
            if self.ranges[name] != "held":
                continue
            if place == 0:  # the main input, which may be token ids
                self._widen(name, ("any", "own"))
            elif array.ndim > 0:  # a lone integer is a size or a position
                self._widen(name, ("any",))
        return [name for name, within in self.ranges.items() if within == "held"]

    def _widen(self, name: str, ranges: Sequence[Range]) -> None:
        when_held = self._likeness()
        for within in ranges:
            self.ranges[name] = within
            if self._likeness() >= when_held:
                return
        self.ranges[name] = "held"

    def compare(self) -> tuple[list[FlowStep], bool]:
        """The steps, and whether other values take another path."""
        real = self.real
        probes: list[Run] = []
        for count in PROBE_COUNTS:
            is_too_costly = count * real.elements > MOST_PROBED or count * real.lines > MOST_LINES
            if probes and is_too_costly:
                break
            probes += map(self._probe, range(len(probes), count))
            on_the_path = self._nearest_in_path(probes)
            used = on_the_path if len(on_the_path) >= FEWEST_ON_THE_PATH else probes
            lineage = Lineage(real, used, self.saved.arrays)
            if len(on_the_path) >= PROBE_COUNTS[0] and not lineage.wants_more:
                break
        branches = any(probe not in on_the_path and not probe.error for probe in probes)
        return lineage.steps, branches

    def _nearest_in_path(self, probes: list[Run]) -> list[Run]:
        """Those that miss the fewest of the real run's tensors."""
        missed = [len(self.real.snapshots.keys() - probe.snapshots.keys()) for probe in probes]
        return [probe for probe, count in zip(probes, missed, strict=True) if count == min(missed)]


def _check_inputs(tensors: dict[str, Any]) -> None:
    if not tensors:
        raise CannotFollow("no input is a tensor", "Pass arrays or tensors: tk.follow(f, x).")
    for name, tensor in tensors.items():
        cpu_memory_of(tensor)  # for its errors
        array = as_array("follow", tensor, name)
        if not holds_numbers(array):
            raise CannotFollow(f"{name} holds {array.dtype}", "Pass numbers.")
        if array.size > MOST_ELEMENTS:
            cause = f"{name} has {array.size:,} elements; the limit is {MOST_ELEMENTS:,}"
            raise CannotFollow(cause)
