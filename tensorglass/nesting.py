"""Walks nested containers of tensors. There are three walks, for three questions.

- What would an export make of these outputs? `top_level`, then `flattened`. It opens whatever can
  be iterated, and keeps every leaf, tensor or not.
- Which tensors does this variable hold? `tensors_in`. It reads attributes too, and never iterates
  an object of an unknown class, which could run the user's code.
- What is the same structure, with other leaves? `map_leaves` and `with_tensors`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import lru_cache
from inspect import ismodule
from itertools import islice
from numbers import Number
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tensorglass.user_code import globals_of_class, is_users, uses_torch
from toolkit.errors import brief, refusal
from toolkit.inference.outputs import Outputs
from toolkit.ops.arrays import is_torch

MOST_DEPTH = 5  # enough for `self.cache.layers[0].keys`; objects can link to a whole program
LONG_LIST = 64  # one this long that starts with a number or a string is taken to hold only those
_SCALARS = frozenset([type(None), bool, int, float, str])
FirstItem = Callable[[Sequence[Any], str], int]


class Leaf(NamedTuple):
    value: Any
    path: tuple[str | int, ...]  # names and positions, from the outside in
    code: str  # the expression that reaches it


def inside(value: Any, code: str = "") -> list[tuple[str | int, str, Any]] | None:
    """The key, code and value of each part of a container. None for a tensor or a number."""
    if hasattr(value, "shape") or np.isscalar(value):
        return None
    if value is None:
        return []
    if isinstance(value, Mapping):
        # The repr of any other key, such as an enum's member, may not be code.
        picks = (
            f"{code}[{key!r}]" if type(key) in (str, int) else f"[*{code}.values()][{k}]"
            for k, key in enumerate(value)
        )
        return list(zip(map(str, value), picks, value.values(), strict=True))
    if is_dataclass(value):
        return [(f.name, f"{code}.{f.name}", getattr(value, f.name)) for f in fields(value)]
    if isinstance(value, list | tuple):
        keys = value.names if isinstance(value, Outputs) else getattr(value, "_fields", None)
        return [(keys[k] if keys else k, f"{code}[{k}]", x) for k, x in enumerate(value)]
    if isinstance(value, Iterable) and not isinstance(value, Iterator | set):  # such as a KV cache
        return [(k, f"[*{code}][{k}]", x) for k, x in enumerate(value)]
    return None


def parts(value: Any, code: str = "") -> list[tuple[str | int, str, Any]] | None:
    """As `inside`, for one output: there a list of numbers is a tensor."""
    return None if _is_numbers(value) else inside(value, code)


def _is_numbers(value: Any) -> bool:
    if type(value) not in (list, tuple):
        return False
    if all(map(np.isscalar, value)):
        return True
    return type(value[0]) is list and _is_numbers(value[0])


def top_level(outputs: Any, who: str) -> list[Leaf]:
    """The outputs that unpacking would give. `who` is their name, in code and in an error."""
    if hasattr(outputs, "shape"):
        return [Leaf(outputs, (0,), who)]
    if outputs is None or (found := inside(outputs, who)) is None:
        raise refusal(
            "", f"The {who} is {brief(outputs)}.", "Pass a tuple, list or dict of arrays."
        )
    return [Leaf(value, (key,), code) for key, code, value in found]


def flattened(leaves: Iterable[Leaf], only: type | None = None) -> list[Leaf]:
    """With every container opened, or those of type `only`.

    >>> leaves = flattened(top_level([{"boxes": np.ones(4), "masks": None}], "outputs"))
    >>> names_of(leaves), leaves[0].code
    (('0.boxes',), "outputs[0]['boxes']")
    """
    found = []
    for leaf in leaves:
        within = parts(leaf.value, leaf.code) if only in (None, type(leaf.value)) else None
        if within is None:
            found.append(leaf)
        else:
            found += flattened((Leaf(x, (*leaf.path, key), code) for key, code, x in within), only)
    return found


def names_of(leaves: Iterable[Leaf]) -> tuple[str, ...]:
    return tuple(".".join(map(str, leaf.path)) for leaf in leaves)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def tensors_in(
    value: Any, path: str = "", *, read_attributes: bool = True, first_item: FirstItem | None = None
) -> Iterator[tuple[str, Any]]:
    """Each tensor with its path. A layer is not opened, so its weights are left out.

    `first_item` is given each list and its path, and says where in it to start.

    >>> cache = SimpleNamespace(keys=[np.ones(2)], length=1)
    >>> list(tensors_in(cache, "cache"))
    [('cache.keys[0]', array([1., 1.]))]
    """
    return _walk(value, path, read_attributes, first_item, ancestors=())


def _walk(
    value: Any,
    path: str,
    read_attributes: bool,
    first_item: FirstItem | None,
    ancestors: tuple[int, ...],
) -> Iterator[tuple[str, Any]]:
    if is_tensor(value):
        yield path, value
    elif len(ancestors) < MOST_DEPTH and id(value) not in ancestors:
        ancestors = (*ancestors, id(value))
        for child_path, child in _children(value, path, read_attributes, first_item):
            if type(child) not in _SCALARS:  # as most of a model's configuration is
                yield from _walk(child, child_path, read_attributes, first_item, ancestors)


def _children(
    value: Any, path: str, read_attributes: bool, first_item: FirstItem | None
) -> Iterable[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return ((f"{path}[{key!r}]", child) for key, child in value.items())
    if isinstance(value, list | tuple | deque):
        if len(value) >= LONG_LIST and isinstance(value[0], Number | str):
            return ()
        start = first_item(value, path) if first_item else 0
        return ((f"{path}[{k}]", x) for k, x in enumerate(islice(value, start, None), start))
    if read_attributes and not callable(value) and is_data_object(value):
        return ((f"{path}.{name}", child) for name, child in attributes_of(value).items())
    return ()


def is_data_object(value: object) -> bool:
    """Whether it is the user's object or part of a model, as against a logger or a widget."""
    if ismodule(value):
        return False
    if isinstance(value, SimpleNamespace):
        return True
    cls: type = type(value)
    return _is_data_class(cls) or any(map(is_tensor, attributes_of(value).values()))


@lru_cache(1024)
def _is_data_class(cls: type) -> bool:
    return any(is_users(home) or uses_torch(home) for home in map(globals_of_class, cls.__mro__))


def attributes_of(value: object) -> dict[str, Any]:
    """What the instance itself stores, in its `__dict__` or else in its slots."""
    if stored := getattr(value, "__dict__", None):
        return stored
    slots = getattr(value, "__slots__", ())
    return {name: getattr(value, name) for name in slots if hasattr(value, name)}


def map_leaves(convert: Callable[[Any], Any], value: Any, depth: float = math.inf) -> Any:
    """New plain lists, tuples and dicts, to this `depth`, with everything else converted.

    >>> map_leaves(str, {"a": (1, [2])})
    {'a': ('1', ['2'])}
    """
    if depth > 0 and type(value) in (list, tuple):
        return type(value)(map_leaves(convert, item, depth - 1) for item in value)
    if depth > 0 and type(value) is dict:
        return {key: map_leaves(convert, item, depth - 1) for key, item in value.items()}
    return convert(value)


def with_tensors(value: Any, replacements: Mapping[int, Any]) -> Any:
    """`value` with the tensors of these ids replaced. What holds them is copied, and no more."""

    def replaced(leaf: Any) -> Any:
        if not any(tensors_in(leaf)):
            return leaf
        return deepcopy(leaf, memo=dict(replacements))  # it takes them for copies already made

    return map_leaves(replaced, value)
