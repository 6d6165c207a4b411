"""Decides whether an answer is right in each case, and which known mistake it behaves like."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from tensorglass.course.comparing import difference, is_unchanged
from tensorglass.course.njit_answers import is_njit
from tensorglass.course.outcomes import Failure, Outcome, compiled_outcomes, outcomes
from tensorglass.course.source import Exercise, evaluate
from toolkit.on_demand import imported


class Trial(NamedTuple):
    """One case: what the answer did, what the solution did, and what is wrong, if anything."""

    got: Outcome
    want: Outcome
    failure: Failure | None


@lru_cache(256)
def defined(code: str, name: str) -> Any:
    """A solution or a mistake. It is kept, so that a kernel is compiled only once."""
    return evaluate(code, name)


@lru_cache(16)
def key_to(task: Exercise) -> "AnswerKey":
    return AnswerKey(task)


class AnswerKey:
    """What the solution does in each case. Answers are measured against it."""

    def __init__(self, task: Exercise) -> None:
        solution = defined(task.solved, task.name)
        self.task, self.wanted = task, list(outcomes(task, solution))
        self.names = ["grid", "block"] if task.is_cuda else []
        if task.kind != "predict":
            self.names += signature(getattr(solution, "py_func", solution)).parameters
        # Over all the cases: in one alone, an output's rubbish may happen to be its result.
        self._outputs = {name for want in self.wanted for name in self._changed(want)}

    def arguments(self, outcome: Outcome) -> dict[str, Any]:
        return dict(zip(self.names, outcome.before, strict=False))

    def filled_arrays(self, outcome: Outcome) -> list[str]:
        """The names of the arrays in a kernel's `value`."""
        given = self.arguments(outcome) if self.task.is_kernel else {}
        return [name for name, x in given.items() if isinstance(x, np.ndarray)]

    def trials(self, answer: Any) -> Iterator[Trial]:
        """One for each case, as they are asked for."""
        trials = self._measured(outcomes(self.task, answer))
        if self.task.is_kernel and not self.task.is_cuda:
            return iter(self._when_compiled(answer, list(trials)))
        return trials

    def _measured(self, found: Iterable[Outcome]) -> Iterator[Trial]:
        for got, want in zip(found, self.wanted, strict=False):
            yield Trial(got, want, got.failure or self._failure(got, want))
            if got.failure and got.failure.kind in ("endless loop", "does not compile"):
                return

    def _when_compiled(self, answer: Any, as_python: list[Trial]) -> list[Trial]:
        """Compiled code has the last word, unless Python found it unsafe to run."""
        failures = [trial.failure for trial in as_python if trial.failure]
        if any(f.kind == "endless loop" or f.symptom is IndexError for f in failures):
            return as_python
        if is_njit(answer):
            compiled = list(self._measured(compiled_outcomes(self.task, answer)))
            last = compiled[-1].got.failure
            python_raised = any(failure.kind == "error" for failure in failures)
            if last and failures and (python_raised or last.kind == "error"):
                return as_python  # both failed, and Python can say more: a line, or the values
            return compiled
        if failures or imported("numba").config.DISABLE_JIT:
            return as_python
        words = "The results are right, but keep @njit so that it is compiled."
        return [as_python[-1]._replace(failure=Failure("method", words, words))]

    def _changed(self, outcome: Outcome) -> list[str]:
        each = zip(self.names, outcome.before, outcome.after, strict=False)
        return [name for name, before, after in each if not is_unchanged(before, after)]

    def _failure(self, got: Outcome, want: Outcome) -> Failure | None:
        if got.trace and got.trace.unwritten > want.trace.unwritten:
            skipped = [note for note in got.trace.notes if note.kind == "never written"]
            return Failure("never written", " ".join(skipped), {note.elements for note in skipped})
        for name in self._changed(got):
            if name not in self._outputs:
                words = f"It changed its input {name}, which the caller still needs."
                return Failure("changed input", words, name)
        if found := difference(got.value, want.value, self.filled_arrays(want)):
            return Failure("wrong value", found.words)
        words = self._unmet_requirement(got, want) or _idle_threads(got, want)
        return Failure("method", words, words) if words else None

    def _unmet_requirement(self, got: Outcome, want: Outcome) -> str:
        used = got.used | (got.own & want.own)  # a lesson may give a helper, and ask for its use
        scope = {"got": got.value, "args": got.after, "trace": got.trace, "used": used}
        for condition, words in self.task.require:
            with suppress(Exception):  # what cannot be shown to hold earns no tick
                if evaluate(condition, **scope):
                    continue
            return words
        return ""

    def named_mistake(self, trials: list[Trial]) -> str:
        """The message of the known mistake that behaves most like the answer, or ""."""
        only_method = all(trial.failure.kind == "method" for trial in trials if trial.failure)
        best, best_likeness = "", 0.5  # it must fail just as the answer does more often than not
        for code, message in self.task.wrong_answers:
            theirs = self._measured(outcomes(self.task, defined(code, self.task.name)))
            likeness = _likeness(trials, theirs, only_method)
            if likeness == 1:
                return message
            if likeness > best_likeness:
                best, best_likeness = message, likeness
        return best


def _likeness(ours: list[Trial], theirs: Iterable[Trial], by_method: bool) -> float:
    """The share of the failing cases in which two answers fail in the very same way.

    It is 0 if a case tells them apart: one passes where the other fails, or they give different
    wrong values. An error does not, since two spellings of one mistake may raise different ones.
    """
    alike = failing = 0
    for a, b in zip(ours, theirs, strict=False):
        one, other = _counted_failure(a, by_method), _counted_failure(b, by_method)
        if one is None and other is None:
            continue
        if one is None or other is None:
            return 0
        failing += 1
        if one.kind == other.kind == "wrong value":
            is_alike = not difference(a.got.value, b.got.value)
        else:
            is_alike = (one.kind, one.symptom) == (other.kind, other.symptom)
        if is_alike:
            alike += 1
        elif "error" not in (one.kind, other.kind):
            return 0
    return alike / failing if failing else 0


def _counted_failure(trial: Trial, by_method: bool) -> Failure | None:
    """A method counts only if it is all that is wrong: a mistake may be made in any style."""
    if trial.failure and trial.failure.kind == "method" and not by_method:
        return None
    return trial.failure


def _idle_threads(got: Outcome, want: Outcome) -> str:
    """A kernel in which under half as many threads work as in the solution is not parallel."""
    for kind in ("write", "read") if got.trace else ():
        count = got.trace.workers(kind)
        if 0 < 2 * count < want.trace.workers(kind):
            launched = got.trace.blocks * got.trace.block_size
            return (
                f"The values are right, but only {count} of the {launched} threads "
                f"{kind + 's' if count == 1 else kind} anything. Share the work out among them."
            )
    return ""
