"""Compiles loops for the CPU, and keeps them on disk. Importing this module imports Numba."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from toolkit.kernels import copy_loops, machine, rules
from toolkit.kernels.linking import Linker
from toolkit.kernels.rules import Codec


@intrinsic
def _copy_bytes(_: Any, to: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = [builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def _round_to_float16(_: Any, bits: Any, codec: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, word = builder.bitcast(args[0], ir.FloatType()), ir.IntType(16)
        code = builder.bitcast(builder.fptrunc(value, ir.HalfType()), word)
        plain_nan = builder.and_(code, word(0xFE00))  # the general rule keeps no payload
        return builder.select(builder.fcmp_unordered("uno", value, value), plain_nan, code)

    return types.uint16(types.int32, codec), emit


_FEATURES = numba.config.CPU_FEATURES
_FEATURES = binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
_HAS_FLOAT16 = "+f16c" in _FEATURES and numba.config.ENABLE_AVX

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_LINKER = Linker(
    numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS),
    {machine.rint: np.rint, copy_loops.copy_bytes: _copy_bytes}
    | ({rules.float32_to_float16: _round_to_float16} if _HAS_FLOAT16 else {}),
)

# Numba's cache misses edits to helpers in other files, so every name carries a digest of them.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_MACHINE = numba.__version__, binding.get_host_cpu_name(), _FEATURES, _HAS_FLOAT16
_DIGEST = hashlib.sha256(_SOURCES + repr(_MACHINE).encode())


def _argument_type(code: str) -> Any:
    if code == "codec":
        return types.NamedUniTuple(types.int32, len(Codec._fields), Codec)
    if code == "int":
        return types.int64
    dtype, _, access = code.partition(":")
    return types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C", readonly=access != "out")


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
