"""Judges one answer to one exercise, and names the mistake."""

import dis
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from inspect import signature
from types import CodeType
from typing import Any

import numpy as np

from tensorglass.course.answers import expected_and_got
from tensorglass.course.comparing import arrays_in, described, difference, is_unchanged
from tensorglass.course.outcomes import Failure, Outcome, compiled_outcomes, evaluate, outcomes
from tensorglass.course.source import Exercise
from tensorglass.explaining.explanation import Explanation, explain
from tensorglass.scene.picture import Picture
from toolkit.errors import ToolkitError
from toolkit.on_demand import imported

_DOING_NOTHING = {"RESUME", "NOP", "LOAD_CONST", "POP_TOP", "RETURN_CONST", "RETURN_VALUE"}


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the answer is right. `help` holds the hints that were asked for.

    `kind` is "right", "unanswered", "not a function", "wrong value", "changed input", "method",
    "error", "endless loop", "does not compile", or the kind of a trace's fault. `mistake` is the
    message of the exercise's own mistake that the answer behaves like, if there is one.
    """

    passed: bool
    message: str
    picture: Picture | None = None
    help: str = ""
    kind: str = "right"
    mistake: str = ""
    line: int | None = None
    explanation: Explanation | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{self.message}\n\n{self.help}".strip()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        print(self, flush=True)
        if self.picture:
            display(self.picture)


@lru_cache(256)
def _defined(code: str, name: str) -> Any:
    """A solution or a mistake. It is kept, so that a kernel is compiled only once."""
    return evaluate(code, name)


class _Key:
    """What the solution does in each case, against which answers are measured."""

    def __init__(self, task: Exercise) -> None:
        solution = _defined(task.solved, task.name)
        self.task, self.wanted = task, list(outcomes(task, solution))
        self.names = ["grid", "block"] if task.is_cuda else []
        if task.kind != "predict":
            self.names += signature(getattr(solution, "py_func", solution)).parameters

    def failure(self, got: Outcome, want: Outcome) -> Failure | None:
        if got.failure:
            return got.failure
        if got.trace and got.trace.unwritten > want.trace.unwritten:
            skipped = [note for note in got.trace.notes if note.kind == "never written"]
            return Failure("never written", " ".join(skipped), {note.elements for note in skipped})
        for k, name in enumerate(self.names[: len(got.before)]):
            is_input = is_unchanged(want.before[k], want.after[k])
            if is_input and not is_unchanged(got.before[k], got.after[k]):
                words = f"It changed its input {name}, which the caller still needs."
                return Failure("changed input", words, name)
        given = zip(self.names, want.before, strict=False)
        arrays = [name for name, x in given if self.task.is_kernel and isinstance(x, np.ndarray)]
        if found := difference(got.value, want.value, arrays):
            return Failure("wrong value", found.words)
        words = self._unmet(got, want) or (got.trace and _idle_threads(got, want))
        return Failure("method", words, words) if words else None

    def _unmet(self, got: Outcome, want: Outcome) -> str:
        used = got.used | (got.own & want.own)  # a lesson may give a helper, and ask for its use
        scope = {"got": got.value, "args": got.after, "trace": got.trace, "used": used}
        for condition, words in self.task.require:
            with suppress(Exception):  # what cannot be shown to hold earns no tick
                if evaluate(condition, **scope):
                    continue
            return words
        return ""

    def failures(self, got: Iterable[Outcome]) -> list[tuple[Outcome, Failure | None]]:
        found = []
        for outcome, want in zip(got, self.wanted, strict=False):
            found.append((outcome, self.failure(outcome, want)))
            if outcome.failure and outcome.failure.kind in ("endless loop", "does not compile"):
                break
        return found

    def named_mistake(self, found: list[tuple[Outcome, Failure | None]]) -> str:
        """The first that is right where the answer is right, and wrong alike everywhere else."""
        only_method = all(failure.kind == "method" for _, failure in found if failure)
        for code, message in self.task.wrong_answers:
            theirs = outcomes(self.task, _defined(code, self.task.name))
            if all(
                _are_alike(got, failure, other, self.failure(other, want), only_method)
                for (got, failure), other, want in zip(found, theirs, self.wanted, strict=False)
            ):
                return message
        return ""


def _are_alike(
    a: Outcome, one: Failure | None, b: Outcome, other: Failure | None, by_method: bool
) -> bool:
    one, other = (f if f and (by_method or f.kind != "method") else None for f in (one, other))
    if not one or not other:
        return one is other
    if one.kind == other.kind == "wrong value":
        return not difference(a.value, b.value)
    return (one.kind, one.symptom) == (other.kind, other.symptom)


def _idle_threads(got: Outcome, want: Outcome) -> str:
    for kind in ("write", "read"):
        if 0 < 2 * (count := got.trace.workers(kind)) < want.trace.workers(kind):
            launched = got.trace.blocks * got.trace.block_size
            return (
                f"The values are right, but only {count} of the {launched} threads "
                f"{kind + 's' if count == 1 else kind} anything. Share the work out among them."
            )
    return ""


def judge(task: Exercise, answer: Any) -> Verdict:
    """Try `answer`, a prediction or a function, on each of the exercise's cases."""
    if _is_blank(answer):
        return Verdict(False, "Not answered yet.", kind="unanswered")
    if task.kind != "predict" and not callable(answer):
        message = f"✗ Pass the function itself, {task.name}, without calling it."
        return Verdict(False, message, kind="not a function")
    key = _Key(task)
    found = key.failures(outcomes(task, answer))
    if task.is_kernel and not task.is_cuda:
        found = _when_compiled(key, answer, found)
    wrong = [
        (got, failure, want)
        for (got, failure), want in zip(found, key.wanted, strict=False)
        if failure
    ]
    if not wrong:
        tried = "" if task.kind == "predict" else f" It passed all {len(found)} cases."
        return Verdict(True, f"✓ Right.{tried}")
    got, failure, want = min(wrong, key=lambda case: case[1].kind == "method")
    if task.kind == "predict":  # no picture, which would give the answer away
        mistake = key.named_mistake(found)
        words = mistake or "Not that. Work it through once more, or take a hint."
        if isinstance(answer, str) != isinstance(want.value, str):
            words = "Give numbers, not text." if isinstance(answer, str) else "Give it in quotes."
        return Verdict(False, f"✗ {words}", kind=failure.kind, mistake=mistake)
    if task.kind == "mend" and _steps(answer) == _steps(_defined(task.starter, task.name)):
        verdict = _wrong(key, got, failure, want, "The bug is still there", "", may_explain=False)
        return replace(verdict, kind="unanswered")
    mistake = key.named_mistake(found)
    return _wrong(key, got, failure, want, "Not yet", mistake, may_explain=not mistake)


