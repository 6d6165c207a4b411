"""Libraries and kernels are loaded when first used, and never left half loaded."""

# These two take a lock at each fork, which must come after our wait: so they register first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

_changed = threading.Condition()
_busy: list[int] = []  # the threads that are inside `uninterrupted`
_listener: ContextVar[Callable[[], None]] = ContextVar("listener", default=lambda: None)


def _wait_until_idle() -> None:
    """A child that is forked during an import or a compile would inherit its locks for ever."""
    _changed.acquire()
    if threading.get_ident() not in _busy:
        _changed.wait_for(lambda: not _busy)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_until_idle,
        after_in_parent=_changed.release,
        after_in_child=lambda: _changed.__init__(),  # type: ignore[misc]
    )


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold interrupts and forks back until the end."""
    handler, me = signal.getsignal(signal.SIGINT), threading.get_ident()
    holds = callable(handler) and threading.current_thread() is threading.main_thread()
    held: list[tuple[Any, ...]] = []
    if holds:
        signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    with _changed:
        _busy.append(me)
    try:
        yield
    finally:
        with _changed:
            _busy.remove(me)
            _changed.notify_all()
        if holds:
            signal.signal(signal.SIGINT, handler)
        if held and callable(handler):
            handler(*held[0])


@contextmanager
def announcing(listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` before each wait on the compiler, so that a widget can say why it is slow."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce() -> None:
    _listener.get()()


def imported(name: str) -> Any:
    if name in sys.modules:
        return import_module(name)
    with uninterrupted():
        return import_module(name)


def on_demand(module: str, places: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. Each place is "a.module" or "a.module:name"."""

    def load(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        path, _, attribute = places[name].partition(":")
        found = imported(path)
        found = getattr(found, attribute) if attribute else found
        setattr(sys.modules[module], name, found)
        return found

    return load
