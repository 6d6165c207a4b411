"""Follows a function's elements by running it on random inputs as well as on the real ones.

That needs no knowledge of a library: an element that has some earlier element's value in every
run was moved from there.
"""

import io
import warnings
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from inspect import signature
from typing import Any

import numpy as np

from toolkit.errors import brief, known_names, refusal, whole_number
from toolkit.moves import probes
from toolkit.moves.closeness import row_of
from toolkit.moves.lineage import Lineage
from toolkit.moves.reach import is_followable, tensors_in, with_tensors
from toolkit.moves.recording import MOST_ELEMENTS, MOST_LINES, Run
from toolkit.moves.state import Stopped, stop_if_on_gpu
from toolkit.moves.steps import Step
from toolkit.ops.arrays import as_array

ROUNDS = (8, 24, 72)  # the number of random runs, as long as doubts remain
MOST_BYTES = 1 << 28  # in all runs, past which no round is added
_SMALLER = "Follow one block at a time, on a small input: a batch of 1 and a few tokens or pixels."


class Followed:
    """What `tk.follow` found. `held` names the inputs whose values could not be varied."""

    def __init__(
        self, function: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        if not callable(function):
            mend = "Pass the function itself, and then its inputs: tk.follow(f, x)."
            raise refusal("follow", f"the first argument is {brief(function)}.", mend)
        self._function, self._arguments = function, (inputs, keywords)
        given = _named(function, inputs, keywords)
        named = [pair for key, value in given.items() for pair in tensors_in(value, key)]
        self._tensors = list({id(x): x for _, x in named}.values())
        names = {id(x): name for name, x in reversed(named)}
        try:
            _check(named)
            real = self._run(0, [], None)
        except Stopped as stop:
            cause, mend, *_ = (*stop.args, _SMALLER)
            raise refusal("follow", f"{cause}.", mend) from None
        self._real, self.result, self.error = real, real.result, real.error
        self.failed_at = real.failure[1] if real.failure[0] is real.error else None
        with _quietly():
            ranges, runs = self._ranges(), list[Run]()
            for count in ROUNDS:
                if runs and (count * real.bytes > MOST_BYTES or count * real.lines > MOST_LINES):
                    break
                runs += [self._probe(k, ranges) for k in range(len(runs), count)]
                lineage = Lineage(real, runs)
                if not lineage.wants_more:
                    break
        self.inputs, self.steps = lineage.inputs, lineage.steps
        pairs = zip(self._tensors, ranges, strict=True)
        self.held = [names[id(x)] for x, within in pairs if within == "held"]
        self.branches = any(
            not run.error and real.events.keys() - run.events.keys() for run in runs
        )
        _tell_apart([*self.inputs, *self.steps])
        del self._real, self._function, self._arguments, self._tensors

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
        return step, tuple(map(int, np.unravel_index(number - step.first, step.shape)))

    def _run(self, number: int, ranges: list[probes.Range], real: Run | None) -> Run:
        copies = probes.copies(self._tensors)
        for place, within in enumerate(ranges):
            probes.fill(copies[place][1], within, number, place)
        others = {id(x): copy for x, (copy, _) in zip(self._tensors, copies, strict=True)}
        inputs, keywords = with_tensors(self._arguments, others)
        run = Run(self._function, _named(self._function, inputs, keywords), real)
        return run.of(lambda: self._function(*inputs, **keywords))

    def _probe(self, number: int, ranges: list[probes.Range]) -> Run:
        with suppress(Stopped):
            return self._run(number, ranges, self._real)
        return Run(self._function, {})

    def _ranges(self) -> list[probes.Range]:
        """Integers and masks may be data, or positions and sizes that random values spoil."""
        arrays = [as_array("follow", x) for x in self._tensors]
        ranges: list[probes.Range] = ["any" if row_of(x).is_float else "held" for x in arrays]

        def shapes(run: Run) -> set[tuple[object, ...]]:
            seen = ((key, s) for key, e in run.events.items() for s in e.sightings.values())
            return {(key, s.name, s.shot.values.shape) for key, s in seen}

        def likeness() -> int:
            return len(shapes(self._real) & shapes(self._probe(0, ranges)))

        doubtful = [k for k, x in enumerate(arrays) if ranges[k] == "held" and (x.ndim or not k)]
        best = likeness() if doubtful else 0
        for place in doubtful:
            may_be_ids = place == 0 and arrays[0].dtype.kind in "iu"
            for ranges[place] in ("any", "own", "held") if may_be_ids else ("any", "held"):
                if ranges[place] == "held" or likeness() >= best:
                    break
        return ranges


def _named(function: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    with suppress(TypeError, ValueError):
        parameters = signature(getattr(function, "forward", function))
        return parameters.bind_partial(*inputs).arguments | keywords
    return {"input": inputs[0] if len(inputs) == 1 else inputs, **keywords}


def _check(named: list[tuple[str, Any]]) -> None:
    if not named:
        mend = "Pass NumPy arrays or torch tensors after the function: tk.follow(f, x)."
        raise refusal("follow", "no input is a tensor.", mend)
    size = 0
    for name, tensor in named:
        stop_if_on_gpu(tensor)
        if not is_followable(array := as_array("follow", tensor, name)):
            raise refusal("follow", f"{name} holds {array.dtype}.", "Pass numbers or text.")
        size += array.size
    if size > MOST_ELEMENTS:
        cause = f"the inputs hold {size:,} elements, and the limit is {MOST_ELEMENTS:,}."
        raise refusal("follow", cause, _SMALLER)


@contextmanager
def _quietly() -> Iterator[None]:
    """Only the real run may print or warn."""
    out, err = redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO())
    with out, err, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def _tell_apart(steps: list[Step]) -> None:
    """Where two functions use one name, the inner one's gets its function's name in front."""
    scopes = Counter(name for name, _ in {(step.name, step.scope) for step in steps})
    for step in steps:
        if step.scope and scopes[step.name] > 1:
            step.name = f"{step.scope}.{step.name}"
