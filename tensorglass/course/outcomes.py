"""Tries an answer on an exercise's cases."""

import io
import textwrap
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tensorglass.course import njit_answers, watchdog
from tensorglass.course.cases import Case, cases_of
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
    advice: str = ""  # the fix that an error of Tensorglass's own suggests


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
    printed: str = ""  # kept back, or a print in an answer would show once for each case


def outcomes(exercise: Exercise, answer: Any) -> Iterator[Outcome]:
    """One for each case, as they are asked for. An @njit function runs as Python."""
    if exercise.kind == "predict":
        yield Outcome(value=snapshot(answer))
        return
    for case in cases_of(exercise):
        if exercise.is_cuda:
            yield _traced(answer, case)
        elif exercise.is_kernel:
            yield _in_place(
                _called(njit_answers.as_python(answer), njit_answers.like_compiled(case))
            )
        else:
            yield _called(answer, case)


def compiled_outcomes(exercise: Exercise, answer: Any) -> list[Outcome]:
    """Those of an @njit function as machine code, as far as its first error."""
    cases = list(cases_of(exercise))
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
        with np.errstate(all="ignore"), redirect_stdout(printed := io.StringIO()):
            value = snapshot(watched(*case), copy=False)
    except (Exception, SystemExit, watchdog.Endless) as error:
        outcome = replace(outcome, failure=_raised(error, watched.site_of(error)))
    else:
        used, own = watched.library_names(), watched.own_names()
        outcome = replace(outcome, value=value, used=used, own=own)
    return replace(outcome, printed=printed.getvalue())


def _raised(error: BaseException, site: Site | None) -> Failure:
    where, line = (f" at {site}", site.line) if site else ("", None)
    if isinstance(error, watchdog.Endless):
        words = f"It was stopped{where}: its loop seems endless. Does each turn move it on?"
        if not site:
            words += " Restart Python's kernel, for compiled code runs on."
        return Failure("endless loop", words, line=line)
    words = f"It raised {type(error).__name__}{where}"
    if isinstance(error, ToolkitError) and error.call:
        words += f": {error.call}: {error.cause}"
        return Failure("error", words, (error.call, error.cause), line, error.mend)
    if text := textwrap.shorten(str(error).strip().partition("\n")[0], 300, placeholder=" …"):
        words += f": {text}"
    return Failure("error", words, type(error), line)


def _traced(kernel: object, case: Case) -> Outcome:
    run_traced = imported("tensorglass.cuda_trace.findings").run_traced
    outcome = Outcome(snapshot(case), case)
    try:
        with redirect_stdout(printed := io.StringIO()):
            found = run_traced(kernel, *case[:2], case[2:])
    except ToolkitError as error:
        words = f"It cannot be launched: {error.cause}"
        return replace(outcome, failure=Failure("error", words, words))
    outcome = replace(
        _in_place(outcome), used=found.log.used, trace=found, printed=printed.getvalue()
    )
    if not found.faults:
        return outcome
    first = found.faults[0]
    symptom = {(fault.kind, fault.elements, fault.outside) for fault in found.faults}
    if (stop := found.log.stop) and stop.kind == "does not compile":
        symptom = {stop.words}  # the reason, without the line
    return replace(outcome, failure=Failure(first.kind, first.message, symptom, first.line))
