"""Runs a function once, and notes the tensors that its code names after each statement."""

import linecache
import sys
from collections.abc import Callable, Iterable, Iterator
from inspect import ismodule, unwrap
from types import CodeType, FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.errors import ToolkitError
from toolkit.moves.events import RESULT, Event, Ids, Scope, Shot, Sighting, union
from toolkit.moves.reach import contents, is_followable, is_layer, is_library, is_tensor, tensors_in
from toolkit.moves.state import Saved, Stopped, is_unchanged, stop_if_on_gpu
from toolkit.moves.statements import Statement, statements_of
from toolkit.ops.arrays import as_array

MOST_ELEMENTS, MOST_TENSORS, MOST_LINES = 1 << 24, 1000, 50_000
_NEVER_ENTERED = {"torch", "numpy", "einops", "numba", "toolkit"}


class Run:
    """The `events` in order, and the `result` or `error`. What the function changed is put back."""

    def __init__(
        self, function: Callable[..., Any], inputs: dict[str, Any], real: "Run | None" = None
    ) -> None:
        self.events: dict[int, Event] = {}
        self.result: Any = None
        self.error: Exception | None = None
        self.failure: tuple[object, Statement] = None, Statement(0)
        self.elements = self.bytes = self.tensors = self.lines = 0
        self.saved, self._is_real = Saved(), real is None
        # Random values may keep a loop going for ever.
        self._most_lines = MOST_LINES if real is None else 4 * real.lines + 1000
        self._latest: dict[int, Shot] = {}
        self._holds: dict[int, tuple[object, Ids]] = {}  # what has gone into other objects
        self._sources: dict[CodeType, dict[int, Statement]] = real._sources if real else {}
        inner = unwrap(getattr(function, "forward", function))
        self._code, self._globals = (getattr(inner, k, None) for k in ("__code__", "__globals__"))
        self._packages = {_package(inner)} - _NEVER_ENTERED
        self._stack = [Scope("", 0)]
        self._returned: tuple[object, Statement, Ids] = None, Statement(0), None
        self._note(self._stack[0], _flattened(inputs, objects=True), set())
        self.saved.add(function)
        for value in inputs.values():
            if not is_tensor(value):
                self.saved.add(value, is_stateful=not ismodule(value))

    def of(self, call: Callable[[], Any]) -> "Run":
        previous = sys.gettrace()
        try:
            sys.settrace(self._on_call)
            try:
                self.result = call()
            except Exception as error:
                self.error = error
            finally:
                sys.settrace(previous)
            value, statement, carried = self._returned
            result = np.asarray(self.result) if isinstance(self.result, np.generic) else self.result
            carried = carried if value is self.result else None
            self._note(Scope("", RESULT, now=statement), tensors_in(result, "result"), carried)
            self.result = self.saved.apart(self.result)
        finally:
            self.saved.restore()
        return self

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if code.co_name == "__init__":
            self.saved.ignore(frame.f_locals.get("self"))
        elif code.co_name in ("_call_impl", "forward") and is_layer(frame.f_locals.get("self")):
            self.saved.add(layer := frame.f_locals["self"])
            self._packages |= {_package(type(layer))} - _NEVER_ENTERED
        # Libraries make code from text too, and that has no file.
        is_typed = code.co_filename[0] != "<" or code.co_filename in linecache.cache
        if not is_library(code.co_filename) and (is_typed or frame.f_globals is self._globals):
            self.saved.add_globals(code, frame.f_globals)
        elif str(frame.f_globals.get("__name__")).partition(".")[0] not in self._packages:
            return None
        if code.co_name[0] == "<" and code is not self._code:  # a comprehension, or an import
            return None
        if is_library(code.co_filename) and code.co_name[:2] == "__" and code.co_name != "__call__":
            return None
        variables, caller, owner = _locals(frame), self._stack[-1], frame.f_locals.get("self")
        self.saved.add(owner, is_stateful=True)
        if code not in self._sources:
            self._sources[code] = statements_of(code)
        name = type(owner).__name__ if code.co_name in ("forward", "__call__") else code.co_name
        if code is self._code and all(scope.name for scope in self._stack[1:]):
            name = ""
        key = caller.next_key((caller.now.lineno, code.co_firstlineno))
        self._stack.append(scope := Scope(name, key, self._sources[code], caller.now))
        # An argument is news only if it had no name before.
        given = list(_flattened(variables))
        scope.seen = {name: self._latest[id(x)] for name, x in given if id(x) in self._latest}
        self._note(scope, given, caller.mentioned, Statement(0))
        scope.now = Statement(0)
        for value in variables.values():
            self._hold(value, caller.mentioned)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        scope = self._stack[-1]
        if event == "exception":
            if value[1] is not self.failure[0]:
                self.failure = value[1], scope.now
            scope.now = Statement(scope.now.lineno, scope.now.text)  # it has assigned nothing
            return self._on_event
        self.lines += 1
        if self.lines > self._most_lines:
            raise Stopped(f"the function runs more than {self._most_lines:,} lines")
        statement = scope.statements.get(frame.f_lineno) or Statement(frame.f_lineno or 0)
        if event == "return":
            self._finish(scope, frame)
            self._leave(value)
        elif statement.lineno != scope.now.lineno:
            self._finish(scope, frame)
            self._begin(scope, frame, statement)
        return self._on_event

    def _begin(self, scope: Scope, frame: FrameType, statement: Statement) -> None:
        scope.now, scope.mentioned, scope.carried = statement, None, None
        if statement.nodes and self._is_real:  # the other runs supply only values
            inside = {name: self._inside(_value(frame, name)) for name in set(statement.names)}
            carried = statement.carried(lambda path: is_tensor(_value(frame, path)))
            scope.mentioned, scope.takes_results = union(*inside.values()), bool(carried)
            scope.carried = union(*(inside[name] for name in carried))

    def _finish(self, scope: Scope, frame: FrameType) -> None:
        if not (statement := scope.now).lineno:
            return
        targets = {path: _value(frame, path) for path in statement.targets}
        self._note(scope, _flattened(targets | _locals(frame)), scope.carried)
        if not self._is_real:
            return
        stored = union(scope.carried, *map(self._inside, targets.values()))
        for value in targets.values():
            self._hold(value, scope.carried)
        for name in () if statement.only_binds else statement.names:
            self._hold(_value(frame, name), stored)

    def _leave(self, value: object) -> None:
        scope, caller = self._stack.pop(), self._stack[-1]
        handed = union(scope.carried, self._inside(value))
        caller.mentioned = union(caller.mentioned, handed)
        if caller.takes_results:
            caller.carried = union(caller.carried, handed)
        if not scope.name:
            self._returned = value, scope.now, handed

    def _inside(self, value: object) -> Ids:
        known = {id(x) for _, x in tensors_in(contents(value))} & self._latest.keys()
        return union(known, self._holds.get(id(value), (None, set()))[1])

    def _hold(self, value: object, ids: Ids) -> None:
        """An iterator, a closure or a single number can carry elements out of sight."""
        is_shared = ismodule(value) or isinstance(value, type | str | bool | None)
        if not is_shared and not (is_tensor(value) and id(value) in self._latest):
            self._holds[id(value)] = value, union(ids, self._holds.get(id(value), (0, set()))[1])

    def _note(
        self, scope: Scope, tensors: Iterable[tuple[str, Any]], carried: Ids,
        assigns: Statement | None = None,
    ) -> None:  # fmt: skip
        targets, sightings = (assigns or scope.now).targets, []
        for name, tensor in tensors:
            stop_if_on_gpu(tensor)
            try:
                live = as_array("follow", tensor)
            except ToolkitError:  # sparse, say, or inside vmap
                continue
            if not is_followable(live):
                continue
            before, shot = scope.seen.get(name), self._shot(tensor, live)
            stays = bool(
                before and before.tensor is tensor and _layout(before.live) == _layout(live)
            )
            is_written = targets.get(name, False) or (stays and before is not shot)
            is_named = not stays or name in targets
            sightings.append(Sighting(name, shot, is_named, is_written))
            scope.seen[name] = shot
        key = scope.next_key(scope.now.lineno)
        self.events[key] = Event(scope, scope.now, carried, {s.name: s for s in sightings})

    def _shot(self, tensor: Any, live: NDArray[Any]) -> Shot:
        last = self._latest.get(id(tensor))
        if last and _layout(last.live) == _layout(live) and is_unchanged(live, last.values):
            return last
        self.elements, self.tensors = self.elements + live.size, self.tensors + 1
        self.bytes += live.nbytes
        if self.elements > MOST_ELEMENTS:
            raise Stopped(f"its tensors hold more than {MOST_ELEMENTS:,} elements in all")
        if self.tensors > MOST_TENSORS:
            raise Stopped(f"the function names more than {MOST_TENSORS:,} tensors")
        shot = self._latest[id(tensor)] = Shot(np.array(live, order="C"), live.view(), tensor)
        return shot


def _package(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _locals(frame: FrameType) -> dict[str, Any]:
    return {k: v for k, v in frame.f_locals.items() if k not in ("self", *frame.f_code.co_freevars)}


def _flattened(variables: dict[str, Any], objects: bool = False) -> Iterator[tuple[str, Any]]:
    return (pair for name, value in variables.items() for pair in tensors_in(value, name, objects))


def _value(frame: FrameType, path: str) -> Any:
    name, *attributes = path.split(".")
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:  # never through a property, which could do anything
        if isinstance(getattr(type(value), attribute, None), property):
            return None
        value = getattr(value, attribute, None)
    return value


def _layout(array: NDArray[Any]) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype
