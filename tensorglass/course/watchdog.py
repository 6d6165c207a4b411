"""Runs a learner's function, stops it if it never ends, and notes what it called."""

import dis
import inspect
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from tensorglass.cuda_trace.records import Site
from tensorglass.user_code import is_library, is_ours

MOST_STEPS, MOST_SECONDS = 500_000, 5.0  # a step is one instruction, or the start of a line
LONGEST_STEP = 0.25  # seconds that one step can count for: it may be waiting for a compiler
GRACE = 1.05  # how far past its limits an answer may run, while we wait for it to leave a `try`


class Endless(BaseException):
    """Not an Exception, so that `except Exception` in an answer cannot swallow it."""


class Watchdog:
    """Counts only the learner's own steps, and so leaves a slow library in peace."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self._inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
        self._module = getattr(self._inner, "__globals__", {}).get("__name__") or ""
        self._steps, self._seconds, self._clock = 0, 0.0, time.monotonic()
        self._is_running = False
        # The learner's code that ran, with its globals. By id, because hashing code is slow.
        self._own: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        self._library_calls: set[str] = set()

    def __call__(self, *arguments: object) -> object:
        before = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 must see this before settrace
        self._is_running = True
        sys.settrace(self._on_call)
        try:
            result: Any = self.function(*arguments)
            is_lazy = isinstance(result, Iterator | range)
            return list(islice(result, MOST_STEPS)) if is_lazy else result
        finally:
            self._is_running = False
            sys.settrace(before)

    def site_of(self, error: BaseException) -> Site | None:
        """The last of the learner's lines that the error came through."""
        main = getattr(self._inner, "__code__", None)
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if id(frame.f_code) in self._own:
                name = frame.f_code.co_name
                is_main = frame.f_code is main or name.startswith("<")
                return Site(frame.f_code.co_filename, line, "" if is_main else name)
        return None

    def own_names(self) -> set[str]:
        """The learner's own functions that ran."""
        return {code.co_name for code, _ in self._own.values()}

    def library_names(self) -> set[str]:
        """What the answer took from libraries. A helper of its own called `split` is not there."""
        names = set(self._library_calls)
        if not self._own:  # the answer is itself a library's function
            names.add(getattr(self._inner, "__name__", ""))
        own_methods = {code.co_name for code, _ in self._own.values() if _is_method(code)}
        for code, variables in self._own.values():
            globals_read, attributes = _names_in(code)
            names |= attributes - own_methods
            names |= {name for name in globals_read if self._is_borrowed(name, variables)}
        return names

    def _is_borrowed(self, name: str, variables: dict[str, Any]) -> bool:
        if name not in variables:
            return True  # a built-in
        value = variables[name]
        if inspect.isfunction(value):
            return not self._is_own(value.__code__, value.__globals__)
        is_defined_here = getattr(value, "__module__", None) == variables.get("__name__", "")
        return inspect.ismodule(value) or (callable(value) and not is_defined_here)

    def _is_own(self, code: CodeType, variables: dict[str, Any]) -> bool:
        module = variables.get("__name__") or ""
        if is_library(code.co_filename) or is_ours(module):
            return False
        return module in (self._module, "__main__") or not code.co_filename.startswith("<")

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if self._is_own(code, frame.f_globals):
            self._own[id(code)] = code, frame.f_globals
            self._watch(frame)
            return self._on_step
        if frame.f_back and id(frame.f_back.f_code) in self._own:
            self._library_calls.add(code.co_name)  # its real name, whatever it was imported as
        return None

    def _watch(self, frame: FrameType) -> None:
        # In this order: from 3.13, Python reports instructions only if f_trace was set first.
        frame.f_trace = self._on_step
        frame.f_trace_opcodes = True

    def _on_step(self, frame: FrameType, event: str, _: object) -> Any:
        before, self._clock = self._clock, time.monotonic()
        self._steps += 1
        self._seconds += min(self._clock - before, LONGEST_STEP)
        spent = max(self._steps / MOST_STEPS, self._seconds / MOST_SECONDS)
        # Each turn of a loop is reported as a line or as an instruction, by Python's version.
        may_stop = spent > 1 and event in ("line", "opcode")
        if may_stop and (spent > GRACE or not self._is_in_try(frame)):
            raise self._stop()
        return self._on_step

    def _stop(self) -> Endless:
        """Raising ends the tracing. So if a bare `except` drops the error, tracing starts again."""
        error = Endless()
        weakref.finalize(error, self._resume)
        return error

    def _resume(self) -> None:
        if self._is_running:
            sys.settrace(self._on_call)
            for frame, _ in traceback.walk_stack(sys._getframe()):
                if id(frame.f_code) in self._own:
                    self._watch(frame)

    def _is_in_try(self, frame: FrameType) -> bool:
        return any(
            entry.start <= outer.f_lasti < entry.end
            for outer, _ in traceback.walk_stack(frame)
            if id(outer.f_code) in self._own and outer.f_code.co_exceptiontable
            for entry in dis.Bytecode(outer.f_code).exception_entries  # type: ignore[attr-defined]
        )


@lru_cache(256)
def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals that the code reads, and the other names in it: attributes and imports."""
    globals_read, attributes = set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            globals_read.add(instruction.argval)
        elif instruction.opcode in dis.hasname:
            attributes.add(instruction.argval)
    return globals_read, attributes


def _is_method(code: CodeType) -> bool:
    owner = code.co_qualname.rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>")
