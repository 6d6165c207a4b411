"""Random inputs for a function. A run on these is a probe."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorglass.explaining.closeness import number_format
from toolkit.ops.arrays import as_array, assign, is_torch, to_torch

# What an input's random values may be: any of its type, within its "own" range, as token ids must
# be, or "held" at the real ones.
Range = Literal["any", "own", "held"]
# The probes take these in turn. Values near 1 pass through softmax, positive ones through log,
# large ones through a cast to an integer and zeros through one to bool. Opposite signs and
# extremes show up a ReLU or a clamp.
KINDS = "usual", "opposite", "large", "positive", "usual", "sparse", "extreme", "sparse"
LARGE = 120  # many whole numbers, all of which int8 holds
LARGEST_INTEGER = 999  # float16 holds every integer this far, so a cast to it keeps them apart
EXTREME_FACTORS = 1e-6, 1e3, 1e6, 1e6


def probe_inputs(tensors: Sequence[Any], ranges: Sequence[Range], run: int) -> dict[int, Any]:
    """A stand-in for each tensor, by its id, with the values of that `run`.

    They keep the strides and the shared memory of the real ones, which decide what is a view.
    """
    arrays = [as_array("follow", tensor) for tensor in tensors]
    stand_ins = {}
    buffers: dict[tuple[int, int], NDArray[np.uint8]] = {}  # by the addresses that each stands for
    for place, (tensor, array, within) in enumerate(zip(tensors, arrays, ranges, strict=True)):
        if array.size:
            low, high = _shared_bounds(array, arrays)
            buffer = buffers.setdefault((low, high), np.empty(high - low, np.uint8))
            offset = array.ctypes.data - low
            copy = np.ndarray(array.shape, array.dtype, buffer, offset, array.strides)
            assign(copy, array if within == "held" else _random(array, within, run, place))
        else:
            copy = array.copy()
        if is_torch(tensor):
            needs_gradient = tensor.requires_grad and tensor.is_leaf
            stand_ins[id(tensor)] = to_torch(copy).requires_grad_(needs_gradient)
        else:
            stand_ins[id(tensor)] = copy.view(type(tensor))
    return stand_ins


def _shared_bounds(array: NDArray[Any], arrays: Sequence[NDArray[Any]]) -> tuple[int, int]:
    """The first and last address of `array`, together with those `arrays` that overlap it."""
    bounds = [byte_bounds(other) for other in arrays if np.may_share_memory(other, array)]
    return min(low for low, _ in bounds), max(high for _, high in bounds)


def _random(like: NDArray[Any], within: Range, run: int, place: int) -> NDArray[Any]:
    """Values for the input at this `place` among the inputs, of the kind whose turn it is."""
    kind, fmt, shape = KINDS[run % len(KINDS)], number_format(like), like.shape
    seed = run - 1 if kind == "opposite" else run  # it negates the values of the run before
    rng = np.random.default_rng([place, seed])
    if within == "own" or fmt.kind == "bool":
        return rng.integers(min(int(like.min()), 0), max(int(like.max()), 1) + 1, shape)

    values = rng.uniform(0 if kind == "positive" else -1, 1, shape)
    if like.dtype.kind == "c":
        return np.asarray(values + 1j * rng.uniform(-1, 1, shape))
    if fmt.is_integer:
        low, high = max(fmt.lowest, -LARGEST_INTEGER), min(fmt.largest, LARGEST_INTEGER)
        values = np.floor(rng.uniform(low, high + 1, shape))
        if kind == "positive":
            values = abs(values)
    elif kind == "opposite":
        values = -values
    elif kind in ("large", "sparse"):
        values = values * LARGE

    if kind == "sparse":
        values = values * rng.choice([0, 1], shape)
    elif kind == "extreme":
        values = values * rng.choice(EXTREME_FACTORS, shape)
    return np.asarray(np.clip(values, fmt.lowest, fmt.largest))
