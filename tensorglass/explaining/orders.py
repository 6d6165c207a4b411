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

from tensorglass.explaining.axis_moves import axis_move
from toolkit.ops.arrays import Shape

MOST_PIECES = 16  # that may be in any order. More must follow a pattern
PIECES_COST = 2  # bits to say that a digit is reversed or cut, before saying where
LONGEST_FLAT = 1 << 18  # elements of a tensor that is also read as one axis
MOST_GROUPS = 256  # such as heads, into which an axis is cut
LEAST_LIKENESS, LEAST_BITS = 0.7, 10  # for two digits' sums: a cosine, and odds against chance
Sums = dict[tuple[int, int], NDArray[Any]]  # by stride and extent
Way = tuple[tuple[range, ...], float]  # a digit's runs, and how badly they fit: 1 is the limit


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


def unmoved(size: int) -> Order:
    return (Digit.whole(size, 1),)


def runs_of(table: NDArray[np.intp]) -> tuple[range, ...]:
    """Indices as stretches that each count up by one."""
    cuts = [0, *(np.flatnonzero(np.diff(table) != 1) + 1).tolist(), len(table)]
    return tuple(range(table[start], table[stop - 1] + 1) for start, stop in pairwise(cuts))


def places(order: Order, flat: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where in `got` the elements are that `expected` has at `flat`."""
    digits = zip(inner_sizes(order), order, strict=True)
    return sum((d.table[flat // inner % d.extent] * d.stride for inner, d in digits), 0 * flat)


def inner_sizes(order: Order) -> list[int]:
    """Each digit's stride in `expected`."""
    return [prod(digit.extent for digit in order[:k]) for k in range(len(order))]


def strides_of(shape: Shape) -> set[int]:
    return {prod(shape[k:]) for k in range(len(shape) + 1)}


class Effort(NamedTuple):
    """When a search gives up. Under much noise, the sums of unrelated tensors keep half fitting."""

    tries: int  # digits added to partial orders
    cuts: float  # attempts to cut a digit into runs, each as slow as a few hundred tries
    longest_cut: float  # the extent of such a digit


THOROUGH, QUICK = Effort(60_000, inf, inf), Effort(4000, 10, 256)


class OrderSearch:
    """Orders that fit the sums, simplest first. Call `start`, and then iterate.

    A tensor's marks are its flat elements under a few functions, which are added up separately.
    """

    def __init__(self, marks: list[Iterator[NDArray[Any]]], shapes: tuple[Shape, Shape]) -> None:
        self.size = prod(shapes[0])
        low = [n for n in range(1, isqrt(self.size) + 1) if self.size % n == 0]
        self.divisors = sorted({*low, *(self.size // n for n in low)})
        self.primes = [n for n in self.divisors[1:] if all(n % k for k in low[1:] if k < n)]
        self.edges = [strides_of(shape) for shape in shapes]
        # Primes build every reshape. The rest may be in pieces: an axis, or a group such as a head.
        axes = {*shapes[0], *shapes[1], self.size if self.size <= LONGEST_FLAT else 1} - {1}
        groups = {
            n for n in self.divisors[1:] for axis in axes if axis % n == 0 and n <= MOST_GROUPS
        }
        self.extents = {*self.primes, *axes, *groups, *range(2, MOST_PIECES + 1)}
        self.expected, self.got = (self._all_sums(side) for side in marks)

    def start(self, noise: float, any_pattern: bool, most_cost: float, effort: Effort) -> None:
        """`noise` is how far one element's marks may be off. `most_cost` may be lowered later.

        With `any_pattern`, a digit may be in any order that `axis_move` can name. That is slower,
        and worth it only if a search without it has set `has_other_patterns`.
        """
        self.noise, self.any_pattern, self.most_cost = noise, any_pattern, most_cost
        self.effort, self.cuts = effort, 0
        self.has_other_patterns = False
        self.digits_at = cache(self._digits_at)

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

    def shows_a_relation(self) -> bool:
        """Whether some digit's sums are more like one of got's than chance would make them.

        Nearly every move leaves some digit whole, so this spares unrelated tensors a long search.
        """
        for extent in sorted(self.extents - {2}, reverse=True):
            ours, theirs = (
                np.array([x for (_, n), x in sums.items() if n == extent])
                for sums in (self.expected, self.got)
            )
            if not len(ours):
                continue
            theirs = np.concatenate([theirs, theirs[..., ::-1]])
            likeness = np.nanmax(_unit_rows(ours) @ _unit_rows(theirs).T, initial=0)
            # A random direction falls within an angle of another with a chance of sin(angle) to the
            # power of their dimension. The marks are related, so the three count as two.
            bits = -log2(max(1 - likeness**2, 1e-12)) * (extent - 1)
            if likeness > LEAST_LIKENESS and bits > log2(len(ours) * len(theirs)) + LEAST_BITS:
                return True
        return False

    def _digits_at(self, inner: int) -> list[tuple[Digit, float]]:
        """What may lie just outside `inner` elements of expected, and how badly its sums fit."""
        digits = []
        for extent in sorted(n for n in self.extents if (inner, n) in self.expected):
            wanted = self.expected[inner, extent]
            slack = self._slack(wanted)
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
                ways = self._ways(wanted, offered, slack, is_likely)
                digits += [(Digit(extent, stride, runs), misfit) for runs, misfit in ways]
        return digits

    def _slack(self, sums: NDArray[Any]) -> float:
        """How far sums may differ. Random errors add up as a root, and a small bias in full."""
        if not self.noise:
            return 0.5  # exact marks are whole numbers
        terms = self.size / sums.shape[1]
        return 2 * self.noise * terms**0.5 + min(self.noise, 0.02) * abs(sums).max()

    def _ways(
        self, wanted: NDArray[Any], offered: NDArray[Any], slack: float, may_be_in_pieces: bool
    ) -> list[Way]:
        """Runs that put one digit's sums in the order of another's."""
        whole = range(wanted.shape[1])
        ways: list[Way] = []
        for step in (1, -1):
            if (misfit := abs(offered[:, ::step] - wanted).max() / slack) <= 1:
                ways.append(((whole[::step],), misfit))
        if may_be_in_pieces and len(whole) <= 4:  # so few that every order can be tried
            for table in list(permutations(whole))[1:-1]:
                if (misfit := abs(offered[:, table] - wanted).max() / slack) <= 1:
                    ways.append((runs_of(np.array(table)), misfit))
        elif may_be_in_pieces and not ways and PIECES_COST + log2(len(whole)) <= self.most_cost:
            is_affordable = self.cuts < self.effort.cuts and len(whole) <= self.effort.longest_cut
            if is_affordable and _may_be_cut(wanted, offered, slack):
                self.cuts += 1
                ways = _both_cuts(wanted, offered, slack)
            ways = ways or self._patterned(wanted, offered, slack)
        return ways

    def _patterned(self, wanted: NDArray[Any], offered: NDArray[Any], slack: float) -> list[Way]:
        """Sums paired by their rank, if that puts the digit in an order with a pattern."""
        if wanted.shape[1] <= MOST_PIECES:
            return []
        table = np.empty(wanted.shape[1], np.intp)
        table[wanted[0].argsort(kind="stable")] = offered[0].argsort(kind="stable")
        is_irregular = len(np.unique(np.diff(table))) > len(table) / 2
        if is_irregular or abs(offered[:, table] - wanted).max() > slack:
            return []
        self.has_other_patterns = True
        return [(runs_of(table), 0.5)] if self.any_pattern and axis_move(table) else []

    def _cost(self, order: Order, inner: int, digit: Digit) -> float:
        """Roughly the bits needed to write the digit down. Cuts at real axes are the likeliest."""
        last = order[-1] if order else Digit.whole(1, 1)
        off_our_axes = 0.0 if inner in self.edges[0] else 0.5
        off_their_axes = 0.0 if digit.stride in self.edges[1] else 0.5
        cost = off_our_axes
        if digit.stride != last.stride * last.extent:
            cost += 1.5 + off_our_axes + off_their_axes
        elif digit.step and digit.step == last.step:
            return 2.0 if digit.step < 0 and inner in self.edges[0] else 0.0  # a second flip
        if digit.step != 1:
            cost += PIECES_COST + min(len(digit.runs) - 1, MOST_PIECES) * log2(digit.extent)
        return cost

    def __iter__(self) -> Iterator[tuple[Order, float]]:
        """Best first: a partial order ranks by its cost and misfit, and then by its length."""
        turns, seen = count(), set()
        waiting: list[tuple[float, int, int, float, Order]] = [(0, -1, 0, 0, ())]
        while waiting:
            rank, minus_done, _, cost, order = heappop(waiting)
            if order in seen or cost > self.most_cost:
                continue
            seen.add(order)
            done = -minus_done
            if done == self.size:
                yield order, cost
            for digit, misfit in self.digits_at(done):
                if (turn := next(turns)) > self.effort.tries:
                    return
                if self._is_free(order, digit):
                    more = self._cost(order, done, digit)
                    longer = (-done * digit.extent, turn, cost + more, joined(order, digit))
                    heappush(waiting, (rank + more + 4 * misfit**2, *longer))

    def _is_free(self, order: Order, new: Digit) -> bool:
        """Whether `new` takes a part of got's index that no digit has yet."""
        # Pieces with few elements in each are a shuffle. Past the most, they have a pattern.
        is_shuffle = 3 < len(new.runs) <= MOST_PIECES and self.size < 4 * len(new.runs)
        return not is_shuffle and all(
            new.stride % (old.stride * old.extent) == 0
            or old.stride % (new.stride * new.extent) == 0
            for old in order
        )


def _unit_rows(x: NDArray[Any]) -> NDArray[Any]:
    rows = x.reshape(len(x), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def joined(order: Order, digit: Digit) -> Order:
    """With one more digit, which becomes part of the last if it only carries on from it."""
    if order and digit.step:
        last = order[-1]
        if (digit.step, digit.stride) == (last.step, last.stride * last.extent):
            return (*order[:-1], Digit.whole(last.extent * digit.extent, last.stride, last.step))
    return (*order, digit)


def _both_cuts(wanted: NDArray[Any], offered: NDArray[Any], slack: float) -> list[Way]:
    """A tie can carry a run past its true end, but seldom from both directions."""
    last = wanted.shape[1] - 1
    mirrored = _runs(wanted[:, ::-1], offered[:, ::-1], slack)[::-1]
    from_the_end = tuple(range(last - r[-1], last - r[0] + r.step, r.step) for r in mirrored)
    return [(runs, 0.5) for runs in (_runs(wanted, offered, slack), from_the_end) if runs]


def _may_be_cut(wanted: NDArray[Any], offered: NDArray[Any], slack: float) -> bool:
    """Whether the sums are the same bag, and not mostly ties, where any cut would do."""
    rising, extent = np.sort(wanted), wanted.shape[1]
    middle_spread = rising[0, (extent - 1) * 7 // 8] - rising[0, (extent - 1) // 8]
    is_telling = extent <= MOST_GROUPS or middle_spread > slack / 8
    return is_telling and abs(np.sort(offered) - rising).max() <= slack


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
        # Several scraps in a row are chance matches, unless the digit is too short to have more.
        are_scraps = len(runs) >= 4 and extent > MOST_PIECES and max(map(len, runs[-4:])) <= 2
        if not run or len(runs) == MOST_PIECES or are_scraps:
            return ()
        runs.append(run := backward if len(backward) > max(2, len(run)) else run)
        is_free[min(run[0], run[-1]) : max(run[0], run[-1]) + 1] = False
    return tuple(runs)
