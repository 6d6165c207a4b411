"""Runs a notebook's code in a process of its own, and judges the answers that it gives.

The process logs each step before it takes it. If it dies or stalls, it is started again without
that step, so that one bad statement costs only what depends on it.
"""

import ast
import faulthandler
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import NamedTuple

from tensorglass.course.source import Exercise
from toolkit.on_demand import imported

STALLS = 10  # a whole notebook may take as long as this many stalled steps
MOST_BYTES = 4 * 2**30
_DRAWS = re.compile(r"tk\.(show|explore|compare|bench)\.")
_INSTALLS = re.compile(r"get_ipython\(\)\.(system\(|run_line_magic\('(pip|conda)')")


class Step(NamedTuple):
    cell: int
    line: int
    exercise: str = ""  # if the step is to judge one


class Mark(NamedTuple):
    kind: str  # a Verdict's, or "stopped"
    mistake: str = ""


@dataclass
class NotebookRunner:
    cells: list[str]
    tasks: list[Exercise]
    seconds: float  # for each step
    draws: bool = False  # pictures take most of a lesson's time, and answer nothing
    marks: dict[str, Mark] = field(default_factory=dict)
    troubles: dict[Step, str] = field(default_factory=dict)
    fatal: set[Step] = field(default_factory=set)

    def run(self, cancelled: Event) -> None:
        deadline = time.monotonic() + STALLS * self.seconds
        while not cancelled.is_set():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                log, stall = Path(folder, "log"), Path(folder, "stall")
                log.touch()
                Path(folder, "runner").write_bytes(pickle.dumps(self))
                with _started(folder) as process:
                    while process.poll() is None and time.monotonic() < deadline:
                        if cancelled.wait(0.05):
                            return
                if (step := self._read(log)) is None:
                    return
                if time.monotonic() >= deadline or step in self.fatal:
                    self.troubles[step] = "was as far as it got"
                    return
                self.fatal.add(step)
                has_stalled = stall.exists() and stall.stat().st_size
                self.troubles[step] = f"ran past {self.seconds:g} s" if has_stalled else "crashed"

    def _read(self, log: Path) -> Step | None:
        """The step that was never finished, if there is one."""
        step = Step(0, 0)
        with suppress(OSError, ValueError):  # it may have died in the middle of a line
            for kind, *details in map(json.loads, log.read_bytes().splitlines()):
                if kind == "step":
                    step = Step(*details)
                elif kind == "mark":
                    self.marks[details[0]] = Mark(*details[1:])
                elif kind == "trouble":
                    self.troubles[step] = details[0]
                else:
                    return None
        return step


@contextmanager
def _started(folder: str) -> Iterator[subprocess.Popen[bytes]]:
    (desk := Path(folder, "desk")).mkdir()
    settings = {"MPLBACKEND": "agg", "IPYTHONDIR": folder, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", f"import {__name__} as s; s._Worker({folder!r}).work()"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=quiet, stdout=quiet, stderr=quiet,
        cwd=desk, env=os.environ | settings, start_new_session=True,
    ) as process:  # fmt: skip
        try:
            yield process
        finally:
            with suppress(AttributeError, OSError):  # and what it started, except on Windows
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()


class _Worker:
    """The other process. An answer is what was last given to its name, or to `tk.check`."""

    def __init__(self, folder: str) -> None:
        self.runner: NotebookRunner = pickle.loads(Path(folder, "runner").read_bytes())
        self.log, self.stall = (Path(folder, name).open("wb", 0) for name in ("log", "stall"))  # noqa: SIM115
        self.judge = imported("tensorglass.course.judging").judge
        self.shell = imported("IPython").InteractiveShell.instance()
        self.shell.enable_gui = lambda *_: None  # for %matplotlib
        self.named: dict[str, object] = {}
        self.fresh: dict[str, object] = {}
        imported("toolkit").check = imported("tensorglass").check = self.check
        with suppress(ImportError, OSError, ValueError):  # not every system has the limit
            resource = imported("resource")
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))

    def check(self, exercise: str, answer: object = ..., **_: object) -> bool:
        self.collect()
        self.fresh[exercise] = answer
        return True

    def collect(self) -> None:
        for task in self.runner.tasks:
            value = self.shell.user_ns.get(task.name)
            is_answer = value is not None and (task.kind == "predict" or callable(value))
            if is_answer and value is not self.named.get(task.name):
                self.fresh[task.name] = self.named[task.name] = value

    def write(self, *event: object) -> None:
        self.log.write(json.dumps(event).encode() + b"\n")

    @contextmanager
    def taking(self, step: Step) -> Iterator[None]:
        self.write("step", *step)
        # This timer needs no Python to fire, so it also ends a loop in compiled code.
        faulthandler.dump_traceback_later(self.runner.seconds, exit=True, file=self.stall)
        try:
            yield
        except BaseException as error:
            self.write("trouble", f"raised {type(error).__name__}: {str(error)[:100]}")

    def work(self) -> None:
        raised: dict[str, object] = {}
        for number, cell in enumerate(self.runner.cells):
            self.run(number, cell)
            self.collect()
            raised = {k: answer for k, answer in raised.items() if k not in self.fresh}
            raised |= self.mark(number, self.fresh)
            self.fresh = {}
        self.mark(len(self.runner.cells), raised)  # a helper may come after what calls it
        self.write("end")
        os._exit(0)  # whatever threads the notebook left running

    def run(self, number: int, cell: str) -> None:
        statements: list[ast.stmt] = []
        if cell and Step(number, 0) not in self.runner.fatal:
            with self.taking(Step(number, 0)):
                blank_lines = cell[: len(cell) - len(cell.lstrip("\n"))]
                code = blank_lines + self.shell.transform_cell(cell)
                file = self.shell.compile.cache(code, number)
                statements = ast.parse(code, "the cell").body
        for statement in statements:
            step, text = Step(number, statement.lineno), ast.get_source_segment(code, statement)
            is_idle = _INSTALLS.match(str(text)) or (
                _DRAWS.match(str(text)) and not self.runner.draws
            )
            if not is_idle and step not in self.runner.fatal:
                with self.taking(step):
                    exec(compile(ast.Module([statement], []), file, "exec"), self.shell.user_ns)

    def mark(self, number: int, answers: dict[str, object]) -> dict[str, object]:
        """Judge these answers, and return those that raised an error."""
        raised = {}
        for task in (task for task in self.runner.tasks if task.name in answers):
            self.write("mark", task.name, "stopped")
            if (step := Step(number, 0, task.name)) not in self.runner.fatal:
                with self.taking(step):
                    verdict = self.judge(task, answers[task.name])
                    self.write("mark", task.name, verdict.kind, verdict.mistake)
                    if verdict.kind == "error":
                        raised[task.name] = answers[task.name]
        return raised
