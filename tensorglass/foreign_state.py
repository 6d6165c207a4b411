"""Notices a change in an object that cannot be put back: an iterator, a file, a library's own."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import isgenerator, ismodule
from io import IOBase
from logging import Logger
from operator import length_hint
from typing import Any, NamedTuple


class Watch(NamedTuple):
    what: str
    has_changed: Callable[[], bool]


def watch(value: Any) -> Watch | None:
    """None if there is nothing to see. A logger changes, but only in what it has looked up."""
    has_state = isinstance(value, Iterator) or getattr(value, "__dict__", None)
    if not has_state or ismodule(value) or isinstance(value, Logger):
        return None
    parts, signs = _parts_of(value), _signs_of(value)

    def has_changed() -> bool:
        return list(map(id, _parts_of(value))) != list(map(id, parts)) or _signs_of(value) != signs

    kind = "file" if isinstance(value, IOBase) else type(value).__name__
    article = "an" if kind[0].lower() in "aeiou" else "a"
    return Watch(f"{article} {kind}", has_changed)


def _parts_of(value: Any) -> list[Any]:
    if isgenerator(value):
        return list(value.gi_frame.f_locals.values()) if value.gi_frame else []
    return list(getattr(value, "__dict__", {}).values())


def _signs_of(value: Any) -> list[object]:
    """What can be read of its state without changing it."""
    containers = (x for x in _parts_of(value) if isinstance(x, list | dict | set | deque))
    signs: list[object] = list(map(len, containers))
    if isinstance(value, IOBase):
        with suppress(OSError, ValueError):  # a pipe has no position, and nor has a closed file
            signs.append(value.tell())
    elif isgenerator(value):
        signs.append(value.gi_frame and value.gi_frame.f_lasti)
    elif isinstance(value, Iterator):
        signs += length_hint(value), repr(value)
    return signs
