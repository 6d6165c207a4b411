"""Guesses at how values changed in place. `explain` checks each one by applying it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import number_format, numbers
from toolkit.errors import counted
from toolkit.formats import FORMATS, Format, format_of

SAMPLED = 4096
_COMMON = ["float32", "float16", "bfloat16", "int64", "uint8", "int8", "int16", "uint16", "int32"]
Rule = Callable[[NDArray[Any]], NDArray[Any]]


def rules_into(row: Format, from_float: bool) -> dict[str, Rule]:
    """The ways in which libraries convert to a type, by what each does to the values."""

    def convert(x: NDArray[Any]) -> NDArray[Any]:
        return (x.astype(np.int64) if row.is_integer else x).astype(row.dtype)

    def clamp(x: NDArray[Any]) -> NDArray[Any]:
        return convert(x.astype(float).clip(row.lowest, row.largest))

    rules: dict[str, Rule] = {"": convert}
    if row.bits < 64 and row.kind != "bool":
        rules["clamped"] = clamp
    if row.is_integer and from_float:
        rules |= {"rounded": lambda x: convert(x.round()), "both": lambda x: clamp(x.round())}
    return rules


def _equal(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    if a.dtype.kind not in "iu" or b.dtype.kind not in "iu":
        a, b = (x if x.dtype.kind in "fiu" else x.astype(np.float32) for x in (a, b))
        if a.dtype.kind != b.dtype.kind and 8 in (a.itemsize, b.itemsize):
            a, b = a.astype(np.longdouble), b.astype(np.longdouble)  # float64 would round integers
    return (a == b) | ((a != a) & (b != b))


@np.errstate(all="ignore")
def narrowing(expected: NDArray[Any], got: NDArray[Any]) -> tuple[Format, str, bool] | None:
    """The type that turns `expected` into exactly `got`, what it did, and if any left its range."""
    before, after, own = expected.ravel(), got.ravel(), number_format(got)
    before = before if before.dtype.kind in "fiu" else numbers(before)
    changed = np.flatnonzero(~_equal(before, after))
    if not len(changed):
        return None
    sample = changed[:: len(changed) // SAMPLED + 1]
    is_constant = bool(_equal(after, after[:1]).all()) and len(after) > 1
    # Among so many types, a rare one would fit a few values by chance.
    others = [] if is_constant else [*_COMMON, *(FORMATS if len(sample) >= 4 else ())]
    for row in dict.fromkeys([own, *(FORMATS[name] for name in others)]):
        if row.kind == "string":
            continue
        for how, rule in rules_into(row, number_format(expected).is_float).items():
            fits = _equal(rule(before[sample]), after[sample]).all()
            if row.kind == "uint" and row is not own and not after[changed].any():
                continue  # negatives that became 0 say ReLU as much as they say unsigned
            if fits and _equal(rule(before), after).all():
                return row, *_damage(row, how, before[changed], after[changed], own)
    return None


def _damage(
    row: Format, how: str, before: NDArray[Any], after: NDArray[Any], own: Format
) -> tuple[str, bool]:
    before, after = before.astype(float), after.astype(float)
    if row.kind == "bool":
        return "the values went through bool: all but zero became 1", False
    if row.is_float:
        beyond = (abs(before) > row.largest) & ~(
            abs(after - before) <= abs(before) / 2**row.mantissa_bits / 2
        )
        lost = "clamped to its range" if np.isfinite(after[beyond]).all() else "overflowed"
        effects = {"rounded": ~beyond & (after != 0), "became 0": after == 0, lost: beyond}
    else:
        beyond = ~(abs(after - before) < 1)
        cut = "rounded" if how in ("rounded", "both") else "truncated"
        lost = "clamped to its range" if how in ("clamped", "both") else "wrapped around"
        effects = {cut: ~beyond, lost: beyond}
    name = "an integer type" if row.is_integer and row is not own and not beyond.any() else row.name
    counts = (
        f"{counted(int(x.sum()), 'element')} {verb}" for verb, x in effects.items() if x.any()
    )
    return f"the values went through {name}: {', '.join(counts)}", bool(beyond.any())


def rereading(expected: NDArray[Any], got: NDArray[Any], is_torch: bool) -> tuple[str, str] | None:
    """Words and code, if `got` holds the bytes of `expected` or holds each element's backwards."""
    if expected.nbytes != got.nbytes or not all(map(format_of, (expected.dtype, got.dtype))):
        return None
    wanted, held = (np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in (expected, got))
    name, shape, width = expected.dtype.name, expected.shape, expected.itemsize
    what, code = "the bytes of each element are read in the other order", "{}"
    # Zeros are the same bytes in every type.
    if wanted[: 8 * SAMPLED].sum() != held[: 8 * SAMPLED].sum() or not wanted.any():
        return None
    if not np.array_equal(wanted, held):
        if is_torch or not np.array_equal(wanted, held.reshape(-1, width)[:, ::-1].ravel()):
            return None
        code = "{}.byteswap()"
    elif name != got.dtype.name:
        what = f"the bytes of {name} are read as {got.dtype.name}"
    if number_format(expected).is_narrow or is_torch:
        unpacked = f"tk.unpack(tk.pack(got), {name!r}, {shape})"
        read = f"tk.bitcast(got, {name!r})" if shape == got.shape else unpacked
    else:
        read = f".view({name if expected.dtype.isnative else expected.dtype.str!r})"
        read = f"got{read}" if shape == got.shape else f"got.ravel(){read}.reshape({shape})"
    return what, code.format(read)


