"""Tensors in GPU memory: reading torch's, CuPy's and Numba's, and making more of the same kind."""

import sys
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import gcd, prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from toolkit.errors import refusal
from toolkit.formats import FORMATS, UNSIGNED, format_of, type_name
from toolkit.kernels.cuda import driver, run_strided
from toolkit.kernels.cuda.driver import Stream
from toolkit.ops import dlpack
from toolkit.ops.arrays import Shape, allocate, is_torch, library_of

_LEGACY_DEFAULT = 1  # how the array interface and DLPack spell stream 0
_NO_WAIT = -1  # the stream that a DLPack borrower names if it will do its own waiting


class Footprint(np.ndarray):
    """A device tensor's addresses, for NumPy's arithmetic on them. It must never be read."""

    def __repr__(self) -> str:
        return f"Footprint{self.shape}"

    __str__ = __repr__


@dataclass
class DeviceArray:
    """A tensor on the GPU. It is returned as it is for a type that the caller's library lacks."""

    shape: Shape
    dtype: np.dtype
    strides: Shape
    address: int = field(repr=False)
    stream: Stream = field(repr=False)
    owner: Any = field(repr=False)
    gpu: int = field(repr=False)

    def __post_init__(self) -> None:
        self.size = prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.is_aligned = gcd(self.address, *self.strides) % gcd(self.dtype.itemsize, 8) == 0
        self.is_plain = self.is_aligned and _is_packed(self.shape, self.strides, self.dtype)

    @classmethod
    def of(cls, call: str, value: Any) -> "DeviceArray":
        if isinstance(value, cls):
            return value
        if hasattr(value, "gpu_data"):
            return _from_numba(value)
        return (_from_torch if is_torch(value) else _from_interface)(call, value)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Other libraries see a narrow type as its unsigned bit patterns."""
        fmt = format_of(self.dtype)
        typestr = f"<u{self.dtype.itemsize}" if fmt and fmt.is_narrow else self.dtype.str
        return {
            "shape": self.shape, "typestr": typestr, "strides": self.strides, "version": 3,
            "data": (self.address, False), "stream": self.stream.handle or _LEGACY_DEFAULT,
        }  # fmt: skip

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """`np.asarray` gives the values, copied to the host."""
        if copy is False:
            raise ValueError("This tensor is on a GPU, so NumPy needs a copy. Drop copy=False.")
        return np.asarray(self.copy_to_host(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU if driver.IS_SIMULATED else dlpack.CUDA, self.gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """For `torch.from_dlpack` and its like. For a borrower on another stream, we wait."""
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"This tensor is on GPU {self.gpu}. For the host, use np.asarray.")
        lent = self._packed_copy() if copy else self
        if stream != _NO_WAIT and _stream(stream, None).handle != self.stream.handle:
            driver.synchronize(self.stream)
        return dlpack.capsule(lent.footprint(), self.dtype, device, max_version)

    def footprint(self) -> np.ndarray:
        described = self.__cuda_array_interface__ | {"data": (self.address or 1, False)}
        holder = SimpleNamespace(__array_interface__=described, keeps_alive=self)
        return np.asarray(holder).view(Footprint)

    def bounds(self) -> tuple[int, int]:
        """The lowest address, and the one after the highest."""
        if self.is_plain:
            return self.address, self.address + self.nbytes
        reaches = [stride * (n - 1) for stride, n in zip(self.strides, self.shape, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.dtype.itemsize

    def on(self, stream: Stream) -> "DeviceArray":
        return self if stream.handle == self.stream.handle else replace(self, stream=stream)

    def sliced(self, index: tuple[slice, ...]) -> "DeviceArray":
        axis, start = len(index) - 1, index[-1].start
        shape = (*self.shape[:axis], index[-1].stop - start, *self.shape[axis + 1 :])
        return replace(self, shape=shape, address=self.address + start * self.strides[axis])

    def as_if_packed(self) -> "DeviceArray":
        """The layout that a packed copy would have, with no memory behind it."""
        return replace(self, address=0, strides=_packed_strides(self.shape, self.dtype))

    def scratch(self, shape: Shape, dtype: np.dtype) -> "DeviceArray":
        """New memory on this tensor's stream, from its own library if that is working there."""
        library = library_of(self.owner)
        current = current_stream(library)
        if current is None or current.handle != self.stream.handle:
            library = "numba"  # the others would reuse it without waiting for this stream
        return empty("copy", shape, dtype, self.stream, library, self.gpu)[0]

    def empty_like(self) -> "DeviceArray":
        return self.scratch(self.shape, self.dtype)

    def packed(self) -> "DeviceArray":
        return self if self.is_plain else self._packed_copy()

    def _packed_copy(self) -> "DeviceArray":
        copy = self.empty_like()
        copy.assign(self)
        return copy

    def assign(self, source: "DeviceArray") -> None:
        """Queue a copy of the bits, on the source's stream, whatever the strides and alignment."""
        size = self.dtype.itemsize
        unit = gcd(8, size, self.address, source.address, *self.strides, *source.strides)
        shape, dtype = (*self.shape, size // unit), UNSIGNED[unit]
        ends = [
            replace(x, shape=shape, dtype=dtype, strides=(*x.strides, unit)) for x in (source, self)
        ]
        run_strided(ends[0], ends[1].on(source.stream))

    def copy_to_host(self) -> np.ndarray:
        check_gpu("copy_to_host", self, driver.gpu_number())
        host, packed = allocate("copy", self.shape, self.dtype), self.packed()
        driver.transfer(packed.address, host, self.stream, to_host=True)
        return host


def current_stream(library: str) -> Stream | None:
    """torch and CuPy queue work on a stream that their user has chosen, and not on an array's."""
    if library == "torch":
        stream = sys.modules["torch"].cuda.current_stream(driver.gpu_number())
        return Stream(stream.cuda_stream, stream)
    if library == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream()
        return Stream(stream.ptr, stream)
    return None


def empty(
    call: str, shape: Shape, dtype: np.dtype, stream: Stream, library: str, gpu: int
) -> tuple[DeviceArray, Any]:
    """New memory from `library`'s own allocator, and how its user would expect to be given it."""
    is_known = _has_type(library, dtype) and (bool(shape) or library in ("torch", "cupy"))
    held, kind = (shape, dtype) if is_known else ((prod(shape) * dtype.itemsize,), np.dtype("u1"))
    try:
        if library == "torch":
            torch = sys.modules["torch"]
            owner = torch.empty(held, dtype=getattr(torch, kind.name), device=f"cuda:{gpu}")
        elif library == "cupy":
            owner = sys.modules["cupy"].empty(held, kind)
        else:
            owner = driver.empty(held, kind, stream)
    except Exception as error:  # each library has its own error for a full GPU
        raise refusal(
            call,
            f"the GPU has no room for {type_name(dtype)} of shape {shape} ({error}).",
            "Work on a part of it at a time.",
        ) from None
    address = owner.data_ptr() if library == "torch" else driver.interface(owner)["data"][0]
    made = DeviceArray(shape, dtype, _packed_strides(shape, dtype), address, stream, owner, gpu)
    return made, owner if is_known else made


def check_gpu(call: str, tensor: DeviceArray, current: int) -> None:
    if tensor.size and tensor.gpu != current:
        raise refusal(
            call,
            f"a tensor is on GPU {tensor.gpu}, but Numba is using GPU {current}.",
            f"Call numba.cuda.select_device({tensor.gpu}) first, with every tensor on that GPU.",
        )


def _has_type(library: str, dtype: np.dtype) -> bool:
    fmt = format_of(dtype)
    if library == "torch":
        return hasattr(sys.modules["torch"], dtype.name) and (fmt is None or fmt.bits >= 8)
    if library == "cupy" and fmt is FORMATS["bfloat16"]:
        return int(sys.modules["cupy"].__version__.partition(".")[0]) >= 14
    return fmt is None or not fmt.is_narrow


def _packed_strides(shape: Shape, dtype: np.dtype) -> Shape:
    return tuple(prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


@lru_cache(256)
def _is_packed(shape: Shape, strides: Shape, dtype: np.dtype) -> bool:
    steps = zip(shape, strides, _packed_strides(shape, dtype), strict=True)
    return all(extent == 1 or stride == packed for extent, stride, packed in steps)


def _from_numba(array: Any) -> DeviceArray:
    """Not through the array interface, which calls a broadcast array contiguous."""
    address, memory = array.device_ctypes_pointer.value or 0, array.gpu_data
    stream = _stream(int(array.stream), array.stream)
    where = address, stream, array, int(memory.context.device.id)
    return DeviceArray(array.shape, array.dtype, tuple(map(int, array.strides)), *where)


def _from_interface(call: str, value: Any) -> DeviceArray:
    if hasattr(value, "block_until_ready"):  # JAX names no stream to wait on
        value.block_until_ready()
    described, dtype = driver.interface(value), getattr(value, "dtype", None)
    dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(described["typestr"])
    if described.get("mask") is not None or not dtype.isnative:
        raise refusal(call, "a device array is masked or byte-swapped.", "Pass a plain one.")
    shape, address = tuple(map(int, described["shape"])), described["data"][0]
    strides = tuple(map(int, described.get("strides") or _packed_strides(shape, dtype)))
    library = library_of(value)
    stream = current_stream(library) or _stream(described.get("stream"), value)
    gpu = value.device.id if library == "cupy" else driver.gpu_holding(address)
    return DeviceArray(shape, dtype, strides, address, stream, value, gpu)


def _stream(handle: int | None, owner: object) -> Stream:
    return Stream(int(handle), owner) if handle and handle != _LEGACY_DEFAULT else Stream()


def _from_torch(call: str, tensor: Any) -> DeviceArray:
    """Not through the array interface, which has neither torch's stream nor its narrow types."""
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in FORMATS and name not in ("complex64", "complex128"):
        raise refusal(call, f"ONNX has no {name}.", "Convert the tensor to another type.")
    dtype = FORMATS[name].dtype if name in FORMATS else np.dtype(name)
    tensor = tensor.resolve_conj().resolve_neg()
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    where = tensor.data_ptr(), current_stream("torch") or Stream(), tensor, tensor.device.index
    return DeviceArray(tuple(tensor.shape), dtype, strides, *where)
