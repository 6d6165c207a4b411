"""Checks a proposed move, with whatever else happened to the values, on the whole tensor."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import toolkit as tk
from tensorglass.explaining import wording
from tensorglass.explaining.closeness import (
    HUGE,
    Closeness,
    half_type,
    measure,
    number_format,
    numbers,
    rms,
    shared_masks,
)
from tensorglass.explaining.conversions import Cast, narrowing
from tensorglass.explaining.orders import Order, inner_sizes
from tensorglass.explaining.report import Explanation, Kind
from tensorglass.explaining.rounding import Rounding, find_rounding
from tensorglass.explaining.scalings import Fit, Scaling, fits
from tensorglass.explaining.shuffles import Shuffle
from toolkit.formats import STRING, Format
from toolkit.ops.arrays import as_array, is_torch, plain

SAMPLED = 4096
FINEST_GRID = 5e-4  # a relative RMS error. Eight bits leave more, and a cast to float16 less
# When noise is no reason to doubt a move:
MOST_NOISE = 0.3  # it is under this share of the values' own spread;
MOST_UNEVEN = 8  # no element is off by more than this many times the usual;
MOST_ALIKE = 0.5  # neighbours' errors are not correlated beyond this, as a curve's would be;
LEAST_STEP = 2  # neighbours' values differ by this many times the noise;
LEAST_CHANGE = 3  # and moving an element changes its value by this many times the noise,
LEAST_IN_ALL = 10  # and this many as a root sum of squares, which a lucky swap does not reach


class Pair:
    """The two tensors, and what is known of them before any cause is tried."""

    def __init__(
        self, expected: NDArray[Any], got: NDArray[Any], given: object, tolerance: float | None
    ) -> None:
        self.raw = expected, got  # in their own byte order
        self.expected, self.got, self.tolerance = plain(expected), plain(got), tolerance
        self.is_torch = is_torch(given)
        self.given = given if self.is_torch else got  # what the code must run on
        self.formats = number_format(expected), number_format(got)
        self.is_numeric = STRING not in self.formats
        self.is_real = self.is_numeric and "c" not in (expected.dtype.kind, got.dtype.kind)
        self.is_aligned = expected.shape == got.shape
        self.shuffle: Shuffle | None = None  # once a move has been looked for

    @cached_property
    def closeness(self) -> Closeness:
        return measure(self.expected, self.got, self.tolerance)

    @cached_property
    def is_far_off(self) -> bool:
        """Whether a sample shows as much, which spares measuring a large tensor."""
        if self.got.size < 100 * SAMPLED:
            return False
        return measure(*_sample(self.expected, self.got), self.tolerance).share > 0.5

    @property
    def is_mostly_in_place(self) -> bool:
        """Whether they are so near, or so often equal, that no move of the whole parts them."""
        expected, got = _ordinary(*_sample(self.expected, self.got))
        if not expected.any():
            return False
        errors = abs(got - expected)
        usual, spread = np.median(errors[expected != 0]), expected.std()
        return bool(rms(errors) <= MOST_NOISE * spread or usual <= spread / 100)

    @cached_property
    def precision(self) -> Format | None:
        """A half type that all of got's values fit, though neither dtype says so."""
        fmt = half_type(self.got) if self.tolerance is None else None
        return None if fmt and half_type(self.expected) else fmt

    @cached_property
    def cast(self) -> Cast | None:
        is_possible = self.is_aligned and self.is_real and self.got.size
        return narrowing(self.expected, self.got) if is_possible else None

    def narrowed(self) -> Explanation | None:
        """A cast alone: one that gives got exactly, or a half type that excuses the difference."""
        if self.cast:
            return self.explained(("cast",), self.cast.what, through=self.cast.through)
        fmt = self.precision
        if self.is_aligned and fmt and measure(self.expected, self.got, None, fmt).agrees:
            what = f"the values went through {fmt.name}: all fit it, and agree as far as it allows"
            return self.explained(("cast",), what, through=fmt)
        return None

    def run(self, code: str) -> NDArray[Any]:
        return plain(as_array("explain", eval(code, {"got": self.given, "np": np, "tk": tk})))

    def agreement(self, code: str, exactly: bool = False) -> Closeness | None:
        """How near `code` comes to `expected`, if that is within the tolerance."""
        fixed, own = self.run(code), self.formats[1]
        if fixed.shape != self.expected.shape:
            return None
        # Arithmetic may widen got's values, but it cannot make them more precise.
        precision = self.precision or (own if own.is_float and not exactly else None)
        near = measure(self.expected, fixed, 0 if exactly else self.tolerance, precision)
        return near if near.agrees else None

    def explained(
        self,
        kinds: tuple[Kind, ...],
        what: str = "",
        code: str | None = None,
        noise: float | None = None,
        **details: Any,
    ) -> Explanation:
        """`noise` is by default the error between the two as they are."""
        if noise is None:
            noise = self.closeness.rms if self.is_aligned else np.inf
        expected, got, tolerance = self.expected, self.got, self.tolerance
        return Explanation(expected, got, kinds, what, code, noise, tolerance=tolerance, **details)


