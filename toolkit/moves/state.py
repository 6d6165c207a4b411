"""Puts back whatever a run of the user's code changed."""

import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from inspect import isfunction, ismethod, ismodule
from numbers import Number
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.errors import ToolkitError
from toolkit.formats import UNSIGNED
from toolkit.moves.reach import (
    attributes_of,
    cells_of,
    contents,
    is_layer,
    is_library,
    is_tensor,
    is_users,
    memory_of,
    overlap,
    tensors_in,
    with_tensors,
)
from toolkit.ops.arrays import as_array, is_on_device, is_torch

MOST_SAVED = 1 << 31  # bytes, which are copied for each run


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
                if ismodule(value) and is_users(value):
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
                partial(setattr, c, "cell_contents", c.cell_contents) for c in cells_of(value)
            ]
            if not is_library(value.__code__.co_filename):
                return *contents(value), value.__defaults__, value.__kwdefaults__
        elif isinstance(value, type):
            return vars(value).values() if is_users(value) else ()
        elif is_stateful or _may_hold_state(value):
            own = getattr(value, "__dict__", {})
            slots = {name: part for name, part in attributes_of(value).items() if name not in own}
            self.undo += [partial(object.__setattr__, value, *slot) for slot in slots.items()]
            return own, type(value), *slots.values()
        return ()


def _may_hold_state(value: object) -> bool:
    is_known = is_layer(value) or isinstance(value, SimpleNamespace) or is_users(type(value))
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
