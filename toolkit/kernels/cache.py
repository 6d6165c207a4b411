"""Keeps compiled kernels on disk, in a way that a class on one shared folder can rely on."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy.ma  # noqa: F401  (or a kernel's first call would, where a fork could cut it short)
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from toolkit.kernels.processor import FEATURES, NAME
from toolkit.on_demand import announce, uninterrupted

Kernel = TypeVar("Kernel")

# Numba notices edits to a kernel's own file, but not to the helpers that it calls.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES + repr((numba.__version__, NAME, FEATURES)).encode()).digest()


def cached(kernel: Kernel) -> Kernel:
    """`cache=True` for an `@njit` kernel, with a file of its own for each variant and signature.

    Numba would list them in one index, where processes that add to it at once can mix them up.
    """
    dispatcher: Any = kernel
    if not hasattr(kernel, "py_func"):  # NUMBA_DISABLE_JIT=1: it runs as Python
        return kernel
    function, compile_for = dispatcher.py_func, dispatcher.compile

    def load_or_compile(signature: object) -> object:
        announce()
        digest = hashlib.sha256(_DIGEST + repr((_variant(function), signature)).encode())
        with uninterrupted(), global_compiler_lock:
            function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
            with suppress(RuntimeError):  # no folder is writable: compile in memory
                dispatcher._cache = _Entry(function)
            return compile_for(signature)

    dispatcher.compile = load_or_compile
    return kernel


def cache_folder() -> str | None:
    with suppress(RuntimeError):
        return FunctionCache(cache_folder).cache_path
    return None


def _variant(value: Any) -> object:
    """A function's name and what it closes over, in words that are the same in every process."""
    function = getattr(value, "py_func", value)
    if not callable(function) or isinstance(function, type):
        return value
    return function.__name__, [_variant(cell.cell_contents) for cell in function.__closure__ or ()]


class _Entry(FunctionCache):
    """A damaged file or a full disk costs one more compile, and nothing else."""

    def _index_key(self, *_: object) -> str:
        return "only"  # the file's name has said it all

    def load_overload(self, *arguments: object) -> object:
        with suppress(Exception):
            return super().load_overload(*arguments)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, *arguments: object) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)
