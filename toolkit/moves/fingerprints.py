"""Recognises an element by the values that it had in many runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from toolkit.formats import FORMATS, STRING
from toolkit.moves.closeness import row_of
from toolkit.moves.conversions import Rule, rules_into
from toolkit.ops.cast import cast

# The types that values may have been through on the way, as in `x.half().float()`.
_PASSING = ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "uint8"]


def canonical(values: NDArray[Any]) -> NDArray[Any]:
    """Flat, in a type that NumPy sorts, and with one zero and one NaN."""
    flat = values.reshape(-1)
    if row_of(flat) is STRING:
        return np.array([hash(str(value)) for value in flat], np.int64)
    if flat.dtype.kind in "biumM":
        return flat.astype(np.int64, copy=False)
    if flat.dtype.kind == "c":
        flat = flat.real + flat.imag * 0.618
    flat = flat.astype(np.float64 if flat.itemsize > 4 else np.float32, copy=False) + 0
    flat[np.isnan(flat)] = -1.2345678e33
    return flat


def fingerprint(runs: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    total = np.zeros(runs[0].size, np.uint64)
    for values in map(canonical, runs):
        total ^= values.view(f"u{values.itemsize}")
        total *= 0x9E3779B97F4A7C15
        total ^= total >> 32
    return total


def look_up(keys: NDArray[Any], wanted: NDArray[Any], owners: NDArray[Any]) -> NDArray[np.int32]:
    """For each wanted key its owner: -1 if it has none, and -2 if it has several."""
    rising, sought = np.sort(keys), np.sort(wanted)  # far quicker than argsort, and often enough
    if not (rising.searchsorted(sought) < rising.searchsorted(sought, "right")).any():
        return np.full(len(wanted), -1, np.int32)
    order = keys.argsort()
    keys, owners = keys[order], owners[order].astype(np.int32)
    clashes = keys[1:][(keys[1:] == keys[:-1]) & (owners[1:] != owners[:-1])]
    owners[keys.searchsorted(clashes)] = -2
    order, found = wanted.argsort(), np.empty(len(wanted), np.int32)
    at = keys.searchsorted(wanted := wanted[order]).clip(max=len(keys) - 1)
    found[order] = np.where(keys[at] == wanted, owners[at], -1)
    return found


def evidence(runs: Sequence[NDArray[Any]], where: NDArray[np.intp]) -> NDArray[np.float32]:
    """How many bits of chance it would take for some other element to match these in every run."""
    row, bits = row_of(runs[0]), np.zeros(len(where), np.float32)
    most = {"bool": 1, "string": 20}.get(row.kind, min(row.bits * 0.7, 20 if row.is_float else 8))
    sample = np.concatenate(
        [canonical(x.reshape(-1)[where[:: len(where) // 256 + 1]]) for x in runs]
    )
    common, counts = np.unique(sample, return_counts=True)
    common, costs = common[counts > 1], np.minimum(-np.log2(counts / len(sample)), most)[counts > 1]
    for values in runs:
        if len(common):
            values = canonical(values.reshape(-1)[where])
            at = common.searchsorted(values).clip(max=len(common) - 1)
        bits += np.where(common[at] == values, costs[at], most) if len(common) else most
    return bits


def conversions(source: np.dtype, runs: Sequence[NDArray[Any]]) -> Iterator[Rule | None]:
    """Each way in which values of type `source` could have become some of these. None is a copy."""
    target, flat = runs[0].dtype, [x.reshape(-1)[:: x.size // 4096 + 1] for x in runs]
    before, after = row_of(np.empty(0, source)), row_of(runs[0])
    if source.name == target.name or before is after is STRING:
        yield None
    elif STRING in (before, after) or target.kind == "c":
        yield partial(_spelt, target)
    elif source.kind != "c":
        yield from _through(after.name, source, target)
    if "c" in (source.kind, target.kind) or before is STRING or not after.is_float:
        return
    for name in _PASSING:
        row = FORMATS[name]
        if row not in (before, after) and (row.bits < after.bits or row.is_integer):
            fits = np.all([x.astype(float).astype(row.dtype) == x for x in flat[1:4]], 0)
            if np.any(fits & np.any([x != flat[1] for x in flat[2:]], 0)):
                yield from _through(name, source, target)


def _through(name: str, source: np.dtype, target: np.dtype) -> Iterator[Rule]:
    row = FORMATS[name]
    rules = rules_into(row, from_float=row.bits < 8)
    # Libraries narrow a float64 in one step or in two.
    wide = [np.float64, np.float32] if source == np.float64 and row.bits < 32 else [None]
    for rule in rules.values():
        for via in wide if row_of(np.empty(0, source)).bits > 16 else [np.float32]:
            yield partial(_converted, via or source, rule, target)


def _spelt(target: np.dtype, x: NDArray[Any]) -> NDArray[Any]:
    with suppress(ValueError, TypeError, OverflowError):
        return cast(x, STRING) if target.kind == "O" else x.astype(target)
    return np.zeros(x.shape, target)


def _converted(via: DTypeLike, rule: Rule, target: np.dtype, x: NDArray[Any]) -> NDArray[Any]:
    return rule(x.astype(via)).astype(target)
