"""Names that are imported when first used, so that nobody waits for what they do not need."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold an interrupt back until the end. A library that is stopped half loaded stays broken."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[tuple[Any, ...]] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


def imported(name: str) -> Any:
    if name in sys.modules:
        return import_module(name)
    with uninterrupted():
        return import_module(name)


def on_demand(module: str, places: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. Each place is "a.module" or "a.module:name", within the package."""

    def load(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        path, _, attribute = places[name].partition(":")
        found = imported(f"toolkit.{path}")
        found = getattr(found, attribute) if attribute else found
        setattr(sys.modules[module], name, found)
        return found

    return load
