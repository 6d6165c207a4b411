"""CPU instructions that Numba has no word for, and the plain functions that they stand in for."""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from toolkit.kernels import copy_loops, machine, rules, streaming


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


@intrinsic
def _stream_line(_: Any, to: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), streaming.LINE // 8).as_pointer()
        target, origin = (builder.inttoptr(address, line) for address in args)
        store = builder.store(builder.load(origin, align=1), target, align=streaming.LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), emit


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, every_cache, data = word(0), word(3), word(1)
        builder.call(hint, [builder.inttoptr(args[0], pointer), to_read, every_cache, data])
        return context.get_dummy_value()

    return types.void(types.int64), emit


@intrinsic
def _fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


FEATURES = numba.config.CPU_FEATURES
FEATURES = binding.get_host_cpu_features().flatten() if FEATURES is None else FEATURES

INSTRUCTIONS: dict[Any, Any] = {
    machine.rint: np.rint,
    copy_loops.copy_bytes: _copy_bytes,
    streaming.stream_line: _stream_line,
    streaming.prefetch: _prefetch,
    streaming.finish_streaming: _fence,
}
if "+f16c" in FEATURES and numba.config.ENABLE_AVX:
    INSTRUCTIONS[rules.float32_to_float16] = _round_to_float16
