"""Operations that move bits and convert nothing: bitcast, pack and unpack."""

import sys
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.errors import brief, counted, refusal, whole_number
from toolkit.formats import STRING, UINT8, TypeName, format_of, resolve
from toolkit.ops.arrays import is_torch
from toolkit.ops.devices import Host, place

# Not in the table of formats, because Cast refuses them; their bits can still be moved.
_COMPLEX: dict[int, np.dtype] = {14: np.dtype("complex64"), 15: np.dtype("complex128")}
# Not int64: that is what NumPy makes of a list of bytes, each of which would be read as eight.
_WORDS = ("uint8", "int8", "uint16", "int16", "uint32", "int32")


def bitcast(x: ArrayLike, to: TypeName, *, device: str | None = None) -> Any:
    """A copy of `x` with the same bits, read as another type of the same width.

    >>> hex(bitcast(np.float32(1.0), "uint32"))
    '0x3f800000'
    """
    site, (before,) = place("bitcast", [x], device)
    dtype = _fixed_width_type("bitcast", to)
    have, want = _width("bitcast", before.dtype), _width("bitcast", dtype)
    if have != want:
        raise refusal(
            "bitcast",
            f"{before.dtype.name} has {have} bits but {dtype.name} has {want}.",
            f"Choose a {have}-bit type, or use tk.cast to keep values, or tk.pack to get the "
            "bytes.",
        )
    return _move_bits(site, before, 8, before.shape, dtype, 8)


def pack(x: ArrayLike, *, device: str | None = None) -> Any:
    """The flat uint8 bytes of `x` as ONNX stores them: the first element in the lowest bits.

    >>> from toolkit import cast
    >>> pack(cast([1, -2, 3], "int4")).tobytes().hex(" ")
    'e1 03'
    """
    site, (before,) = place("pack", [x], device)
    bits = _width("pack", before.dtype)
    return _move_bits(site, before, 8, (_bytes_for(before.size, bits),), UINT8.dtype, min(bits, 8))


def unpack(
    raw: ArrayLike | bytes,
    dtype: TypeName,
    shape: int | Iterable[int],
    *,
    device: str | None = None,
) -> Any:
    """The inverse of `pack`. `raw` is bytes, or a tensor of 8, 16 or 32-bit integer words.

    >>> unpack(bytes([0xE1, 0x03]), "int4", 3).tolist()
    [1, -2, 3]
    >>> unpack(np.int32([0x76543210]), "uint4", 8).tolist()
    [0, 1, 2, 3, 4, 5, 6, 7]
    """
    raw = _as_bytes(raw)
    site, (packed,) = place("unpack", [raw], device)
    if packed.dtype.name not in _WORDS:
        raise refusal(
            "unpack",
            f"raw is {packed.dtype}.",
            "Pass bytes or a uint8 array, as pack gives, or words such as int32.",
        )
    dtype = _fixed_width_type("unpack", dtype)
    bits = _width("unpack", dtype)
    extents: Iterable[object] = shape if np.iterable(shape) else [shape]
    shape = tuple(whole_number("unpack", "each extent of shape", n, least=0) for n in extents)
    needed = _bytes_for(prod(shape), bits)
    spare = packed.nbytes - needed  # the last word may be part full
    if not 0 <= spare < packed.dtype.itemsize:
        raise refusal(
            "unpack",
            f"{dtype.name} of shape {brief(shape)} takes {counted(needed, 'byte')}, but raw has "
            f"{packed.nbytes:,}.",
            "Check the shape and the type.",
        )
    if packed.dtype != np.uint8:
        as_bytes = site.view(pack(raw, device=device), (slice(0, needed),))
        return unpack(as_bytes, dtype, shape, device=device)
    return _move_bits(site, packed, min(bits, 8), shape, dtype, 8)


def is_float4_pairs(x: Any) -> bool:
    """Whether `x` has torch's type for two e2m1 values in each byte."""
    return is_torch(x) and str(x.dtype) == "torch.float4_e2m1fn_x2"


def _move_bits(
    site: Host, x: Any, bits: int, shape: tuple[int, ...], dtype: np.dtype, target_bits: int
) -> Any:
    """`bits` and `target_bits` say how far apart values lie, before and after."""
    if sys.byteorder != "little":
        raise refusal(site.call, "ONNX's bytes are little-endian.", "Use such a machine.")
    (result,) = site.targets([shape], dtype, None, [])
    if bits == target_bits:
        site.kernels.run_copy(result, [site.source(x)], 1, joining=True)
    else:
        site.kernels.run_pack(site.source(x), bits, result, target_bits)
    return site.finish([result])[0]


def _as_bytes(raw: Any) -> Any:
    if isinstance(raw, bytes | bytearray | memoryview):
        return np.frombuffer(bytes(raw), np.uint8)
    if isinstance(raw, list | tuple) and all(type(n) is int and 0 <= n < 256 for n in raw):
        return np.array(raw, np.uint8)
    if is_float4_pairs(raw):
        return raw.view(sys.modules["torch"].uint8)
    return raw


def _bytes_for(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def _fixed_width_type(call: str, to: TypeName) -> np.dtype:
    spelling = str(getattr(to, "__name__", to)).lower().removeprefix("torch.")
    for number, dtype in _COMPLEX.items():
        if spelling in (dtype.name, str(number)):
            return dtype
    return resolve(call, to).dtype


def _width(call: str, dtype: np.dtype) -> int:
    if dtype.kind == "c":
        return 8 * dtype.itemsize
    fmt = format_of(dtype)
    if fmt is None or fmt is STRING:
        name = "string" if fmt else dtype
        raise refusal(call, f"{name} has no bit pattern in ONNX.", "Cast to a numeric type first.")
    return fmt.bits
