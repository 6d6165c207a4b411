"""Stand-ins for a function's inputs: laid out as they are, holding their values or random ones."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from toolkit.moves.closeness import row_of
from toolkit.ops.arrays import as_array, assign, is_torch, to_torch

Range = Literal["any", "own", "held"]  # of an input's random values: "own" suits token ids


def copies(tensors: Sequence[Any]) -> list[tuple[Any, NDArray[Any]]]:
    """Each as its own kind of tensor and as an array. Strides and shared memory are kept, since
    they decide whether a reshape is a view, and what a write changes."""
    arrays = [as_array("follow", tensor) for tensor in tensors]
    bounds = [byte_bounds(array) for array in arrays]
    blocks: list[list[int]] = []
    for low, high in sorted(bounds):
        if blocks and low < blocks[-1][1]:
            blocks[-1][1] = max(high, blocks[-1][1])
        else:
            blocks.append([low, high])
    memory = {low: np.empty(high - low + 1, np.uint8) for low, high in blocks}
    made = []
    for tensor, array, (low, _) in zip(tensors, arrays, bounds, strict=True):
        if array.dtype.hasobject or array.dtype.kind == "T" or not array.size:
            copy = array.copy(order="K")
        else:
            start = max(block for block in memory if block <= low)
            offset = array.ctypes.data - start
            copy = np.ndarray(array.shape, array.dtype, memory[start], offset, array.strides)
            assign(copy, array)
        if is_torch(tensor):
            stand_in = to_torch(copy).requires_grad_(tensor.requires_grad and tensor.is_leaf)
        else:
            stand_in = copy.view(type(tensor))
            stand_in.flags.writeable = array.flags.writeable or 0 not in array.strides
        made.append((stand_in, copy))
    return made


def fill(array: NDArray[Any], within: Range, run: int, place: int) -> None:
    """Overwrite the input at `place` with the random values of one run.

    The runs differ in kind. Values near 1 pass through softmax, positive ones through log, and
    large ones through a cast to an integer. Zeros pass through a cast to bool. Opposite signs and
    extremes show up a ReLU or a clamp, which would otherwise look like a copy.
    """
    if within == "held" or not array.size:
        return
    kind = kind_of_run(run)
    rng = np.random.default_rng([place, run - (kind == "opposite")])
    row, shape = row_of(array), array.shape
    if row.kind == "bool":
        values = rng.integers(2, size=shape)
    elif within == "own":
        values = rng.integers(min(array.min(), 0), max(array.max(), 1), shape, endpoint=True)
    elif row.kind == "string":
        values = rng.integers(10**9, size=shape).astype(str).astype(object)
    elif row.is_integer:
        reach = 2**20 if kind == "extreme" else 1000
        low, high = int(max(row.lowest, -reach)), int(min(row.largest, reach))
        values = rng.integers(0 if kind == "positive" else low, high, shape, endpoint=True)
        if kind in ("sparse", "extreme"):
            instead = rng.choice([low, high], shape) if kind == "extreme" else 0
            values = np.where(rng.random(shape) < 0.5, values, instead)
    else:
        values = _floats(rng, kind, shape, np.float32 if array.itemsize <= 4 else np.float64)
        if array.dtype.kind == "c":
            values = values + 1j * _floats(rng, kind, shape, np.float64)
        elif row.bits < 32:
            values = values.clip(row.lowest, row.largest)
    array[...] = values


def kind_of_run(run: int) -> str:
    first = "usual", "opposite", "large", "positive", "usual", "sparse", "extreme", "positive"
    return first[run] if run < len(first) else ("sparse", "large", "sparse", "positive")[run % 4]


def _floats(rng: np.random.Generator, kind: str, shape: tuple[int, ...], dtype: Any) -> Any:
    even = rng.random(shape, dtype)
    if kind == "positive":
        return even * 0.9973  # the factor fills the low bits, which the generator leaves empty
    values = (even - 0.5) * (-3.47 if kind == "opposite" else 3.47)
    if kind == "extreme":
        return values * np.array([1e-6, 1e3, 1e6, 1e6], dtype)[rng.integers(4, size=shape)]
    if kind == "sparse":
        return 70 * values * (rng.random(shape, np.float32) < 0.5)
    return 70 * values if kind == "large" else values
