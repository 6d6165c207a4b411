"""Tensors in GPU memory: reading torch's, CuPy's and Numba's, and making more of the same kind."""

import sys
from dataclasses import dataclass, field, replace
from math import gcd, prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from toolkit.errors import refusal
from toolkit.formats import FORMATS, format_of, type_name
from toolkit.kernels import cuda_driver as driver
from toolkit.kernels.cuda import Kernels
from toolkit.ops.arrays import Shape, allocate, library_of


class Footprint(np.ndarray):
    """A device tensor's addresses, for NumPy's arithmetic on them. It must never be read."""

    def __repr__(self) -> str:
        return f"Footprint{self.shape}"

    __str__ = __repr__


@dataclass(frozen=True)
class DeviceArray:
    """A tensor on the GPU. It is returned as it is for a type that the caller's library lacks."""

    shape: Shape
    dtype: np.dtype
    strides: Shape
    address: int = field(repr=False)
    stream: int = field(repr=False)
    owner: Any = field(repr=False)

    @classmethod
    def of(cls, call: str, value: Any) -> "DeviceArray":
        if isinstance(value, cls):
            return value
        if library_of(value) == "torch":
            return _from_torch(call, value)
        if library_of(value) == "cupy":
            _check_device(call, value.device.id)
        described = driver.interface(value)
        dtype = getattr(value, "dtype", None)
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(described["typestr"])
        if described.get("mask") is not None or not dtype.isnative:
            raise refusal(call, "a device array is masked or byte-swapped.", "Pass a plain one.")
        shape = tuple(map(int, described["shape"]))
        # Numba's interface calls a broadcast array contiguous. Its own strides tell the truth.
        stated = value.strides if hasattr(value, "__cuda_ndarray__") else described.get("strides")
        strides = tuple(map(int, stated or _packed_strides(shape, dtype)))
        return cls(shape, dtype, strides, described["data"][0], described.get("stream") or 0, value)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_plain(self) -> bool:
        steps = zip(self.shape, self.strides, _packed_strides(self.shape, self.dtype), strict=True)
        is_packed = all(extent == 1 or stride == packed for extent, stride, packed in steps)
        return is_packed and self.address % gcd(self.dtype.itemsize, 8) == 0

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Other libraries see a narrow type as its unsigned bit patterns."""
        row = format_of(self.dtype)
        typestr = f"<u{self.dtype.itemsize}" if row and row.is_narrow else self.dtype.str
        return {
            "shape": self.shape, "typestr": typestr, "strides": self.strides, "version": 3,
            "data": (self.address, False), "stream": self.stream or 1,
        }  # fmt: skip

    def footprint(self) -> np.ndarray:
        described = self.__cuda_array_interface__ | {"data": (self.address or 1, True)}
        return np.asarray(SimpleNamespace(__array_interface__=described)).view(Footprint)

    def sliced(self, index: tuple[slice, ...]) -> "DeviceArray":
        axis, start = len(index) - 1, index[-1].start
        shape = (*self.shape[:axis], index[-1].stop - start, *self.shape[axis + 1 :])
        return replace(self, shape=shape, address=self.address + start * self.strides[axis])

    def empty_like(self) -> "DeviceArray":
        return empty("empty_like", self.shape, self.dtype, self.stream, "numba")[0]

    def packed(self, stream: int, library: str = "numba") -> "DeviceArray":
        if self.is_plain:
            return self
        copy, _ = empty("copy", self.shape, self.dtype, stream, library)
        Kernels(stream).restride(copy, self, packing=True)
        return copy

    def copy_to_host(self) -> np.ndarray:
        host, packed = allocate("copy", self.shape, self.dtype), self.packed(self.stream)
        driver.transfer(packed.address, host, self.stream, to_host=True)
        return host


def empty(
    call: str, shape: Shape, dtype: np.dtype, stream: int, library: str
) -> tuple[DeviceArray, Any]:
    """New memory from `library`'s own allocator, and how its user would expect to be given it."""
    row, size = format_of(dtype), prod(shape) * dtype.itemsize
    is_known = row is None or not row.is_narrow
    try:
        if library == "torch":
            torch = sys.modules["torch"]
            is_known = hasattr(torch, dtype.name) and (row is None or row.bits >= 8)
            kind = getattr(torch, dtype.name) if is_known else torch.uint8
            owner = torch.empty(shape, dtype=kind, device=f"cuda:{driver.device().id}")
        else:
            is_known &= bool(shape)  # Numba makes a 0-d array 1-d
            held, kind = (shape, dtype) if is_known else ((size,), np.dtype(np.uint8))
            is_cupy = library == "cupy"
            owner = (
                sys.modules["cupy"].empty(held, kind)
                if is_cupy
                else driver.empty(held, kind, stream)
            )
    except Exception as error:  # each library has its own error for a full GPU
        raise refusal(
            call,
            f"the GPU has no room for {type_name(dtype)} of shape {shape} ({error}).",
            "Work on a part of it at a time.",
        ) from None
    address = DeviceArray.of(call, owner).address
    made = DeviceArray(shape, dtype, _packed_strides(shape, dtype), address, stream, owner)
    return made, owner if is_known else made


def _packed_strides(shape: Shape, dtype: np.dtype) -> Shape:
    return tuple(prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def _from_torch(call: str, tensor: Any) -> DeviceArray:
    """Not through the array interface, which has neither torch's stream nor its narrow types."""
    _check_device(call, tensor.device.index)
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in FORMATS and name not in ("complex64", "complex128"):
        raise refusal(call, f"ONNX has no {name}.", "Convert the tensor to another type.")
    dtype = FORMATS[name].dtype if name in FORMATS else np.dtype(name)
    tensor = tensor.resolve_conj().resolve_neg()
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    stream = sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream
    return DeviceArray(tuple(tensor.shape), dtype, strides, tensor.data_ptr(), stream, tensor)


def _check_device(call: str, number: int) -> None:
    current = driver.device()
    if current is None:
        raise refusal(call, "the simulator cannot read a real GPU.", "Unset NUMBA_ENABLE_CUDASIM.")
    if current.id != number:
        raise refusal(
            call,
            f"a tensor is on GPU {number}, but Numba is using GPU {current.id}.",
            f"Call numba.cuda.select_device({number}) first.",
        )
