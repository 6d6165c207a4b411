"""Reads the lessons. Each is one Markdown file, from which every form of it is made.

A `python` fence is a code cell. An `exercise` fence is TOML with the fields of `Exercise`.
What lies between <live> and </live> is left out of an exported page.
"""

import ast
import base64
import json
import re
import tomllib
import zlib
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, refusal, suggestion
from toolkit.on_demand import imported

LESSONS = Path(__file__).parent / "lessons"
KINDS = {"predict": "Predict the result", "write": "Write the code", "mend": "Fix the bug"}
MOST_TRIES = 1000
_FENCE = re.compile(r"^(`{3,}) *(\w*)[^`\n]*\n(.*?)(^\1`*[ \t]*$|\Z)", re.M | re.S)
_NEEDED = ("name", "kind", "ask", "solution")
_TEXTS = (*_NEEDED, "truth", "cases", "generate")
_FIELDS = (*_TEXTS, "tries", "hints", "mistakes", "require", "harmless")


@dataclass(frozen=True)
class Exercise:
    """A mistake is [old, new, message]: the solution with `old` replaced, and what to say to it.

    To predict, `solution` is a literal, `truth` computes it, and a mistake is [literal, message].
    Otherwise `solution` defines a function called `name`. `cases` lists arguments for it, and
    `generate` makes `tries` more; a CUDA kernel's begin with its grid and block. To mend, the
    learner starts from the first mistake. Each of `require` is a condition, and what to say if the
    values are right but it is false. Each of `harmless` is a mutant's name, and why it may pass.
    """

    name: str
    kind: str
    ask: str
    solution: str
    hints: list[str] = field(default_factory=list)
    mistakes: list[list[str]] = field(default_factory=list)
    truth: str = ""
    cases: str = ""
    require: list[list[str]] = field(default_factory=list)
    line: int = 0  # of its fence
    generate: str = ""
    tries: int = 40
    harmless: list[list[str]] = field(default_factory=list)

    def __hash__(self) -> int:
        return hash((self.name, self.solution))

    @property
    def is_cuda(self) -> bool:
        return "@cuda.jit" in self.solution

    @property
    def is_kernel(self) -> bool:
        return self.is_cuda or "@njit" in self.solution

    @property
    def solved(self) -> str:
        return f"{self.name} = {self.solution}" if self.kind == "predict" else self.solution.strip()

    @property
    def wrong_answers(self) -> list[tuple[str, str]]:
        if self.kind == "predict":
            return [(f"{self.name} = {value}", message) for value, message in self.mistakes]
        return [(self.solved.replace(old, new), message) for old, new, message in self.mistakes]

    @property
    def starter(self) -> str:
        if self.kind == "predict":
            return f"{self.name} = ...  # put your prediction in place of the dots"
        if self.kind == "mend":
            return self.wrong_answers[0][0]
        function = self.function_in(ast.parse(self.solved))
        function.body = [ast.Expr(ast.Constant(...))]
        first = min([function.lineno, *(node.lineno for node in function.decorator_list)])
        given = "".join(self.solved.splitlines(keepends=True)[: first - 1])
        heading = ast.unparse(function).removesuffix("...")
        return f"{given}{heading}# Put your code in place of the dots.\n    ..."

    def function_in(self, solution: ast.Module) -> ast.FunctionDef:
        """The part of the solution that the learner writes."""
        functions = [node for node in solution.body if isinstance(node, ast.FunctionDef)]
        return next(function for function in functions if function.name == self.name)


@dataclass(frozen=True)
class Code:
    text: str
    line: int = 0


Lesson = list[str | Code | Exercise]
ADOPTED: dict[str, Exercise] = {}  # an instructor's own, which a notebook brought with it


@cache
def lessons(live: bool = True) -> dict[str, Lesson]:
    texts = {path.stem: path.read_text("utf-8") for path in sorted(LESSONS.glob("*.md"))}
    if not live:
        texts = {k: re.sub("<live>.*?</live>", "", text, flags=re.S) for k, text in texts.items()}
    return {name: parse(text, f"{name}.md") for name, text in texts.items()}


@cache
def exercises() -> dict[str, Exercise]:
    return {task.name: task for lesson in lessons().values() for task in exercises_in(lesson)}


def exercises_in(lesson: Lesson) -> list[Exercise]:
    return [part for part in lesson if isinstance(part, Exercise)]


