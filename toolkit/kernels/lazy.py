"""A kernel is compiled when it is first called for, and once only."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from toolkit.on_demand import uninterrupted

# Held across a fork, so that no child starts with the compiler locked by a thread it lacks.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )

_listener: ContextVar[Callable[[], None] | None] = ContextVar("listener", default=None)


@contextmanager
def announcing(listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` before each wait on the compiler, so that a widget can say why it is slow."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@cache
def compiled(loop: Callable[..., Any], arguments: str, **constants: Any) -> Callable[..., Any]:
    """`loop` as machine code that releases the GIL, with `constants` in place of those globals.

    `arguments` gives each one's type: `int`, `codec`, or a flat array such as `u4` or `u1:out`.
    """
    if listener := _listener.get():
        listener()
    with uninterrupted(), _compiling:
        from toolkit.kernels.native import compile_loop

        return compile_loop(loop, arguments, constants)
