"""Launches, memory and streams: all that differs between a GPU and Numba's simulator."""

import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import cuda

from toolkit.kernels.instructions import bytes_at

IS_SIMULATED = "simulator" in cuda.to_device.__module__
# The simulator makes a Python thread of each, so it gets few. It has no shuffles: its warp is 1.
WARP, BLOCK, LARGEST_BLOCK = (1, 4, 4) if IS_SIMULATED else (32, 256, 512)
MOST_BLOCKS = 2 if IS_SIMULATED else 1 << 15
WIDEST = 16  # bytes in one access
# The bound keeps a kernel's registers within what its largest block may have. Each kernel is one
# piece, so link-time optimisation would add only compile time, and hide the PTX that is run.
JIT_OPTIONS = {} if IS_SIMULATED else {"launch_bounds": LARGEST_BLOCK, "lto": False}
Capability = tuple[int, int]
_simulating = threading.Lock()  # the simulator runs one kernel at a time
_of_this_thread = threading.local()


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
    gpu: int
    is_plain: bool  # contiguous and aligned

    def bounds(self) -> tuple[int, int]: ...

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype) -> "Tensor": ...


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


@cache
def compute_capability(gpu: int) -> Capability:
    return (0, 0) if IS_SIMULATED else cuda.gpus[gpu].compute_capability[:2]


def free_bytes() -> int:
    return int(cuda.current_context().get_memory_info().free)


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


def elements(tensor: Tensor, group: int = 1) -> Any:
    """All of the memory that a tensor spans, as words of `group` elements."""
    start, stop = tensor.bounds()
    return words(start, stop - start, group * tensor.dtype.itemsize)


def launch(
    kernel: Kernel, threads: int, stream: Stream, *arguments: object, block: int = BLOCK
) -> None:
    """Past MOST_BLOCKS there are fewer threads than asked for, and the kernel's loop goes on."""
    blocks = min(-(-threads // block), MOST_BLOCKS)
    if IS_SIMULATED:
        with _simulating:
            kernel[blocks, block](*arguments)
    else:
        _configured(kernel, blocks, block, stream.handle)(*arguments)


@lru_cache(256)
def _configured(kernel: Kernel, blocks: int, block: int, handle: int) -> Callable[..., None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a small tensor leaves the GPU idle
        return kernel[blocks, block, _queue(handle)]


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
    if host.nbytes:
        _queue_transfer(address, host, stream, to_host)
        synchronize(stream)


def send(numbers: Sequence[int], target: Tensor) -> None:
    """Fill an int64 tensor, with no wait: the driver takes its own copy of pageable memory."""
    _queue_transfer(target.address, np.array(numbers, np.int64), target.stream, to_host=False)


def _queue_transfer(address: int, host: np.ndarray, stream: Stream, to_host: bool) -> None:
    raw, there = host.reshape(-1).view(np.uint8), words(address, host.nbytes, 1)
    queue = 0 if IS_SIMULATED else _queue(stream.handle)
    (there.copy_to_host if to_host else there.copy_to_device)(raw, queue)


def clear(tensor: Tensor) -> None:
    """Queue the zeroing of a contiguous tensor."""
    if IS_SIMULATED:
        bytes_at(tensor.address, tensor.nbytes).fill(0)
    else:
        queue = _queue(tensor.stream.handle)
        cuda.cudadrv.driver.device_memset(elements(tensor), 0, tensor.nbytes, queue)


def lowered_flag() -> np.ndarray:
    """One word of host memory that a kernel can write to, so that reading it takes no transfer."""
    flags, gpu = vars(_of_this_thread), f"flag {gpu_number()}"
    if gpu not in flags:
        flags[gpu] = np.empty(1, np.uint32) if IS_SIMULATED else cuda.mapped_array(1, np.uint32)
    flags[gpu][0] = 0
    return flags[gpu]
