"""Tries an answer on an exercise's cases."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tensorglass.course import njit_answers, watchdog
from tensorglass.course.comparing import snapshot
from tensorglass.course.source import Exercise
from tensorglass.cuda_trace.records import Site
from toolkit.errors import ToolkitError
from toolkit.on_demand import imported


class Failure(NamedTuple):
    kind: str
    words: str
    symptom: object = None  # what two wrong answers share if they are wrong in the same way
    line: int | None = None


@dataclass(frozen=True)
class Outcome:
    """`value` is what was returned; for a kernel, it is the arrays afterwards."""

    before: tuple[Any, ...] = ()
    after: tuple[Any, ...] = ()
    value: Any = None
    failure: Failure | None = None
    used: set[str] = field(default_factory=set)  # what it called from libraries
    own: set[str] = field(default_factory=set)  # its own functions
    trace: Any = None  # a CUDA kernel's Findings


def evaluate(code: str, name: str | None = None, **given: object) -> Any:
    """Run a lesson's own code: an expression, or statements that define `name`."""
    scope = {"np": np, "tk": imported("toolkit"), **given}
    if "njit" in code or "cuda" in code:
        scope |= {"cuda": imported("numba.cuda"), "njit": imported("numba").njit}
    if name is None:
        return eval(code.strip(), scope)
    exec(code, scope)
    return scope[name]


def outcomes(exercise: Exercise, answer: Any) -> Iterator[Outcome]:
    """One for each case, as they are asked for. An @njit function runs as Python."""
    if exercise.kind == "predict":
        yield Outcome(value=snapshot(answer))
        return
    for case in evaluate(exercise.cases):
        if exercise.is_cuda:
            yield _traced(answer, case)
        elif exercise.is_kernel:
            yield _in_place(
                _called(njit_answers.as_python(answer), njit_answers.like_compiled(case))
            )
        else:
            yield _called(answer, case)


def compiled_outcomes(exercise: Exercise, answer: Any) -> list[Outcome]:
    cases = evaluate(exercise.cases)
    try:
        function = njit_answers.as_compiled(answer, cases)
    except Exception as error:  # the compiler has many ways to say no
        site = imported("tensorglass.cuda_trace.compile_errors").site_of(error, answer.py_func)
        words = (
            f"Numba cannot compile {site}. Compiled code can use numbers, arrays, most of NumPy "
            "and other @njit functions, and each variable must keep one type."
        )
        failure = Failure("does not compile", words, site, site.line)
        return [Outcome(snapshot(case), case, failure=failure) for case in cases]
    found: list[Outcome] = []
    for case in cases:
        found.append(_in_place(_called(function, case)))
        if found[-1].failure:
            break
    return found


def _in_place(outcome: Outcome) -> Outcome:
    arrays = tuple(np.asarray(x) for x in outcome.after if isinstance(x, np.ndarray))
    return replace(outcome, value=arrays)


def _called(function: Callable[..., object], case: Any) -> Outcome:
    outcome, watched = Outcome(snapshot(tuple(case)), tuple(case)), watchdog.Watchdog(function)
    try:
        with np.errstate(all="ignore"):
            value = snapshot(watched(*case), copy=False)
        return replace(outcome, value=value, used=watched.library_names(), own=watched.own_names())
    except (Exception, SystemExit, watchdog.Endless) as error:
        return replace(outcome, failure=_raised(error, watched.site_of(error)))


def _raised(error: BaseException, site: Site | None) -> Failure:
    where, line = (f" at {site}", site.line) if site else ("", None)
    if isinstance(error, watchdog.Endless):
        words = f"It was stopped{where}: its loop seems endless. Does each turn move it on?"
        if not site:
            words += " Restart Python's kernel, for compiled code runs on."
        return Failure("endless loop", words, line=line)
    words = f"It raised {type(error).__name__}{where}"
    if text := textwrap.shorten(str(error).strip().partition("\n")[0], 300, placeholder=" …"):
        words += f": {text}"
    return Failure("error", words, type(error), line)


def _traced(kernel: object, case: tuple[Any, ...]) -> Outcome:
    outcome = Outcome(snapshot(case), case)
    try:
        found = imported("tensorglass.cuda_trace.findings").run_traced(kernel, *case[:2], case[2:])
    except ToolkitError as error:
        words = f"It cannot be launched: {error.cause}"
        return replace(outcome, failure=Failure("error", words, words))
    outcome = replace(_in_place(outcome), used=found.log.used, trace=found)
    if not found.faults:
        return outcome
    first = found.faults[0]
    symptom = {(fault.kind, fault.elements, fault.outside) for fault in found.faults}
    if (stop := found.log.stop) and stop.kind == "does not compile":
        symptom = {stop.words}  # the reason, without the line
    return replace(outcome, failure=Failure(first.kind, first.message, symptom, first.line))
