"""Reads the lessons. Each is one Markdown file, from which every form of it is made.

A `python` fence is a code cell. An `exercise` fence is TOML with the fields of `Exercise`.
"""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

LESSONS = Path(__file__).parent / "lessons"
KINDS = {"predict": "Predict the result", "write": "Write the code", "mend": "Mend the bug"}


@dataclass(frozen=True)
class Exercise:
    """A mistake is [old, new, message]: the solution with `old` replaced, and what to say to it.

    To predict, `solution` is a literal, `truth` computes it, and a mistake is [literal, message].
    Otherwise `solution` defines a function called `name`, and `cases` lists its arguments; a CUDA
    kernel's begin with its grid and block. To mend, the learner starts from the first mistake.
    Each of `require` is a condition, and what to say if the values are right but it is false. It
    sees `got`, `args`, a CUDA kernel's `trace`, and `used`: the names of what the answer called.
    """

    name: str
    kind: str
    ask: str
    solution: str
    hints: list[str]
    mistakes: list[list[str]]
    truth: str = ""
    cases: str = "[()]"
    require: list[list[str]] = field(default_factory=list)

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
        return (
            self.solved.partition("):\n")[0]
            + "):\n    # Put your code in place of the dots.\n    ..."
        )


@dataclass(frozen=True)
class Code:
    text: str


@cache
def lessons() -> dict[str, list[str | Code | Exercise]]:
    return {path.stem: _parts(path.read_text("utf-8")) for path in sorted(LESSONS.glob("*.md"))}


def _parts(text: str) -> list[str | Code | Exercise]:
    pieces = re.split(r"^```(python|exercise)\n(.*?)^```\n", text, flags=re.M | re.S)
    parts: list[str | Code | Exercise] = [pieces[0].strip()]
    for fence, body, prose in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        parts.append(Code(body.strip()) if fence == "python" else Exercise(**tomllib.loads(body)))
        parts.append(prose.strip())
    return [part for part in parts if part]


@cache
def exercises() -> dict[str, Exercise]:
    return {p.name: p for parts in lessons().values() for p in parts if isinstance(p, Exercise)}