@np.errstate(all="ignore")
def rescalings(expected: NDArray[Any], got: NDArray[Any]) -> Iterator[tuple[str, str]]:
    """Words and code for a factor, an offset and both, each with the roundest numbers that fit."""
    a, b = (numbers(x).ravel() for x in (expected, got))
    finite = np.flatnonzero((abs(a) < 1e30) & (abs(b) < 1e30) & ((a != 0) | (b != 0)))
    sample = np.r_[finite[:: len(finite) // SAMPLED + 1], np.flatnonzero((a == 0) & (b == 0))[:1]]
    if np.count_nonzero((a == 0) & (b != 0)) > len(a) // 2:  # mostly zeros, which were shifted
        sample = np.r_[sample, np.flatnonzero(a)[:SAMPLED]]
    step = max(np.finfo(x.dtype).eps for x in (a, b))  # the factor itself was rounded
    a, b = a[sample].astype(float), b[sample].astype(float)
    if len(a) < 3 or not a.std() or not b.std():
        return
    slope = np.mean((a - a.mean()) * (b - b.mean())) / a.var()
    fits = [(a @ b / (a @ a), 0), (1, np.mean(b - a)), (slope, b.mean() - slope * a.mean())]
    for factor, offset in fits[: len(a) - 1]:
        noise = np.std(b - factor * a - offset) + abs(np.mean(b - factor * a - offset))
        if not noise < b.std() / 20:  # the values' own pattern must come through
            continue
        for digits in range(1, 18):
            shift, times, over = (float(f"{x:.{digits}g}") for x in (offset, factor, 1 / factor))
            errors = [np.sqrt(np.mean((b - k * a - shift) ** 2)) for k in (times, 1 / over)]
            good = [x <= 1.5 * noise + step * abs(b).max() for x in errors]
            if any(good):
                divides = good[1] and (not good[0] or abs(times) < 1)
                yield _scaling(over if divides else times, divides, shift)
                break


def _scaling(factor: float, divides: bool, offset: float) -> tuple[str, str]:
    clauses, code = [], "got"
    if factor != 1:
        clauses.append(f"{'divided' if divides else 'multiplied'} by {factor:.12g}")
    if offset:
        clauses.append(f"{'raised' if offset > 0 else 'lowered'} by {abs(offset):.12g}")
        code = f"got {'-' if offset > 0 else '+'} {abs(offset)}"
    if factor != 1:
        code = f"{f'({code})' if offset else code} {'*' if divides else '/'} {factor}"
    return f"every element is {' and then '.join(clauses)}", code
