"""Judges one answer to one exercise, and puts what went wrong into words and a picture."""

import dis
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

from tensorglass.course.answer_key import AnswerKey, Trial, defined, key_to
from tensorglass.course.comparing import (
    MOST_SPELLED,
    arrays_in,
    described,
    difference,
    is_unchanged,
)
from tensorglass.course.outcomes import Failure
from tensorglass.course.source import Exercise
from tensorglass.course.verdict_picture import expected_and_got, given_alone
from tensorglass.explaining.explanation import Explanation, explain
from tensorglass.scene.picture import Picture
from toolkit.errors import ToolkitError, counted
from toolkit.on_demand import imported

FEWEST_TELLING = 4  # elements: in fewer, one mistake looks like any other
# Enough failed cases, or traced threads in them, to tell one mistake from another. More would only
# keep the learner waiting.
ENOUGH_FAILURES, ENOUGH_THREADS = 8, 128
MOST_PRINTED_LINES = 12
_URGENCY = {"endless loop": 0, "method": 2}  # which failure to show first; the other kinds have 1
_NOTHING_WRITTEN = "Nothing was written. `out = ...` makes a new array: write `out[i] = ...`."
_DOING_NOTHING = {"RESUME", "NOP", "LOAD_CONST", "POP_TOP", "RETURN_CONST", "RETURN_VALUE"}


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the answer is right. `help` holds the hints that were asked for.

    `kind` is "right", "unanswered", "not a function", "wrong value", "changed input", "method",
    "error", "endless loop", "does not compile", or the kind of a trace's fault. `mistake` is the
    message of the exercise's own mistake that the answer behaves like, if there is one. `case`
    holds the arguments on which it failed, to try it on by hand.
    """

    passed: bool
    message: str
    picture: Picture | None = None
    help: str = ""
    kind: str = "right"
    mistake: str = ""
    line: int | None = None
    explanation: Explanation | None = None
    case: tuple[Any, ...] | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{self.message}\n\n{self.help}".strip()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        print(self, flush=True)
        if self.picture:
            display(self.picture)


def judge(task: Exercise, answer: Any) -> Verdict:
    """Try `answer`, a prediction or a function, on each of the exercise's cases."""
    if _is_blank(answer):
        return Verdict(False, "Not answered yet.", kind="unanswered")
    if task.kind == "predict":
        return _judge_prediction(key_to(task), answer)
    if not callable(answer):
        message = f"✗ Pass the function itself, {task.name}, without calling it."
        return Verdict(False, message, kind="not a function")
    key = key_to(task)
    trials = _until_clear(task, key.trials(answer))
    failed = [trial for trial in trials if trial.failure]
    if not failed:
        return _right(key, trials)
    starter = defined(task.starter, task.name) if task.kind == "mend" else None
    if starter and _instructions(answer) == _instructions(starter):
        verdict = _wrong(key, failed, "The bug is still there.", may_explain=False)
        return replace(verdict, kind="unanswered")
    mistake = key.named_mistake(trials)
    verdict = _wrong(key, failed, f"Not yet. {mistake}".strip(), may_explain=not mistake)
    return replace(verdict, mistake=mistake)


def _until_clear(task: Exercise, trials: Iterator[Trial]) -> list[Trial]:
    """All of a right answer's trials, and as many of a wrong one's as it takes to describe it."""
    taken, failures, threads = [], 0, 0
    for trial in trials:
        taken.append(trial)
        # After a wrong method it goes on, for a wrong value would matter more.
        if not trial.failure or trial.failure.kind == "method" or _is_trivial(trial):
            continue
        failures += 1
        if trace := trial.got.trace:
            threads += trace.blocks * trace.block_size
        if task.generate and (failures == ENOUGH_FAILURES or threads >= ENOUGH_THREADS):
            break
    return taken


def _judge_prediction(key: AnswerKey, answer: object) -> Verdict:
    """With no picture, which would give the result away."""
    (trial,) = key.trials(answer)
    if not trial.failure:
        return Verdict(True, "✓ Right.")
    mistake = key.named_mistake([trial])
    words = mistake or "Not that. Work it through once more, or take a hint."
    if isinstance(answer, str) != isinstance(trial.want.value, str):
        words = "Give numbers, not text." if isinstance(answer, str) else "Give it in quotes."
    return Verdict(False, f"✗ {words}", kind=trial.failure.kind, mistake=mistake)


def _right(key: AnswerKey, trials: list[Trial]) -> Verdict:
    lines = [f"✓ Right. It passed all {counted(len(trials), 'case')}."]
    if talkative := [trial for trial in trials if trial.got.printed]:
        shown = min(talkative, key=_is_trivial)
        lines += [_tried_with(key, shown), *_printed(shown)]
    return Verdict(True, "\n".join(filter(None, lines)))


