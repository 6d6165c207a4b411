"""Runs an ordinary `@cuda.jit` kernel on Numba's simulator, and records each memory access.

The simulator is used directly, on a copy of the kernel, so no environment variable is needed.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numba.cuda
import numpy as np
from numba.cuda.simulator import kernel as simulated

from toolkit.tracing.watched import Log, Watched

MOST_LINES_A_THREAD, MOST_LINES = 50_000, 1_000_000
LEARNERS_NAMES = {"cuda": numba.cuda, "njit": numba.njit}  # as the lessons import them
_one_at_a_time = threading.Lock()


class _Stopped(BaseException):
    """Not an Exception, so that no `except` in a kernel can swallow it."""


@dataclass
class Run:
    log: Log = field(default_factory=Log)
    crashes: list[tuple[int, int, Exception]] = field(default_factory=list)  # thread, line, error
    endless: tuple[int, int] | None = None  # thread, line
    lines_left: int = MOST_LINES


def simulate(
    function: FunctionType, grid: tuple[int, ...], block: tuple[int, ...], arguments: dict[str, Any]
) -> Run:
    run = Run()
    stand_in = _Cuda(run.log)
    kernel, threads = _rebound(function, stand_in, {}), []
    values = [run.log.watch(name, value) for name, value in arguments.items()]

    def each_thread() -> None:
        thread: Any = threading.current_thread()
        threads.append(thread)
        place = int(np.ravel_multi_index(tuple(thread.blockIdx)[: len(grid)], grid, order="F"))
        run.log.enter(place, place * prod(block) + thread.thread_id)
        _run_bounded(run, kernel, values)

    with _one_at_a_time:
        try:
            simulated.FakeCUDAKernel(each_thread, False)[grid, block]()
        finally:  # after an interrupt, no thread may run on, or wait for ever at a barrier
            run.lines_left = -1
            for thread in threads:
                thread.abort = True
                thread.syncthreads_event.set()
    return run


def _run_bounded(run: Run, kernel: FunctionType, values: Sequence[Any]) -> None:
    me, lines, line = run.log.me, 0, 0

    def count(frame: Any, event: str, _: Any) -> Any:
        nonlocal lines, line
        if "__traced__" not in frame.f_globals:
            return None
        lines, line, run.lines_left = lines + 1, frame.f_lineno, run.lines_left - 1
        if lines > MOST_LINES_A_THREAD or run.lines_left < 0:
            run.endless, run.lines_left = run.endless or (me.thread, line), -1
            raise _Stopped
        return count

    sys.settrace(count)
    try:
        with np.errstate(all="ignore"):
            kernel(*values)
    except _Stopped:
        pass
    except Exception as error:
        run.crashes.append((me.thread, line, error))
    finally:
        sys.settrace(None)


def _rebound(function: FunctionType, stand_in: "_Cuda", done: dict[Any, Any]) -> FunctionType:
    """A copy that sees our `cuda`, and likewise copies of the device functions that it calls."""

    def swap(value: Any) -> Any:
        if value is numba.cuda:
            return stand_in
        if value is numba:
            return SimpleNamespace(**vars(numba) | {"cuda": stand_in})
        inner = getattr(value, "py_func", None)
        return _rebound(inner, stand_in, done) if isinstance(inner, FunctionType) else value

    if function not in done:
        scope = function.__globals__ | {"__traced__": True}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        done[function] = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        scope.update({k: swap(scope[k]) for k in function.__code__.co_names if k in scope})
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = swap(original.cell_contents)
    return done[function]


class _Cuda:
    """The simulator's `cuda`, with barriers, shared arrays and atomics watched."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._shared: dict[tuple[Any, ...], Watched] = {}
        self._lock = threading.Lock()
        self.shared = SimpleNamespace(array=self._shared_array)
        names = "add sub and_ or_ xor inc dec exch max min nanmax nanmin cas"
        self.atomic = SimpleNamespace(**{name: self._atomic(name) for name in names.split()})

    def __getattr__(self, name: str) -> Any:
        found = getattr(simulated._get_kernel_context(), name)
        if not name.startswith("syncthreads"):
            return found

        def barrier(*arguments: Any) -> Any:
            self._log.me.phase += 1
            return found(*arguments)

        return barrier

    def _shared_array(self, shape: Any, dtype: Any) -> Watched:
        caller = sys._getframe(1)
        site = caller.f_code, caller.f_lasti
        with self._lock:
            if (key := (site, self._log.me.block)) not in self._shared:
                sites = list(dict.fromkeys([*(seen for seen, _ in self._shared), site]))
                name = "shared memory" + f" {sites.index(site) + 1}" * (site != sites[0])
                memory = np.zeros(shape, getattr(dtype, "name", dtype))
                self._shared[key] = self._log.watch(name, memory, is_shared=True)
            return self._shared[key]

    def _atomic(self, name: str) -> Callable[..., Any]:
        def apply(array: Watched, index: Any, *operands: Any) -> Any:
            place = array.locate(index, "atomic")
            if place is None:
                return array.dtype.type(0)
            return getattr(simulated._get_kernel_context().atomic, name)(
                array.data, place, *operands
            )

        return apply
