"""Reads the tensors that a frame's variables hold, and runs none of the user's code to do so."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from inspect import ismodule
from operator import is_
from types import FrameType
from typing import Any

import numpy as np

from tensorglass.following.statements import Statement
from tensorglass.nesting import is_tensor, tensors_in
from tensorglass.user_code import is_users

LONG_LIST = 16  # a shorter one is quick to read whole
_ONLY_ADDS = (".append", ".extend")
_NOT_FINITE = re.compile(r"\b(inf|infinity|nan)\b", re.IGNORECASE)


class LongLists:
    """The items that were already read, so that a loop which appends takes linear time."""

    def __init__(self) -> None:
        self._read: dict[str, list[Any]] = {}  # by the list's path

    def first_unread(self, items: Sequence[Any], path: str) -> int:
        if len(items) < LONG_LIST:
            return 0
        before, self._read[path] = self._read.get(path, []), list(items)
        has_only_grown = len(before) <= len(items) and all(map(is_, before, items))
        is_of_tensors = is_tensor(items[0])  # a list in a list may have changed inside
        return len(before) if has_only_grown and is_of_tensors else 0

    def forget(self) -> None:
        """After a write in place, which may have changed any of them."""
        self._read.clear()


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Without `self` and what a closure holds, whose tensors count only where a line names them."""
    left_out = ("self", *frame.f_code.co_freevars)
    return {name: value for name, value in frame.f_locals.items() if name not in left_out}


def tensors_of(
    variables: dict[str, Any], lists: LongLists | None = None
) -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if not isinstance(value, int | float | str | None):
            yield from tensors_in(value, name, first_item=lists.first_unread if lists else None)


def values_of(frame: FrameType, paths: Iterable[str]) -> dict[str, Any]:
    return dict(_look_up(frame, path) for path in paths)


def operands_of(frame: FrameType, statement: Statement) -> list[Any]:
    """The tensors that a statement names, and each inf or NaN that it names or spells out."""
    paths = [path for path in statement.names if not _adds_to_a_list(frame, path)]
    values = values_of(frame, paths)
    operands = [tensor for _, tensor in tensors_of(values)]
    numbers = [value for value in values.values() if isinstance(value, float | np.floating)]
    if _NOT_FINITE.search(statement.expression) or not all(map(math.isfinite, numbers)):
        operands.append(math.inf)
    return operands


def checked(frame: FrameType, statement: Statement, operands: list[Any]) -> Statement:
    """The statement, less what its names only seemed to say: `cache.add(x)` need not add."""
    if statement.callee:
        _, owner = _look_up(frame, statement.callee)
        is_library = ismodule(owner) and not is_users(vars(owner))
        if not is_tensor(owner) and not is_library:
            statement = statement._replace(is_arithmetic=False, allocates=False)
    if statement.may_write:
        only_adds = _adds_to_a_list(frame, statement.expression.partition("(")[0])
        if only_adds or not operands:
            statement = statement._replace(may_write=False)
    return statement


def _adds_to_a_list(frame: FrameType, path: str) -> bool:
    return path.endswith(_ONLY_ADDS) and type(_look_up(frame, path)[1]) in (list, deque)


def _look_up(frame: FrameType, path: str) -> tuple[str, Any]:
    """As much of a path such as `self.cache.append` as leads to data, and that data."""
    name, *attributes = path.split(".")
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:
        is_method_or_property = hasattr(type(value), attribute)  # a property could do anything
        if is_tensor(value) or ismodule(value) or is_method_or_property:
            break
        name, value = f"{name}.{attribute}", getattr(value, attribute, None)
    return name, value
