"""What a cast did to each element, found by comparing the real result with the source."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.errors import counted, refusal
from toolkit.formats import FLOAT32, FLOAT64, STRING, Format, TypeName, resolve
from toolkit.ops import text
from toolkit.ops.arrays import as_array, index_of, plain
from toolkit.ops.cast import cast, source_format

FATES = ("exact", "rounded", "overflowed", "saturated", "flushed", "wrapped", "undefined")
EXACT, ROUNDED, OVERFLOWED, SATURATED, FLUSHED, WRAPPED, UNDEFINED = map(
    np.uint8, range(len(FATES))
)
BLOCK = 1 << 15  # elements judged at a time: their float64 copies stay in the cache
WORST_KEPT = 5

Index = tuple[int, ...]


@dataclass(frozen=True)
class CastReport:
    """How many elements met each fate. The seven counts add up to the tensor's size.

    The errors cover elements that are finite before and after. `worst` holds the indices of up
    to five changed elements: those that lost their value altogether, then by absolute error.
    `fates` holds each element's place in `FATES`.
    """

    source: str
    target: str
    exact: int
    rounded: int
    overflowed: int
    saturated: int
    flushed: int
    wrapped: int
    undefined: int
    max_abs_error: float
    max_rel_error: float
    worst: tuple[Index, ...]
    fates: np.ndarray = field(repr=False, compare=False)

    @property
    def counts(self) -> dict[str, int]:
        return {fate: getattr(self, fate) for fate in FATES}

    @property
    def size(self) -> int:
        return sum(self.counts.values())

    def __str__(self) -> str:
        found = ", ".join(f"{count:,} {fate}" for fate, count in self.counts.items() if count)
        summary = f"{self.source} to {self.target}, {counted(self.size, 'element')}"
        summary += f": {found}." if found else "."
        if self.max_abs_error:
            summary += (
                f" Largest error {self.max_abs_error:.4g}; "
                f"largest relative error {100 * self.max_rel_error:.3g}%."
            )
        return summary

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def cast_report(x: ArrayLike, to: TypeName, **cast_options: Any) -> CastReport:
    """Cast `x` as `cast` would, and report what became of its elements.

    >>> print(cast_report([1.0, 0.3, 1e-5, 500.0], "e4m3"))  # doctest: +ELLIPSIS
    float64 to float8_e4m3fn, 4 elements: 1 exact, 1 rounded, 1 saturated, 1 flushed. ...
    """
    return cast_and_report(x, to, **cast_options)[1]


def cast_and_report(x: ArrayLike, to: TypeName, **cast_options: Any) -> tuple[Any, CastReport]:
    """The result and its report. Elements are judged a block at a time, to keep memory small."""
    if unknown := cast_options.keys() - {"saturate", "round_mode", "opset", "out", "device"}:
        raise refusal(
            "cast",
            f"there is no option {min(unknown)!r}.",
            "Use saturate, round_mode, opset or device.",
        )
    before = as_array("cast", x)
    if cast_options.get("out") is not None:
        before = before.copy()  # `out` may be `x` itself
    result = cast(x, to, **cast_options)
    source, target = source_format("cast", before.dtype), resolve("cast", to)
    fates = np.zeros(before.shape, np.uint8)
    counts = np.zeros(len(FATES), np.int64)
    largest, largest_relative = 0.0, 0.0
    worst: list[tuple[float, int]] = []

    flat_before, flat_after = plain(before).reshape(-1), as_array("cast", result).reshape(-1)
    to_judge = 0 if target is STRING else before.size  # text always reads back exactly
    for start in range(0, to_judge, BLOCK):
        block = slice(start, start + BLOCK)
        with np.errstate(all="ignore"):
            found, value, error = _judge(flat_before[block], flat_after[block], source, target)
            measured = np.where(error < np.inf, error, 0)
            largest = max(largest, measured.max())
            largest_relative = np.fmax.reduce(
                measured / abs(value), initial=largest_relative, where=value != 0
            )
        fates.reshape(-1)[block] = found
        counts[1:] += [np.count_nonzero(found == fate) for fate in range(1, len(FATES))]
        worst = _with_worst(worst, found, error, start)

    counts[EXACT] = before.size - counts.sum()
    return result, CastReport(
        source=source.name,
        target=target.name,
        **dict(zip(FATES, counts.tolist(), strict=True)),
        max_abs_error=float(largest),
        max_rel_error=float(largest_relative),
        worst=tuple(index_of(k, before.shape) for _, k in worst),
        fates=fates,
    )


def _with_worst(
    worst: list[tuple[float, int]], fates: np.ndarray, error: np.ndarray, start: int
) -> list[tuple[float, int]]:
    """The worst so far as (error, flat index), once a block from `start` is taken in."""
    bar = worst[-1][0] if len(worst) == WORST_KEPT else -1.0
    if bar == np.inf:
        return worst
    places = np.flatnonzero(~(error <= bar) & (fates != EXACT))
    harm = np.nan_to_num(error[places], nan=np.inf, posinf=np.inf)
    top = np.argsort(-harm, kind="stable")[:WORST_KEPT]
    found = [(float(harm[k]), start + int(places[k])) for k in top]
    return sorted(worst + found, key=lambda entry: -entry[0])[:WORST_KEPT]


def _judge(
    before: np.ndarray, after: np.ndarray, source: Format, target: Format
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each element's fate, its source value and its absolute error."""
    value, rest = _value_and_rest(before, source)
    result, result_rest = _value_and_rest(after, target)
    error = abs((result - value) + (result_rest - rest))
    if source is STRING:
        changed = text.parse(before, target)[1]
        if not target.is_float:
            fate = UNDEFINED if target.is_integer else ROUNDED
            error = np.where(changed, abs(result - value), 0)
            return np.where(changed, fate, EXACT), np.nan_to_num(value), error
        # Rounded to odd, 1e999 stays finite and 1e-999 stays above zero.
        value = text.parse(before, FLOAT32)[0]
        changed = changed | (result != value) & ~(np.isnan(value) & np.isnan(result))
    else:
        changed = error != 0
        if source.is_float:  # an infinity that was kept has an error of NaN
            changed &= result != value
        changed &= ~(np.isnan(value) & np.isnan(result))

    fates = np.where(changed, ROUNDED, EXACT)
    for fate, condition in _harms(value, result, source, target):
        fates[condition & changed] = fate
    if target.kind == "scale" and source is not target:
        fates[np.signbit(value) & ~np.isnan(value)] = UNDEFINED
    return fates, value, error


