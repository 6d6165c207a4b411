"""Compiles the kernels that the course uses, before a lesson has to wait for them.

The lessons' own cells are run, in order, so there is no list of kernels to keep up to date.
`doctor --warm` calls `compile_course`. `lab` runs this module in the background.
"""

import hashlib
import io
import os
import re
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import toolkit as tk
from tensorglass.course.source import LESSONS, Code, Lesson, lessons
from toolkit.formats import FORMATS
from toolkit.on_demand import imported
from toolkit.progress import progress

# A learner's own kernels are not kept on disk, and a race would only use up the processor.
_NOT_WORTH_RUNNING = re.compile(r"@njit|@cuda\.jit|tk\.(trace|bench)\b")
# These are slow to load, and the kernels are the same without them.
_PEERS = ("torch", "nvidia.dali")


def compile_course() -> None:
    """The tour's kernels, then each lesson's, and then every cast that an explorer offers."""
    for job in progress(list(_jobs()), "compiling", "steps"):
        job()
    if folder := imported("toolkit.kernels.cache").cache_folder():
        with suppress(OSError):
            _stamp(folder).touch()


def _is_worth_compiling() -> bool:
    """Not if it has been done, for everyone or for this user, or if nothing could be kept."""
    cache = imported("toolkit.kernels.cache")
    own, shared = cache.cache_folder(), cache.shared_folder()
    return bool(own) and not _stamp(own).exists() and not _stamp(shared).exists()


def _jobs() -> Iterator[Callable[[], object]]:
    for lesson in lessons().values():
        yield partial(_run_cells, lesson)
    for source in FORMATS:
        yield partial(_cast_from, source)
    # No lesson's cell has scales for columns, but the quantising explorer offers them.
    yield partial(imported("tensorglass.show").quantize, np.ones((2, 2), "f4"), "uint4", axis=1)


def _run_cells(lesson: Lesson) -> None:
    """Quietly, and in an empty folder. A cell that fails will say so when the learner runs it."""
    cells = [part.text for part in lesson if isinstance(part, Code)]
    scope: dict[str, object] = {"__name__": "lesson"}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        chdir(folder),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        for cell in cells:
            if not _NOT_WORTH_RUNNING.search(cell):
                with suppress(Exception):
                    exec(cell, scope)


def _cast_from(source: str) -> None:
    x = tk.cast(np.ones(8, np.float32), source)
    for target in FORMATS:
        tk.cast(x, target)
    if 0 < FORMATS[source].bits < 8:
        tk.unpack(tk.pack(x), source, x.shape)


def _stamp(folder: str) -> Path:
    """A file among the compiled kernels that says they are all there."""
    cache = imported("toolkit.kernels.cache")
    processor = imported("toolkit.kernels.processor")
    setting = sys.version, version("numba"), processor.NAME, processor.FEATURES
    digest = hashlib.sha256(repr(setting).encode())
    for path in sorted([*Path(cache.__file__).parent.rglob("*.py"), *LESSONS.glob("*.md")]):
        digest.update(path.read_bytes())
    return Path(folder, f"course-{digest.hexdigest()[:16]}.compiled")


def _take_lowest_priority() -> None:
    if sys.platform == "win32":
        psutil = imported("psutil")
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS)
    else:
        os.nice(19)
    if sys.platform == "linux":  # lower still: it gives way at once to anything else
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


if __name__ == "__main__":
    _take_lowest_priority()  # before Numba loads, which is why it is imported late
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for Jupyter, which may go on
    sys.modules.update(dict.fromkeys(_PEERS))  # type: ignore[arg-type]
    if _is_worth_compiling():
        compile_course()
