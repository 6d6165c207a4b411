"""Random inputs for a function, and the prints that its elements' values leave over many runs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorglass.explaining.closeness import number_format
from tensorglass.explaining.conversions import Rule, rules_into
from toolkit.formats import FORMATS
from toolkit.ops.arrays import as_array, assign, is_torch, to_torch

Range = Literal["any", "own", "held"]  # of an input's random values: "own" suits token ids
# Values near 1 pass through softmax, positive ones through log, large ones through a cast to an
# integer and zeros through one to bool. Opposite signs and extremes show up a ReLU or a clamp.
KINDS = "usual", "opposite", "large", "positive", "usual", "sparse", "extreme", "sparse"
_PASSING = ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64"]


def stand_ins(tensors: Sequence[Any], ranges: Sequence[Range], run: int) -> dict[int, Any]:
    """Copies by id. They keep the strides and the shared memory, which decide what is a view."""
    arrays, made = [as_array("follow", x) for x in tensors], {}
    blocks: dict[tuple[int, int], NDArray[np.uint8]] = {}
    for place, (tensor, array, within) in enumerate(zip(tensors, arrays, ranges, strict=True)):
        copy = array.copy()
        if array.size:
            ends = [end for x in arrays if np.may_share_memory(x, array) for end in byte_bounds(x)]
            low, high = min(ends), max(ends)
            block = blocks.setdefault((low, high), np.empty(high - low, np.uint8))
            copy = np.ndarray(
                array.shape, array.dtype, block, array.ctypes.data - low, array.strides
            )
            assign(copy, array if within == "held" else _random(array, within, run, place))
        if is_torch(tensor):
            made[id(tensor)] = to_torch(copy).requires_grad_(
                tensor.requires_grad and tensor.is_leaf
            )
        else:
            made[id(tensor)] = copy.view(type(tensor))
    return made


def _random(like: NDArray[Any], within: Range, run: int, place: int) -> NDArray[Any]:
    kind, row, shape = KINDS[run % len(KINDS)], number_format(like), like.shape
    rng = np.random.default_rng([place, run - (kind == "opposite")])
    if within == "own" or row.kind == "bool":
        return rng.integers(min(int(like.min()), 0), max(int(like.max()), 1) + 1, shape)
    values = rng.uniform(0 if kind == "positive" else -1, 1, shape)
    if like.dtype.kind == "c":
        return np.asarray(values + 1j * rng.uniform(-1, 1, shape))
    values *= {"opposite": -1, "large": 120, "sparse": 120}.get(kind, 1)
    if row.is_integer:
        values = np.floor(rng.uniform(max(row.lowest, -999), min(row.largest, 999) + 1, shape))
        values = abs(values) if kind == "positive" else values
    if kind in ("sparse", "extreme"):
        values = values * rng.choice([0, 1] if kind == "sparse" else [1e-6, 1e3, 1e6, 1e6], shape)
    return np.asarray(np.clip(values, row.lowest, row.largest))


def canonical(values: NDArray[Any]) -> NDArray[np.float64]:
    """Flat, and with one zero and one NaN. Equal numbers are equal here, whatever their types."""
    flat = values.reshape(-1)
    flat = np.add(flat.real + flat.imag * 0.618 if flat.dtype.kind == "c" else flat, 0, dtype=float)
    flat[np.isnan(flat)] = -1.2345678e33
    return flat


def fingerprint(runs: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    total = np.zeros(runs[0].size, np.uint64)
    for values in runs:
        total ^= canonical(values).view(np.uint64)
        total ^= total >> 32
        total *= 0x9E3779B97F4A7C15
    return total


def casts(source: np.dtype, runs: Sequence[NDArray[Any]]) -> Iterator[Rule]:
    """The ways to narrow a `source` that could give these values, as in `x.half().float()`."""
    if "c" in (source.kind, runs[0].dtype.kind):
        return
    before, after = number_format(np.empty(0, source)), number_format(runs[0])
    sample = np.stack([x.reshape(-1)[:: x.size // 256 + 1] for x in runs[1:]]).astype(float)
    sample = sample[:, (sample != sample[0]).any(0)]
    for row in dict.fromkeys([after, *(FORMATS[name] for name in _PASSING if after.is_float)]):
        fits = (sample.astype(row.dtype) == sample).mean(0) > 0.7
        is_narrower = not np.can_cast(source, row.dtype) or before.is_narrow
        if row is not before and is_narrower and (row is after or fits.any()):
            # Libraries narrow a float64 in one step or in two.
            for via in [float, np.float32] if before.bits == 64 and row.bits < 32 else [float]:
                for rule in rules_into(row, from_float=row.bits < 8).values():
                    yield partial(_converted, via, rule)


def _converted(via: type, rule: Rule, x: NDArray[Any]) -> NDArray[Any]:
    return rule(x.astype(via))


def constants(runs: list[NDArray[Any]]) -> NDArray[np.intp]:
    same = np.arange(runs[0].size)
    for values in runs[1:]:
        same = same[canonical(values.ravel()[same]) == canonical(runs[0].ravel()[same])]
    return same


def among(rising: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    return rising.searchsorted(wanted) < rising.searchsorted(wanted, "right")


def is_picked(own: list[NDArray[Any]], rest: NDArray[np.intp], source: list[NDArray[Any]]) -> bool:
    """Whether elements with no steady origin are still found in the source, run by run.

    That is the mark of sort, max and ReLU. Chance is judged by looking in another run.
    """
    # The mildest runs: large values make a softmax pick one element, and a GELU a ReLU.
    mild = sorted(range(1, len(own)), key=lambda k: abs(canonical(source[k].flat[:64])).max())
    mild = mild[: len(mild) // 2][:8]
    offered = [canonical(source[k].astype(own[0].dtype)) for k in mild]
    pools, counts = [np.sort(x) for x in offered], np.zeros((2, 2))
    bags = (np.sort(canonical(own[k])) for k in mild)
    if source[0].size == own[0].size and all(map(np.array_equal, pools, bags)):
        return True  # a whole sort, even of so many bytes that every run holds every value
    for at, k in enumerate(mild):
        values = canonical(own[k].reshape(-1)[rest])
        values[values == 0] = np.nan  # arithmetic keeps zeros too, so they must match nothing
        for shift in (0, 1):
            counts[shift, 0] += among(pools[at - shift], values).sum()
            if source[0].size == own[0].size:  # in place, which shows even among few values
                counts[shift, 1] += np.sum(offered[at - shift][rest] == values)
    hits, strays = counts
    return bool(np.any(hits > 1.5 * strays + 3 * np.sqrt(strays) + 1))
