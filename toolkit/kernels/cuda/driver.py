"""Launches, memory and streams: all that differs between a GPU and Numba's simulator."""

import threading
import warnings
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import cuda

from toolkit.kernels.instructions import bytes_at

IS_SIMULATED = "simulator" in cuda.to_device.__module__
BLOCK, MOST_BLOCKS = (3, 2) if IS_SIMULATED else (256, 1 << 15)
WIDEST = 16  # bytes in one access
_simulating = threading.Lock()  # the simulator runs one kernel at a time


class Stream(NamedTuple):
    handle: int = 0
    owner: object = None  # the stream may be destroyed once this is dropped


class Kernel(Hashable, Protocol):
    """What `@cuda.jit` makes."""

    def __getitem__(self, launch: tuple[object, ...]) -> Callable[..., None]: ...


class Tensor(Protocol):
    """Memory on the GPU, whichever library owns it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]
    address: int
    stream: Stream
    size: int
    nbytes: int


def gpu_number() -> int:
    if IS_SIMULATED:
        return 0
    has_no_context, number = cuda.cudadrv.driver.binding.cuCtxGetDevice()  # the quick way to ask
    return int(cuda.get_current_device().id if has_no_context else number)


def gpu_name() -> str:
    if IS_SIMULATED:
        return "Numba's simulator"
    name = cuda.get_current_device().name
    return name.decode() if isinstance(name, bytes) else name


def gpu_holding(address: int) -> int:
    if IS_SIMULATED or not address:
        return gpu_number()
    api = cuda.cudadrv.driver
    ordinal = api.binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(api.driver.cuPointerGetAttribute(ordinal, address))


@lru_cache(1024)  # it owns nothing, and making one costs as much as a launch
def words(address: int, size: int, width: int) -> Any:
    """`size` bytes as an array of unsigned words. A word of 16 bytes is a row of two uint64."""
    shape, dtype = ((size // 16, 2), "<u8") if width == 16 else ((size // width,), f"<u{width}")
    if IS_SIMULATED:
        return cuda.devicearray.FakeCUDAArray(bytes_at(address, size).view(dtype).reshape(shape))
    described = {"shape": shape, "typestr": dtype, "data": (address, False), "version": 3}
    return cuda.from_cuda_array_interface(described)


def launch(kernel: Kernel, items: int, stream: Stream, *arguments: object) -> None:
    blocks = min(-(-items // BLOCK), MOST_BLOCKS)
    if IS_SIMULATED:
        with _simulating:
            kernel[blocks, BLOCK](*arguments)
    else:
        _configured(kernel, blocks, stream.handle)(*arguments)


@lru_cache(256)
def _configured(kernel: Kernel, blocks: int, handle: int) -> Callable[..., None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a small tensor leaves the GPU idle
        return kernel[blocks, BLOCK, _queue(handle)]


def _queue(handle: int) -> Any:
    return cuda.external_stream(handle) if handle else cuda.default_stream()


def synchronize(stream: Stream | None = None) -> None:
    """Wait for one stream, or for all."""
    (cuda if stream is None or IS_SIMULATED else _queue(stream.handle)).synchronize()


def empty(shape: tuple[int, ...], dtype: np.dtype, stream: Stream) -> Any:
    """A Numba device array, which keeps its stream alive."""
    if IS_SIMULATED:
        return cuda.to_device(np.empty(shape, dtype))
    queue = stream.owner if stream.handle else 0
    if stream.handle and not isinstance(queue, cuda.cudadrv.driver.Stream):
        queue = _queue(stream.handle)
        queue.owner = stream.owner
    return cuda.device_array(shape, dtype, stream=queue)


def interface(array: Any) -> dict[str, Any]:
    """The CUDA Array Interface. The simulator's arrays have none, and lie in host memory."""
    if IS_SIMULATED and hasattr(array, "_ary"):
        return array._ary.__array_interface__
    return array.__cuda_array_interface__


def transfer(address: int, host: np.ndarray, stream: Stream, *, to_host: bool) -> None:
    """Copy a contiguous array's bytes to or from `address`, and wait until they have gone."""
    if not host.nbytes:
        return
    raw, there = host.reshape(-1).view(np.uint8), words(address, host.nbytes, 1)
    queue = 0 if IS_SIMULATED else _queue(stream.handle)
    (there.copy_to_host if to_host else there.copy_to_device)(raw, queue)
    synchronize(stream)
