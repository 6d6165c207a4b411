"""Names that are imported when first used, so that nobody waits for what they do not need."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def on_demand(module: str, places: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. Each place is "a.module" or "a.module:name", within the package."""

    def load(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        path, _, attribute = places[name].partition(":")
        found = import_module(f"toolkit.{path}")
        found = getattr(found, attribute) if attribute else found
        setattr(sys.modules[module], name, found)
        return found

    return load
