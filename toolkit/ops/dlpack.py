"""Lends a tensor on the GPU to another library, by DLPack.

NumPy makes the capsule, from an array that has the tensor's addresses and is never read. So NumPy
also keeps the memory alive for as long as the borrower needs it. We only correct the device and
the type in what it wrote.
"""

import ctypes
from typing import Any

import numpy as np

CPU, CUDA = 1, 2  # DLPack's kinds of device
# Its codes for the types that NumPy lacks. Those of under 8 bits would have to be packed.
NARROW_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
VERSIONED_HEADER = 32  # bytes before the tensor, in a capsule of DLPack 1.0 or later

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_kind", ctypes.c_int32),
        ("device_number", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def capsule(
    addresses: np.ndarray, dtype: np.dtype, device: tuple[int, int], max_version: Any
) -> Any:
    """`addresses` has unsigned elements in place of a narrow `dtype`."""
    if addresses.dtype != dtype and dtype.name not in NARROW_CODES:
        raise BufferError(
            f"DLPack cannot hold {dtype.name} with a byte for each value. Lend tk.pack(x), or "
            "tk.cast(x, to) with a wider type."
        )
    made = addresses.__dlpack__(max_version=max_version)
    name = _name_of(made)
    start = _pointer_in(made, name) + (VERSIONED_HEADER if name.endswith(b"versioned") else 0)
    tensor = _Tensor.from_address(start)
    tensor.device_kind, tensor.device_number = device
    tensor.type_code = NARROW_CODES.get(dtype.name, tensor.type_code)
    return made