def _harms(
    value: np.ndarray, result: np.ndarray, source: Format, target: Format
) -> list[tuple[np.uint8, Any]]:
    """What worse than rounding can befall a changed element. Later entries win."""
    if target.kind == "bool":
        return []
    if target.is_integer:
        if not source.is_float:
            return [(WRAPPED, True)]
        whole = np.rint(value) if target.bits < 8 else np.trunc(value)
        return [(UNDEFINED, ~((whole >= target.lowest) & (whole < target.largest + 1)))]
    size = abs(value)
    if target.kind == "scale":
        outside = (size > target.largest) | (size < target.tiniest)
    else:
        half_step = 2.0 ** (np.frexp(target.largest)[1] - target.mantissa_bits - 2)
        tie = target.largest + half_step
        # A tie goes to the even code, which is past the end if the largest code is odd.
        outside = size >= tie if target.max_code % 2 else size > tie
    return [
        (FLUSHED, result == 0),
        (SATURATED, outside),
        (OVERFLOWED, ~np.isfinite(result)),
        (UNDEFINED if target.bits == 6 else SATURATED, np.isnan(value)),
    ]


def _value_and_rest(x: np.ndarray, fmt: Format) -> tuple[np.ndarray, Any]:
    """The nearest float64 to each element, and what a 64-bit integer has beyond it."""
    if fmt is STRING:
        words = np.strings.lower(np.strings.strip(cast(x, STRING).astype("T")))
        x = np.where(words == "true", "1", np.where(words == "false", "0", words))
    value = cast(x, FLOAT64)
    if not fmt.is_integer or fmt.bits < 64:
        return value, 0.0
    low = x & 0x7FF  # without its low 11 bits, it fits the 53 of a float64
    return value, (cast(x - low, FLOAT64) - value) + low
