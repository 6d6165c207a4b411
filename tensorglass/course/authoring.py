"""Reads an instructor's own lesson, and proves it before anyone is given it or marked by it."""

import keyword
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

from tensorglass.course.judging import judge
from tensorglass.course.notebook_runner import NotebookRunner
from tensorglass.course.outcomes import evaluate
from tensorglass.course.source import (
    Code,
    Exercise,
    Lesson,
    exercises_in,
    fault,
    lines_before,
    parse,
)
from toolkit.errors import refusal

RESERVED = {"file", "total", "note", "np", "tk", "njit", "cuda"}
_SCOPE = "An exercise sees np, tk, njit and cuda, and not the lesson's cells."


def own_lesson(path: Path) -> Lesson:
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = f"cannot read {path}: {getattr(error, 'strerror', error)}."
        raise refusal("--from", cause, "Give a Markdown file, saved as UTF-8.") from None
    lesson, taken = parse(text, str(path)), set(RESERVED)
    if path.suffix == ".ipynb" or not lesson:
        raise refusal("--from", f"{path} holds no lesson.", "Give the lesson's Markdown file.")
    for task in exercises_in(lesson):
        _prove(task, taken, str(path), text.split("\n", task.line - 1)[-1])
        taken.add(task.name)
    _rehearse(lesson, str(path))
    return lesson


def _prove(task: Exercise, taken: set[str], file: str, text: str) -> None:
    """`text` is the file from the exercise's fence on."""

    @contextmanager
    def blaming(key: str, words: str = "") -> Iterator[None]:
        line = task.line + lines_before(text.partition("\n```")[0], rf"^ *{key} *=")
        line += lines_before(text.split("\n", line - task.line)[-1], re.escape(words))
        try:
            yield
        except _Unsound as error:
            raise fault(file, line, f"in {task.name}, {error}") from None
        except (Exception, SystemExit) as error:
            cause = f"in {task.name}, {key} raised {type(error).__name__}: {error}."
            raise fault(file, line, cause, _SCOPE if type(error) is NameError else "") from None

    with blaming("name"):
        is_name = task.name.isidentifier() and not keyword.iskeyword(task.name)
        _need(is_name and task.name not in taken, "the name must be a Python name, and not in use.")
    with blaming("cases"):
        cases = evaluate(task.cases)
        is_listed = isinstance(cases, list | tuple) and len(cases) > 0
        is_listed = is_listed and all(isinstance(case, list | tuple) for case in cases)
        _need(is_listed, "cases must list tuples of arguments, such as [(x,), (y,)].")
    with blaming("solution"):
        is_defined = task.kind == "predict" or f"\ndef {task.name}(" in f"\n{task.solved}"
        _need(is_defined, f"the solution must have a line that begins `def {task.name}(`.")
        verdict = judge(task, evaluate(task.solved, task.name))
        scope = f"\n{_SCOPE}" if verdict.kind == "error" else ""
        _need(verdict, f"the solution fails its own check:\n{verdict.message}{scope}")
        if task.kind != "predict" and not task.is_kernel:
            _need(not judge(task, lambda *_: print(end="")), "the solution must return a result.")
    with blaming("truth"):
        truth = evaluate(task.truth) if task.truth else None
        _need(not task.truth or judge(task, truth), f"truth gives {truth!r}, not the solution.")
    with blaming("mistakes"):
        _need(task.mistakes or task.kind != "mend", "a first mistake is needed, to be the bug.")
    attempt = replace(task, kind="write") if task.kind == "mend" else task
    for number, (code, message) in enumerate(task.wrong_answers, 1):
        with blaming("mistakes", message):
            _need(code != task.solved, f"mistake {number} changes nothing in the solution.")
            verdict = judge(attempt, evaluate(code, task.name))
            _need(not verdict, f"mistake {number} passes. Add a case on which it goes wrong.")
            _need(
                verdict.mistake == message and message in verdict.message,
                f"mistake {number} does not get its own message. Add a case that tells it from "
                f"the others, or drop it. It gets:\n{verdict.message}",
            )


def _rehearse(lesson: Lesson, file: str) -> None:
    """Run the solved lesson in an empty folder, as on a student's machine."""
    parts = [Code("import toolkit as tk"), *(part for part in lesson if not isinstance(part, str))]
    cells = [part.text if isinstance(part, Code) else part.solved for part in parts]
    runner = NotebookRunner(cells, exercises_in(lesson), seconds=120, draws=True)
    runner.run(Event())
    mend = "A lesson must import what it uses, and run from top to bottom in an empty folder."
    for step, words in runner.troubles.items():
        part = parts[min(step.cell, len(parts) - 1)]
        line = part.line + step.line if isinstance(part, Code) else part.line
        raise fault(file, line, f"this code {words}.", mend)
    for task in runner.tasks:
        if runner.marks[task.name].kind != "right":
            cause = f"{task.name} fails in the solved notebook."
            raise fault(file, task.line, cause, f"{mend} Leave the exercise's name to its answer.")


class _Unsound(Exception):
    pass


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Unsound(otherwise)