class _Loss(NamedTuple):
    """What no code can undo."""

    kind: Kind | None  # None for noise
    what: str
    through: Format | None = None
    rounding: Rounding | None = None


class Causes:
    """One proposed order of the elements, or None for the order that they have."""

    def __init__(self, pair: Pair, order: Order | None) -> None:
        self.pair, self.order = pair, order
        self.move_code = self._move_code(pair.is_torch)

    def _move_code(self, for_torch: bool) -> str:
        if self.order is None:
            return "got"
        return wording.code(self.order, self.pair.expected.shape, self.pair.got.shape, for_torch)

    @cached_property
    def moved_back(self) -> NDArray[Any]:
        return self.pair.run(self.move_code)

    def moved(self, values: NDArray[Any]) -> NDArray[Any]:
        """The move itself: from the layout of expected to that of got."""
        if self.order is None:
            return values
        shape = self.pair.got.shape
        numbered = np.arange(values.size, dtype=np.int32).reshape(shape)
        places = eval(self._move_code(for_torch=False), {"got": numbered, "np": np})
        result = np.empty(values.size, values.dtype)
        result[places] = values
        return result.reshape(shape)

    def move_alone(self, exactly: bool = False) -> Explanation | None:
        """The move, if it brings the two within the tolerance. Any rounding is named too."""
        if not (near := self.pair.agreement(self.move_code, exactly)):
            return None
        may_be_rounded = self.pair.is_real and near.rms > FINEST_GRID
        return self._explained(None, self._rounding(None, 0) if may_be_rounded else None, near.rms)

    def with_changes(self) -> Explanation | None:
        """The move with a cast, a scale or rounding. Exact accounts come first, and noise last."""
        pair = self.pair
        is_strict = pair.tolerance is not None  # then every element must come within it
        if self.order and not is_strict and (cast := narrowing(pair.expected, self.moved_back)):
            return self._explained(None, _Loss("cast", cast.what, cast.through), self._noise(None))
        if pair.formats[0].kind == pair.formats[1].kind == "bool":
            return self._inverted()
        closest = None
        for fit in fits(pair.expected, self.moved_back):
            closest = fit
            for scaling in fit.exact_scalings():
                if near := pair.agreement(self._code(scaling)):
                    rounding = self._rounding(scaling, 0) if near.rms > FINEST_GRID else None
                    return self._explained(scaling, rounding, near.rms)
        return None if is_strict else self._rounded(closest) or self._noisy(closest)

    def _inverted(self) -> Explanation | None:
        code = f"~{self.move_code}"
        if self.pair.got.size < 3 or np.ptp(self.pair.expected.view(np.uint8)) == 0:
            return None  # too little to tell an inversion from a wrong answer
        # Half of all masks are near the inverse of some move of another, so no move is taken.
        if self.order is not None or not self.pair.agreement(code):
            return None
        return self.pair.explained(("scaled",), "every element is inverted", code, noise=0.0)

    def _rounded(self, fit: Fit | None) -> Explanation | None:
        """Rounding alone, or else under the closest fit: a looser one could pass for it too."""
        attempts = [(None, 0.0), *(fit.noisy_scalings() if fit else ())]
        for scaling, leeway in attempts:
            if rounding := self._rounding(scaling, leeway):
                return self._explained(scaling, rounding, self._noise(scaling))
        return None

    def _rounding(self, scaling: Scaling | None, leeway: float) -> _Loss | None:
        for when, before, after in self._stages(scaling):
            if found := find_rounding(before, after, leeway):
                return _Loss("rounded", f"{when}the values are {found}", rounding=found)
        return None

    def _stages(self, scaling: Scaling | None) -> Iterator[tuple[str, NDArray[Any], NDArray[Any]]]:
        """The values just before and after rounding, for each time at which it may have been."""
        expected = self.pair.expected
        scaled = scaling.apply(expected) if scaling else expected
        yield "then " if scaling or self.order else "", self.moved(scaled), self.pair.got
        if self.order:
            yield "before the move, ", scaled, self.moved_back
        if scaling:
            yield "before that, ", expected, self.pair.run(self._code(scaling))

    def _noisy(self, fit: Fit | None) -> Explanation | None:
        """Noise is no cause, but a move may stand out from it."""
        if self.order is None:
            return None
        expected = numbers(self.pair.expected)
        scaling = fit.noisy_scalings()[-1][0] if fit else None
        fixed = numbers(self.pair.run(self._code(scaling)))
        if not _is_mere_noise(expected, fixed):
            return None
        noise = self._noise(scaling)
        if not measure(expected, fixed, MOST_UNEVEN * noise).agrees:
            return None
        if not self._stands_out(
            self.order, rms(np.subtract(*_ordinary(*_sample(expected, fixed))))
        ):
            return None
        return self._explained(scaling, _Loss(None, "something unknown adds noise"), noise)

    def _stands_out(self, order: Order, noise: float) -> bool:
        """Whether noise of this RMS could neither pass for the move, nor hide a similar one."""
        flat = numbers(self.pair.expected).ravel()
        for inner in inner_sizes(order):
            neighbours = _ordinary(*_sample(flat[inner:], flat[:-inner]))
            if not rms(np.subtract(*neighbours)) >= LEAST_STEP * noise:
                return False
        before, after = _ordinary(flat, self.moved(flat.reshape(self.pair.expected.shape)).ravel())
        changes = (after - before)[after != before]
        if not len(changes):
            return False
        return bool(rms(changes) >= noise * max(LEAST_CHANGE, LEAST_IN_ALL / len(changes) ** 0.5))

    def _code(self, scaling: Scaling | None) -> str:
        if scaling is None:
            return self.move_code
        return scaling.code(self.move_code, self.pair.formats[1], self.pair.is_torch)

    def _noise(self, scaling: Scaling | None) -> float:
        return measure(self.pair.expected, self.pair.run(self._code(scaling))).rms

    def _explained(self, scaling: Scaling | None, loss: _Loss | None, noise: float) -> Explanation:
        """One sentence for all the causes."""
        pair, order = self.pair, self.order
        kinds: list[Kind] = []
        clauses = []
        if order is not None:
            kinds.append("moved")
            clauses.append(wording.words(order, pair.expected, pair.got.shape))
        if scaling:
            kinds.append("scaled")
            clauses.append(scaling.words(after_a_move=order is not None, is_rough=loss is not None))
        what = "; then ".join(clauses)
        code = self._code(scaling) if wording.has_pattern(order or ()) else None
        if loss is None:
            return pair.explained(tuple(kinds), what, code, noise, order=order)
        if loss.kind:
            kinds.append(loss.kind)
        what = f"{what}; {loss.what}" if what else loss.what
        if loss.kind != "cast":
            what += f", which leaves a relative RMS error of {noise:.2g}"
        details = {"order": order, "through": loss.through, "rounding": loss.rounding}
        return pair.explained(tuple(kinds), what, code, noise, **details)


