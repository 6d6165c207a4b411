"""Intrinsics for the CPU, each with a plain function that does the same."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from toolkit.kernels import rules
from toolkit.kernels.machine import compiles_to
from toolkit.kernels.processor import HAS_FLOAT16

LINE = 64  # bytes in a cache line
_MEMORY: Any = ctypes.c_uint8 * (sys.maxsize // 2)
_BYTES, _INT32, _LONG = ir.IntType(8).as_pointer(), ir.IntType(32), types.int64


def instruction(signature: Any, emit: Callable[..., ir.Value | None]) -> Any:
    """Something to call with one tuple of arguments, for which `emit(builder, ...)` writes LLVM."""

    def generate(context: Any, builder: ir.IRBuilder, call: Any, args: Any) -> ir.Value:
        given = zip(
            cgutils.unpack_tuple(builder, args[0]), call.args[0], signature.args, strict=True
        )
        result = emit(builder, *[context.cast(builder, *each) for each in given])
        return context.get_dummy_value() if signature.return_type is types.void else result

    return intrinsic(lambda _, arguments: (signature.return_type(arguments), generate))


def _memcpy(builder: ir.IRBuilder, to: ir.Value, source: ir.Value, count: ir.Value) -> None:
    cgutils.raw_memcpy(
        builder, builder.inttoptr(to, _BYTES), builder.inttoptr(source, _BYTES), count, 1
    )


def _streaming_store(builder: ir.IRBuilder, to: ir.Value, source: ir.Value) -> None:
    line = ir.VectorType(ir.IntType(64), LINE // 8).as_pointer()
    value = builder.load(builder.inttoptr(source, line), align=1)
    store = builder.store(value, builder.inttoptr(to, line), align=LINE)
    store.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))


def _hint(builder: ir.IRBuilder, address: ir.Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT32, _INT32, _INT32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    to_read, every_cache, data = _INT32(0), _INT32(3), _INT32(1)
    builder.call(hint, [builder.inttoptr(address, _BYTES), to_read, every_cache, data])


def _round_to_half(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """The general rule keeps no NaN's payload. NaNs are the highest codes, so clamp to the first.

    As signed numbers that reaches only the positive ones, and as unsigned only the negative.
    """
    value, word = builder.bitcast(bits, ir.FloatType()), ir.IntType(16)
    code = builder.bitcast(builder.fptrunc(value, ir.HalfType()), word)
    code = builder.select(builder.icmp_signed("<", code, word(0x7E00)), code, word(0x7E00))
    return builder.select(builder.icmp_unsigned("<", code, word(0xFE00)), code, word(0xFE00))


_move = instruction(types.void(_LONG, _LONG, _LONG), _memcpy)
_stream = instruction(types.void(_LONG, _LONG), _streaming_store)
_prefetch = instruction(types.void(_LONG), _hint)
_fence = instruction(types.void(), lambda builder: builder.fence("seq_cst"))
_pointer = instruction(types.voidptr(_LONG), lambda builder, at: builder.inttoptr(at, _BYTES))
_float16 = instruction(types.uint16(types.int32), _round_to_half)

if HAS_FLOAT16:
    compiles_to(lambda bits, _: _float16((bits,)), "cpu")(rules.float32_to_float16)
    # These CPUs keep a NaN's sign when they convert it, so the rule's care for it is not needed.
    compiles_to(lambda bits, _: rules._rounded_to_odd(bits), "cpu")(rules.float64_to_odd_float32)


@compiles_to(lambda array, at: np.int64(array.ctypes.data) + at, "cpu")
def address_of(array: np.ndarray, at: int) -> int:
    """Where byte `at` of the array lies."""
    return array.ctypes.data + int(at)


@compiles_to(lambda address, size: carray(_pointer((address,)), size, np.uint8), "cpu")
def bytes_at(address: int, size: int) -> np.ndarray:
    return np.frombuffer(_MEMORY.from_address(int(address)), np.uint8, size)


@compiles_to(lambda t, to, s, start, n: _move((address_of(t, to), address_of(s, start), n)), "cpu")
def copy_bytes(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    """memcpy. With a constant count, it compiles to one load and one store."""
    target.view(np.uint8)[to : to + count] = source.view(np.uint8)[start : start + count]


@compiles_to(lambda t, to, s, start: _stream((address_of(t, to), address_of(s, start))), "cpu")
def stream_line(target: np.ndarray, to: int, source: np.ndarray, start: int) -> None:
    """Copy one aligned cache line. Compiled, the store goes around the cache."""
    copy_bytes(target, to, source, start, LINE)


@compiles_to(lambda array, at: _prefetch((address_of(array, at),)), "cpu")
def prefetch(array: np.ndarray, at: int) -> None:
    """Compiled, a hint to start loading the line at this byte. Past the end is safe too."""


@compiles_to(lambda: _fence(()), "cpu")
def finish_streaming() -> None:
    """Compiled, a fence: after it, other threads see what was streamed."""
