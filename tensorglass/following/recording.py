"""Runs a function once, and notes the tensors that its code names after each statement.

Python calls `_on_call` as each function starts, and `_on_event` at each line, return and exception
of the functions that we enter. A statement has ended when the next one starts.
"""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import unwrap
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.following.limits import (
    MOST_ELEMENTS,
    MOST_LINES,
    MOST_TENSORS,
    CannotFollow,
    cpu_memory_of,
)
from tensorglass.following.statements import Statement, statements_of
from tensorglass.following.variables import (
    LongLists,
    checked,
    locals_of,
    operands_of,
    tensors_of,
    values_of,
)
from tensorglass.nesting import tensors_in
from tensorglass.saved_state import has_same_bits
from tensorglass.user_code import is_ours, is_users, package_of, uses_torch
from toolkit.formats import STRING, format_of

TENSOR_LIBRARIES = ("numpy", "torch", "einops")  # a call of one of these is a single step


class Snapshot(NamedTuple):
    """A tensor at one moment. An unchanged tensor keeps its snapshot."""

    values: NDArray[Any]  # a copy
    memory: NDArray[Any]  # a view, which tells what shares memory with it
    tensor: Any


@dataclass
class ActiveCall:
    """A call that has not returned yet. That of the function being followed has no name."""

    name: str = ""
    statement: Statement = field(default_factory=Statement)  # the one that is running
    first_mention: int = 0  # where that statement's mentions start, among the run's
    tensor_ids: dict[str, int] = field(default_factory=dict)  # by name, as last noted
    long_lists: LongLists = field(default_factory=LongLists)


class Making(NamedTuple):
    """The statement that made a tensor: the one that names it, or a `return` that this called."""

    statement: Statement
    is_arithmetic: bool
    operands: list[Any]  # snapshots, other tensors and floats, which it and its calls name


class Sighting(NamedTuple):
    """One tensor under one name, just after one statement."""

    name: str
    scope: str
    statement: Statement
    snapshot: Snapshot
    is_assigned: bool  # to this name, by this statement
    making: Making
    mentioned: set[int]  # the ids of the tensors that the statement and its calls name


class SightingKey(NamedTuple):
    """Finds the same sighting in another run."""

    scope: str
    lineno: int
    name: str
    visit: int  # a loop comes to a line many times


