"""The process in which a notebook's code runs, a statement at a time. See notebook_runner.py.

A *try* is a value given to an exercise's name, or to `tk.check`. Tries are judged where the
notebook checks them, or else at the end of their cell.
"""

import ast
import faulthandler
import json
import os
import pickle
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from tensorglass.course.judging import Verdict, judge
from tensorglass.course.notebook_runner import LOG, ORDERS, STALL, Mark, NotebookRunner, Statement
from tensorglass.course.source import exercises
from tensorglass.user_code import OUR_PACKAGES
from toolkit.on_demand import imported

MOST_BYTES = 4 * 2**30  # so that one notebook cannot take the memory of the others
_DRAWS = re.compile(r"tk\.(show|explore|compare|bench)\.")
_INSTALLS = re.compile(r"get_ipython\(\)\.(system\(|run_line_magic\('(pip|conda)')")


class Try(NamedTuple):
    step: Statement
    answer: object


class Worker:
    def __init__(self, folder: str) -> None:
        self.orders: NotebookRunner = pickle.loads(Path(folder, ORDERS).read_bytes())
        self.tasks = {task.name: task for task in self.orders.tasks}
        self.log = Path(folder, LOG).open("wb", buffering=0)  # noqa: SIM115
        self.stall = Path(folder, STALL).open("wb", buffering=0)  # noqa: SIM115
        self.shell = InteractiveShell.instance()
        self.shell.enable_gui = lambda *_: None  # type: ignore[method-assign]  # for %matplotlib
        self.statement = Statement(0, 0)
        self.named: dict[str, object] = {}  # what each exercise's name was last seen to hold
        self.waiting: list[Try] = []
        self.has_checked = False
        self.repeats: Counter[Statement] = Counter()
        self.raised: dict[str, Try] = {}  # each last try that ended in an error

    def work(self) -> None:
        for package in OUR_PACKAGES:
            imported(package).check = self.check
        with suppress(ImportError, OSError, ValueError):  # not every system has the limit
            resource = imported("resource")
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        for number, cell in enumerate(self.orders.cells):
            self.run_cell(number, cell)
            self.judge_waiting()
        for earlier in list(self.raised.values()):  # a helper may come after what calls it
            self.judge(earlier, earlier.step._replace(cell=len(self.orders.cells)))
        self.write("end")
        os._exit(0)  # whatever threads the notebook left running

    def run_cell(self, number: int, cell: str) -> None:
        """A statement that fails is passed over. So is a whole cell that does not parse."""
        statements: list[ast.stmt] = []
        if cell and Statement(number, 0) not in self.orders.cut_short:
            with self.taking(Statement(number, 0)):
                blank_lines = cell[: len(cell) - len(cell.lstrip("\n"))]
                code = blank_lines + self.shell.transform_cell(cell)
                file = self.shell.compile.cache(code, number)
                statements = ast.parse(code, "the cell").body
        for statement in statements:
            self.statement = Statement(number, statement.lineno)
            text = ast.get_source_segment(code, statement) or ""
            if self.is_idle(text) or self.statement in self.orders.cut_short:
                continue
            with self.taking(self.statement):
                exec(compile(ast.Module([statement], []), file, "exec"), self.shell.user_ns)
            self.notice_names()
            if self.has_checked:
                self.judge_waiting()

    def is_idle(self, statement: str) -> bool:
        only_draws = _DRAWS.match(statement) and not self.orders.draws
        return bool(only_draws or _INSTALLS.match(statement))

    def check(self, exercise: str, answer: object = ..., **_: object) -> Verdict:
        """Stands in for `tk.check`, and lets the notebook go on whatever the answer is."""
        if exercise not in self.tasks and exercise not in exercises():
            raise LookupError(f"there is no exercise {exercise!r}")
        self.notice_names()
        if exercise in self.tasks:
            self.add_try(exercise, answer)
        self.has_checked = True
        return Verdict(True, "")

    def notice_names(self) -> None:
        for name, task in self.tasks.items():
            value = self.shell.user_ns.get(name)
            is_answer = value is not None and (task.kind == "predict" or callable(value))
            if is_answer and value is not self.named.get(name):
                self.named[name] = value
                self.add_try(name, value)

    def add_try(self, exercise: str, answer: object) -> None:
        earlier = [each for each in self.waiting if each.step.exercise == exercise]
        if not earlier or earlier[-1].answer is not answer:
            self.waiting.append(Try(self.statement._replace(exercise=exercise), answer))

    def judge_waiting(self) -> None:
        waiting, self.waiting, self.has_checked = self.waiting, [], False
        for each in waiting:
            self.judge(each, each.step)

    def judge(self, tried: Try, step: Statement) -> None:
        """The mark is "stopped" until a verdict replaces it, in case none ever comes."""
        self.repeats[step] += 1
        mark = Mark("stopped", cell=tried.step.cell)
        self.write("mark", step, self.repeats[step], mark)
        if step not in self.orders.cut_short:
            with self.taking(step):
                verdict = judge(self.tasks[step.exercise], tried.answer)
                mark = mark._replace(kind=verdict.kind, mistake=verdict.mistake)
                self.write("mark", step, self.repeats[step], mark)
        if mark.kind == "error":
            self.raised[step.exercise] = tried
        elif mark.kind != "unanswered":
            self.raised.pop(step.exercise, None)

    @contextmanager
    def taking(self, step: Statement) -> Iterator[None]:
        self.write("step", *step)
        # This timer needs no Python to fire, so it also ends a loop in compiled code.
        faulthandler.dump_traceback_later(self.orders.seconds, exit=True, file=self.stall)
        try:
            yield
        except BaseException as error:
            self.write("trouble", f"raised {type(error).__name__}: {str(error)[:100]}")

    def write(self, *event: object) -> None:
        self.log.write(json.dumps(event).encode() + b"\n")
