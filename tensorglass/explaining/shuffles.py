"""Whether one tensor holds another's elements in other places, and whether that could be chance."""

from collections.abc import Callable, Iterator
from math import inf, isqrt, lgamma, log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import (
    HUGE,
    MASKED,
    measure,
    number_format,
    numbers,
    rms,
    typical_size,
)
from tensorglass.explaining.orders import QUICK, THOROUGH, Order, OrderSearch, places
from toolkit.formats import STRING

SAMPLED = 2048  # elements on which an order is tried before the whole tensor is
MANY = 64  # distinct values. With so many, no wrong order fits by chance
MOST_FAILURES = 4  # orders that pass the sample and fail on the whole, before the search gives up
RIVAL_BITS = 8  # an order that takes this much more to write down is no rival
# The noise of a float32 factor, of 8 bits and of 4 bits, each with room to spare.
NOISE_LEVELS = 1e-4, 0.03, 0.2
LEAST_STANDARDISED = 24  # elements. Fewer could be scaled onto each other in some order by chance
LEAST_FOR_NOISE = 128  # elements. With fewer, too many orders pass for a noisy search to end soon
MOST_BY_CHANNEL = 1 << 22  # elements. Each pair of axes costs a pass over both tensors


class Traced(NamedTuple):
    order: Order
    has_rivals: bool


