"""Keeps compiled kernels on disk, in a way that a class on one shared folder can rely on."""

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy.ma  # noqa: F401  (or a kernel's first call would, where a fork could cut it short)
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from toolkit.kernels.processor import FEATURES, NAME
from toolkit.on_demand import announce, uninterrupted

Kernel = TypeVar("Kernel")

_MACHINE = numba.__version__, NAME, FEATURES
# Not `ast.parse`, which fails on Python 3.11 if two threads are in it at once.
_IMPORT = re.compile(r"^from (\S+) import (\([^)]*|.*)", re.MULTILINE)
_SOURCES = {
    ".".join(path.relative_to(Path(__file__).parents[2]).with_suffix("").parts): path.read_bytes()
    for path in Path(__file__).parent.rglob("*.py")
}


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
        digest = hashlib.sha256(repr((_MACHINE, _variant(function), signature)).encode())
        with uninterrupted(), global_compiler_lock:
            function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
            with suppress(RuntimeError):  # the source is not a file: compile in memory
                dispatcher._cache = _SharedEntry(function)
            return compile_for(signature)

    dispatcher.compile = load_or_compile
    return kernel


def shared_folder() -> str:
    """Where kernels are looked for first: in NUMBA_CACHE_DIR, or else beside the package."""
    return _SharedEntry(shared_folder).cache_path


def cache_folder() -> str | None:
    """Where new kernels go: the shared folder if it is writable, or else the user's own."""
    with suppress(RuntimeError):
        return FunctionCache(cache_folder).cache_path
    return None


def _variant(value: Any) -> object:
    """A function's name, source and closure, in words that are the same in every process."""
    function = getattr(value, "py_func", value)
    if not callable(function) or isinstance(function, type):
        return value
    closure = [_variant(cell.cell_contents) for cell in function.__closure__ or ()]
    return function.__name__, _source_digest(function.__module__), closure


@cache
def _source_digest(module: str) -> str:
    """Of a module and of the kernel modules that it imports, directly or not.

    Numba notices edits to a kernel's own file, but not to the helpers that it calls.
    """
    reached, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if name in _SOURCES and name not in reached:
            reached.add(name)
            waiting += _imported_by(_SOURCES[name])
    return hashlib.sha256(b"".join(_SOURCES[name] for name in sorted(reached))).hexdigest()


def _imported_by(source: bytes) -> list[str]:
    """Every name that might be a module: `from a import b` gives both a and a.b."""
    found = []
    for module, names in _IMPORT.findall(source.decode()):
        found += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
    return found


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


class _EvenIfReadOnly(CompileResultCacheImpl):
    """Numba's choice of folder, without its test that the folder is writable."""

    _locator_classes = tuple(
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda _: None})
        for locator in CompileResultCacheImpl._locator_classes
    )


class _SharedEntry(_Entry):
    """Reads what an administrator compiled for everyone, and keeps the rest for this user.

    A folder that a whole class could write to would let each student run code as the others.
    """

    _impl_class = _EvenIfReadOnly

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._own: _Entry | None = None
        with suppress(RuntimeError):  # no folder is writable
            self._own = _Entry(function)

    def load_overload(self, *arguments: object) -> object:
        found = super().load_overload(*arguments)
        if found is None and self._own and self._own.cache_path != self.cache_path:
            return self._own.load_overload(*arguments)
        return found

    def save_overload(self, *arguments: object) -> None:
        if self._own:
            self._own.save_overload(*arguments)
