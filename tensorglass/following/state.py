"""Finds what the user's code can reach, and puts back whatever a run changed there."""

import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from inspect import getattr_static, isfunction, ismethod, ismodule
from numbers import Number
from types import CellType, CodeType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.user_code import is_users
from toolkit.errors import ToolkitError
from toolkit.formats import UNSIGNED
from toolkit.ops.arrays import as_array, is_on_device, is_torch

MOST_SAVED = 1 << 31  # bytes


class Stopped(BaseException):
    """Ends a run that is past a limit. The user's `except Exception` must not catch it."""


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def memory_of(tensor: Any) -> NDArray[Any] | None:
    """As an array on the same memory, unless it is sparse or otherwise unreadable."""
    if is_on_device(tensor):
        raise Stopped("a tensor is on a GPU", "Move the inputs and the module to the CPU.")
    if type(tensor).__name__.startswith("Uninitialized"):
        raise Stopped("a lazy layer has no weights yet", "Call the module once first.")
    with suppress(ToolkitError):
        return as_array("follow", tensor).view()
    return None


def is_unchanged(live: NDArray[Any], before: NDArray[Any]) -> bool:
    if live.dtype.kind in "OTUS":
        return live.tolist() == before.tolist()
    if words := UNSIGNED.get(live.itemsize):
        return np.array_equal(live.view(words), before.view(words))
    return live.tobytes() == before.tobytes()


def tensors_in(
    value: Any, path: str = "", outer: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Each tensor with its path, such as `cache.keys[0]`. A layer's weights are left out."""
    parts: Iterable[tuple[str, Any]] = ()
    if is_tensor(value):
        yield path, value
    elif len(outer) == 5 or id(value) in outer:
        return
    elif isinstance(value, Mapping):
        parts = ((f"{path}[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple | deque):
        if len(value) < 64 or not isinstance(value[0], Number | str):
            parts = ((f"{path}[{k}]", part) for k, part in enumerate(value))
    elif not callable(value) and _is_data(value):
        parts = ((f"{path}.{key}", part) for key, part in _attributes(value).items())
    for inner, part in parts:
        yield from tensors_in(part, inner, (*outer, id(value)))


def with_tensors(value: Any, others: Mapping[int, Any]) -> Any:
    """`value` with the tensors of these ids replaced. What holds them is copied, and no more."""
    if type(value) in (list, tuple):
        return type(value)(with_tensors(part, others) for part in value)
    if type(value) is dict:
        return {key: with_tensors(part, others) for key, part in value.items()}
    return deepcopy(value, dict(others)) if any(tensors_in(value)) else value


class Saved:
    """The tensors, containers, attributes and random generators within reach of `roots`."""

    def __init__(self, *roots: object) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._bytes = 0
        self._undo: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state()),
        ]
        met, waiting = {}, [*roots, getattr(sys.modules.get("torch"), "default_generator", None)]
        while waiting:
            if id(value := waiting.pop()) not in met and not isinstance(value, Number | str):
                met[id(value)] = value
                waiting += self._save(value)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _save(self, value: Any) -> Iterable[Any]:
        """Note how to restore one object, and return those that it holds."""
        later = self._undo.append
        if is_tensor(value):
            if (live := memory_of(value)) is not None and live.flags.writeable:
                self.arrays.append(live)
                self._bytes += live.nbytes
                if self._bytes > MOST_SAVED:
                    raise Stopped(f"the weights and data in its reach pass {MOST_SAVED >> 30} GiB")
                later(partial(_rewrite, live, live.copy(order="K")))
                if is_torch(value) and value.is_leaf:
                    later(partial(setattr, value, "data", value.data))
                    later(partial(setattr, value, "grad", value.grad))
                    return [value.grad]
        elif isinstance(value, dict | list | set | deque):
            later(partial(_refill, value, dict(value) if isinstance(value, dict) else list(value)))
            return value.values() if isinstance(value, dict) else value
        elif isinstance(value, tuple):
            return value
        elif isinstance(value, np.random.Generator):
            later(partial(setattr, value.bit_generator, "state", value.bit_generator.state))
        elif type(value).__name__ in ("Generator", "RandomState") and hasattr(value, "get_state"):
            later(partial(value.set_state, value.get_state()))
        elif isinstance(value, partial):
            return value.func, value.args, value.keywords
        elif ismethod(value):
            return value.__self__, value.__func__
        elif isinstance(value, CellType):
            with suppress(ValueError):  # a name that has no value yet
                later(partial(setattr, value, "cell_contents", value.cell_contents))
                return [value.cell_contents]
        elif isfunction(value) and is_users(value.__globals__):
            named = self._globals(value.__globals__, _names(value.__code__))
            return *named, value.__closure__, value.__defaults__, value.__kwdefaults__
        elif isinstance(value, type):
            own = dict(vars(value)) if is_users(_home(value)) else {}
            self._undo += [partial(_reset, value, *item) for item in own.items()]
            return *own.values(), *value.__bases__
        elif isinstance(value, property):
            return value.fget, value.fset
        elif _is_data(value):
            slots = {} if hasattr(value, "__dict__") else _attributes(value)
            self._undo += [partial(_reset, value, *slot) for slot in slots.items()]
            hidden = value.buffers() if hasattr(type(value), "named_buffers") else ()  # by a script
            return getattr(value, "__dict__", None), type(value), *slots.values(), *hidden
        elif callable(value):
            return [getattr(value, "__wrapped__", None)]
        return ()

    def _globals(self, variables: dict[str, Any], names: set[str]) -> Iterator[object]:
        for name in names & variables.keys():
            self._undo.append(partial(variables.__setitem__, name, value := variables[name]))
            yield value
            if ismodule(value) and is_users(vars(value)):
                yield from self._globals(vars(value), names - {name})


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, CodeType)))


def _home(kind: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def _is_data(value: object) -> bool:
    """Whether it is the user's object or part of a model, as against a logger or a widget."""
    if ismodule(value):
        return False
    is_known = any(is_users(x) or "torch" in x for x in map(_home, type(value).__mro__))
    is_known |= isinstance(value, SimpleNamespace)
    return is_known or any(map(is_tensor, _attributes(value).values()))


def _attributes(value: object) -> dict[str, Any]:
    slots = (name for name in getattr(value, "__slots__", ()) if hasattr(value, name))
    return getattr(value, "__dict__", None) or {name: getattr(value, name) for name in slots}


def _reset(owner: object, name: str, value: object) -> None:
    if getattr_static(owner, name, None) is not value and name[:2] != "__":
        (setattr if isinstance(owner, type) else object.__setattr__)(owner, name, value)


def _rewrite(live: NDArray[Any], before: NDArray[Any]) -> None:
    if not is_unchanged(live, before):
        live[...] = before


def _refill(container: Any, before: Any) -> None:
    if isinstance(container, dict):
        if [*map(id, container.values())] != [*map(id, before.values())]:
            kind: Any = OrderedDict if isinstance(container, OrderedDict) else dict  # no overrides
            kind.clear(container)
            for item in before.items():
                kind.__setitem__(container, *item)
    elif [*map(id, container)] != [*map(id, before)]:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(before)
