"""Reads an instructor's own lesson, and proves it before anyone is given it or marked by it."""

import keyword
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path
from threading import Event

from tensorglass.course.cases import cases_of
from tensorglass.course.judging import judge
from tensorglass.course.mutants import survivors
from tensorglass.course.notebook_runner import NotebookRunner
from tensorglass.course.source import (
    Code,
    Exercise,
    Lesson,
    evaluate,
    exercises_in,
    fault,
    lines_before,
    parse,
)
from toolkit.errors import brief, counted, refusal

RESERVED = {"file", "total", "note", "np", "tk", "njit", "cuda"}  # columns of marks, and modules
REHEARSAL_SECONDS = 120  # for one statement: on a cold machine it may compile and draw
_SCOPE = "An exercise sees np, tk, njit and cuda, and not the lesson's cells."
_LIKE_PYTHON = r"py|py3|python3|Python|ipython3?|\{python\}"
_UNRUN_FENCE = re.compile(rf"^```+ *({_LIKE_PYTHON})[ \t]*\n([^`]*)", re.M)
_RUN_IT = "To make it a code cell, open it with ```python."


def own_lesson(path: Path) -> Lesson:
    """The lesson in this file, once each of its exercises and its code have been seen to work."""
    text = _read(path)
    lesson, taken = parse(text, str(path)), set(RESERVED)
    if path.suffix == ".ipynb" or not lesson:
        raise refusal("--from", f"{path} holds no lesson.", "Give the lesson's Markdown file.")
    for task in exercises_in(lesson):
        _Proof(task, str(path), text).run(taken)
        taken.add(task.name)
    _rehearse(lesson, str(path), text)
    return lesson


def warnings_about(lesson: Lesson, path: Path) -> Iterator[str]:
    """What an instructor should know of a lesson that works: above all, what it lets through."""
    for line, language, _ in _unrun_fences(_read(path)):
        yield f"{path}, line {line}: a `{language}` fence is shown as text, and not run. {_RUN_IT}"
    for task in exercises_in(lesson):
        harmless = {name for name, _ in task.harmless}
        names = [mutant.name for mutant in survivors(task) if mutant.name not in harmless]
        if names:
            yield "\n".join(
                [
                    f"{path}, line {task.line}: {task.name} gives a tick to "
                    f"{counted(len(names), 'changed solution')}:",
                    *(f"    {name}" for name in names),
                    "If a change is a mistake, add a case that shows it, with `cases` or "
                    "`generate`. If it is not, list it under `harmless`.",
                ]
            )


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = f"cannot read {path}: {getattr(error, 'strerror', error)}."
        raise refusal("--from", cause, "Give a Markdown file, saved as UTF-8.") from None


def _unrun_fences(text: str) -> Iterator[tuple[int, str, str]]:
    """The line, language and code of each fence that looks like a code cell, and is prose."""
    for fence in _UNRUN_FENCE.finditer(text):
        yield text.count("\n", 0, fence.start()) + 1, fence[1], fence[2]


class _Unsound(Exception):
    """What is wrong with a field. `_Proof.blaming` adds where it is."""


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Unsound(otherwise)


