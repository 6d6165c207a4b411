"""Pairs two lists of outputs by value. A sample rules most pairs out; few are measured in full."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining import closeness
from tensorglass.explaining.closeness import Closeness, element_errors, gaps_and_sizes, numbers
from tensorglass.nesting import parts
from toolkit.formats import FLOAT64, STRING, Format
from toolkit.ops.arrays import as_array, plain
from toolkit.ops.cast import cast

DECISIVE = 4  # a match must be this many times closer than any rival
SAMPLED = 32  # elements of each output that are compared with every other's


@dataclass
class Values:
    """One output as one array. A sequence or a map is joined, and has its form in `nesting`."""

    array: NDArray[Any]
    nesting: Hashable = None

    @classmethod
    def of(cls, output: object, who: str) -> "Values":
        within = parts(output)
        if within is None:
            array = plain(as_array("match_outputs", output, who))
            return cls(cast(array, STRING) if array.dtype.kind in "USTO" else array)
        if isinstance(output, Mapping):
            within.sort(key=lambda part: part[0])
        items = [(key, cls.of(value, who)) for key, _, value in within]
        joined = np.concatenate([x.array.reshape(-1) for _, x in items] or [np.empty(0)])
        return cls(joined, tuple((key, x.nesting, x.array.shape) for key, x in items))

    @cached_property
    def format(self) -> Format:
        return closeness.number_format(self.array)

    @cached_property
    def held_in(self) -> Format | None:
        return closeness.half_type(self.array)

    @cached_property
    def typical(self) -> float:
        """With any masks counted, so that an error measured by it is never too large."""
        return 0.0 if self.format is STRING else closeness.typical_size(numbers(self.array))

    @cached_property
    def landmarks(self) -> list[int]:
        """Where the extremes are: that tells outputs apart which are zero nearly everywhere."""
        if self.format is STRING or not self.array.size:
            return []
        values = numbers(self.array)
        return [int(values.argmax()), int(values.argmin())]

    @cached_property
    def sample(self) -> NDArray[Any]:
        size = self.array.size
        return self.at(np.linspace(0, size - 1, min(SAMPLED, size), dtype=np.intp))

    def at(self, places: Any) -> NDArray[Any]:
        if self.format is STRING:
            return np.zeros(len(places))
        return numbers(self.array.reshape(-1)[places])

    def is_reshape_of(self, other: "Values") -> bool:
        """Whether a flat buffer, or an axis of length 1, is all that is between their shapes."""
        shapes = [[n for n in x.array.shape if n != 1] for x in (self, other)]
        return shapes[0] == shapes[1] or min(map(len, shapes)) <= 1


class Pairing:
    """`order[i]` is the partner of `ours[i]`, or None."""

    def __init__(
        self,
        ours: list[Values],
        theirs: list[Values],
        tolerance: float | None,
        precision: Format | None,
    ) -> None:
        self.ours, self.theirs, self.tolerance, self.precision = ours, theirs, tolerance, precision
        self.order: list[int | None] = [None] * len(ours)
        self.measured: dict[tuple[int, int], Closeness] = {}
        self.at_least = np.full((len(ours), len(theirs)), np.nan)  # NaN where shapes forbid it
        self.open = np.full(self.at_least.shape, np.inf)  # infinite where ruled out
        self._pair(lambda x: x.array.shape)
        self._pair(lambda x: x.array.size)

    def _pair(self, key: Callable[[Values], Hashable]) -> None:
        groups: dict[Hashable, dict[Format, list[int]]] = defaultdict(lambda: defaultdict(list))
        for j in self.free():
            b = self.theirs[j]
            groups[key(b), b.nesting, b.format is STRING][b.format].append(j)
        for i, a in enumerate(self.ours):
            if self.order[i] is None and not self.has_options(i):
                for group in groups[key(a), a.nesting, a.format is STRING].values():
                    self._screen(i, group)
        # A pair that was just taken may have been another's only rival, so go round again.
        settled = [True]
        while any(settled):
            settled = [self._settle(i) for i in range(len(self.ours))]

    def _screen(self, i: int, group: list[int]) -> None:
        """Bound output `i`'s error against each of `group` from a sample, and rule out the far."""
        a = self.ours[i]
        floats = [fmt for fmt in (a.format, self.theirs[group[0]].format) if fmt.is_float]

        def least_error(ours: NDArray[Any], theirs: NDArray[Any]) -> Any:
            gaps, sizes = gaps_and_sizes(
                np.broadcast_to(ours, theirs.shape), theirs, floats or [FLOAT64]
            )
            return element_errors(gaps, sizes, a.typical).max(-1, initial=0)

        errors = least_error(a.sample, np.array([self.theirs[j].sample for j in group]))
        self.at_least[i, group] = errors
        formats = [*floats, closeness.HALVES[0]]  # the coarsest type that a wide array may hide
        widest = self.tolerance or closeness.FAR * closeness.default_tolerance(*formats)
        for k in np.flatnonzero(errors <= widest):
            b = self.theirs[j := group[k]]
            if a.is_reshape_of(b):
                places = a.landmarks + b.landmarks
                error = max(errors[k], least_error(a.at(places), b.at(places)))
                self.open[i, j] = error if error <= widest else np.inf

    def through(self, i: int, j: int) -> Format | None:
        """A half type that one side's values all fit, though its dtype is wider."""
        a, b = self.ours[i], self.theirs[j]
        if a.held_in is b.held_in or min(a.format.bits, b.format.bits) < 32:
            return None
        return b.held_in or a.held_in

    def measure(self, i: int, j: int) -> Closeness:
        if (i, j) not in self.measured:
            a, b = self.ours[i].array, self.theirs[j].array
            precision = self.precision or self.through(i, j)
            found = closeness.measure(a, b.reshape(a.shape), self.tolerance, precision)
            self.measured[i, j] = found
        return self.measured[i, j]

    def distance(self, i: int, j: int) -> float:
        """Infinite unless the two agree, and both are free."""
        if self.open[i, j] < np.inf:
            found = self.measure(i, j)
            self.open[i, j] = found.error if found.agrees else np.inf
        return self.open[i, j]

    def take(self, i: int, j: int) -> None:
        self.order[i] = j
        self.open[i, :] = self.open[:, j] = np.inf

    def free(self) -> list[int]:
        return sorted({*range(len(self.theirs))} - {*self.order})

    def has_options(self, i: int) -> bool:
        return bool(np.isfinite(self.open[i]).any())

    def _settle(self, i: int) -> bool:
        """Give output `i` its match, if one is decisively closer than every rival."""
        while self.has_options(i):
            j = int(self.open[i].argmin())
            bar = DECISIVE * self.distance(i, j)
            if bar == np.inf:
                continue
            rivals = [(i, k) for k in np.flatnonzero(self.open[i] <= bar).tolist() if k != j]
            rivals += [(k, j) for k in np.flatnonzero(self.open[:, j] <= bar).tolist() if k != i]
            rival = next((pair for pair in rivals if self.distance(*pair) <= bar), None)
            if rival is None:
                self.take(i, j)
                return True
            if rival[0] != i or DECISIVE * self.open[rival] >= self.open[i, j]:
                break
        return False

    def nearest(self, i: int) -> int | None:
        """Its match, or else the nearest free output that it can be compared with."""
        if self.order[i] is not None:
            return self.order[i]
        free = np.array(self.free(), int)
        ranked = free[self.at_least[i, free].argsort(kind="stable")].tolist()
        fitting = (j for j in ranked if self.ours[i].is_reshape_of(self.theirs[j]))
        return next((j for j in fitting if not np.isnan(self.at_least[i, j])), None)
