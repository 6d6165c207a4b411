"""How far one run is from the original's: in its outputs, and on the way there."""

from typing import NamedTuple

import numpy as np

from tensorglass.explaining.closeness import numbers, relative_error, shared_masks
from tensorglass.models.auditing.subject import Array, Arrays
from tensorglass.models.capture import format_in

SAMPLE = 1024  # values kept of each result: a large model's whole run then takes a few MB


class Top(NamedTuple):
    """In how many of an output's rows the largest value stayed in its place."""

    output: str
    same: int
    rows: int


class Outcome(NamedTuple):
    errors: dict[str, float]  # of each output
    broken: int  # values that are inf or NaN, and were not
    top: Top | None
    counted: tuple[str, ...] = ()  # outputs of integers, whose error is the share that differ

    @property
    def error(self) -> float:
        """The worst output's, so that a large output cannot hide a small one."""
        return np.inf if self.broken else max(self.errors.values(), default=0.0)


def comparable(outputs: Arrays) -> dict[str, Array]:
    """The outputs that are tensors and hold something."""
    return {name: x for name, x in outputs.items() if isinstance(x, np.ndarray) and x.size}


def compare(got: Arrays, expected: Arrays) -> Outcome:
    errors, broken, counted = {}, 0, []
    for name, right in comparable(expected).items():
        ours = got.get(name)
        if ours is None or ours.shape != right.shape:
            errors[name] = np.inf
        elif is_float(right) or right.dtype.kind == "c":
            errors[name] = error_of(ours, right)
            broken += int(np.sum(np.isfinite(numbers(right)) & ~np.isfinite(numbers(ours))))
        else:  # ids and labels are not nearly right
            errors[name] = float(np.mean(ours != right))
            counted.append(name)
    return Outcome(errors, broken, _top(got, expected), tuple(counted))


def is_float(x: object) -> bool:
    return (fmt := format_in(x)) is not None and fmt.is_float


def error_of(got: Array, expected: Array) -> float:
    """Relative RMS. A mask that both hold is left out, or its size would hide all else."""
    got, expected = numbers(got), numbers(expected)
    is_mask = shared_masks(expected, got)
    if is_mask.any() and not is_mask.all():
        got, expected = got[~is_mask], expected[~is_mask]
    return relative_error(got, expected)


def _top(got: Arrays, expected: Arrays) -> Top | None:
    """For the output that is named as logits, or else the first that is shaped like them."""
    rows = {n: x for n, x in comparable(expected).items() if is_float(x) and x.ndim > 1}
    rows = {n: x for n, x in rows.items() if x.shape[-1] > 1}
    named = [name for name in rows if "logit" in name.lower()]
    shaped = [name for name, x in rows.items() if x.ndim <= 3 and "hidden" not in name.lower()]
    for name in (named + shaped)[:1]:
        if name in got and got[name].shape == expected[name].shape:
            ours, right = numbers(got[name]), numbers(expected[name])
            is_same = (ours.argmax(-1) == right.argmax(-1)) & ~np.isnan(ours).any(-1)
            return Top(name, int(is_same.sum()), is_same.size)
    return None


class Trace(dict[str, Array]):
    """A sample of each float result of one run, in order."""

    def see(self, name: str, x: Array) -> None:
        if is_float(x) and x.size:
            # A fixed stride could fall on one channel every time. These are the same in each run.
            is_small = x.size <= SAMPLE
            picks = np.arange(x.size) if is_small else (_SPREAD * x.size).astype(np.intp)
            self[name] = numbers(x.flat[picks])

    def errors(self, original: "Trace") -> dict[str, float]:
        shared = (
            name for name, x in original.items() if name in self and self[name].size == x.size
        )
        return {name: error_of(self[name], original[name]) for name in shared}


_SPREAD = np.sort(np.random.default_rng(0).random(SAMPLE))
