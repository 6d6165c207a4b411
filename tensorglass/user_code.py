"""Tells the user's own code from a library's, and from ours.

Code is known by its file, its module's name, or its globals: a frame's `f_globals`, or a
function's `__globals__`.
"""

import inspect
import re
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

OUR_PACKAGES = ("toolkit", "tensorglass")


def package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def is_ours(module_name: object) -> bool:
    """By name, because a clone's files lie outside site-packages, as the user's do."""
    return package_of(module_name) in OUR_PACKAGES


@cache
def is_library(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return is_installed or file.startswith(sysconfig.get_path("stdlib")) or _is_in_a_record(file)


def _is_in_a_record(file: str) -> bool:
    """Whether pip put it there, as `pip install --target` does in a folder of any name."""
    path = Path(file)
    return path.is_absolute() and any(
        path.relative_to(folder).parts[0] in _installed_in(folder) for folder in path.parents
    )


@cache
def _installed_in(folder: Path) -> set[str]:
    """The packages and modules that pip's records in this folder list."""
    names = set()
    with suppress(OSError, ValueError):
        for record in folder.glob("*.dist-info/RECORD"):
            names |= {re.split("[/,]", row)[0] for row in record.read_text("utf-8").splitlines()}
    return names


def is_users(variables: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a notebook or of the user's own file."""
    name, path = str(variables.get("__name__")), str(variables.get("__file__"))
    is_built_in = name in sys.stdlib_module_names and "__file__" not in variables
    if is_ours(name) or is_built_in or name in sys.builtin_module_names:
        return False
    return name == "__main__" or not is_library(path)


def uses_torch(variables: Mapping[str, Any]) -> bool:
    """Whether these globals import torch. An installed model's code does; a logger's does not."""
    return "torch" in variables


def globals_of_class(cls: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


def calling_frame() -> FrameType:
    """The nearest frame on the stack that is not ours."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and is_ours(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame
