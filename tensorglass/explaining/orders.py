"""Searches for the reshapes, permutes, flips and reordered pieces between two tensors.

Such a move cuts the flat index into digits, and gives each digit a stride and an order of its own.
Adding up all the elements that share a digit's value gives sums that the other digits' moves cannot
change. So equal sums pair a digit of one tensor with a digit of the other, noise or no noise.
"""

from collections.abc import Iterator
from functools import cache
from heapq import heappop, heappush
from itertools import count, pairwise, permutations
from math import inf, isqrt, log2, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolkit.ops.arrays import Shape

MOST_PIECES = 16
MOST_TRIES = 60_000
Sums = dict[tuple[int, int], NDArray[Any]]  # by stride and extent


class Digit(NamedTuple):
    """One axis of a finer shape. Its index k in `expected` is the kth of `runs` in `got`."""

    extent: int
    stride: int  # in got
    runs: tuple[range, ...]

    @classmethod
    def whole(cls, extent: int, stride: int, step: int = 1) -> "Digit":
        return cls(extent, stride, (range(extent)[::step],))

    @property
    def step(self) -> int:
        """1 if it is in order, -1 if it is reversed, and 0 if it is in pieces."""
        return self.runs[0].step if len(self.runs) == 1 else 0

    @property
    def table(self) -> NDArray[np.intp]:
        return np.concatenate([np.arange(run.start, run.stop, run.step) for run in self.runs])


Order = tuple[Digit, ...]  # from expected's innermost digit outward


