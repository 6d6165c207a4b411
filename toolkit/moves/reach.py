"""Finds the tensors that a value holds, and tells the user's code from a library's."""

import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache
from inspect import isfunction, ismodule
from numbers import Number
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from toolkit.errors import ToolkitError
from toolkit.formats import format_of
from toolkit.ops.arrays import as_array, is_torch

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1] / "_")[:-1], "<frozen")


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
            parts = ((f"{path}.{key}", part) for key, part in attributes_of(value).items())
        seen.add(id(value))
        for inner, part in parts:
            yield from walk(part, inner, depth + 1)

    return walk(value, name, 0)


def attributes_of(value: object) -> dict[str, Any]:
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
        return [cell.cell_contents for cell in cells_of(value)]
    if is_layer(value):
        return [x for part in value.modules() for x in vars(part).values()]
    return attributes_of(value) if callable(value) and is_users(type(value)) else value


def cells_of(function: FunctionType) -> list[CellType]:
    filled = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a name that has no value yet
            _ = cell.cell_contents
            filled.append(cell)
    return filled


def is_users(value: type | ModuleType) -> bool:
    module = value if ismodule(value) else sys.modules.get(value.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    return not is_library(getattr(module, "__file__", None) or "<frozen")
