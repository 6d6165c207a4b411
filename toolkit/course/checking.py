"""`tk.check`: tries a learner's answer, and names the mistake."""

import dis
import os
from dataclasses import dataclass
from inspect import signature
from types import CodeType
from typing import Any

import numpy as np

from toolkit.course.answers import expected_and_got
from toolkit.course.outcomes import Outcome, arrays_in, difference, evaluate, outcomes
from toolkit.course.source import Exercise, exercises
from toolkit.errors import brief, flag, refusal, suggestion, whole_number
from toolkit.scene.labels import typed_shape
from toolkit.scene.picture import Picture

_DOING_NOTHING = {"RESUME", "NOP", "LOAD_CONST", "POP_TOP", "RETURN_CONST", "RETURN_VALUE"}


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the answer is right. `help` holds the hints that were asked for."""

    passed: bool
    message: str
    picture: Picture | None = None
    help: str = ""

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{self.message}\n\n{self.help}".strip()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.picture) if self.picture else print(self.message)
        if self.help:
            print(self.help)


def check(
    exercise: str, answer: Any = ..., *, hint: int = 0, strict: bool | None = None
) -> Verdict:
    """Try `answer`, a prediction or a function, on several inputs.

    `hint=1` adds the first hint, `hint=2` the next, and one past the last adds the solution.
    With `strict=True`, or TENSORGLASS_STRICT=1, anything but a right answer raises AssertionError.

    >>> check("seven_in_three", [3, 3, 1])
    ✓ Right.
    """
    if not isinstance(exercise, str) or exercise not in exercises():
        raise refusal(
            "check",
            f"there is no exercise {brief(exercise)}.{suggestion(str(exercise), exercises())}",
            "Its name is in the lesson's own tk.check line.",
        )
    task, steps = exercises()[exercise], whole_number("check", "hint", hint, least=0)
    strict = (
        os.environ.get("TENSORGLASS_STRICT") == "1"
        if strict is None
        else flag("check", "strict", strict)
    )
    verdict = _judge(task, answer)
    if strict and not verdict:
        raise AssertionError(f"{exercise}: {verdict.message}")
    lines = [f"Hint {k}: {text}" for k, text in enumerate(task.hints[:steps], 1)]
    if steps > len(task.hints):
        lines.append(f"Solution:\n\n{task.solved}")
    elif not verdict:
        wish = "the solution" if steps == len(task.hints) else "another hint" if steps else "a hint"
        lines.append(f"For {wish}, set hint={steps + 1}.")
    return Verdict(verdict.passed, verdict.message, verdict.picture, "\n".join(lines))


def _instructions(answer: Any) -> list[tuple[str, Any]]:
    code = getattr(getattr(answer, "py_func", answer), "__code__", answer)
    steps = dis.get_instructions(code) if isinstance(code, CodeType) else ()
    return [(s.opname, _instructions(s.argval) or repr(s.argval)) for s in steps]


def _is_blank(answer: Any) -> bool:
    steps = _instructions(answer)
    is_empty = all(op in _DOING_NOTHING and value in ("0", "None") for op, value in steps)
    return answer is ... or answer is None or (bool(steps) and is_empty)


def _judge(task: Exercise, answer: Any) -> Verdict:
    if _is_blank(answer):
        return Verdict(False, "Not answered yet.")
    if task.kind != "predict" and not callable(answer):
        return Verdict(False, f"✗ Pass the function itself, {task.name}, without calling it.")
    answer_key = evaluate(task.solved, task.name)
    wanted, got = outcomes(task, answer_key), outcomes(task, answer)
    if not _first_failure(got, wanted) and task.is_kernel and not task.is_cuda:
        if not hasattr(answer, "py_func"):
            return Verdict(False, "✗ The results are right, but keep @njit so that it is compiled.")
        got = outcomes(task, answer, compiled=True)
    if not (failure := _first_failure(got, wanted)):
        tried = "" if task.kind == "predict" else f" It passed all {len(wanted)} cases."
        return Verdict(True, f"✓ Right.{tried}")

    actual, expected = failure
    cause = next(
        (
            message
            for code, message in task.wrong_answers
            if all(map(Outcome.resembles, got, outcomes(task, evaluate(code, task.name))))
        ),
        "",
    )
    if task.kind == "predict":  # no picture, which would give the answer away
        if isinstance(answer, str) != isinstance(expected.value, str):
            cause = (
                "Give it in quotes."
                if isinstance(expected.value, str)
                else "Give numbers, not text."
            )
        return Verdict(
            False, f"✗ {cause or 'Not that. Work it through once more, or take a hint.'}"
        )
    title = "Not yet"
    if task.kind == "mend" and _instructions(answer) == _instructions(
        evaluate(task.starter, task.name)
    ):
        title, cause = "The bug is still there", ""
    names = list(signature(getattr(answer_key, "py_func", answer_key)).parameters)
    given = dict(zip(["grid", "block"] * task.is_cuda + names, actual.arguments, strict=True))
    case = "Tried with " + ", ".join(f"{name} = {_described(x)}" for name, x in given.items()) + "."
    arrays = [name for name, x in given.items() if task.is_kernel and isinstance(x, np.ndarray)]
    symptom = actual.complaint or difference(actual.value, expected.value, arrays)
    message = " ".join(filter(None, dict.fromkeys([cause, case, symptom])))
    if actual.trace and actual.complaint:
        caption = f"{cause} {case}".strip() if actual.trace.faults else message
        picture = Picture(f"✗ {title}", actual.trace.drawing, caption)
    else:
        sides = arrays_in(expected.value), [] if actual.value is None else arrays_in(actual.value)
        inputs = [] if task.is_kernel else [x for x in given.values() if hasattr(x, "ndim")]
        picture = expected_and_got(f"✗ {title}", message, inputs, *sides)
    return Verdict(False, f"✗ {title}. {message}", picture)


def _first_failure(got: list[Outcome], wanted: list[Outcome]) -> tuple[Outcome, Outcome] | None:
    return next(((a, b) for a, b in zip(got, wanted, strict=True) if not a.resembles(b)), None)


def _described(argument: Any) -> str:
    if isinstance(argument, np.ndarray):
        return f"an array, {typed_shape(argument)}"
    if np.isscalar(argument) or isinstance(argument, list | tuple | dict):
        return brief(argument)
    return f"a {type(argument).__name__}"