def _when_compiled(
    key: _Key, answer: Any, as_python: list[tuple[Outcome, Failure | None]]
) -> list[tuple[Outcome, Failure | None]]:
    """Compiled code has the last word, unless Python found it unsafe to run."""
    failures = [failure for _, failure in as_python if failure]
    if any(f.kind == "endless loop" or f.symptom is IndexError for f in failures):
        return as_python
    if type(answer).__name__ == "CPUDispatcher":
        found = key.failures(compiled_outcomes(key.task, answer))
        has_failed_too = any(got.failure for got, _ in found)
        return as_python if has_failed_too and any(f.kind == "error" for f in failures) else found
    if failures or imported("numba").config.DISABLE_JIT:
        return as_python
    words = "The results are right, but keep @njit so that it is compiled."
    return [(as_python[0][0], Failure("method", words, words))]


def _wrong(
    key: _Key,
    got: Outcome,
    failure: Failure,
    want: Outcome,
    title: str,
    mistake: str,
    may_explain: bool,
) -> Verdict:
    given = dict(zip(key.names, got.before, strict=False))
    case = ", ".join(f"{name} = {described(x)}" for name, x in given.items())
    lines = [f"✗ {title}. {mistake}".strip(), f"Tried with {case}." if case else "", failure.words]
    explanation = picture = None
    if failure.kind == "wrong value":
        found = difference(got.value, want.value)
        if may_explain and found and found.arrays:
            with suppress(ToolkitError):  # such as an array of objects
                explanation = explain(*found.arrays)
        if explanation and explanation.kind not in (None, "same"):
            lines.append(f"In your result, {explanation.what}.")
        if expected := arrays_in(want.value):
            inputs = [] if key.task.is_kernel else arrays_in(got.before)
            filled = [name for name, x in given.items() if isinstance(x, np.ndarray)]
            sides = expected, arrays_in(got.value)
            picture = expected_and_got(
                failure.words, inputs, *sides, labels=filled if key.task.is_kernel else ()
            )
        if key.task.is_kernel and is_unchanged(arrays_in(got.before), arrays_in(got.value)):
            lines.append(
                "Nothing was written. `out = ...` makes a new array: write `out[i] = ...`."
            )
    elif failure.kind == "changed input":
        place = key.names.index(str(failure.symptom))
        if before := arrays_in(got.before[place]):
            after = arrays_in(got.after[place])
            picture = expected_and_got(failure.words, [], before, after, ("before", "after"))
    elif got.trace and got.trace.log.accesses:
        drawing = imported("tensorglass.cuda_trace.drawing").launch_drawing(got.trace)
        picture = Picture("What your kernel did", drawing, f"Tried with {case}.")
    message = "\n".join(filter(None, lines))
    return Verdict(False, message, picture, "", failure.kind, mistake, failure.line, explanation)


def _steps(answer: object) -> list[tuple[str, object]]:
    code = getattr(getattr(answer, "py_func", answer), "__code__", answer)
    steps = dis.get_instructions(code) if isinstance(code, CodeType) else ()
    return [(s.opname, _steps(s.argval) or repr(s.argval)) for s in steps]


def _is_blank(answer: object) -> bool:
    steps = _steps(answer)
    is_empty = all(op in _DOING_NOTHING and value in ("0", "None") for op, value in steps)
    return answer is ... or answer is None or (bool(steps) and is_empty)
