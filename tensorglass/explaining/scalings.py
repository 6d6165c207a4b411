"""Proposes a factor and an offset: one of each, or one for each index of an axis.

A line is fitted through each channel's pairs of values. Its numbers are then rounded as far as the
fit allows, so that a reader sees 255 and not 254.99998.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import HUGE, numbers, rms
from tensorglass.explaining.lookup import sampled_slices
from toolkit.formats import FLOAT32, Format

Floats = NDArray[np.float64]

SAMPLED = 1 << 14  # elements for one line,
SAMPLED_IN_ALL = 1 << 19  # and for all of an axis's lines together
# The values' own pattern must come through: what a line leaves, as a share of their spread, is
MOST_LEFT_IF_EXACT, MOST_LEFT = 1 / 20, 1 / 3
# A channel with a small factor may share its block's scale with large ones, and be rounded so much
# more coarsely than most.
COARSEST_CHANNEL = 2.25
VALUES_FOR_EACH_NUMBER = 6  # distinct ones in a channel. With fewer, a line may fit by chance
LEAST_GAIN = 1.2  # more numbers must cut the error by this factor, or they only fit the noise
MOST_SPELLED = 4  # numbers that a sentence lists


class Operation(NamedTuple):
    sign: str  # "*", "/" or "+"
    by: Floats  # one number, or one for each channel


@dataclass(frozen=True)
class Scaling:
    """What was done to each element, in order. `axis` is that of the channels, if there are any."""

    operations: tuple[Operation, ...]
    axis: int | None
    rank: int

    @property
    def shape(self) -> tuple[int, ...]:
        """In which the numbers broadcast."""
        return () if self.axis is None else (-1, *[1] * (self.rank - self.axis - 1))

    def apply(self, x: NDArray[Any]) -> NDArray[Any]:
        x = numbers(x)
        for sign, by in self.operations:
            operate = {"*": np.multiply, "/": np.divide, "+": np.add}[sign]
            x = operate(x, by.reshape(self.shape).astype(x.dtype))
        return x

    def words(self, after_a_move: bool, is_rough: bool) -> str:
        """Under noise the numbers are rough: others near them would fit as well."""
        clauses = []
        for sign, by in self.operations:
            verb = {"*": "multiplied", "/": "divided", "+": "raised"}[sign]
            if sign == "+" and (by <= 0).all():
                verb, by = "lowered", abs(by)
            about = "about " if is_rough and len(by) <= MOST_SPELLED else ""
            clauses.append(f"{verb} by {about}{_spelled(by)}")
        done = " and then ".join(clauses)
        if self.axis is None:
            return f"every element is {done}"
        whose = "expected's " if after_a_move else ""
        return f"the values at each index of {whose}axis {self.axis} are {done}"

    def code(self, text: str, fmt: Format, for_torch: bool) -> str:
        """What undoes it, given the code `text` for an array whose elements are `fmt`."""
        if for_torch and (fmt.kind == "bool" or (fmt.is_float and fmt.bits <= 8)):
            text += ".float()"  # torch has no arithmetic for these
        array = "np.array"
        if for_torch:
            is_wide = fmt.is_float and fmt.bits >= FLOAT32.bits
            array = "got.new_tensor" if is_wide else "got.float().new_tensor"
        is_sum = False
        for sign, by in reversed(self.operations):
            inverse = {"*": "/", "/": "*", "+": "-"}[sign]
            if sign == "+" and (by <= 0).all():
                inverse, by = "+", abs(by)
            literal = str(by.item()) if len(by) == 1 else f"{array}({by.tolist()})"
            if len(by) > 1 and len(self.shape) > 1:
                literal += f".reshape{self.shape}"
            text = f"({text}) {inverse} {literal}" if is_sum else f"{text} {inverse} {literal}"
            is_sum = sign == "+"
        return text


def _spelled(by: Floats) -> str:
    if len(by) == 1:
        return f"{by.item():.12g}"
    if len(by) <= MOST_SPELLED:
        return f"({', '.join(f'{x:.6g}' for x in by)})"
    return f"a number each, from {by.min():.3g} to {by.max():.3g}"


class _Points:
    """Pairs of values, a row for each channel, and their weighted moments."""

    def __init__(self, before: NDArray[Any], after: NDArray[Any]) -> None:
        self.epsilon = max(np.finfo(x.dtype).eps for x in (before, after))
        is_usable = (abs(before) < HUGE) & (abs(after) < HUGE)
        self.before, self.after = (np.where(is_usable, x, 0).astype(float) for x in (before, after))
        self.count = int(is_usable.sum(1).min())
        # Large values count for less: they have the most rounding error, and may be clipped.
        squares = self.before**2
        self.weights = is_usable / (squares + squares.mean(1, keepdims=True) + np.finfo(float).tiny)
        self.weights /= self.weights.max(1, keepdims=True)
        self.weights /= self.weights.sum(1, keepdims=True)
        self.centre = self.mean(self.before)
        self.offsets = self.before - self.centre[:, None]
        self.variance = self.mean(self.offsets**2)
        self.spread = np.sqrt(self.mean((self.after - self.mean(self.after)[:, None]) ** 2))
        self.rounding = self.epsilon * abs(self.after).max(1)  # the factor itself was rounded
        self.varies = np.sqrt(self.variance) > 1e-12 * abs(self.centre)

    def mean(self, x: Floats) -> Floats:
        return np.einsum("ij,ij->i", self.weights, x)

    def left(self, factor: Floats, offset: Floats) -> Floats:
        """The RMS error of a line in each channel."""
        return np.sqrt(
            self.mean((self.after - factor[:, None] * self.before - offset[:, None]) ** 2)
        )

    def lines(self) -> list[tuple[Floats, Floats]]:
        """The best factor alone, the best offset alone, and the best of both."""
        ones, energy = np.ones(len(self.before)), self.mean(self.before**2)
        factor = np.where(energy > 0, self.mean(self.before * self.after) / energy, 1)
        slope = np.where(self.varies, self.mean(self.offsets * self.after) / self.variance, 1)
        return [
            (factor, 0 * ones),
            (ones, self.mean(self.after - self.before)),
            (slope, self.mean(self.after) - slope * self.centre),
        ]

    def follow(self, left: Floats, share: float, worst: float = 1) -> bool:
        """Whether lines leave under `share` of the spread, and flatten no channel.

        Up to half of the channels may leave more, up to `worst` times as much.
        """
        is_flattened = self.varies & (self.spread <= self.rounding)
        is_near = left <= share * self.spread + self.rounding
        is_within_reach = left <= worst * share * self.spread + self.rounding
        return bool(is_near.mean() >= 0.5 and is_within_reach.all() and not is_flattened.any())


class Fit:
    """A line for each channel, before its numbers are rounded."""

    def __init__(
        self, points: _Points, factor: Floats, offset: Floats, axis: int | None, rank: int
    ) -> None:
        self.points, self.factor, self.offset = points, factor, offset
        self.axis, self.rank = axis, rank
        self.left = points.left(factor, offset)
        self.error = float(rms(self.left / factor))  # in the units of expected

    def exact_scalings(self) -> list[Scaling]:
        """To try where the values may agree within the tolerance."""
        if not self.points.follow(self.left, MOST_LEFT_IF_EXACT):
            return []
        return self._distinct([self._roundest(1.1), self._roundest(self._chance)])

    def noisy_scalings(self) -> list[tuple[Scaling, float]]:
        """To try under rounding, each with how far off it may be as a share of the values.

        Clipping pulls a fit a little way off, so a round number near it may be the true one.
        """
        size = rms(np.sqrt(self.points.mean(self.points.before**2)))
        leeway = float(self.error / size) * (self._chance + 0.1)
        near, rounder = self._roundest(self._chance / 2), self._roundest(0.3)
        return [(s, 0.0) for s in self._distinct([rounder, near])] + [(near, leeway)]

    @property
    def _chance(self) -> float:
        """How far sampling alone moves a line, in units of the error that it leaves."""
        return 4 / self.points.count**0.5

    @staticmethod
    def _distinct(scalings: list[Scaling]) -> list[Scaling]:
        return list({repr(s.operations): s for s in scalings if s.operations}.values())

    def _roundest(self, room: float) -> Scaling:
        """With the fewest digits that move the line by no more than `room` times its error."""
        points, allowed = self.points, room * self.left + self.points.rounding
        for digits in range(1, 18):
            times, over = _rounded(self.factor, digits), _rounded(1 / self.factor, digits)
            shift, first = (
                _rounded(self.offset, digits),
                _rounded(self.offset / self.factor, digits),
            )
            ways = [
                (times, shift, [Operation("*", times), Operation("+", shift)]),
                (1 / over, shift, [Operation("/", over), Operation("+", shift)]),
                (1 / over, first / over, [Operation("+", first), Operation("/", over)]),
            ]
            if (abs(times) < 1).all():  # "divided by 8" reads better than "multiplied by 0.125"
                ways[:2] = ways[1], ways[0]
            for factor, offset, operations in ways:
                tilt = factor - self.factor
                lift = tilt * points.centre + offset - self.offset
                if (np.sqrt(tilt**2 * points.variance + lift**2) <= allowed).all():
                    return self._scaling(operations)
        return self._scaling([Operation("*", self.factor), Operation("+", self.offset)])

    def _scaling(self, operations: list[Operation]) -> Scaling:
        """Without what does nothing, and with one number where all channels have the same."""
        kept = [
            Operation(sign, by[:1] if np.ptp(by) == 0 else by)
            for sign, by in operations
            if (by != (0 if sign == "+" else 1)).any()
        ]
        has_channels = any(len(by) > 1 for _, by in kept)
        return Scaling(tuple(kept), self.axis if has_channels else None, self.rank)


def _rounded(x: Floats, digits: int) -> Floats:
    return np.array([float(f"{number:.{digits}g}") for number in x])


def fits(expected: NDArray[Any], got: NDArray[Any]) -> Iterator[Fit]:
    """The lines that are worth checking, those with the fewest numbers first."""
    expected, got, rank = numbers(expected), numbers(got), got.ndim
    yield from _better_lines(_Points(*_telling_pairs(expected.ravel(), got.ravel())), None, rank)
    for axis in sorted(range(rank), key=lambda k: got.shape[k]):
        channels = got.shape[axis]
        if channels == 1 or got.size < VALUES_FOR_EACH_NUMBER * channels:
            continue
        # A few channels rule most axes out.
        few = np.unique(np.linspace(0, channels - 1, 8, dtype=int))
        probe = _Points(*(sampled_slices(x, axis, 256, few) for x in (expected, got)))
        if probe.follow(probe.left(*probe.lines()[-1]), 1.5 * MOST_LEFT, COARSEST_CHANNEL):
            count = min(SAMPLED, max(128, SAMPLED_IN_ALL // channels))
            points = _Points(*(sampled_slices(x, axis, count) for x in (expected, got)))
            yield from _better_lines(points, axis, rank)


def _telling_pairs(before: NDArray[Any], after: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """A sample, as one row, that is not all zeros even if the tensor nearly is."""
    if len(before) <= SAMPLED:
        return before[None], after[None]
    rng = np.random.default_rng(0)
    places = rng.integers(len(before), size=SAMPLED)
    if np.count_nonzero(before[places]) < SAMPLED // 2 and before.any():
        places[1:] = rng.choice(np.flatnonzero(before), SAMPLED - 1)
        places[0] = abs(before).argmin()
    return before[None, places], after[None, places]


def _better_lines(points: _Points, axis: int | None, rank: int) -> Iterator[Fit]:
    """Those that leave clearly less error than every simpler account does."""
    if points.count < 3 or not points.varies.any():
        return
    ones = np.ones(len(points.before))
    least = float(rms(points.left(ones, 0 * ones)))
    distinct = np.inf
    if axis is not None:
        whole = _Points(points.before.reshape(1, -1), points.after.reshape(1, -1))
        factor, offset = whole.lines()[-1]
        least = min(least, Fit(points, factor * ones, offset * ones, None, rank).error)
        some = np.sort(points.before[:: len(ones) // 64 + 1], 1)
        distinct = 1 + np.count_nonzero(np.diff(some), axis=1).mean()
    for (factor, offset), size in zip(points.lines(), (1, 1, 2), strict=True):
        if points.count < size + 2 or distinct < VALUES_FOR_EACH_NUMBER * size:
            continue
        fit = Fit(points, factor, offset, axis, rank)
        if points.follow(fit.left, MOST_LEFT, COARSEST_CHANNEL) and LEAST_GAIN * fit.error < least:
            least = fit.error
            yield fit
