"""Tells the user's own code from a library's, and from ours."""

import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from typing import Any

OUR_PACKAGES = ("toolkit", "tensorglass")


def is_ours(module_name: object) -> bool:
    """By name, because a clone's files lie outside site-packages, as the user's do."""
    return str(module_name).partition(".")[0] in OUR_PACKAGES


@cache
def is_library(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return is_installed or file.startswith(sysconfig.get_path("stdlib"))


def is_users(variables: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a notebook or of the user's own file."""
    name, path = str(variables.get("__name__")), str(variables.get("__file__"))
    if is_ours(name) or name in sys.builtin_module_names:
        return False
    return name == "__main__" or not is_library(path)
