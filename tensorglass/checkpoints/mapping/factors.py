"""Fits the factors and offsets between two tensors whose elements are already in the same places.

Several models are fitted by least squares. The simplest that leaves about as little error as the
best is chosen. Nothing is claimed here: `checking.py` tests the result.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.lines import Array, finite, spread_over
from tensorglass.checkpoints.mapping.steps import MOST_RUNS, Arithmetic, NamedVector
from toolkit.ops.arrays import Shape

LEAST_PER_NUMBER = 6  # elements for each fitted number; with fewer, anything could be fitted
ABOUT_AS_GOOD = 1.08  # times the best model's RMS error
FLOAT32_NOISE = 2e-7
SIGMAS = 5  # how far a fitted number may be from the true one, in standard errors
ROUGH = 1e-3  # a number that may be off by more is given as an estimate
SAMPLED = 256  # indices of each axis, on which the model is chosen
MOST_ERASED = 0.05
ROUNDS = 12  # of fitting the rows' factors and the columns' in turn

VectorFinder = Callable[[Array, float], NamedVector | None]  # within a distance


class FactorSteps(NamedTuple):
    steps: list[Arithmetic]
    leeway: float  # how far the fitted numbers may be off, relatively


class _Model(NamedTuple):
    """`got` is `made` times the factors, plus the offsets. The keys are axes, or None for all."""

    factors: dict[int | None, Array]
    offsets: dict[int | None, Array]

    @property
    def erases(self) -> bool:
        """Factors of zero would make any tensor a source. A few columns may round to nothing."""
        return any(np.mean(factor == 0) > MOST_ERASED for factor in self.factors.values())

    @property
    def size(self) -> int:
        return sum(numbers.size for numbers in (*self.factors.values(), *self.offsets.values()))


Fitter = Callable[[Array, Array], _Model]


def _sum(axis: int | None, *arrays: Array) -> Array:
    """The sum of the arrays' product over all other axes, in a shape that broadcasts."""
    axes = list(range(arrays[0].ndim))
    operands = [item for array in arrays for item in (array, axes)]
    total = np.einsum(*operands, [] if axis is None else [axis], dtype=np.float64)
    return np.reshape(total, [-1 if k == axis else 1 for k in axes])


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.ones_like(above), where=below > 0)


def _factor(made: Array, got: Array, axis: int | None) -> Array:
    return _ratio(_sum(axis, made, got), _sum(axis, made, made))


def _line(made: Array, got: Array, axis: int | None) -> _Model:
    made_sum, got_sum = _sum(axis, made), _sum(axis, got)
    count = made.size / made_sum.size
    covariance = _sum(axis, made, got) - made_sum * got_sum / count
    factor = _ratio(covariance, _sum(axis, made, made) - made_sum**2 / count)
    return _Model({axis: factor}, {axis: (got_sum - factor * made_sum) / count})


def _two_factors(made: Array, got: Array, first: int, second: int) -> _Model:
    """One for each row and each column. Only their products are known, so one is centred."""
    outer = _ratio(_sum(first, abs(got)), _sum(first, abs(made)))
    for _ in range(ROUNDS):
        inner = _factor(made * outer.astype(np.float32), got, second)
        before, outer = outer, _factor(made * inner.astype(np.float32), got, first)
        if np.allclose(before, outer, rtol=FLOAT32_NOISE, atol=0):
            break
    middle = np.median(abs(outer)) or 1
    return _Model({first: outer / middle, second: inner * middle}, {})


def _scaling(made: Array, got: Array, axis: int | None) -> _Model:
    return _Model({axis: _factor(made, got, axis)}, {})


def _shift(made: Array, got: Array, axis: int | None) -> _Model:
    total = _sum(axis, got) - _sum(axis, made)
    return _Model({}, {axis: total * total.size / got.size})


def _fitters(shape: Shape) -> Iterator[Fitter]:
    """Simplest first."""
    yield lambda made, got: _Model({}, {})
    axes = [k for k, length in enumerate(shape) if 1 < length < prod(shape)]
    for choices in ([None], axes):
        for fitter in (_scaling, _shift, _line):
            yield from (partial(fitter, axis=axis) for axis in choices)
    for first, second in combinations(sorted(axes, key=lambda k: shape[k])[-2:], 2):
        yield partial(_two_factors, first=first, second=second)


