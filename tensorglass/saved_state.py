"""Saves the state that some code can reach, so that whatever a run changes can be put back.

The walk starts at a function or a torch module. It follows containers, attributes, closures and the
globals that the user's functions name. For each object it keeps a callback that restores it in
place, so tied tensors stay tied, and every reference to an object stays good.
"""

import gc
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from inspect import getattr_static, isbuiltin, isfunction, ismethod, ismodule
from numbers import Number
from types import CellType, CodeType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.foreign_state import Watch, watch
from tensorglass.nesting import attributes_of, is_data_object, is_tensor, tensors_in, with_tensors
from tensorglass.user_code import globals_of_class, is_users
from toolkit.errors import ToolkitError
from toolkit.formats import UNSIGNED
from toolkit.ops.arrays import as_array, is_torch

_CACHED_FUNCTION = type(cache(len))


def memory_of(tensor: Any) -> NDArray[Any] | None:
    """A CPU tensor as an array on the same memory. None if it is sparse or otherwise unreadable."""
    try:
        return as_array("", tensor).view()
    except ToolkitError:
        return None


def has_same_bits(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """For two arrays of one shape and type. Unlike `==`, it takes a NaN to equal itself."""
    if first.dtype.kind in "OTUS":  # objects and strings
        return first.tolist() == second.tolist()
    if unsigned := UNSIGNED.get(first.itemsize):
        return np.array_equal(first.view(unsigned), second.view(unsigned))
    return first.tobytes() == second.tobytes()


class SavedState:
    """The tensors, containers, attributes and random generators within reach of `roots`.

    `should_copy` is asked about each tensor first. It may leave one out, or raise at a limit.

    >>> cache = {"rows": [], "total": np.zeros(2)}
    >>> saved = SavedState(cache)
    >>> cache["rows"].append(1)
    >>> cache["total"] += 1
    >>> saved.restore()
    >>> cache
    {'rows': [], 'total': array([0., 0.])}
    """

    def __init__(
        self, *roots: object, should_copy: Callable[[Any], bool] = lambda tensor: True
    ) -> None:
        self.arrays: list[NDArray[Any]] = []  # the memory that `restore` may write to
        self._on_devices: set[int] = set()  # the same on a GPU, by each storage's address
        self._should_copy = should_copy
        self._undo: list[Callable[[], object]] = []
        self._watches: list[Watch] = []
        self._on_restore(random.setstate, random.getstate())
        self._on_restore(np.random.set_state, np.random.get_state())

        torch_generator = getattr(sys.modules.get("torch"), "default_generator", None)
        waiting = [*roots, torch_generator]
        visited = {}  # by id; holding each object keeps its id from being used again
        while waiting:
            value = waiting.pop()
            if id(value) not in visited and not isinstance(value, Number | str):
                visited[id(value)] = value
                waiting += self._save(value)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def not_restored(self) -> list[str]:
        """What has changed and cannot be put back, such as "a generator"."""
        return list(dict.fromkeys(one.what for one in self._watches if one.has_changed()))

    def unshared(self, result: Any) -> Any:
        """A run's `result`, with a copy of each tensor that `restore` would overwrite."""
        tensors = {id(tensor): self._unshared_tensor(tensor) for _, tensor in tensors_in(result)}
        try:
            return with_tensors(result, tensors)
        except (TypeError, RuntimeError):  # it holds what cannot be copied, such as a lock
            return result

    def _unshared_tensor(self, tensor: Any) -> Any:
        if _is_dense_on_a_device(tensor):
            is_shared = tensor.untyped_storage().data_ptr() in self._on_devices
        elif (memory := memory_of(tensor)) is not None:
            is_shared = any(np.may_share_memory(memory, saved) for saved in self.arrays)
        else:
            is_shared = False
        if not is_shared:
            return tensor
        return tensor.clone() if is_torch(tensor) else tensor.copy()

    def _on_restore(self, undo: Callable[..., object], *arguments: object) -> None:
        self._undo.append(partial(undo, *arguments))

    def _save(self, value: Any) -> Iterable[Any]:
        """Note how to restore one object, and return the objects that it refers to."""
        if is_tensor(value):
            return self._save_tensor(value) if self._should_copy(value) else ()
        if isinstance(value, dict):
            self._on_restore(_refill_dict, value, dict(value))
            return value.values()
        if isinstance(value, list | set | deque | bytearray):
            self._on_restore(_refill, value, list(value))
            return value
        if isinstance(value, tuple):
            return value
        if isinstance(value, np.random.Generator):
            self._on_restore(setattr, value.bit_generator, "state", value.bit_generator.state)
            return ()
        if type(value).__name__ in ("Generator", "RandomState") and hasattr(value, "get_state"):
            self._on_restore(value.set_state, value.get_state())  # torch's, and NumPy's older one
            return ()
        if type(value) is random.Random:
            self._on_restore(value.setstate, value.getstate())
            return ()
        if wrapped := _wrapped_by(value):
            return wrapped
        if isinstance(value, CellType):
            return self._save_closure_cell(value)
        if isfunction(value) and is_users(value.__globals__):
            named = self._save_globals(value.__globals__, _names_in(value.__code__))
            return *named, value.__closure__, value.__defaults__, value.__kwdefaults__
        if isinstance(value, type):
            return self._save_class(value)
        if isinstance(value, _CACHED_FUNCTION):
            return self._save_cache(value)
        if is_data_object(value) or hasattr(type(value), "state_dict"):  # as a scheduler has
            return self._save_instance(value)
        if callable(value):  # a library's decorator may wrap the user's function
            return [getattr(value, "__wrapped__", None)]
        if watched := watch(value):
            self._watches.append(watched)
        return ()

    def _save_cache(self, function: Any) -> Iterable[Any]:
        """What the user's `functools.cache` holds. It can be emptied, but not cut back."""
        if not is_users(getattr(function.__wrapped__, "__globals__", vars(sys))):
            return ()
        size = function.cache_info().currsize
        if size == 0:
            self._on_restore(function.cache_clear)
        else:
            what = f"the cache of {function.__name__}"
            self._watches.append(Watch(what, lambda: function.cache_info().currsize != size))
        # Only the garbage collector sees its results. Its own dicts must not be refilled.
        held = gc.get_referents(function)
        return [x for part in held for x in (part.values() if type(part) is dict else [part])]

    def _save_tensor(self, tensor: Any) -> Iterable[Any]:
        if _is_dense_on_a_device(tensor):
            self._on_devices.add(tensor.untyped_storage().data_ptr())
            self._on_restore(_rewrite_on_device, tensor.detach(), tensor.detach().clone())
        elif (memory := memory_of(tensor)) is not None and memory.flags.writeable:
            self.arrays.append(memory)
            self._on_restore(_rewrite, memory, memory.copy(order="K"))
        else:
            return ()
        if is_torch(tensor) and tensor.is_leaf:
            self._on_restore(setattr, tensor, "data", tensor.data)
            self._on_restore(setattr, tensor, "grad", tensor.grad)
            return [tensor.grad]
        return ()

    def _save_closure_cell(self, cell: CellType) -> Iterable[Any]:
        with suppress(ValueError):  # a name that has no value yet
            self._on_restore(setattr, cell, "cell_contents", cell.cell_contents)
            return [cell.cell_contents]
        return ()

    def _save_globals(self, variables: dict[str, Any], names: set[str]) -> Iterator[object]:
        """Those of these `names`. In `config.scale`, the second is a global of the first."""
        self._on_restore(_remove_globals, variables, names - variables.keys())
        for name in names & variables.keys():
            value = variables[name]
            self._on_restore(variables.__setitem__, name, value)
            yield value
            if ismodule(value) and is_users(vars(value)):
                yield from self._save_globals(vars(value), names - {name})

    def _save_class(self, cls: type) -> Iterable[Any]:
        if not is_users(globals_of_class(cls)):
            return cls.__bases__
        attributes = dict(vars(cls))
        self._on_restore(_remove_new_attributes, cls, attributes)
        for name, value in attributes.items():
            self._on_restore(_reset_attribute, cls, name, value)
        return *attributes.values(), *cls.__bases__

    def _save_instance(self, instance: Any) -> Iterable[Any]:
        """Its `__dict__` is saved as any other dict is. Slots are saved here."""
        slots = {} if hasattr(instance, "__dict__") else attributes_of(instance)
        for name, value in slots.items():
            self._on_restore(_reset_attribute, instance, name, value)
        # A scripted module keeps its buffers outside Python.
        buffers = instance.buffers() if hasattr(type(instance), "named_buffers") else ()
        return getattr(instance, "__dict__", None), type(instance), *slots.values(), *buffers


def _wrapped_by(value: object) -> tuple[object, ...]:
    """The functions and objects that a method, a property or a partial stands for."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if ismethod(value):
        return value.__self__, value.__func__
    if isbuiltin(value):  # such as `rows.append`
        return (value.__self__,)
    if isinstance(value, classmethod | staticmethod):
        return (value.__func__,)
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return (value.func,)
    return ()


def _is_dense_on_a_device(tensor: Any) -> bool:
    return is_torch(tensor) and not tensor.is_cpu and str(tensor.layout) == "torch.strided"


def _names_in(code: CodeType) -> set[str]:
    """The globals and attributes that it names, with those of the functions defined in it."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
    return names


def _remove_globals(variables: dict[str, Any], names: set[str]) -> None:
    for name in names & variables.keys():
        if not ismodule(variables[name]):  # an import happens once, so it must stay
            del variables[name]


def _remove_new_attributes(cls: type, before: dict[str, Any]) -> None:
    for name in vars(cls).keys() - before.keys():
        if not name.startswith("__"):
            delattr(cls, name)


def _reset_attribute(owner: object, name: str, value: object) -> None:
    if name.startswith("__") or getattr_static(owner, name, None) is value:
        return
    if isinstance(owner, type):
        setattr(owner, name, value)
    else:
        object.__setattr__(owner, name, value)  # past a frozen dataclass's own


def _rewrite(memory: NDArray[Any], before: NDArray[Any]) -> None:
    if not has_same_bits(memory, before):
        memory[...] = before


def _rewrite_on_device(tensor: Any, before: Any) -> None:
    # An expanded tensor cannot be written to, by a run or by us.
    with suppress(RuntimeError):
        tensor.copy_(before)


def _are_same_objects(first: Iterable[object], second: Iterable[object]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _refill_dict(container: dict[Any, Any], before: dict[Any, Any]) -> None:
    if _are_same_objects(container.values(), before.values()):
        return
    # Through the base class, since a subclass may override or forbid these.
    base: Any = OrderedDict if isinstance(container, OrderedDict) else dict
    base.clear(container)
    for key, value in before.items():
        base.__setitem__(container, key, value)


def _refill(container: list[Any] | set[Any] | deque[Any] | bytearray, before: list[Any]) -> None:
    if _are_same_objects(container, before):
        return
    container.clear()
    if isinstance(container, set):
        container.update(before)
    else:
        container.extend(before)