def _wrong(key: AnswerKey, failed: list[Trial], headline: str, may_explain: bool) -> Verdict:
    """The verdict on the smallest of the failed cases that shows the mistake well."""
    shown = min(failed, key=_showing_order)
    got, failure = shown.got, _failure_of(shown)
    lines = [f"✗ {headline}", _tried_with(key, shown), failure.words]
    if may_explain:  # else the library's advice could lead away from the mistake that was named
        lines[-1] += f" {failure.advice}".rstrip()
    explanation = None
    if failure.kind == "wrong value":
        if key.task.is_kernel and all(map(_gave_its_input, failed)):
            lines.append(_NOTHING_WRITTEN)
        elif _gave_its_input(shown):
            lines.append("Your result is the input, unchanged.")
        elif may_explain and (explanation := _explained(shown, failed)):
            lines.append(f"In your result, {explanation.what}.")
    return Verdict(
        passed=False,
        message="\n".join(filter(None, [*lines, *_printed(shown)])),
        picture=_picture(key, shown),
        kind=failure.kind,
        line=failure.line,
        explanation=explanation,
        case=got.before,
    )


def _gave_its_input(trial: Trial) -> bool:
    results = arrays_in(trial.got.value)
    return bool(results) and is_unchanged(arrays_in(trial.got.before), results)


def _failure_of(trial: Trial) -> Failure:
    assert trial.failure
    return trial.failure


def _showing_order(trial: Trial) -> tuple[int, bool, int]:
    """An input with no arrays, such as a pipeline, is measured by its result."""
    arrays = arrays_in(trial.got.before) or arrays_in(trial.want.value)
    size = sum(array.size for array in arrays)
    return _URGENCY.get(_failure_of(trial).kind, 1), _is_trivial(trial), size


def _is_trivial(trial: Trial) -> bool:
    sizes = [array.size for array in arrays_in(trial.got.before)]
    return bool(sizes) and (min(sizes) == 0 or max(sizes) < FEWEST_TELLING)


def _tried_with(key: AnswerKey, trial: Trial) -> str:
    given = [f"{name} = {described(x)}" for name, x in key.arguments(trial.got).items()]
    return f"Tried with {', '.join(given)}." if given else ""


def _printed(trial: Trial) -> list[str]:
    lines = trial.got.printed.splitlines()
    if len(lines) > MOST_PRINTED_LINES:
        lines[MOST_PRINTED_LINES:] = ["…"]
    return ["It printed:", *(f"    {line}" for line in lines)] if lines else []


def _explained(shown: Trial, failed: list[Trial]) -> Explanation | None:
    """What happened to the values, if the largest case agrees: a small one can fit by chance."""
    largest = [trial for trial in failed if _failure_of(trial).kind == "wrong value"][-1]
    explanations = []
    for trial in (shown, largest):
        found = difference(trial.got.value, trial.want.value)
        if found and found.arrays:
            with suppress(ToolkitError):  # such as an array of objects
                explanations.append(explain(*found.arrays))
    if len(explanations) < 2 or explanations[0].kind in (None, "same"):
        return None
    return explanations[0] if explanations[0].kind == explanations[1].kind else None


def _picture(key: AnswerKey, trial: Trial) -> Picture | None:
    got, failure = trial.got, _failure_of(trial)
    inputs, expected = arrays_in(got.before), arrays_in(trial.want.value)
    if failure.kind == "wrong value" and expected:
        given = [] if key.task.is_kernel else inputs  # a kernel's are among its results
        labels = key.filled_arrays(got)
        return expected_and_got(failure.words, given, expected, arrays_in(got.value), labels=labels)
    if failure.kind == "changed input":
        place = key.names.index(str(failure.symptom))
        before, after = arrays_in(got.before[place]), arrays_in(got.after[place])
        if before:
            return expected_and_got(failure.words, [], before, after, ("before", "after"))
    if got.trace and got.trace.log.accesses:
        drawing = imported("tensorglass.cuda_trace.drawing").launch_drawing(got.trace)
        return Picture("What your kernel did", drawing, _tried_with(key, trial))
    if failure.kind in ("wrong value", "error") and any(x.size > MOST_SPELLED for x in inputs):
        return given_alone(failure.words, inputs)
    return None


def _instructions(answer: object) -> list[tuple[str, object]]:
    """A function's bytecode, which comments and blank lines do not change."""
    code = getattr(getattr(answer, "py_func", answer), "__code__", answer)
    if not isinstance(code, CodeType):
        return []
    return [
        (instruction.opname, _instructions(instruction.argval) or repr(instruction.argval))
        for instruction in dis.get_instructions(code)
    ]


def _is_blank(answer: object) -> bool:
    if answer is ... or answer is None:
        return True
    instructions = _instructions(answer)
    return bool(instructions) and all(
        name in _DOING_NOTHING and value in ("0", "None") for name, value in instructions
    )
