"""The one module that talks to Numba's CUDA target: compiling, launching, memory and streams."""

import ctypes
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda, types

from toolkit.errors import refusal
from toolkit.kernels import cuda_loops, machine
from toolkit.kernels.linking import Linker, scalar_instructions
from toolkit.kernels.rules import Codec

IS_SIMULATED = "simulator" in cuda.to_device.__module__
BLOCK, MOST_BLOCKS = (3, 2) if IS_SIMULATED else (256, 1 << 15)
_simulating = threading.Lock()  # the simulator runs one kernel at a time

BODY: Any = None  # replaced when a kernel is compiled


def require(call: str) -> None:
    if IS_SIMULATED:
        return
    with suppress(Exception):  # a broken driver raises, where a missing one says no
        if cuda.is_available():
            return
    raise refusal(
        call,
        "device='cuda' found no usable GPU.",
        "For a real one, install an NVIDIA driver and this package's cuda12 or cuda13 extra. For "
        "Numba's simulator, which needs no GPU, set NUMBA_ENABLE_CUDASIM=1 before Python starts.",
    )


def _global_pointer(builder: Any, address: Any, width: int) -> Any:
    word = ir.VectorType(ir.IntType(64), 2) if width == 16 else ir.IntType(8 * width)
    return builder.inttoptr(address, word.as_pointer(addrspace=1))


def _memory_instructions() -> dict[Any, Any]:
    from numba.cuda.extending import intrinsic

    long, half = ir.IntType(64), ir.IntType(32)

    @intrinsic
    def load(_: Any, address: Any, width: Any) -> Any:
        if (size := getattr(width, "literal_value", None)) is None:
            return None  # Numba then asks again, with the constant

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(_global_pointer(builder, args[0], size), align=size)
            if size == 16:
                words = [builder.extract_element(value, half(k)) for k in (0, 1)]
            else:
                words = [builder.zext(value, long), long(0)]
            return context.make_tuple(builder, signature.return_type, words)

        return types.UniTuple(types.int64, 2)(types.int64, width), emit

    @intrinsic
    def store(_: Any, address: Any, width: Any, low: Any, high: Any) -> Any:
        if (size := getattr(width, "literal_value", None)) is None:
            return None  # Numba then asks again, with the constant

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if size == 16:
                value = builder.insert_element(ir.VectorType(long, 2)(None), args[2], half(0))
                value = builder.insert_element(value, args[3], half(1))
            else:
                value = builder.trunc(args[2], ir.IntType(8 * size))
            builder.store(value, _global_pointer(builder, args[0], size), align=size)
            return context.get_dummy_value()

        return types.void(types.int64, width, types.int64, types.int64), emit

    return {cuda_loops.load: load, cuda_loops.store: store, machine.rint: round}


@cache
def _linker() -> Linker:
    if IS_SIMULATED:
        return Linker(
            lambda function: function, {f: f for f in vars(machine).values() if callable(f)}
        )
    jit = cuda.jit(device=True, forceinline=True)
    return Linker(jit, scalar_instructions(jit) | _memory_instructions())


def _entry(arguments: tuple[Any, ...]) -> None:
    BODY(cuda.grid(1), cuda.gridsize(1), *arguments)


@cache
def kernel(body: Callable[..., None], **constants: Any) -> Any:
    """`body` as a kernel of one argument: a tuple of all that `body` takes after its thread."""
    linked = _linker().link(_entry, body.__name__, {"BODY": body, **constants})
    return cuda.jit(linked)


def typed(argument: Any) -> Any:
    """A codec's fields are 32 bits wide, as on the CPU."""
    is_codec = isinstance(argument, Codec) and not IS_SIMULATED
    return Codec._make(np.array(argument, np.int32)) if is_codec else argument


def launch(compiled: Any, items: int, stream: int, *arguments: Any) -> None:
    blocks = min(max(1, -(-items // BLOCK)), MOST_BLOCKS)
    if IS_SIMULATED:
        with _simulating:
            compiled[blocks, BLOCK](arguments)
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a small tensor leaves the GPU idle
        compiled[blocks, BLOCK, _stream(stream)](tuple(map(typed, arguments)))


def _stream(handle: int) -> Any:
    return cuda.external_stream(handle) if handle else cuda.default_stream()


def synchronize(stream: int | None = None) -> None:
    """Wait for one stream, or for all."""
    (cuda if stream is None or IS_SIMULATED else _stream(stream)).synchronize()


def device() -> Any:
    return None if IS_SIMULATED else cuda.get_current_device()


def empty(shape: tuple[int, ...], dtype: np.dtype, stream: int) -> Any:
    """A Numba device array."""
    if IS_SIMULATED:
        return cuda.to_device(np.empty(shape, dtype))
    return cuda.device_array(shape, dtype, stream=_stream(stream))


def interface(array: Any) -> dict[str, Any]:
    """The CUDA Array Interface. The simulator's arrays have none, and lie in host memory."""
    if IS_SIMULATED and hasattr(array, "_ary"):
        return array._ary.__array_interface__
    return array.__cuda_array_interface__


def transfer(address: int, host: np.ndarray, stream: int, *, to_host: bool) -> None:
    """Copy a contiguous array's bytes to or from `address`. Only a copy to the host waits."""
    if not host.nbytes:
        return
    if IS_SIMULATED:
        ends = (host.ctypes.data, address) if to_host else (address, host.ctypes.data)
        ctypes.memmove(*ends, host.nbytes)
        return
    raw, queue = host.reshape(-1).view(np.uint8), _stream(stream)
    described = {"shape": raw.shape, "typestr": "|u1", "data": (address, False), "version": 3}
    there = cuda.from_cuda_array_interface(described)
    if to_host:
        there.copy_to_host(raw, queue)
        queue.synchronize()
    else:
        there.copy_to_device(raw, queue)
