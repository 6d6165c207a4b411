"""Runs a function once, and notes the tensors that its code names after each statement."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from inspect import ismodule, unwrap
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.following.limits import Stopped, cpu_memory_of
from tensorglass.following.statements import Statement, statements_of
from tensorglass.nesting import is_tensor, tensors_in
from tensorglass.saved_state import has_same_bits
from tensorglass.user_code import OUR_PACKAGES, is_users
from toolkit.formats import STRING, format_of

MOST_ELEMENTS, MOST_TENSORS, MOST_LINES = 1 << 24, 1000, 50_000


class Shot(NamedTuple):
    """A tensor at one moment. An unchanged tensor keeps its shot."""

    values: NDArray[Any]  # a copy
    live: NDArray[Any]
    tensor: Any


@dataclass
class Call:
    """One call of one function. That of the function being followed has no name."""

    name: str = ""
    statement: Statement = field(default_factory=Statement)
    start: int = 0  # in the run's mentions, of this statement
    bound: dict[str, int] = field(default_factory=dict)  # the id of each name's tensor


class Sighting(NamedTuple):
    name: str
    scope: str
    statement: Statement
    shot: Shot
    is_named: bool  # by this statement
    is_arithmetic: bool
    mentioned: set[int]  # the ids of the tensors that the statement and its calls name


def holds_numbers(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "fc" or format_of(array.dtype) not in (None, STRING)


class Run:
    """The `notes` of the inputs, each statement and the result. A key is the same in every run."""

    def __init__(self, function: Callable[..., Any], most_lines: int = MOST_LINES) -> None:
        self.notes: list[dict[object, Sighting]] = []
        self.shots: dict[object, Shot] = {}
        self.result: Any = None
        self.error: Exception | None = None
        self.failed_at: dict[BaseException | None, Statement] = {}
        self.elements = self.tensors = self.lines = 0
        self._code = getattr(unwrap(getattr(function, "forward", function)), "__code__", None)
        self._most_lines, self._stack = most_lines, [Call()]
        self._returned: tuple[object, Call] = None, Call()
        self._latest: dict[int, Shot] = {}
        self._visits = Counter[object]()
        self._mentions: list[int] = []
        self._computed: dict[int, object] = {}  # what `return a + b` has handed back

    def of(self, call: Callable[[], Any], inputs: dict[str, Any]) -> None:
        self._note(Call(), inputs)
        previous = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            self.result = call()
        except Exception as error:
            self.error = error
        finally:
            sys.settrace(previous)
        result = np.asarray(self.result) if isinstance(self.result, np.generic) else self.result
        last = self._returned[1] if self._returned[0] is self.result else Call()
        self._note(Call("", last.statement, last.start), {"result": result})

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code, home = frame.f_code, frame.f_globals
        package = str(home.get("__name__")).partition(".")[0]
        is_models = "torch" in home and package not in ("torch", "einops", *OUR_PACKAGES)
        is_asked_for = code is self._code and package not in ("numpy", "torch", "einops")
        if is_asked_for or (is_users(home) and not package.startswith("namedtuple_")):
            is_entered = code is self._code or code.co_name[0] != "<"
        else:
            is_entered = is_models and code.co_name[0] not in "<_"
        if not is_entered:
            return None
        is_method = code.co_name in ("forward", "__call__")
        name = type(frame.f_locals.get("self")).__name__ if is_method else code.co_name
        if code is self._code and all(call.name for call in self._stack[1:]):
            name = ""
        # An argument is news only if it had no name before, and then its line is the caller's.
        caller, given = self._stack[-1], _locals(frame)
        known = {path: id(x) for path, x in _tensors(given) if id(x) in self._latest}
        statement = caller.statement._replace(targets={}, is_arithmetic=False, allocates=False)
        self._stack.append(call := Call(name, statement, caller.start, known))
        self._note(call, given)
        call.statement = Statement()
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        call, code = self._stack[-1], frame.f_code
        if event == "exception":
            self.failed_at.setdefault(value[1], call.statement)
            call.statement = call.statement._replace(targets={})  # it has assigned nothing
            return self._on_event
        self.lines += 1
        if self.lines > self._most_lines:
            raise Stopped(f"the function runs more than {self._most_lines:,} lines")
        line = frame.f_lineno or 0
        statement = statements_of(code, code.co_filename).get(line) or Statement(line)
        if event == "line" and statement.lineno == call.statement.lineno:
            return self._on_event
        if call.statement.lineno:
            self._note(
                call, dict(_value(frame, x) for x in call.statement.targets) | _locals(frame)
            )
        if event == "return":
            if self._stack.pop().statement.is_arithmetic:
                self._computed[id(value)] = value
            if not call.name or value is not self._returned[0]:  # a decorator only hands it on
                self._returned = value, call
        else:
            call.statement, call.start = statement, len(self._mentions)
            named = dict(_value(frame, name) for name in statement.names)
            self._mentions += [id(x) for _, x in _tensors(named)]
        return self._on_event

    def _note(self, call: Call, variables: dict[str, Any]) -> None:
        statement, mentioned = call.statement, set(self._mentions[call.start :])
        self.notes.append({})
        for name, tensor in _tensors(variables):
            if (live := cpu_memory_of(tensor)) is None or not holds_numbers(live):
                continue
            is_named = call.bound.get(name) != id(tensor) or statement.targets.get(name, False)
            call.bound[name] = id(tensor)
            # Lists add too, so only a tensor that stands alone is known to come from arithmetic.
            is_sum = (statement.is_arithmetic and name[-1] != "]") or id(tensor) in self._computed
            self._visits[place := (call.name, statement.lineno, name)] += 1
            key = place, self._visits[place]
            shot = self.shots[key] = self._shot(tensor, live)
            seen = Sighting(name, call.name, statement, shot, is_named, is_sum, mentioned)
            self.notes[-1][key] = seen

    def _shot(self, tensor: Any, live: NDArray[Any]) -> Shot:
        last = self._latest.get(id(tensor))
        if last and layout(last.live) == layout(live) and has_same_bits(live, last.values):
            return last
        self.elements, self.tensors = self.elements + live.size, self.tensors + 1
        if self.elements > MOST_ELEMENTS:
            raise Stopped(f"its tensors hold more than {MOST_ELEMENTS:,} elements in all")
        if self.tensors > MOST_TENSORS:
            raise Stopped(f"the function names more than {MOST_TENSORS:,} tensors")
        self._latest[id(tensor)] = Shot(np.array(live, order="C"), live, tensor)
        return self._latest[id(tensor)]


def layout(array: NDArray[Any]) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _locals(frame: FrameType) -> dict[str, Any]:
    return {k: v for k, v in frame.f_locals.items() if k not in ("self", *frame.f_code.co_freevars)}


def _tensors(variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return (pair for name, value in variables.items() for pair in tensors_in(value, name))


def _value(frame: FrameType, path: str) -> tuple[str, Any]:
    """As much of a path such as `self.cache.append` as leads to data, and that data."""
    name, *attributes = path.split(".")
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:  # never a property, which could do anything
        if is_tensor(value) or ismodule(value) or hasattr(type(value), attribute):
            break
        name, value = f"{name}.{attribute}", getattr(value, attribute, None)
    return name, value
