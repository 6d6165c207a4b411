"""Intrinsics for CUDA, each with a plain twin for the simulator.

A word is up to 16 bytes of an array that `driver.words` made, held as two int64: (low, high).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.extending import intrinsic

from toolkit.kernels.instructions import bytes_at, instruction
from toolkit.kernels.machine import compiles_to, fit, i64, inlined, u64

_LONG, _INT32 = ir.IntType(64), ir.IntType(32)
_PAIR, _WORD = ir.VectorType(_LONG, 2), types.UniTuple(types.int64, 2)
Word = tuple[int, int]


def _place(context: Any, builder: ir.IRBuilder, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(
        builder.bitcast(data, _PAIR.as_pointer()) if kind.ndim == 2 else data, [index]
    )


@intrinsic
def _load(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        place = _place(context, builder, words, *args)
        if words.ndim == 1:
            halves = [builder.zext(builder.load(place), _LONG), _LONG(0)]
        else:
            pair = builder.load(place, align=16)
            halves = [builder.extract_element(pair, _INT32(k)) for k in (0, 1)]
        return context.make_tuple(builder, _WORD, halves)

    return _WORD(words, types.int64), emit


@intrinsic
def _store(_: Any, words: Any, index: Any, word: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        place = _place(context, builder, words, *args[:2])
        low, high = cgutils.unpack_tuple(builder, args[2])
        if words.ndim == 1:
            builder.store(builder.trunc(low, place.type.pointee), place)
        else:
            pair = builder.insert_element(_PAIR(None), low, _INT32(0))
            builder.store(builder.insert_element(pair, high, _INT32(1)), place, align=16)
        return context.get_dummy_value()

    return types.void(words, types.int64, _WORD), emit


@intrinsic
def _words_at(_: Any, address: Any, like: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        array = context.make_array(like)(context, builder, args[1])
        in_global_memory = builder.inttoptr(args[0], array.data.type.pointee.as_pointer(1))
        array.data = builder.addrspacecast(in_global_memory, array.data.type)
        return array._getvalue()

    return like(types.int64, like), emit


@compiles_to(lambda words, index: _load(words, index))
def load(words: np.ndarray, index: int) -> Word:
    return (
        (i64(words[index]), 0) if words.ndim == 1 else (i64(words[index, 0]), i64(words[index, 1]))
    )


@compiles_to(lambda words, index, word: _store(words, index, word))
def store(words: np.ndarray, index: int, word: Word) -> None:
    if words.ndim == 1:
        words[index] = fit(word[0], words)
    else:
        words[index, 0], words[index, 1] = fit(word[0], words), fit(word[1], words)


@compiles_to(lambda address, like, index: _load(_words_at(address, like), index))
def load_from(address: int, like: np.ndarray, index: int) -> Word:
    """From words of the same kind at another address. So one kernel takes any number of pieces."""
    return load(_seen_as(address, like), index)


@compiles_to(lambda address, like, index, word: _store(_words_at(address, like), index, word))
def store_to(address: int, like: np.ndarray, index: int, word: Word) -> None:
    store(_seen_as(address, like), index, word)


def _seen_as(address: int, like: np.ndarray) -> np.ndarray:
    return bytes_at(address, like.nbytes).view(like.dtype).reshape(like.shape)


@inlined
def low_bytes(bits: int, size: int) -> int:
    return i64(bits) if size == 8 else i64(bits) & ((1 << (8 * size)) - 1)


@inlined
def natural(number: int) -> int:
    """A thread's number or a count of threads. Known to be positive, its // and % are shifts."""
    return i64(number) & 0x7FFF_FFFF


@inlined
def element_of(word: Word, k: int, size: int) -> int:
    """The bits of element `k`, where each takes `size` bytes."""
    half = word[0] if k * size < 8 else word[1]
    return low_bytes(half >> (8 * (k * size % 8)), size)


@inlined
def with_element(word: Word, k: int, size: int, bits: int) -> Word:
    """`word` with `bits` as its element `k`, which was zero."""
    placed = i64(low_bytes(bits, size) << (8 * (k * size % 8)))
    return (word[0] | placed, word[1]) if k * size < 8 else (word[0], word[1] | placed)


def inline_ptx(text: str, signature: Any) -> Any:
    """Something to call with one tuple of arguments. In `text`, $0 is the result, $1 the first."""
    registers = {types.uint16: "h", types.int32: "r", types.float32: "f", types.int64: "l"}
    constraints = "=" + ",".join(registers[t] for t in (signature.return_type, *signature.args))

    def emit(builder: ir.IRBuilder, *arguments: ir.Value) -> ir.Value:
        result = default_manager[signature.return_type].get_value_type()
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return builder.asm(kind, text, constraints, arguments, side_effect=False)

    return instruction(signature, emit)


_high_product = inline_ptx("mul.hi.u64 $0, $1, $2;", types.int64(types.int64, types.int64))


@compiles_to(lambda a, b: _high_product((a, b)))
def high_product(a: int, b: int) -> int:
    """The top 64 bits of the product, with both read as unsigned."""
    return u64(a) * u64(b) >> 64
