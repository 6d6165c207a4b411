"""Runs a notebook's code in a worker process, and gathers the marks of the answers that it gives.

The worker logs each step before it takes it. If it dies or stalls, it is started again without
that step, so that one bad statement costs only what depends on it.
"""

import json
import os
import pickle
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

STALLS = 10  # a whole notebook may take as long as this many stalled steps
# The files by which the runner and its worker talk.
ORDERS, LOG, STALL = "orders", "log", "stall"
_START = "import sys, tensorglass.course.notebook_worker as w; w.Worker(sys.argv[1]).work()"


class Statement(NamedTuple):
    """Running a statement; or judging the answer that a statement gave to `exercise`."""

    cell: int
    line: int
    exercise: str = ""


class Mark(NamedTuple):
    kind: str  # a Verdict's, or "stopped"
    mistake: str = ""
    cell: int = 0  # where the answer was given


@dataclass
class NotebookRunner:
    cells: list[str]
    tasks: list[Exercise]
    seconds: float  # for each step
    draws: bool = False  # pictures take most of a lesson's time, and answer nothing
    tries: dict[tuple[Statement, int], Mark] = field(default_factory=dict)  # a loop repeats a step
    troubles: dict[Statement, str] = field(default_factory=dict)
    cut_short: set[Statement] = field(default_factory=set)

    def tries_at(self, exercise: str) -> list[Mark]:
        return [mark for (step, _), mark in sorted(self.tries.items()) if step.exercise == exercise]

    @property
    def marks(self) -> dict[str, Mark]:
        """The last try counts. A blank, such as a call for a hint, takes nothing away."""
        marks = {}
        for task in self.tasks:
            for mark in self.tries_at(task.name):
                if mark.kind != "unanswered" or task.name not in marks:
                    marks[task.name] = mark
        return marks

    def run(self, cancelled: Event) -> None:
        """Start workers until one comes to the end, or the notebook's time is up."""
        deadline = time.monotonic() + STALLS * self.seconds
        while not cancelled.is_set():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                Path(folder, LOG).touch()
                Path(folder, STALL).touch()
                Path(folder, ORDERS).write_bytes(pickle.dumps(self))
                with _worker_in(folder) as process:
                    while process.poll() is None and time.monotonic() < deadline:
                        if cancelled.wait(0.05):
                            return
                step = self._read(Path(folder, LOG))
                if step is None:
                    return
                is_hopeless = time.monotonic() >= deadline or step in self.cut_short
                self.cut_short.add(step)
                if is_hopeless:
                    self.troubles[step] = "was as far as it got"
                    return
                has_stalled = _has_content(Path(folder, STALL))
                self.troubles[step] = f"ran past {self.seconds:g} s" if has_stalled else "crashed"

    def _read(self, log: Path) -> Statement | None:
        """Take in the worker's marks and troubles. Returns the step that it left unfinished."""
        step = Statement(0, 0)
        with suppress(OSError, ValueError):  # it may have died in the middle of a line
            for event, *details in map(json.loads, log.read_bytes().splitlines()):
                if event == "step":
                    step = Statement(*details)
                elif event == "mark":
                    judged, repeat, mark = details
                    self.tries[Statement(*judged), repeat] = Mark(*mark)
                elif event == "trouble":
                    self.troubles[step] = details[0]
                else:
                    return None
        return step


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


@contextmanager
def _worker_in(folder: str) -> Iterator[subprocess.Popen[bytes]]:
    empty = Path(folder, "empty")
    empty.mkdir()
    settings = {"MPLBACKEND": "agg", "IPYTHONDIR": folder, "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", _START, folder],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=empty,
        env=os.environ | settings,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(AttributeError, OSError):  # and what it started, except on Windows
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