@dataclass
class _Proof:
    """Tries each field of one exercise. An error names the field's line in `file`."""

    task: Exercise
    file: str
    text: str

    def run(self, taken: set[str]) -> None:
        with self.blaming("name"):
            name = self.task.name
            is_name = name.isidentifier() and not keyword.iskeyword(name)
            _need(is_name and name not in taken, "the name must be a Python name, and not in use.")
        if self.task.kind != "predict":
            self.prove_cases()
        self.prove_solution()
        self.prove_mistakes()

    @contextmanager
    def blaming(self, key: str, words: str = "") -> Iterator[None]:
        """Blame the field `key`, at the line that holds `words`, for what goes wrong inside."""
        task = self.task
        block = self.text.split("\n", task.line - 1)[-1].partition("\n```")[0]
        above = lines_before(block, rf"^ *{key} *=")
        line = task.line + above + lines_before(block.split("\n", above)[-1], re.escape(words))
        try:
            yield
        except _Unsound as error:
            raise fault(self.file, line, f"in {task.name}, {error}") from None
        except (Exception, SystemExit) as error:
            cause = f"in {task.name}, {key} raised {type(error).__name__}: {error}."
            fix = _SCOPE if isinstance(error, NameError) else ""
            raise fault(self.file, line, cause, fix) from None

    def prove_cases(self) -> None:
        """There are cases, and each has the arguments that the solution takes."""
        task = self.task
        with self.blaming("solution"):
            is_defined = f"\ndef {task.name}(" in f"\n{task.solved}"
            _need(is_defined, f"the solution must have a line that begins `def {task.name}(`.")
            solution = evaluate(task.solved, task.name)
            takes = signature(getattr(solution, "py_func", solution))
        sources = {
            "cases": (replace(task, generate=""), "list tuples of arguments, such as [(x,), (y,)]"),
            "generate": (replace(task, cases=""), "return a tuple of arguments, such as (x,)"),
        }
        for key in [key for key in sources if getattr(task, key)] or ["cases"]:
            alone, duty = sources[key]
            with self.blaming(key):
                cases = list(cases_of(alone))
                is_listed = cases and all(isinstance(case, list | tuple) for case in cases)
                _need(is_listed, f"{key} must {duty}.")
                for case in cases:
                    try:
                        takes.bind(*(case[2:] if task.is_cuda else case))
                    except TypeError as error:
                        raise _Unsound(self.misfit(key, f"{task.name}{takes}", error)) from None

    def misfit(self, key: str, heading: str, error: TypeError) -> str:
        if not getattr(self.task, key):
            return f"there are no inputs to try {heading} on. Add `cases` or `generate`."
        launch = " A CUDA kernel's begin with its grid and block." if self.task.is_cuda else ""
        return f"the arguments from {key} do not fit {heading}: {error}.{launch}"

    def prove_solution(self) -> None:
        task = self.task
        with self.blaming("solution"):
            verdict = judge(task, self.answer(task.solved))
            scope = f"\n{_SCOPE}" if "NameError" in verdict.message else ""
            _need(verdict, f"the solution fails its own check:\n{verdict.message}{scope}")
            if task.kind != "predict" and not task.is_kernel:
                _need(not judge(task, _returns_nothing), "the solution must return a result.")
        if task.truth:
            with self.blaming("truth"):
                truth = evaluate(task.truth)
                _need(judge(task, truth), f"truth gives {truth!r}, not the solution.")

    def prove_mistakes(self) -> None:
        task = self.task
        with self.blaming("mistakes"):
            _need(task.mistakes or task.kind != "mend", "a first mistake is needed, to be the bug.")
        attempt = replace(task, kind="write") if task.kind == "mend" else task
        for number, (code, message) in enumerate(task.wrong_answers, 1):
            with self.blaming("mistakes", message):
                _need(code != task.solved, f"mistake {number} changes nothing in the solution.")
                verdict = judge(attempt, self.answer(code))
                _need(not verdict, f"mistake {number} passes. Add a case on which it goes wrong.")
                _need(
                    verdict.mistake == message and message in verdict.message,
                    f"mistake {number} does not get its own message. Add a case that tells it from "
                    f"the others, or drop it. It gets:\n{verdict.message}",
                )

    def answer(self, code: str) -> object:
        """What a solution or a mistake defines. In a prediction, bare words were meant as text."""
        try:
            return evaluate(code, self.task.name)
        except (NameError, SyntaxError) as error:
            value = code.partition(" = ")[2]
            if self.task.kind != "predict" or not re.fullmatch(r"[\w .,+-]+", value):
                raise
            raise _Unsound(
                f"{brief(value)} is run as Python, and raises {type(error).__name__}. "
                f"For text, put quotes inside the quotes: '\"{value}\"'."
            ) from None


def _returns_nothing(*_: object) -> None:
    """It has a statement, or it would be taken for an answer that was left blank."""
    print(end="")


def _rehearse(lesson: Lesson, file: str, text: str) -> None:
    """Run the solved lesson in an empty folder, as on a student's machine."""
    parts = [Code("import toolkit as tk"), *(part for part in lesson if not isinstance(part, str))]
    cells = [part.text if isinstance(part, Code) else part.solved for part in parts]
    runner = NotebookRunner(cells, exercises_in(lesson), seconds=REHEARSAL_SECONDS, draws=True)
    runner.run(Event())
    fix = "A lesson must import what it uses, and run from top to bottom in an empty folder."
    for step, words in runner.troubles.items():
        part = parts[min(step.cell, len(parts) - 1)]
        line = part.line + step.line if isinstance(part, Code) else part.line
        missing = re.search(r"NameError: name '(\w+)'", words)
        for above, language, code in _unrun_fences(text):
            if missing and above < line and re.search(rf"\b{missing[1]}\b", code):
                cause = f"a `{language}` fence is not run, so line {line} has no {missing[1]}."
                raise fault(file, above, cause, _RUN_IT)
        raise fault(file, line, f"this code {words}.", fix)
    for task in runner.tasks:
        if runner.marks[task.name].kind != "right":
            cause = f"{task.name} fails in the solved notebook."
            raise fault(file, task.line, cause, f"{fix} Leave the exercise's name to its answer.")