def _sample(expected: NDArray[Any], got: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    step = got.size // SAMPLED | 1
    return expected.reshape(-1)[::step], got.reshape(-1)[::step]


def _ordinary(a: NDArray[Any], b: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The pairs of numbers that are neither NaN, infinite nor a mask."""
    a, b = numbers(a), numbers(b)
    is_kept = (abs(a) < HUGE) & (abs(b) < HUGE) & ~shared_masks(a, b)
    return a[is_kept], b[is_kept]


def _is_mere_noise(expected: NDArray[Any], fixed: NDArray[Any]) -> bool:
    """Whether the errors are small beside the values, outliers aside too, and have no trend."""
    values, near = _ordinary(*_sample(expected, fixed))
    if len(values) < 2:
        return False
    errors, offsets = near - values, abs(values - np.median(values))
    is_telling = offsets > 0
    if not is_telling.any() or rms(errors) > MOST_NOISE * values.std():
        return False
    if np.median(abs(errors[is_telling])) > MOST_NOISE * np.median(offsets[is_telling]):
        return False
    errors = np.subtract(*_ordinary(expected.flat[: 4 * SAMPLED], fixed.flat[: 4 * SAMPLED]))
    return bool(errors[1:] @ errors[:-1] <= MOST_ALIKE * (errors @ errors))
