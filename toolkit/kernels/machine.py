"""The few machine operations that the kernels use, each in plain Python and as it compiles.

The plain form lets a kernel run as it stands: in a debugger, a lesson or the CUDA simulator.
"""

import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba.extending import overload, register_jitable

from toolkit.formats import UNSIGNED

Function = TypeVar("Function", bound=Callable[..., Any])


def inlined(function: Function) -> Function:
    """A plain function that kernels may call, on the CPU and on CUDA. It compiles into them."""
    return register_jitable(forceinline=True, error_model="numpy")(function)


def compiles_to(
    compiled: Callable[..., Any], target: str = "generic"
) -> Callable[[Function], Function]:
    """In a kernel, `compiled` takes the place of the decorated function."""

    def register(plain: Function) -> Function:
        options = {"forceinline": True}
        overload(plain, jit_options=options, strict=False, target=target)(lambda *_: compiled)
        return plain

    return register


def words(array: np.ndarray, *, writable: bool = False) -> np.ndarray:
    """A contiguous array as flat bit patterns. Inputs are read-only, so one kernel fits all."""
    flat = array.ravel().view(UNSIGNED[array.itemsize])
    flat.flags.writeable = writable
    return flat


@compiles_to(lambda value: np.int32(value))
def i32(value: float) -> int:
    """Wrap to a signed 32-bit integer. Numba widens every sum to 64 bits unless told so."""
    return (int(value) + 2**31) % 2**32 - 2**31


@compiles_to(lambda value: np.int64(value))
def i64(value: float) -> int:
    return (int(value) + 2**63) % 2**64 - 2**63


@compiles_to(lambda value: np.uint32(value))
def u32(value: float) -> int:
    return int(value) % 2**32


@compiles_to(lambda value: np.uint64(value))
def u64(value: float) -> int:
    return int(value) % 2**64


@compiles_to(lambda bits, array: bits)
def fit(bits: int, array: np.ndarray) -> int:
    """The low bits that an element of `array` has room for. A compiled store drops the rest."""
    return int(bits) % 256**array.itemsize


@compiles_to(lambda value: np.float32(value))
def f32(value: float) -> float:
    """The nearest float32, ties to even."""
    with np.errstate(all="ignore"):
        return float(np.array(value).astype(np.float32))


@compiles_to(lambda value: np.float64(value))
def f64(value: float) -> float:
    return float(value)


@compiles_to(lambda value: np.rint(value), "cpu")
@compiles_to(lambda value: round(value))
def rint(value: float) -> float:
    """The nearest whole number, ties to even."""
    return float(np.rint(value))


@compiles_to(lambda bits: np.int32(bits).view(np.float32))
def as_float32(bits: int) -> float:
    return struct.unpack("f", struct.pack("i", i32(bits)))[0]


@compiles_to(lambda bits: np.int64(bits).view(np.float64))
def as_float64(bits: int) -> float:
    return struct.unpack("d", struct.pack("q", i64(bits)))[0]


@compiles_to(lambda value: np.float32(value).view(np.int32))
def float32_bits(value: float) -> int:
    return struct.unpack("i", struct.pack("f", f32(value)))[0]


@compiles_to(lambda value: np.float64(value).view(np.int64))
def float64_bits(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]
