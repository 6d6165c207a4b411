"""Runs a learner's function, stops it if it never ends, and notes what it used."""

import dis
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from types import CellType, FrameType, FunctionType
from typing import Any

import numpy as np

from tensorglass.cuda_trace.records import Site
from tensorglass.user_code import is_library, is_ours
from toolkit.on_demand import imported

MOST_STEPS, MOST_SECONDS = 500_000, 5.0  # a step is one instruction of Python's
LONGEST_STEP = 0.25  # seconds that one step can count for: it may be waiting for a compiler


class Endless(BaseException):
    """Not an Exception, so that `except Exception` in an answer cannot swallow it."""


class Watchdog:
    """Counts only the learner's own lines, and so leaves a slow library in peace."""

    def __init__(self, function: Callable[..., object]) -> None:
        inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
        self.function, self.used = function, {getattr(inner, "__name__", "")}
        self._code = getattr(inner, "__code__", None)
        self._module = getattr(inner, "__globals__", {}).get("__name__") or ""
        self._steps, self._seconds, self._clock = 0, 0.0, time.monotonic()
        self._seen: dict[int, object] = {}  # the learner's code, by id: hashing it is slow

    def __call__(self, *arguments: object) -> object:
        before = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 must see this before settrace
        sys.settrace(self._on_call)
        try:
            result: Any = self.function(*arguments)
            is_lazy = isinstance(result, Iterator | range)
            return list(islice(result, MOST_STEPS)) if is_lazy else result
        finally:
            sys.settrace(before)

    def site_of(self, error: BaseException) -> Site | None:
        """The last of the learner's lines that the error came through."""
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if id(frame.f_code) in self._seen:
                name = frame.f_code.co_name
                is_main = frame.f_code is self._code or name.startswith("<")
                return Site(frame.f_code.co_filename, line, "" if is_main else name)
        return None

    def _is_own(self, frame: FrameType) -> bool:
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__") or ""
        if is_ours(module):
            return False
        return module in (self._module, "__main__") or file[0] != "<"

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if not is_library(code.co_filename) and self._is_own(frame):
            self._seen[id(code)] = code
            self.used.update(code.co_names)
            frame.f_trace_opcodes = True  # `while True: pass` never begins a new line
            return self._on_step
        if frame.f_back and id(frame.f_back.f_code) in self._seen:
            self.used.add(code.co_name)  # its real name, whatever it was imported as
        return None

    def _on_step(self, frame: FrameType, event: str, _: object) -> Any:
        before, self._clock = self._clock, time.monotonic()
        self._steps += 1
        self._seconds += min(self._clock - before, LONGEST_STEP)
        spent = max(self._steps / MOST_STEPS, self._seconds / MOST_SECONDS)
        # Raising ends the watch, so wait a little for a place where no bare `except` catches it.
        if event == "opcode" and (spent > 1.05 or (spent > 1 and not self._is_in_try(frame))):
            raise Endless
        return self._on_step

    def _is_in_try(self, frame: FrameType) -> bool:
        return any(
            entry.start <= outer.f_lasti < entry.end
            for outer, _ in traceback.walk_stack(frame)
            if id(outer.f_code) in self._seen and outer.f_code.co_exceptiontable
            for entry in dis.Bytecode(outer.f_code).exception_entries  # type: ignore[attr-defined]
        )


class ndarray(np.ndarray):  # named so, because its name shows in a learner's errors
    """Integers widen when they are read and wrap when they are stored, as in compiled code."""

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        return np.int64(value) if isinstance(value, np.integer) and self.itemsize < 8 else value

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, np.asarray(value).astype(self.dtype))


def as_python(kernel: Any) -> Callable[..., object]:
    """An @njit function and its helpers as plain Python, where a bad index cannot crash."""
    return _rebuilt(kernel, lambda function: function, {})


def like_compiled(arguments: Sequence[object]) -> list[object]:
    return [x.view(ndarray) if isinstance(x, np.ndarray) else x for x in arguments]


def as_compiled(kernel: Any, cases: Sequence[Sequence[object]]) -> Callable[..., None]:
    """Compiled with its indices checked. Machine code cannot be stopped, only left behind."""
    numba = imported("numba")
    function = _rebuilt(kernel, numba.njit(boundscheck=True, nogil=True), {})
    for case in cases:
        function.compile(tuple(map(numba.typeof, case)))

    def call(*arguments: object) -> None:
        errors: list[BaseException] = []

        def work() -> None:
            try:
                function(*arguments)
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(MOST_SECONDS)
        if thread.is_alive() or errors:
            raise errors[0] if errors else Endless

    return call


def _rebuilt(value: Any, wrap: Callable[[FunctionType], Any], done: dict[object, Any]) -> Any:
    if type(value).__name__ != "CPUDispatcher":
        return value
    if value not in done:
        old = value.py_func
        scope, cells = dict(old.__globals__), tuple(CellType() for _ in old.__closure__ or ())
        done[value] = wrap(FunctionType(old.__code__, scope, None, old.__defaults__, cells))
        scope |= {k: _rebuilt(scope[k], wrap, done) for k in old.__code__.co_names if k in scope}
        for cell, original in zip(cells, old.__closure__ or (), strict=True):
            cell.cell_contents = _rebuilt(original.cell_contents, wrap, done)
    return done[value]
