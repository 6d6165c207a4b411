"""Casts and bitcasts that turn one tensor into another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import number_format, numbers
from toolkit.errors import counted
from toolkit.formats import FORMATS, Format, format_of

SAMPLED = 4096  # elements on which a rule is tried before the whole tensor is
_COMMON = ["float32", "float16", "bfloat16", "int64", "uint8", "int8", "int16", "uint16", "int32"]
Rule = Callable[[NDArray[Any]], NDArray[Any]]


class Cast(NamedTuple):
    through: Format
    what: str  # what it did to the values
    left_range: bool  # whether any was clamped, wrapped or overflowed


def rules_into(fmt: Format, from_float: bool) -> dict[str, Rule]:
    """The ways in which libraries convert to a type, by what each does to the values."""

    def convert(x: NDArray[Any]) -> NDArray[Any]:
        return (x.astype(np.int64) if fmt.is_integer else x).astype(fmt.dtype)

    def clamp(x: NDArray[Any]) -> NDArray[Any]:
        return convert(x.astype(float).clip(fmt.lowest, fmt.largest))

    rules: dict[str, Rule] = {"": convert}
    if fmt.bits < 64 and fmt.kind != "bool":
        rules["clamped"] = clamp
    if fmt.is_integer and from_float:
        rules |= {"rounded": lambda x: convert(x.round()), "both": lambda x: clamp(x.round())}
    return rules


def _equal(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    if a.dtype.kind not in "iu" or b.dtype.kind not in "iu":
        a, b = (x if x.dtype.kind in "fiu" else x.astype(np.float32) for x in (a, b))
        if a.dtype.kind != b.dtype.kind and 8 in (a.itemsize, b.itemsize):
            a, b = a.astype(np.longdouble), b.astype(np.longdouble)  # float64 would round integers
    return (a == b) | ((a != a) & (b != b))


@np.errstate(all="ignore")
def narrowing(expected: NDArray[Any], got: NDArray[Any]) -> Cast | None:
    """A cast that turns `expected` into exactly `got`, by any library's rule."""
    before, after, own = expected.ravel(), got.ravel(), number_format(got)
    before = before if before.dtype.kind in "fiu" else numbers(before)
    changed = np.flatnonzero(~_equal(before, after))
    if not len(changed):
        return None
    sample = changed[:: len(changed) // SAMPLED + 1]
    is_constant = bool(_equal(after, after[:1]).all()) and len(after) > 1
    # Among so many types, a rare one would fit a few values by chance.
    others = [] if is_constant else [*_COMMON, *(FORMATS if len(sample) >= 4 else ())]
    for fmt in dict.fromkeys([own, *(FORMATS[name] for name in others)]):
        if fmt.kind == "string":
            continue
        for how, rule in rules_into(fmt, number_format(expected).is_float).items():
            fits = _equal(rule(before[sample]), after[sample]).all()
            if fmt.kind == "uint" and fmt is not own and not after[changed].any():
                continue  # negatives that became 0 say ReLU as much as they say unsigned
            if fits and _equal(rule(before), after).all():
                return _damage(fmt, how, before[changed], after[changed], own)
    return None


def _damage(fmt: Format, how: str, before: NDArray[Any], after: NDArray[Any], own: Format) -> Cast:
    """Count what the cast did to the elements that it changed. `own` is the type of got."""
    before, after = before.astype(float), after.astype(float)
    if fmt.kind == "bool":
        return Cast(fmt, "the values went through bool: all but zero became 1", False)
    if fmt.is_float:
        is_rounded = abs(after - before) <= abs(before) / 2**fmt.mantissa_bits / 2
        beyond = (abs(before) > fmt.largest) & ~is_rounded
        lost = "clamped to its range" if np.isfinite(after[beyond]).all() else "overflowed"
        effects = {"rounded": ~beyond & (after != 0), "became 0": after == 0, lost: beyond}
    else:
        beyond = ~(abs(after - before) < 1)
        cut = "rounded" if how in ("rounded", "both") else "truncated"
        lost = "clamped to its range" if how in ("clamped", "both") else "wrapped around"
        effects = {cut: ~beyond, lost: beyond}
    name = "an integer type" if fmt.is_integer and fmt is not own and not beyond.any() else fmt.name
    counts = (
        f"{counted(int(x.sum()), 'element')} {verb}" for verb, x in effects.items() if x.any()
    )
    return Cast(fmt, f"the values went through {name}: {', '.join(counts)}", bool(beyond.any()))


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
