"""Compiles loops for the CPU, and keeps them on disk. Importing this module imports Numba."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

from toolkit.kernels.instructions import FEATURES, INSTRUCTIONS
from toolkit.kernels.linking import Linker, scalar_instructions
from toolkit.kernels.rules import Codec

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_helper = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
_LINKER = Linker(_helper, scalar_instructions(_helper) | INSTRUCTIONS)

# Numba's cache misses edits to helpers in other files, so every name carries a digest of them.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_MACHINE = numba.__version__, binding.get_host_cpu_name(), FEATURES, len(INSTRUCTIONS)
_DIGEST = hashlib.sha256(_SOURCES + repr(_MACHINE).encode())


def _argument_type(code: str) -> Any:
    if code == "codec":
        return types.NamedUniTuple(types.int32, len(Codec._fields), Codec)
    if code == "int":
        return types.int64
    dtype, _, access = code.partition(":")
    return types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C", readonly=access != "out")


def cache_folder() -> str | None:
    with suppress(RuntimeError):
        return numba.njit(cache=True)(_argument_type).stats.cache_path
    return None


def compile_loop(loop: Any, arguments: str, constants: Mapping[str, Any]) -> Callable[..., Any]:
    # One cache file for each variant: processes that add variants to a shared index can race.
    digest = _DIGEST.copy()
    variant = [getattr(value, "__name__", value) for value in constants.values()]
    digest.update(repr((arguments, variant)).encode())
    name = f"{loop.__name__}_{digest.hexdigest()[:16]}"
    dispatcher = numba.njit(**_OPTIONS)(_LINKER.link(loop, name, constants))
    with suppress(RuntimeError):  # no folder is writable: compile in memory
        dispatcher.enable_caching()
    # The entry point itself: there is one signature, so working out types at each call is waste.
    return dispatcher.compile(tuple(map(_argument_type, arguments.split())))
