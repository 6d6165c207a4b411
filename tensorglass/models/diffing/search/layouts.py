"""The same values in another order, such as heads first, or rotary pairs side by side."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.explanation import explain
from tensorglass.explaining.orders import places
from tensorglass.models.diffing.search.precision import distance
from toolkit.ops.arrays import Shape

LARGEST = 1 << 22  # elements. Searching a larger tensor for a move takes seconds
IN_PLACE = 0.5  # a relative RMS error. Under it, the elements have not moved
MOST_FAILURES = 3  # searches that find nothing, after which only the known layouts are tried
MOST_AXES = 5  # of a tensor whose axes are tried in every order


@dataclass(frozen=True, eq=False)
class Layout:
    """The candidate's element k is the reference's element `sources[k]`."""

    sources: NDArray[np.intp]
    what: str  # a clause, as `explain` words it

    def apply(self, reference: NDArray[Any]) -> NDArray[Any]:
        return reference.reshape(-1)[self.sources]


class Layouts:
    """Those found so far. Layers repeat, so each is searched for only once."""

    def __init__(self) -> None:
        self.known: dict[int, list[Layout]] = defaultdict(list)  # by size
        self._failures = 0

    def between(
        self, expected: NDArray[Any], got: NDArray[Any], allowed: float, may_search: bool
    ) -> Layout | None:
        """A move that brings `expected` to within `allowed` of `got`."""
        for layout in self.known[got.size]:
            if distance(got, layout.apply(expected)) <= allowed:
                return layout
        if not may_search or got.size > LARGEST or self._failures >= MOST_FAILURES:
            return None
        if distance(got, expected) < IN_PLACE:
            return None
        # Sorting hides rounding, so the two bags of values must be nearer than `allowed`.
        if distance(_sorted(got), _sorted(expected)) > allowed / 2:
            return None
        found = explain(expected, got)
        if found.kind == "moved" and found.order:
            sources = np.argsort(places(found.order, np.arange(got.size)))
            layout = Layout(sources, found.what)
            if distance(got, layout.apply(expected)) <= allowed:
                self.known[got.size].append(layout)
                return layout
        self._failures += 1
        return None

    def guesses(self, theirs: Shape, ours: Shape) -> Iterator[Layout]:
        """How a wrong tensor may have been meant to lie, going by its shape alone."""
        size = int(np.prod(ours))
        yield from self.known[size]
        theirs, ours = (tuple(n for n in shape if n != 1) for shape in (theirs, ours))
        if theirs == ours or sorted(theirs) != sorted(ours) or len(ours) > MOST_AXES:
            return
        orders = permutations(range(len(ours)))
        fitting = (axes for axes in orders if tuple(theirs[k] for k in axes) == ours)
        for axes in islice(fitting, 2):
            sources = np.arange(size).reshape(theirs).transpose(axes).reshape(-1)
            yield Layout(sources, "the axes are in another order")


def _sorted(x: NDArray[Any]) -> NDArray[Any]:
    return np.sort(x.astype(np.float32), axis=None)