def places(order: Order, flat: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where in `got` the elements are that `expected` has at `flat`."""
    digits = zip(inner_sizes(order), order, strict=True)
    return sum((d.table[flat // inner % d.extent] * d.stride for inner, d in digits), 0 * flat)


def inner_sizes(order: Order) -> list[int]:
    """Each digit's stride in `expected`."""
    return [prod(digit.extent for digit in order[:k]) for k in range(len(order))]


def strides_of(shape: Shape) -> set[int]:
    return {prod(shape[k:]) for k in range(len(shape) + 1)}


class Search:
    """Orders that fit the sums, simplest first. `noise` is how far one element's marks may be off.

    A tensor's marks are its flat elements under a few functions, which are added up separately.
    """

    def __init__(
        self, marks: list[Iterator[NDArray[Any]]], shapes: tuple[Shape, Shape], noise: float
    ) -> None:
        self.size, self.noise = prod(shapes[0]), noise
        low = [n for n in range(1, isqrt(self.size) + 1) if self.size % n == 0]
        self.divisors = sorted({*low, *(self.size // n for n in low)})
        self.primes = [n for n in self.divisors[1:] if all(n % k for k in low[1:] if k < n)]
        self.edges = [strides_of(shape) for shape in shapes]
        # Primes build every reshape. The rest may be in pieces: an axis, or a group such as a head.
        axes = {*shapes[0], *shapes[1], self.size if self.size <= 1 << 18 else 1} - {1}
        groups = {n for n in self.divisors[1:] for axis in axes if axis % n == 0 and n <= 256}
        self.extents = {*self.primes, *axes, *groups, *range(2, MOST_PIECES + 1)}
        self.expected, self.got = (self._all_sums(side) for side in marks)
        self.digits_at = cache(self._digits_at)
        self.most_cost = inf  # may be lowered as the search goes

    def _all_sums(self, marks: Iterator[NDArray[Any]]) -> Sums:
        each = [dict(self._sums(flat, self.size)) for flat in marks]
        sums = {key: np.stack([found[key] for found in each]).astype(float) for key in each[0]}
        return {key: x - x.mean(1, keepdims=True) for key, x in sums.items()}

    def _sums(self, flat: NDArray[Any], most: int) -> Iterator[tuple[tuple[int, int], Any]]:
        """The outermost digits' sums. Folding `flat` then makes each divisor the outermost once."""
        found: dict[int, NDArray[Any]] = {}
        for extent in sorted((n for n in self.extents if len(flat) % n == 0), reverse=True):
            finer = next((found[n] for n in reversed(found) if n % extent == 0), flat)
            found[extent] = finer.reshape(extent, -1).sum(1, flat.dtype)
            yield (len(flat) // extent, extent), found[extent]
        for prime in self.primes:
            if prime <= most and len(flat) % prime == 0:
                yield from self._sums(flat.reshape(prime, -1).sum(0, flat.dtype), prime)

    def _digits_at(self, inner: int) -> list[tuple[Digit, float]]:
        """What may lie just outside `inner` elements of expected, and how badly its sums fit."""
        digits = []
        for extent in sorted(n for n in self.extents if (inner, n) in self.expected):
            wanted = self.expected[inner, extent]
            spread = (
                2 * (self.size / extent) ** 0.5
                + min(1, 0.02 / (self.noise or 1)) * abs(wanted).max()
            )
            slack = self.noise * spread or 0.5  # exact marks are whole numbers
            peak = wanted[0].max()
            for stride in self.divisors:
                offered = self.got.get((stride, extent))
                if offered is None or abs(offered[0].max() - peak) > slack:
                    continue
                # Pieces are looked for along a real axis of either tensor, or in place.
                is_likely = (
                    stride == inner
                    or inner * extent in self.edges[0]
                    or stride * extent in self.edges[1]
                )
                for runs, misfit in _ways(wanted, offered, slack, is_likely):
                    digits.append((Digit(extent, stride, runs), misfit))
        return digits

    def _cost(self, order: Order, inner: int, digit: Digit) -> float:
        """Roughly the bits needed to write the digit down. Cuts at real axes are the likeliest."""
        last = order[-1] if order else Digit.whole(1, 1)
        cost = 0.0
        if digit.stride != last.stride * last.extent:
            cost += 2.5 - (inner in self.edges[0]) / 2 - (digit.stride in self.edges[1]) / 2
        elif digit.step and digit.step == last.step:
            return 2.0 if digit.step < 0 and inner in self.edges[0] else 0.0  # a second flip
        if digit.step != 1:
            cost += 2 + (len(digit.runs) - 1) * log2(digit.extent)
        return cost + (inner not in self.edges[0]) / 2

    def __iter__(self) -> Iterator[tuple[Order, float]]:
        turns, seen = count(), set()
        waiting: list[tuple[float, int, int, float, Order]] = [(0, -1, 0, 0, ())]
        while waiting:
            rank, done, _, cost, order = heappop(waiting)
            if order in seen or cost > self.most_cost:
                continue
            seen.add(order)
            if -done == self.size:
                yield order, cost
            for digit, misfit in self.digits_at(-done):
                if (turn := next(turns)) > MOST_TRIES:
                    return
                if self._is_free(order, digit):
                    more = self._cost(order, -done, digit)
                    step = (done * digit.extent, turn, cost + more, _joined(order, digit))
                    heappush(waiting, (rank + more + 4 * misfit**2, *step))

    def _is_free(self, order: Order, new: Digit) -> bool:
        # Many pieces with few elements in each are a shuffle, and no pattern.
        return (len(new.runs) <= 3 or self.size >= 4 * len(new.runs)) and all(
            new.stride % (old.stride * old.extent) == 0
            or old.stride % (new.stride * new.extent) == 0
            for old in order
        )


def _joined(order: Order, digit: Digit) -> Order:
    if order and digit.step:
        last = order[-1]
        if (digit.step, digit.stride) == (last.step, last.stride * last.extent):
            return (*order[:-1], Digit.whole(last.extent * digit.extent, last.stride, last.step))
    return (*order, digit)


def _ways(
    wanted: NDArray[Any], offered: NDArray[Any], slack: float, may_be_in_pieces: bool
) -> list[tuple[tuple[range, ...], float]]:
    """Runs that put one digit's sums in the order of another's, each with its misfit."""
    whole = range(wanted.shape[1])
    ways: list[tuple[tuple[range, ...], float]]
    ways = [((whole[::k],), abs(offered[:, ::k] - wanted).max() / slack) for k in (1, -1)]
    if may_be_in_pieces and len(whole) <= 4:  # so few that ties and noise can be left to the test
        for table in list(permutations(whole))[1:-1]:
            cuts = [k for k in whole if not k or table[k] != table[k - 1] + 1]
            pieces = (range(table[a], table[b - 1] + 1) for a, b in pairwise([*cuts, len(whole)]))
            ways.append((tuple(pieces), abs(offered[:, table] - wanted).max() / slack))
    elif may_be_in_pieces and min(misfit for _, misfit in ways) > 1:
        rising, last = np.sort(wanted), len(whole) - 1
        # Along a long stretch of ties, any cut would do.
        is_telling = last < 256 or rising[0, last * 7 // 8] - rising[0, last // 8] > slack / 8
        if is_telling and abs(np.sort(offered) - rising).max() <= slack:
            # A tie can carry a run past its true end, but seldom from both directions.
            mirrored = _runs(wanted[:, ::-1], offered[:, ::-1], slack)[::-1]
            back = tuple(range(last - r[-1], last - r[0] + r.step, r.step) for r in mirrored)
            ways += [(runs, 0.5) for runs in (_runs(wanted, offered, slack), back) if runs]
    return [way for way in ways if way[1] <= 1]


def _runs(wanted: NDArray[Any], offered: NDArray[Any], slack: float) -> tuple[range, ...]:
    """The few stretches of `offered` that make up `wanted`, each as long as can be, if any do."""
    extent, runs = wanted.shape[1], list[range]()
    is_free = np.arange(extent + 1) < extent  # the spare one stops a run at either end

    def fits(at: NDArray[np.intp], k: Any) -> NDArray[np.bool_]:
        at = at.clip(-1, extent)
        return is_free[at] & (abs(offered[:, at % extent] - wanted[:, k]).max(0) <= slack)

    def longest(done: int, step: int) -> range:
        starts = np.flatnonzero(fits(np.arange(extent), [done]))
        for k in range(1, min(64, extent - done)):  # narrow them down
            if len(starts) < 2 or not (stays := fits(starts + step * k, [done + k])).any():
                break
            starts = starts[stays]
        start = min(starts, key=lambda k: abs(offered[:, k] - wanted[:, done]).max(), default=-1)
        ahead = np.arange(extent - done)
        length = np.append(fits(start + step * ahead, done + ahead), False).argmin()
        return range(start, start + step * length, step)

    while (done := sum(map(len, runs))) < extent:
        run, backward = longest(done, 1), longest(done, -1)
        if not run or len(runs) == MOST_PIECES:
            return ()
        runs.append(run := backward if len(backward) > max(2, len(run)) else run)
        is_free[min(run[0], run[-1]) : max(run[0], run[-1]) + 1] = False
    return tuple(runs)
