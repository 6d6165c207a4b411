"""Whether one tensor holds another's elements in other places, and whether that could be chance."""

from collections.abc import Callable, Iterator
from math import inf, isqrt, lgamma, log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import measure, number_format, numbers, typical_size
from tensorglass.explaining.orders import Order, Search, places
from toolkit.formats import STRING

SAMPLED, MANY = 2048, 64


class Shuffle:
    """Two tensors of one size, compared as bags of values."""

    def __init__(self, expected: NDArray[Any], got: NDArray[Any], tolerance: float) -> None:
        self.shapes, self.tolerance = (expected.shape, got.shape), tolerance
        self.flat = _comparable(expected, got)
        self.sorted = [np.sort(x) for x in self.flat]
        first, second = self.sorted
        self.is_exact = bool(((first == second) | (first != first) & (second != second)).all())
        self.counts = min(map(_counts, self.sorted), key=len)

    @property
    def is_possible(self) -> bool:
        if self.is_exact or not self.tolerance:
            return self.is_exact
        first, second = (x[:: len(x) // 2**16 + 1] for x in self.sorted)
        return measure(first, second, 2 * self.tolerance).share < 0.01

    @property
    def is_certain(self) -> bool:
        """Whether the bags alone prove a shuffle. Large samples of one source are alike too."""
        if len(self.counts) < 5:
            return False
        if self.is_exact:
            return True
        first, second = self.sorted
        reach = isqrt(len(first))  # how far sampling alone shifts a rank
        with np.errstate(all="ignore"):
            gaps, by_chance = abs(first - second), first[reach:] - first[:-reach]
            is_tight = gaps[np.isfinite(gaps)].mean() < by_chance[by_chance < inf].mean() / 100
        return bool(is_tight) and measure(first, second, self.tolerance).agrees

    @property
    def evidence(self) -> float:
        """How unlikely it is, in bits, that a wrong order fits. Distinct values leave no doubt."""
        size = len(self.flat[0])
        if len(counts := self.counts) == min(MANY, size):
            return inf
        arrangements = (lgamma(size + 1) - sum(lgamma(n + 1) for n in counts)) / log(2)
        return arrangements - (2 if len(counts) > 3 else 8)

    def order(self, mends: Callable[[Order], bool]) -> tuple[Order, bool] | None:
        """The simplest order that `mends`, and whether another seems to fit as well."""
        # A loose tolerance is set by the worst element, and the usual error is far below it.
        noise = (
            0 if self.is_exact else min(max(self.tolerance, 1e-5), 0.02 + self.tolerance / 5, 0.25)
        )
        typical = 1 if self.is_exact else typical_size(*self.sorted) or 1
        firsts = [_hashed(x) if self.is_exact else _squeezed(x, typical) for x in self.flat]
        sample = _telling_places(self.flat[0], self.sorted[0][len(self.sorted[0]) // 2])
        wanted = firsts[0][sample].astype(float)
        best, best_places, failures = None, sample[:0], 0
        search = Search([_marks(x) for x in firsts], self.shapes, noise)
        search.most_cost = self.evidence
        for order, cost in search:
            if failures == 4:
                break
            found = places(order, sample)
            error = np.sqrt(np.mean((firsts[1][found] - wanted) ** 2))
            if error > min(2 * noise, wanted.std() / 2) or np.array_equal(found, best_places):
                continue
            if not mends(order):
                failures += 1
            elif best is None:
                best, best_places, search.most_cost = order, found, cost + 8
            else:
                return best, True
        return None if best is None else (best, False)


def _counts(rising: NDArray[Any]) -> list[int]:
    """How often each value occurs, for no more than the first `MANY`."""
    ends = [0]
    while ends[-1] < len(rising) and len(ends) <= MANY:
        ends.append(int(rising.searchsorted(rising[ends[-1]], "right")))
    return np.diff(ends).tolist()


def _comparable(expected: NDArray[Any], got: NDArray[Any]) -> list[NDArray[Any]]:
    """Both as flat arrays of one real type, in which equal elements are equal."""
    pair = [expected.ravel(), got.ravel()]
    if STRING in map(number_format, pair):
        labels = np.unique(
            np.concatenate([x.astype(object) for x in pair]).astype(str), return_inverse=True
        )[1]
        return np.split(labels, 2)
    if not all(x.dtype.kind in "biu" for x in pair):
        pair = [x.real + x.imag * 0.618 if x.dtype.kind == "c" else numbers(x) for x in pair]
    common = np.result_type(*pair, np.uint16)  # narrower types sort slowly
    return [x.astype(common, copy=False) for x in pair]


def _hashed(flat: NDArray[Any]) -> NDArray[np.uint32]:
    """Scrambled bits, whose sums are exact and tie only for equal bags of values."""
    if flat.dtype.kind == "f":
        flat = np.nan_to_num(flat + 0, copy=False, nan=0.123)  # one zero, and one NaN
    words = flat.view(f"u{min(flat.itemsize, 8)}")[:: -(-flat.itemsize // 8)]
    mixed = (words * 0x9E3779B97F4A7C15 >> 32 if words.itemsize == 8 else words).astype(np.uint32)
    for _ in range(2):
        mixed *= 0x9E3779B1
        mixed ^= mixed >> 15
    return mixed


def _squeezed(flat: NDArray[Any], typical: float) -> NDArray[np.float32]:
    """On a scale where rounding noise is the same size everywhere, and masks swamp nothing."""
    with np.errstate(all="ignore"):
        scaled = (flat / typical).astype(np.float32, copy=False)
    scaled.clip(-1e3, 1e3, out=scaled)
    scaled[np.isnan(scaled)] = 1e4
    return np.arcsinh(scaled, out=scaled)


def _marks(first: NDArray[Any]) -> Iterator[NDArray[Any]]:
    if first.dtype.kind == "u":
        yield first
        return
    values = np.subtract(first, first.mean())
    yield values
    for wave, pace in (np.cos, 2), (np.sin, 3):  # each in the memory of the one before
        wave(np.multiply(first, pace, out=values), out=values)
        values -= values.mean()
        values /= pace
        yield values


def _telling_places(flat: NDArray[Any], usual: float) -> NDArray[np.intp]:
    """A sample that is not all zeros, even if the tensor nearly is."""
    if len(flat) <= SAMPLED:
        return np.arange(len(flat))
    rng, unusual = np.random.default_rng(0), np.flatnonzero(flat != usual)
    anywhere = rng.integers(len(flat), size=SAMPLED // 2)
    return np.concatenate(
        [anywhere, rng.choice(unusual, SAMPLED // 2) if len(unusual) else anywhere]
    )
