"""Finds the tensors in a value, and puts back whatever a run of the user's code changed."""

import random
import sys
import sysconfig
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from inspect import isfunction, ismethod, ismodule
from numbers import Number
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from toolkit.errors import ToolkitError
from toolkit.formats import UNSIGNED, format_of
from toolkit.ops.arrays import as_array, is_on_device, is_torch

MOST_SAVED = 1 << 31  # bytes, which are copied for each run
_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1] / "_")[:-1], "<frozen")


class Stopped(BaseException):
    """Ends a run that is past a limit. The user's `except Exception` must not catch it."""


def stop_if_on_gpu(tensor: object) -> None:
    if is_on_device(tensor):
        raise Stopped("a tensor is on a GPU", "Move the inputs and the module to the CPU.")


def is_unchanged(live: NDArray[Any], before: NDArray[Any]) -> bool:
    if live.dtype.kind in "OTUS":
        return live.tolist() == before.tolist()
    if words := UNSIGNED.get(live.itemsize):
        return np.array_equal(live.view(words), before.view(words))
    return live.tobytes() == before.tobytes()


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def is_followable(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "fc" or format_of(array.dtype) is not None


def is_layer(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


@cache
def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or "-packages" in filename


def tensors_in(value: Any, name: str = "", objects: bool = True) -> Iterator[tuple[str, Any]]:
    """Each tensor with its path, such as `name[0]`. `objects` looks into attributes too."""
    seen = set()

    def walk(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
        parts: Iterable[tuple[str, Any]] = ()
        if is_tensor(value):
            yield path, value
        elif depth == 6 or id(value) in seen:
            return
        elif isinstance(value, Mapping):
            parts = ((f"{path}[{key!r}]", part) for key, part in value.items())
        elif isinstance(value, list | tuple | deque):
            if len(value) < 64 or not isinstance(value[0], Number | str):
                parts = ((f"{path}[{k}]", part) for k, part in enumerate(value))
        elif objects and not callable(value) and not ismodule(value):
            parts = ((f"{path}.{key}", part) for key, part in _attributes(value).items())
        seen.add(id(value))
        for inner, part in parts:
            yield from walk(part, inner, depth + 1)

    return walk(value, name, 0)


def _attributes(value: object) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    own = {
        name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)
    }
    return own | dict(getattr(value, "__dict__", {}))


def with_tensors(value: Any, others: Mapping[int, Any]) -> Any:
    """`value` with the tensors of these ids replaced. What holds them is copied, and no more."""
    if id(value) in others:
        return others[id(value)]
    if type(value) in (list, tuple):
        return type(value)(with_tensors(part, others) for part in value)
    if type(value) is dict:
        return {key: with_tensors(part, others) for key, part in value.items()}
    return deepcopy(value, dict(others)) if any(tensors_in(value)) else value


def memory_of(tensor: Any) -> range:
    """From its lowest address to its highest."""
    with suppress(ToolkitError):
        if (array := as_array("follow", tensor)).size:
            return range(*byte_bounds(array))
    return range(0)


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def contents(value: Any) -> Any:
    """What a function closes over, or a layer or other callable keeps. Else the value itself."""
    if isfunction(value):
        return [cell.cell_contents for cell in _cells(value)]
    if is_layer(value):
        return [x for part in value.modules() for x in vars(part).values()]
    return _attributes(value) if callable(value) and _is_users(type(value)) else value


def _cells(function: FunctionType) -> list[CellType]:
    filled = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a name that has no value yet
            _ = cell.cell_contents
            filled.append(cell)
    return filled


def global_names(code: CodeType) -> set[str]:
    inner = (global_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


class Saved:
    """Tensors, containers, attributes and random generators, as they were when first met."""

    def __init__(self) -> None:
        self.met: dict[object, object] = {}
        self.tensors: list[Any] = []
        self.bytes = 0
        self.undo: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state()),
        ]
        if torch := sys.modules.get("torch"):
            self.add(torch.default_generator)

    def restore(self) -> None:
        for undo in reversed(self.undo):
            undo()

    def apart(self, value: Any) -> Any:
        """`value`, sharing nothing that `restore` will change."""
        kept, others = [span for x in self.tensors if (span := memory_of(x))], {}
        for _, x in tensors_in(value):
            is_kept = any(map(partial(overlap, memory_of(x)), kept))
            others[id(x)] = x if not is_kept else x.clone() if is_torch(x) else x.copy()
        with suppress(TypeError, RuntimeError):  # it holds what cannot be copied, such as a lock
            return with_tensors(value, others)
        return value

    def add_globals(self, code: CodeType, variables: dict[str, Any]) -> None:
        names = global_names(code)
        for name in names & variables.keys():
            if (key := (id(variables), name)) not in self.met:
                value = self.met[key] = variables[name]
                self.undo.append(partial(variables.__setitem__, name, value))
                self.add(value)
                if ismodule(value) and _is_users(value):
                    self.add_globals(code, vars(value))

    def ignore(self, value: object) -> None:
        """An object that the run itself makes has no earlier state."""
        self.met[id(value)] = value

    def add(self, value: Any, is_stateful: bool = False) -> None:
        waiting = [value]
        while waiting:
            part = waiting.pop()
            if id(part) not in self.met and not isinstance(part, Number | str | None):
                self.met[id(part)] = part
                waiting += self._save(part, is_stateful and part is value)

    def _save(self, value: Any, is_stateful: bool) -> Iterable[Any]:
        """Note how to restore one object, and return those that it holds."""
        if is_tensor(value):
            self.tensors.append(value)
            stop_if_on_gpu(value)
            self.bytes += len(memory_of(value)) and value.nbytes  # none if it cannot be read
            if self.bytes > MOST_SAVED:
                raise Stopped(f"the weights and data in its reach pass {MOST_SAVED >> 30} GiB")
            with suppress(ToolkitError):  # sparse, or a lazy layer's, which has no values yet
                self.undo.append(_tensor_restorer(value))
        elif isinstance(value, dict | list | set | deque):
            before = list(value.items() if isinstance(value, dict) else value)
            self.undo.append(partial(_refill, value, before))
            return value.values() if isinstance(value, dict) else before
        elif isinstance(value, tuple):
            return value
        elif isinstance(value, np.random.Generator):
            bits = value.bit_generator
            self.undo.append(partial(setattr, bits, "state", bits.state))
        elif type(value).__name__ in ("Generator", "RandomState") and hasattr(value, "get_state"):
            self.undo.append(partial(value.set_state, value.get_state()))
        elif isinstance(value, partial):
            return value.func, value.args, value.keywords
        elif ismethod(value):
            return value.__self__, value.__func__
        elif isfunction(value):
            self.undo += [
                partial(setattr, c, "cell_contents", c.cell_contents) for c in _cells(value)
            ]
            if not is_library(value.__code__.co_filename):
                return *contents(value), value.__defaults__, value.__kwdefaults__
        elif isinstance(value, type):
            return vars(value).values() if _is_users(value) else ()
        elif is_stateful or _may_hold_state(value):
            own = getattr(value, "__dict__", {})
            slots = {name: part for name, part in _attributes(value).items() if name not in own}
            self.undo += [partial(object.__setattr__, value, *slot) for slot in slots.items()]
            return own, type(value), *slots.values()
        return ()


def _is_users(value: type | ModuleType) -> bool:
    module = value if ismodule(value) else sys.modules.get(value.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    return not is_library(getattr(module, "__file__", None) or "<frozen")


def _may_hold_state(value: object) -> bool:
    is_known = is_layer(value) or isinstance(value, SimpleNamespace) or _is_users(type(value))
    return is_known or any(tensors_in(value))


def _refill(container: Any, before: list[Any]) -> None:
    kinds = OrderedDict, dict, list, set, deque
    kind: Any = next(kind for kind in kinds if isinstance(container, kind))  # past any overrides
    old = [value for _, value in before] if isinstance(container, dict) else before
    now = container.values() if isinstance(container, dict) else container
    if [*map(id, now)] != [*map(id, old)]:
        kind.clear(container)
        for part in before:
            if isinstance(container, dict):
                kind.__setitem__(container, *part)
            else:
                (kind.add if kind is set else kind.append)(container, part)


def _tensor_restorer(tensor: Any) -> Callable[[], None]:
    live = as_array("follow", tensor).view()
    before = live.copy(order="K") if live.flags.writeable else None
    data, grad = (tensor.data, tensor.is_leaf and tensor.grad) if is_torch(tensor) else (None, None)

    def restore() -> None:
        if before is not None and not is_unchanged(live, before):
            live[...] = before
        if data is not None and not tensor.is_set_to(data):
            tensor.data = data
        if data is not None and tensor.is_leaf and tensor.grad is not grad:
            tensor.grad = grad

    return restore
