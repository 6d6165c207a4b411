"""Tries an answer on an exercise's cases, and says how two outcomes differ."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.course.source import Exercise
from toolkit.errors import brief, counted
from toolkit.moves.closeness import differences
from toolkit.on_demand import imported


@dataclass(frozen=True)
class Outcome:
    """`value` is what was returned; for a kernel, it is the arrays afterwards."""

    arguments: tuple[Any, ...]
    value: Any = None
    complaint: str = ""
    symptom: Any = None  # what two wrong answers share if they are wrong in the same way
    trace: Any = None

    def resembles(self, other: "Outcome") -> bool:
        if self.symptom or other.symptom:
            return self.symptom == other.symptom
        return not difference(self.value, other.value)


def evaluate(code: str, name: str | None = None, **given: Any) -> Any:
    """Run a lesson's own code: an expression, or statements that define `name`."""
    scope = {"np": np, "tk": imported("toolkit"), **given}
    if "njit" in code or "cuda" in code:
        scope |= imported("toolkit.tracing.simulator").LEARNERS_NAMES
    if name is None:
        return eval(code.strip(), scope)
    exec(code, scope)
    return scope[name]


def outcomes(exercise: Exercise, answer: Any, *, compiled: bool = False) -> list[Outcome]:
    """A jitted function runs as plain Python unless `compiled`, so a bad index cannot crash."""
    if exercise.kind == "predict":
        return [Outcome((), answer)]
    function = answer if compiled or exercise.is_cuda else getattr(answer, "py_func", answer)
    return [_try(exercise, function, case) for case in evaluate(exercise.cases)]


def _try(exercise: Exercise, function: Any, case: tuple[Any, ...]) -> Outcome:
    before = tuple(copy.deepcopy(x) if isinstance(x, np.ndarray | list) else x for x in case)
    trace = None
    try:
        with np.errstate(all="ignore"):
            if exercise.is_cuda:
                trace = imported("toolkit").trace(function, *case)
            value = None if trace else function(*case)
    except Exception as error:
        words = " ".join(str(error).split())[:300]
        return Outcome(before, None, f"It raised {type(error).__name__}: {words}", type(error))
    if trace and trace.faults:
        symptom = {(fault.kind, fault.elements) for fault in trace.faults}
        return Outcome(before, None, trace.faults[0].message, symptom, trace)
    if exercise.is_kernel:
        value = tuple(x for x in case if isinstance(x, np.ndarray))
    for condition, message in exercise.require:
        try:
            holds = evaluate(condition, got=value, args=case, trace=trace)
        except Exception:  # the value is wrong in a plainer way, which `difference` will name
            continue
        if not holds:
            return Outcome(before, value, message, message, trace)
    return Outcome(before, value, trace=trace)


def arrays_in(value: Any) -> list[np.ndarray]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        return [array for item in value for array in arrays_in(item)]
    return [np.asarray(value)]


def difference(got: Any, want: Any, names: Sequence[str] = ()) -> str:
    """In words; or nothing, if they are the same. A list may stand for a tuple."""
    if got is None and want is not None:
        return "It gave None. Is a return missing?"
    if isinstance(want, Mapping):
        if not hasattr(got, "keys") or set(got.keys()) != set(want):
            return f"Expected a dict with the keys {brief(list(want))}."
        return difference([got[key] for key in want], list(want.values()))
    if isinstance(want, list | tuple):
        return _sequence_difference(got, want, names)
    if not isinstance(want, np.ndarray):
        is_same = (np.isscalar(got) or getattr(got, "ndim", 1) == 0) and (
            got == want or (got != got and want != want)
        )
        return "" if is_same else f"Expected {brief(want)} but got {brief(got)}."
    if not isinstance(got, np.ndarray | np.generic):
        return f"Expected an array but got a {type(got).__name__}."
    if got.shape != want.shape:
        cause = " Is it the wrong axis?" * (got.ndim == want.ndim > 1 and got.size == want.size)
        return f"Expected shape {want.shape} but got {got.shape}.{cause}"
    if got.dtype != want.dtype and not (got.dtype.kind in "UO" and want.dtype.kind in "UO"):
        return f"Expected dtype {want.dtype} but got {got.dtype}."
    wrong = differences(np.asarray(got), want)
    if want.dtype.kind == "f" and want.itemsize >= 4:
        wrong &= ~np.isclose(got, want, rtol=1e-5, atol=0)
    if not wrong.any():
        return ""
    is_shuffle = want.dtype.kind in "iuf" and np.array_equal(
        np.sort(got, None), np.sort(want, None)
    )
    return (
        "The right values are in the wrong places."
        if is_shuffle
        else f"Wrong values: {wrong.sum()} of {want.size}."
    )


def _sequence_difference(got: Any, want: Any, names: Sequence[str]) -> str:
    if not isinstance(got, list | tuple) and not (
        getattr(got, "ndim", 0) == 1 and all(map(np.isscalar, want))
    ):
        return f"Expected a tuple or list of {len(want)}, but got a {type(got).__name__}."
    if len(got) != len(want):
        return f"Expected {counted(len(want), 'item')} but got {len(got)}."
    found = [(k, words) for k, words in enumerate(map(difference, got, want)) if words]
    if found and all(any(not difference(item, want[k]) for item in got) for k, _ in found):
        return "The right items are in the wrong order."
    if not found:
        return ""
    k, words = found[0]
    return f"In {names[k] if names else f'item {k}'}: {words}"
