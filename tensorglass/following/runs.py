"""Follows a function's elements by running it on random inputs as well as on the real ones."""

import io
import warnings
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from inspect import signature
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import number_format
from tensorglass.following.limits import Stopped, cpu_memory_of, save_within_limit
from tensorglass.following.lineage import Lineage, Step
from tensorglass.following.probes import Range, stand_ins
from tensorglass.following.recording import MOST_ELEMENTS, MOST_LINES, Run, holds_numbers
from tensorglass.nesting import tensors_in, with_tensors
from toolkit.errors import brief, known_names, refusal, whole_number
from toolkit.ops.arrays import as_array, index_of

ROUNDS = (8, 24, 72)  # the number of random runs, as long as doubts remain
MOST_NOTED = 1 << 25  # elements in all runs, past which no round is added
_SMALLER = "Follow one block at a time, on a small input: a batch of 1 and a few tokens or pixels."


class Followed:
    """What `tk.follow` found. `held` names the inputs whose values could not be varied."""

    def __init__(
        self, function: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        if not callable(function):
            mend = "Pass the function itself, and then its inputs: tk.follow(f, x)."
            raise refusal("follow", f"the first argument is {brief(function)}.", mend)
        try:
            runner = _Runner(function, inputs, keywords)
        except Stopped as stop:
            cause, mend, *_ = (*stop.args, _SMALLER)
            raise refusal("follow", f"{cause}.", mend) from None
        real = runner.real
        self.result, self.error = real.result, real.error
        self.failed_at = real.failed_at.get(real.error)
        out, err = redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO())
        with out, err, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            self.held = runner.choose_ranges()
            steps, self.branches = runner.compare()
        self.inputs, self.steps = steps[: len(real.notes[0])], steps[len(real.notes[0]) :]
        # Where two functions use one name, the inner one's gets its function's name in front.
        scopes = Counter(name for name, _ in {(step.name, step.scope) for step in steps})
        for step in steps:
            if step.scope and scopes[step.name] > 1:
                step.name = f"{step.scope}.{step.name}"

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

    def element(self, number: int) -> tuple[Step, tuple[int, ...]]:
        everything = [*self.inputs, *self.steps]
        step = everything[bisect(everything, number, key=lambda step: step.first) - 1]
        return step, index_of(number - step.first, step.shape)


class _Runner:
    """Runs a function on stand-ins for its inputs, each time from the same state."""

    def __init__(self, function: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function, self.arguments = function, (inputs, keywords)
        given = self._named(inputs, keywords)
        self.tensors = dict(pair for key, x in given.items() for pair in tensors_in(x, key))
        if not self.tensors:
            raise Stopped("no input is a tensor", "Pass arrays or tensors: tk.follow(f, x).")
        for name, tensor in self.tensors.items():
            cpu_memory_of(tensor)
            if not holds_numbers(array := as_array("follow", tensor, name)):
                raise Stopped(f"{name} holds {array.dtype}", "Pass numbers.")
            if array.size > MOST_ELEMENTS:
                raise Stopped(f"{name} has {array.size:,} elements; the limit is {MOST_ELEMENTS:,}")
        self.saved = save_within_limit(function, *given.values())
        self.ranges: dict[str, Range] = dict.fromkeys(self.tensors, "held")
        self.real = self._run(Run(function), 0)

    def _named(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        with suppress(TypeError, ValueError):
            parameters = signature(getattr(self.function, "forward", self.function))
            return parameters.bind_partial(*inputs).arguments | keywords
        return {"input": inputs[0] if len(inputs) == 1 else inputs, **keywords}

    def _run(self, run: Run, number: int) -> Run:
        others = stand_ins([*self.tensors.values()], [*self.ranges.values()], number)
        inputs, keywords = with_tensors(self.arguments, others)
        try:
            run.of(lambda: self.function(*inputs, **keywords), self._named(inputs, keywords))
            run.result = self.saved.unshared(run.result)
        finally:
            self.saved.restore()
        return run

    def _probe(self, number: int) -> Run:
        run = Run(self.function, 4 * self.real.lines + 1000)  # random values may never end a loop
        with suppress(Stopped):
            self._run(run, number)
        return run

    def choose_ranges(self) -> list[str]:
        """Integers and masks may be data, or positions that random values spoil: those are held."""

        def shapes(run: Run) -> set[object]:
            return {(key, shot.values.shape) for key, shot in run.shots.items()}

        def likeness() -> int:
            return len(shapes(self.real) & shapes(self._probe(0)))

        arrays = {name: as_array("follow", x) for name, x in self.tensors.items()}
        self.ranges |= {name: "any" for name, x in arrays.items() if number_format(x).is_float}
        for place, (name, array) in enumerate(arrays.items()):
            if self.ranges[name] == "held" and (array.ndim or not place):
                best = likeness()
                for self.ranges[name] in ("any", "held") if place else ("any", "own", "held"):
                    if self.ranges[name] == "held" or likeness() >= best:
                        break
        return [name for name, within in self.ranges.items() if within == "held"]

    def compare(self) -> tuple[list[Step], bool]:
        """The steps, and whether other values take another path."""
        real, runs = self.real, list[Run]()
        for count in ROUNDS:
            if runs and (count * real.elements > MOST_NOTED or count * real.lines > MOST_LINES):
                break
            runs += map(self._probe, range(len(runs), count))
            missed = [len(real.shots.keys() - run.shots.keys()) for run in runs]
            along = [run for run, n in zip(runs, missed, strict=True) if n == min(missed)]
            lineage = Lineage(real, along if len(along) >= 6 else runs, self.saved.arrays)
            if len(along) >= ROUNDS[0] and not lineage.wants_more:
                break
        return lineage.steps, any(run not in along and not run.error for run in runs)
