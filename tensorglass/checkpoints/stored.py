"""What every reader returns: tensors that are described now, and read when they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from toolkit.errors import ToolkitError, refusal
from toolkit.formats import format_of
from toolkit.inference.onnx_files import read_bytes
from toolkit.ops.arrays import Shape
from toolkit.ops.bits import unpack


@dataclass(frozen=True)
class StoredTensor:
    shape: Shape
    stored_as: str  # a type's name, or a quantised layout's
    read: Callable[[], np.ndarray]


Tensors = dict[str, StoredTensor]


class DataFile:
    """A file of tensors. It is not held open, so each read checks that it is still the same."""

    def __init__(self, call: str, path: Path) -> None:
        self.call, self.path = call, path.absolute()
        self.start = read_bytes(call, path, 64)
        if not self.start:
            raise refusal(call, f"{path.name} is empty.", "Save or download it again.")
        self._opened_as = self._size_and_time()

    def _size_and_time(self) -> tuple[int, int] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._size_and_time() != self._opened_as:
            cause = f"{self.path.name} was changed or removed after it was opened."
            raise refusal(self.call, cause, "Load it again.")

    def damaged(self, why: object) -> ToolkitError:
        name, kind = self.path.name, self.path.suffix
        cause = f"{name} is damaged or cut short, or is not a {kind} file ({why})."
        return refusal(self.call, cause, "Save or download it again.")

    def tensor(self, offset: int, dtype: np.dtype, shape: Sequence[int]) -> StoredTensor:
        """Little-endian values, read straight into their array unless they are packed."""
        fmt = format_of(dtype)
        bits = fmt.bits if fmt else 8 * dtype.itemsize

        def read() -> np.ndarray:
            self.check_unchanged()
            raw = np.fromfile(self.path, np.uint8, -(-prod(shape) * bits // 8), offset=offset)
            return unpack(raw, dtype, shape) if bits < 8 else raw.view(dtype).reshape(shape)

        return StoredTensor(tuple(shape), dtype.name, read)


def pickle_error(call: str, name: str) -> ToolkitError:
    cause = f"{name} is a pickle or holds Python objects, which can run code."
    return refusal(call, cause, "Save plain arrays, as .npz or .safetensors.")


def unknown_layout(name: str, why: str) -> ToolkitError:
    return refusal(
        "load_weights",
        f"{name} is quantised in a layout that is not known here: {why}.",
        "Use a float copy of the model, or pass dequantize=False to see the stored tensors.",
    )


def unpack_codes(words: np.ndarray, bits: int, count: int) -> np.ndarray:
    """The first `count` unsigned codes of each row of `words`, lowest bits first, as uint8.

    >>> unpack_codes(np.int32([[0x76543210]]), 4, 6).tolist()
    [[0, 1, 2, 3, 4, 5]]
    """
    raw, rows = np.ascontiguousarray(words).view(np.uint8), words.shape[:-1]
    if bits in (2, 4, 8):
        codes = unpack(raw, f"uint{bits}", (*rows, raw.shape[-1] * 8 // bits))
        return codes.view(np.uint8)[..., :count]
    # No array type has this width, so go through single bits.
    each_bit = np.unpackbits(raw, axis=-1, count=count * bits, bitorder="little")
    return np.packbits(each_bit.reshape(*rows, count, bits), axis=-1, bitorder="little")[..., 0]