class Shuffle:
    """Two tensors of one size, compared as bags of values."""

    def __init__(self, expected: NDArray[Any], got: NDArray[Any], tolerance: float) -> None:
        self.shapes, self.tolerance = (expected.shape, got.shape), tolerance
        self.flat = _comparable(expected, got)
        self.sorted = [np.sort(x) for x in self.flat]
        first, second = self.sorted
        self.is_exact = bool(((first == second) | (first != first) & (second != second)).all())
        self.counts = min(map(_counts, self.sorted), key=len)
        # A loose tolerance is set by the worst element, and the usual error is far below it.
        self.noise_levels = [min(max(tolerance, 1e-5), 0.02 + tolerance / 5, 0.25)]

    @property
    def quantiles(self) -> list[NDArray[Any]]:
        return [x[:: len(x) // 2**16 + 1] for x in self.sorted]

    @property
    def is_possible(self) -> bool:
        """Whether the bags are alike: all but 1% of the ranks, within twice the tolerance."""
        if self.is_exact or not self.tolerance:
            return self.is_exact
        first, second = self.quantiles
        return measure(first, second, 2 * self.tolerance).share < 0.01

    @property
    def is_certain(self) -> bool:
        """Whether the bags alone prove a shuffle. Large samples of one source are alike too."""
        if len(self.counts) < 5:  # bags of so few distinct values are often equal by chance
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
        if len(self.counts) == min(MANY, size):
            return inf
        arrangements = (lgamma(size + 1) - sum(lgamma(n + 1) for n in self.counts)) / log(2)
        is_mask = len(self.counts) <= 3  # and unrelated masks often hold the same bag
        return arrangements - (8 if is_mask else 2)

    def order(self, fixes: Callable[[Order], bool]) -> Traced | None:
        """The simplest order that `fixes` the tensor, at the least noise that gives one."""
        keys: list[NDArray[Any]]
        if self.is_exact:
            keys = [_hashed(x) for x in self.flat]
        else:
            typical = typical_size(*self.sorted) or 1
            keys = [_squeezed(x, typical) for x in self.flat]
        sample = _telling_places(self.flat[0], self.sorted[0][len(self.sorted[0]) // 2])
        search = OrderSearch([_marks(x) for x in keys], self.shapes)
        for noise in [0.0] if self.is_exact else self.noise_levels:
            # Noise that no tolerance vouches for is a long shot.
            is_long_shot = not self.tolerance and noise > NOISE_LEVELS[0]
            if is_long_shot and not search.shows_a_relation():
                break
            effort = QUICK if is_long_shot else THOROUGH
            for any_pattern in (False, True):
                search.start(noise, any_pattern, self.evidence, effort)
                if found := _first_that_fixes(search, keys, sample, fixes):
                    return found
                if not search.has_other_patterns:
                    break
        return None


def _first_that_fixes(
    search: OrderSearch,
    keys: list[NDArray[Any]],
    sample: NDArray[np.intp],
    fixes: Callable[[Order], bool],
) -> Traced | None:
    """The search goes on a little way past the first, to see if it has a rival."""
    wanted = keys[0][sample].astype(float)
    most_error = min(2 * search.noise, wanted.std() / 2)
    best, best_places, failures = None, sample[:0], 0
    for order, cost in search:
        found = places(order, sample)
        if rms(keys[1][found] - wanted) > most_error or np.array_equal(found, best_places):
            continue
        if not fixes(order):
            failures += 1
            if failures == MOST_FAILURES:
                break
        elif best is None:
            best, best_places, search.most_cost = order, found, cost + RIVAL_BITS
        else:
            return Traced(best, has_rivals=True)
    return None if best is None else Traced(best, has_rivals=False)


def standardised_shuffles(expected: NDArray[Any], got: NDArray[Any]) -> Iterator[Shuffle]:
    """The two with any factor and offset taken out, in each way that makes their bags alike."""
    if got.size < LEAST_STANDARDISED:
        return
    for ours, theirs, levels in _standardised_pairs(numbers(expected), numbers(got)):
        shuffle = Shuffle(ours, theirs, 0)
        distance = rms(np.subtract(*shuffle.quantiles))
        levels = levels if got.size >= LEAST_FOR_NOISE else levels[:2]
        shuffle.noise_levels = [noise for noise in levels if distance <= noise]
        if shuffle.noise_levels and len(shuffle.counts) > 3:
            yield shuffle


def _standardised_pairs(
    expected: NDArray[Any], got: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any], tuple[float, ...]]]:
    """For one factor; for a negative one; and for one of any sign for each index of an axis."""
    ours, theirs = _standardised(expected, None), _standardised(got, None)
    yield ours, theirs, NOISE_LEVELS
    if got.size > MOST_BY_CHANNEL:
        return
    yield ours, -theirs, NOISE_LEVELS
    for axis, length in enumerate(expected.shape):
        their_axes = [k for k, n in enumerate(got.shape) if n == length]
        if length == 1 or got.size < 8 * length or not their_axes:
            continue
        ours = abs(_standardised(expected, axis))
        for their_axis in their_axes:
            theirs = abs(_standardised(got, their_axis))
            # Each channel's mean size outlasts any move, and varies by about this much by chance.
            by_chance = 0.6 * (length / got.size) ** 0.5
            gaps = _channel_means(ours, axis) - _channel_means(theirs, their_axis)
            if rms(gaps) < by_chance / 20:
                yield ours, theirs, NOISE_LEVELS[:2]


def _channel_means(x: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.sort(x.mean(tuple(k for k in range(x.ndim) if k != axis), float))


def _standardised(x: NDArray[Any], axis: int | None) -> NDArray[np.float32]:
    """With a mean of 0 and a spread of 1, over all or at each index. Masks and NaN become 0."""
    others = tuple(k for k in range(x.ndim) if k != axis)
    is_ordinary = (x > MASKED) & (x < HUGE)
    if np.count_nonzero(is_ordinary) < x.size / 4 or x.max(initial=0, where=is_ordinary) > -MASKED:
        is_ordinary = abs(x) < HUGE  # at this scale, a large negative is no mask
    counts = np.maximum(is_ordinary.sum(others, keepdims=True), 1)
    x = np.where(is_ordinary, x, 0)
    x -= (x.sum(others, float, keepdims=True) / counts).astype(x.dtype)
    x *= is_ordinary
    spread = np.sqrt(np.square(x).sum(others, float, keepdims=True) / counts)
    x /= np.where(spread > 0, spread, 1).astype(x.dtype)
    return x.astype(np.float32, copy=False)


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
    """What the search adds up: hashes, or three smooth functions, whose sums seldom all tie."""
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