def holds_numbers(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "fc" or format_of(array.dtype) not in (None, STRING)


def memory_layout(array: NDArray[Any]) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


class Run:
    """One run. `sightings` has an entry for the inputs, each statement and the result, in order."""

    def __init__(self, function: Callable[..., Any], most_lines: int = MOST_LINES) -> None:
        self.sightings: list[dict[SightingKey, Sighting]] = []
        self.snapshots: dict[SightingKey, Snapshot] = {}
        self.result: Any = None
        self.error: Exception | None = None
        self.failed_at: dict[BaseException | None, Statement] = {}
        self.elements = self.tensors = self.lines = 0  # so far
        self._most_lines = most_lines
        self._code = getattr(unwrap(getattr(function, "forward", function)), "__code__", None)
        self._stack = [ActiveCall()]
        self._last_returned: object = None
        self._returned_by = ActiveCall()
        self._latest: dict[int, Snapshot] = {}  # by the id of the tensor
        self._visits = Counter[tuple[str, int, str]]()
        self._mentions: list[Any] = []  # the operands of each statement, in order
        self._returned: dict[int, tuple[Any, Making]] = {}  # tensors with no name yet, by id

    def record(self, call: Callable[[], Any], inputs: dict[str, Any]) -> None:
        self._note(ActiveCall(), inputs)
        previous = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            self.result = call()
        except Exception as error:
            self.error = error
        finally:
            sys.settrace(previous)
        result = np.asarray(self.result) if isinstance(self.result, np.generic) else self.result
        last = self._returned_by if self._last_returned is self.result else ActiveCall()
        self._note(ActiveCall("", last.statement, last.first_mention), {"result": result})

    def _should_enter(self, frame: FrameType) -> bool:
        """We enter the user's functions, and the public ones of a library of torch models."""
        code, variables = frame.f_code, frame.f_globals
        package = package_of(variables.get("__name__"))
        is_generated = package.startswith("namedtuple_")  # which has no file, like a notebook
        is_users_code = is_users(variables) and not is_generated
        if code is self._code and (is_users_code or package not in TENSOR_LIBRARIES):
            return True
        if code.co_name.startswith("<"):  # a lambda or a comprehension is part of its statement
            return False
        if is_users_code:
            return True
        is_model_code = uses_torch(variables) and package not in TENSOR_LIBRARIES
        return is_model_code and not is_ours(package) and not code.co_name.startswith("_")

    def _scope_name(self, frame: FrameType) -> str:
        code = frame.f_code
        is_recursive = any(call.name == "" for call in self._stack[1:])
        if code is self._code and not is_recursive:
            return ""
        if code.co_name in ("forward", "__call__"):
            return type(frame.f_locals.get("self")).__name__
        return code.co_name

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        if not self._should_enter(frame):
            return None
        # An argument is a new step only if it had no name before, as in `f(x.T)`. Its line is then
        # the caller's, though it is not what that line assigns.
        caller, arguments = self._stack[-1], locals_of(frame)
        known = {path: id(x) for path, x in tensors_of(arguments) if id(x) in self._latest}
        statement = caller.statement._replace(targets={}, is_arithmetic=False, allocates=False)
        call = ActiveCall(self._scope_name(frame), statement, caller.first_mention, known)
        self._stack.append(call)
        self._note(call, arguments)
        call.statement = Statement()
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        """Note the tensors of the statement that has just ended, and begin the next one."""
        call, code = self._stack[-1], frame.f_code
        if event == "exception":
            _, error, _ = value
            self.failed_at.setdefault(error, call.statement)
            call.statement = call.statement._replace(targets={})  # it has assigned nothing
            return self._on_event

        self.lines += 1
        if self.lines > self._most_lines:
            raise CannotFollow(f"the function runs more than {self._most_lines:,} lines")
        line = frame.f_lineno or 0
        statement = statements_of(code, code.co_filename).get(line) or Statement(line)
        if event == "line" and statement.lineno == call.statement.lineno:
            return self._on_event  # a further line of the same statement

        if call.statement.lineno:
            self._note(call, values_of(frame, call.statement.targets) | locals_of(frame))
        if event == "return":
            self._on_return(value)
        else:
            operands = operands_of(frame, statement)
            call.statement = checked(frame, statement, operands)
            call.first_mention = len(self._mentions)
            self._mentions += [self._latest.get(id(x), x) for x in operands]
        return self._on_event

    def _on_return(self, value: object) -> None:
        call = self._stack.pop()
        for _, tensor in tensors_in(value, read_attributes=False):
            if id(tensor) not in self._latest and id(tensor) not in self._returned:
                is_arithmetic = call.statement.is_arithmetic and tensor is value
                operands = self._mentions[call.first_mention :]
                self._returned[id(tensor)] = tensor, Making(call.statement, is_arithmetic, operands)
        is_handed_on = call.name != "" and value is self._last_returned  # as by a decorator
        if not is_handed_on:
            self._last_returned, self._returned_by = value, call

    def _note(self, call: ActiveCall, variables: dict[str, Any]) -> None:
        """Add a sighting of each tensor in `variables`, as it is after the call's statement."""
        statement, operands = call.statement, self._mentions[call.first_mention :]
        mentioned = {id(x.tensor if isinstance(x, Snapshot) else x) for x in operands}
        self.sightings.append({})
        if statement.may_write:
            call.long_lists.forget()
        for name, tensor in tensors_of(variables, call.long_lists):
            memory = cpu_memory_of(tensor)
            if memory is None or not holds_numbers(memory):
                continue
            is_rebound = call.tensor_ids.get(name) != id(tensor)
            is_assigned = is_rebound or statement.targets.get(name, False)
            call.tensor_ids[name] = id(tensor)
            # Lists add too, so only a tensor that stands alone is known to come from arithmetic.
            making = Making(statement, statement.is_arithmetic and not name.endswith("]"), operands)
            if id(tensor) in self._returned:
                _, making = self._returned.pop(id(tensor))

            place = call.name, statement.lineno, name
            self._visits[place] += 1
            key = SightingKey(*place, self._visits[place])
            snapshot = self.snapshots[key] = self._snapshot(tensor, memory)
            self.sightings[-1][key] = Sighting(
                name, call.name, statement, snapshot, is_assigned, making, mentioned
            )

    def _snapshot(self, tensor: Any, memory: NDArray[Any]) -> Snapshot:
        last = self._latest.get(id(tensor))
        if last and _is_unchanged(last, memory):
            return last
        self.elements += memory.size
        self.tensors += 1
        if self.elements > MOST_ELEMENTS:
            raise CannotFollow(f"its tensors hold more than {MOST_ELEMENTS:,} elements in all")
        if self.tensors > MOST_TENSORS:
            raise CannotFollow(f"the function names more than {MOST_TENSORS:,} tensors")
        snapshot = self._latest[id(tensor)] = Snapshot(np.array(memory, order="C"), memory, tensor)
        return snapshot


def _is_unchanged(last: Snapshot, memory: NDArray[Any]) -> bool:
    is_in_place = memory_layout(last.memory) == memory_layout(memory)
    return is_in_place and has_same_bits(memory, last.values)