def _best_fitter(made: Array, got: Array) -> Fitter | None:
    """The simplest that does about as well as any, on a sample. None if that is to do nothing."""
    sample = np.ix_(*(spread_over(np.arange(n), SAMPLED) for n in got.shape))
    if got.ndim > 1:
        made, got = made[sample], got[sample]
    made, got = finite(made), finite(got)
    models = {fitter: fitter(made, got) for fitter in _fitters(got.shape)}
    errors = {
        fitter: _error(model, made, got)
        for fitter, model in models.items()
        if model.size * LEAST_PER_NUMBER <= got.size and not model.erases
    }
    good_enough = ABOUT_AS_GOOD * min(errors.values()) + FLOAT32_NOISE * _rms(got)
    best = next(fitter for fitter, error in errors.items() if error <= good_enough)
    return best if models[best].size else None


def _rms(x: Array) -> float:
    return sqrt(_sum(None, x, x).item() / x.size)


def _error(model: _Model, made: Array, got: Array) -> float:
    """The RMS error, allowing for the numbers that were fitted."""
    left = made.copy()
    for factor in model.factors.values():
        left *= factor.astype(np.float32)
    for offset in model.offsets.values():
        left += offset.astype(np.float32)
    left -= got
    return sqrt(_sum(None, left, left).item() / (got.size - model.size))


def round_number(value: float, within: float) -> float:
    """The number near `value` that a programmer is likeliest to have written.

    >>> round_number(0.1251, 0.001), round_number(23.99, 0.05), round_number(0.08838, 1e-4)
    (0.125, 24.0, 0.08838834764831845)
    """
    size = abs(value)
    if size <= within:
        return 0.0
    likely = [2.0 ** (round(2 * np.log2(size)) / 2), float(f"{size:.1g}"), float(round(size))]
    likely.append(float(f"{size:.2g}"))
    if size >= 1:  # attention and embeddings are scaled by the root of a width
        likely.append(sqrt(round(size**2 / 8) * 8))
    elif width := round(size**-2 / 8) * 8:
        likely += [1 / round(1 / size), 1 / sqrt(width)]
    likely += [float(f"{size:.{digits}g}") for digits in range(3, 10)]
    nearest = next((number for number in likely if abs(number - size) <= within), size)
    return float(np.copysign(nearest, value))


def _tidied(numbers: Array, within: Array) -> Array:
    """The numbers, made equal along each of a few runs if they nearly are."""
    is_jump = abs(np.diff(numbers)) > within[1:] + within[:-1]
    starts = np.flatnonzero(is_jump) + 1
    if len(starts) < min(MOST_RUNS, len(numbers) // LEAST_PER_NUMBER):
        runs = zip(np.split(numbers, starts), np.split(within, starts), strict=True)
        levels = [
            np.full(len(run), round_number(run.mean(), near.mean() / 2)) for run, near in runs
        ]
        if (abs(np.concatenate(levels) - numbers) <= 2 * within).all():
            numbers = np.concatenate(levels)
    return numbers.astype(np.float32)


def fit(made: Array, got: Array, find_vector: VectorFinder) -> Iterator[FactorSteps]:
    """The steps that turn `made` into `got`: first with tidy numbers, then as they were fitted."""
    made, got = np.atleast_1d(made, got)
    if not (fitter := _best_fitter(made, got)):
        yield from [FactorSteps([], 0.0)] * 2
        return
    made, got = finite(made), finite(got)
    model, size = fitter(made, got), _rms(got)
    error = _error(model, made, got)
    noise = error / size if size else 0.0
    if model.erases:
        return
    # Rounding also shrinks a fitted factor, by about the square of the noise.
    leeway = SIGMAS * noise * sqrt(model.size / got.size) + 2 * noise**2 + FLOAT32_NOISE
    for is_tidy in (True, False):
        steps = []
        for sign, fitted in (("*", model.factors), ("+", model.offsets)):
            for axis, numbers in fitted.items():
                numbers = numbers.ravel()
                within = leeway * (abs(numbers) if sign == "*" else np.full(len(numbers), size))
                by: float | Array | NamedVector = numbers.astype(np.float32)
                if axis is None:
                    by = round_number(numbers[0], within[0]) if is_tidy else float(numbers[0])
                elif is_tidy:
                    by = find_vector(numbers, leeway) or _tidied(numbers, within)
                if not (isinstance(by, float) and by == (1 if sign == "*" else 0)):
                    steps.append(Arithmetic(sign, by, axis or 0, got.ndim, leeway > ROUGH))
        yield FactorSteps(steps, leeway if steps else 0.0)