def title_of(lesson: Lesson) -> str:
    return str(lesson[0]).splitlines()[0].lstrip("# ")


def evaluate(code: str, name: str | None = None, **given: object) -> Any:
    """Run a lesson's own code: an expression, or statements that define `name`."""
    scope = {"np": np, "tk": imported("toolkit"), **given}
    if "njit" in code or "cuda" in code:
        scope |= {"cuda": imported("numba.cuda"), "njit": imported("numba").njit}
    if name is None:
        return eval(code.strip(), scope)
    exec(code, scope)
    return scope[name]


def fault(file: str, line: int, cause: str, fix: str = "") -> ToolkitError:
    return refusal(f"{file}, line {line}", cause, fix)


def parse(text: str, file: str) -> Lesson:
    """A lesson's prose, code cells and exercises, in order. `file` is for the errors."""
    text = re.sub("</?live>", "", text)
    parts: Lesson = []
    done = 0

    def add_prose(end: int) -> None:
        if stray := re.compile(r"^[ >]*solution *=", re.M).search(text, done, end):
            cause = "this solution is outside an exercise, so students would see it."
            line = text.count("\n", 0, stray.start()) + 1
            raise fault(file, line, cause, "Open its fence with ```exercise, not indented.")
        if prose := text[done:end].strip():
            parts.append(prose)

    for fence in _FENCE.finditer(text):
        ticks, kind, body, closing = fence.groups()
        line = text.count("\n", 0, fence.start()) + 1
        if not closing or f"\n{ticks}" in f"\n{body}":
            raise fault(file, line, "this fence is never closed.", f"End it with a line of {ticks}")
        is_code = kind == "python"
        if is_code or kind == "exercise":
            add_prose(fence.start())
            parts.append(Code(body.rstrip(), line) if is_code else _exercise(body, file, line))
            done = fence.end()
    add_prose(len(text))
    return parts


def _exercise(body: str, file: str, line: int) -> Exercise:
    try:
        fields = tomllib.loads(body)
    except tomllib.TOMLDecodeError as error:  # before Python 3.14, only its words give the line
        words, _, place = str(error).partition(" (at line ")
        line += int(place.partition(",")[0] or 0)
        raise fault(file, line, f"this is not TOML: {words}.") from None
    for key, value in fields.items():
        if problem := _field_problem(key, value, is_prediction=fields.get("kind") == "predict"):
            here = line + 1 + lines_before(body, rf"^ *{re.escape(key)} *=")
            raise fault(file, here, problem)
    if missing := [key for key in _NEEDED if key not in fields]:
        raise fault(file, line, f"this exercise has no {missing[0]}.")
    return Exercise(**fields, line=line)


def _field_problem(key: str, value: Any, is_prediction: bool) -> str:
    widths = {"mistakes": 2 if is_prediction else 3, "require": 2, "harmless": 2}
    if key not in _FIELDS:
        return f"there is no field {key!r}.{suggestion(key, _FIELDS)}"
    if key in _TEXTS and not isinstance(value, str):
        return f"{key} must be text. Put it in quotes."
    if key == "kind" and value not in KINDS:
        return f"kind is {value!r}. Choose one of {', '.join(KINDS)}."
    if key == "tries" and not (type(value) is int and 1 <= value <= MOST_TRIES):
        return f"tries must be a whole number from 1 to {MOST_TRIES}."
    if key == "hints" and not _is_list_of(str, value):
        return "hints must be a list of texts."
    if key in widths:
        rows = value if _is_list_of(list, value) else [[]]
        if not all(_is_list_of(str, row) and len(row) == widths[key] for row in rows):
            return f"{key} must be a list of lists, each of {widths[key]} texts."
    return ""


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def lines_before(text: str, pattern: str) -> int:
    found = re.search(pattern, text, re.M)
    return text.count("\n", 0, found.start()) if found else 0


def for_adoption(tasks: list[Exercise]) -> str:
    """This keeps the solutions from a glance, and is no secret."""
    return base64.b64encode(zlib.compress(json.dumps([*map(asdict, tasks)]).encode())).decode()


def adopt(text: str) -> None:
    """Let `tk.check` know an instructor's exercises. Handed-out notebooks call this."""
    for fields in json.loads(zlib.decompress(base64.b64decode(text))):
        ADOPTED[fields["name"]] = Exercise(**fields)
