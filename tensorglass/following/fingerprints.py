"""Compares the values that elements take over many runs.

Here `runs` is always one tensor's values in each run, with the real run first.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import number_format
from tensorglass.explaining.conversions import Rule, rules_into
from toolkit.formats import FORMATS

Runs = Sequence[NDArray[Any]]

# Both are arbitrary: it matters only that no ordinary arithmetic gives them.
IMAGINARY_WEIGHT, NAN_STAND_IN = 0.618, -1.2345678e33
HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, as in Fibonacci hashing

# The types that code casts through on its way to a float, as in `x.half().float()`.
INTERMEDIATE_TYPES = "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64"
CAST_SAMPLE = 256  # elements that are tried in each of those types
LEAST_SHARE_HELD = 0.7  # of the runs; not of all, since extreme values may have become NaN

MOST_MILD_RUNS = 8
MAGNITUDE_SAMPLE = 64  # elements that tell how large a run's values are


def canonical(values: NDArray[Any]) -> NDArray[np.float64]:
    """Flat, and with one zero and one NaN. Equal numbers are equal here, whatever their types."""
    flat = values.reshape(-1)
    if flat.dtype.kind == "c":
        flat = flat.real + flat.imag * IMAGINARY_WEIGHT
    flat = np.add(flat, 0, dtype=float)  # -0 + 0 is 0
    flat[np.isnan(flat)] = NAN_STAND_IN
    return flat


def fingerprint(runs: Runs) -> NDArray[np.uint64]:
    """For each element, a hash of its values in all the runs."""
    hashes = np.zeros(runs[0].size, np.uint64)
    for values in runs:
        hashes ^= canonical(values).view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= HASH_MULTIPLIER
    return hashes


def constants(runs: Runs) -> NDArray[np.intp]:
    """The flat positions of the elements that are the same in every run."""
    same = np.arange(runs[0].size)
    for values in runs[1:]:
        same = same[canonical(values.ravel()[same]) == canonical(runs[0].ravel()[same])]
    return same


def is_in_sorted(wanted: NDArray[Any], sorted_values: NDArray[Any]) -> NDArray[np.bool_]:
    """As `np.isin`, without sorting again."""
    return sorted_values.searchsorted(wanted) < sorted_values.searchsorted(wanted, "right")


def possible_casts(source: np.dtype, runs: Runs) -> Iterator[Rule]:
    """The ways to narrow a tensor of type `source` that could have given these values.

    The narrow type is that of `runs`, or one that the values passed through and still fit in.
    """
    if "c" in (source.kind, runs[0].dtype.kind):
        return
    before, after = number_format(np.empty(0, source)), number_format(runs[0])
    stride = runs[0].size // CAST_SAMPLE + 1
    sample = np.stack([values.reshape(-1)[::stride] for values in runs[1:]]).astype(float)
    varies = (sample != sample[0]).any(axis=0)
    sample = sample[:, varies]  # a constant, such as padding, fits in any type

    intermediates = [FORMATS[name] for name in INTERMEDIATE_TYPES] if after.is_float else []
    for fmt in dict.fromkeys([after, *intermediates]):
        share_held = (sample.astype(fmt.dtype) == sample).mean(axis=0)
        fits = fmt is after or (share_held > LEAST_SHARE_HELD).any()
        is_narrower = not np.can_cast(source, fmt.dtype) or before.is_narrow
        if fmt is before or not is_narrower or not fits:
            continue
        # Libraries narrow a float64 in one step or in two, and the two may round differently.
        routes = [float, np.float32] if before.bits == 64 and fmt.bits < 32 else [float]
        for via in routes:
            for rule in rules_into(fmt, from_float=fmt.bits < 8).values():
                yield partial(_converted, via, rule)


def _converted(via: type, rule: Rule, x: NDArray[Any]) -> NDArray[Any]:
    return rule(x.astype(via))


def is_picked_by_value(runs: Runs, positions: NDArray[np.intp], source: Runs) -> bool:
    """Whether these elements, which have no fixed origin, are still found in `source` in each run.

    That is the mark of sort, max and ReLU. To learn how many would be found by chance, the same
    elements are looked for in another run of the source, where they cannot have come from.
    """
    mild = _mildest_runs(source)
    offered = [canonical(source[k].astype(runs[0].dtype)) for k in mild]
    offered_sorted = [np.sort(values) for values in offered]
    is_same_size = source[0].size == runs[0].size
    own_sorted = (np.sort(canonical(runs[k])) for k in mild)
    if is_same_size and all(map(np.array_equal, offered_sorted, own_sorted)):
        return True  # a whole sort, even of so many bytes that every run holds every value

    anywhere = anywhere_by_chance = in_place = in_place_by_chance = 0
    for turn, k in enumerate(mild):
        values = canonical(runs[k].reshape(-1)[positions])
        values[values == 0] = np.nan  # arithmetic keeps zeros too, so they must match nothing
        other_turn = turn - 1
        anywhere += int(np.sum(is_in_sorted(values, offered_sorted[turn])))
        anywhere_by_chance += int(np.sum(is_in_sorted(values, offered_sorted[other_turn])))
        if is_same_size:  # a match at the same position shows even among few values
            in_place += int(np.sum(offered[turn][positions] == values))
            in_place_by_chance += int(np.sum(offered[other_turn][positions] == values))
    if _beats_chance(anywhere, anywhere_by_chance):
        return True
    return _beats_chance(in_place, in_place_by_chance)


def _mildest_runs(source: Runs) -> list[int]:
    """The probes with the smallest values. Large ones make a softmax pick, and a GELU a ReLU."""

    def magnitude(k: int) -> float:
        return abs(canonical(source[k].flat[:MAGNITUDE_SAMPLE])).max()

    probes = sorted(range(1, len(source)), key=magnitude)
    return probes[: min(len(probes) // 2, MOST_MILD_RUNS)]


def _beats_chance(matches: int, by_chance: int) -> bool:
    """Half as many again as chance gives, and three standard deviations more, and one to spare.

    A count of chance events has a standard deviation of about its square root.

    >>> _beats_chance(2, by_chance=0), _beats_chance(170, by_chance=100)
    (True, False)
    """
    return bool(matches > 1.5 * by_chance + 3 * np.sqrt(by_chance) + 1)
