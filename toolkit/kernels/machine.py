"""The few machine operations that the rules use, written out in plain Python.

With these a rule runs as it stands, in a lesson or in the CUDA simulator. When a rule is
compiled, each one is replaced by the instruction it stands for.
"""

import struct

import numpy as np


def i32(value: float) -> int:
    """Wrap to a signed 32-bit integer. Numba widens every sum to 64 bits unless told so."""
    return (int(value) + 2**31) % 2**32 - 2**31


def i64(value: float) -> int:
    return (int(value) + 2**63) % 2**64 - 2**63


def u32(value: float) -> int:
    return int(value) % 2**32


def u64(value: float) -> int:
    return int(value) % 2**64


def f32(value: float) -> float:
    """The nearest float32, ties to even."""
    with np.errstate(all="ignore"):
        return float(np.array(value).astype(np.float32))


def f64(value: float) -> float:
    return float(value)


def rint(value: float) -> float:
    """The nearest whole number, ties to even."""
    return float(np.rint(value))


def as_float32(bits: int) -> float:
    return struct.unpack("f", struct.pack("i", i32(bits)))[0]


def as_float64(bits: int) -> float:
    return struct.unpack("d", struct.pack("q", i64(bits)))[0]


def float32_bits(value: float) -> int:
    return struct.unpack("i", struct.pack("f", value))[0]


def float64_bits(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]
