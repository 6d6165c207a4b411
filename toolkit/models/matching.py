"""Finds which output is which from shapes and values, whatever the names say."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from toolkit.errors import brief, flag, refusal
from toolkit.models.distances import Values, distance
from toolkit.models.match_report import Match
from toolkit.models.outputs import Outputs, as_outputs, describe
from toolkit.moves.closeness import default_tolerance

DECISIVE = 4  # a match must be this many times closer than any rival
SAMPLED = 256


def match_outputs(
    reference: Any, candidate: Any, *, tolerance: float | None = None, trust_names: bool = False
) -> Match:
    """Find each of `reference`'s outputs in `candidate`: the same inference from two sources.

    Each is an Outputs, a dict, a tuple or a list. `tolerance` bounds |a - b| / (|a| + a's typical
    size); by default it suits the coarser dtype of each pair. Integers must be equal. With
    `trust_names`, a name may choose between outputs that hold the same values.

    >>> match = match_outputs({"x": [1.0], "y": [2.0]}, {"x": [2.0], "y": [1.0]})
    >>> match.order, match.mislabelled
    ((1, 0), ('y', 'x'))
    >>> print(match.code)
    fixed = {'x': candidate['y'], 'y': candidate['x']}
    """
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise refusal("match_outputs", f"tolerance is {brief(tolerance)}.", "Give 0 or more.")
    ours, our_names = as_outputs(_flattened(reference), "reference")
    theirs, their_names = as_outputs(candidate, "candidate")
    search = _Search(ours, theirs, tolerance)
    order: list[int | None] = [None] * len(ours)
    while sum(search.settle(i, order) for i in range(len(ours))):
        pass  # a pair that was just taken may have been another's only rival
    if flag("match_outputs", "trust_names", trust_names) and our_names and their_names:
        for i, name in enumerate(our_names):
            if name in their_names and search.fits(i, their_names.index(name)):
                search.take(i, their_names.index(name), order)
    pairs = [(i, search.ours[i], search.theirs[j]) for i, j in enumerate(order) if j is not None]
    return Match(
        order=tuple(order),
        ambiguous=tuple(i for i, j in enumerate(order) if j is None and search.has_options(i)),
        overflowed=tuple(i for i, a, b in pairs if a.overflows(b.format) or b.overflows(a.format)),
        shapes=(tuple(describe(x)[0] for x in ours), tuple(describe(x)[0] for x in theirs)),
        errors=tuple(search.error(i, order) for i in range(len(ours))),
        reference_names=our_names,
        candidate_names=their_names,
        candidate_keys=tuple(candidate if isinstance(candidate, Mapping) else range(len(theirs))),
    )


def _flattened(outputs: Any) -> Any:
    """An export flattens nested tuples, such as an LSTM's `(y, (h, c))`."""
    if type(outputs) is not tuple:
        return outputs
    return tuple(
        x for item in outputs for x in (_flattened(item) if type(item) is tuple else [item])
    )


class _Search:
    """Distances on a sample rule most pairs out. Only those that matter are measured in full."""

    def __init__(self, ours: Outputs, theirs: Outputs, tolerance: float | None) -> None:
        self.ours = [Values.of(x, f"reference {k}") for k, x in enumerate(ours)]
        self.theirs = [Values.of(x, f"candidate {k}") for k, x in enumerate(theirs)]
        self.tolerance = tolerance
        self.measured: dict[tuple[int, int], float] = {}
        self.at_least: dict[tuple[int, int], float] = {}
        self.open = np.full((len(ours), len(theirs)), np.inf)  # infinite where ruled out
        for i, a in enumerate(self.ours):
            spread = np.linspace(
                0, a.flat.size - 1, min(SAMPLED, a.flat.size), dtype=np.intp
            ).tolist()
            for j, b in enumerate(self.theirs):
                if a.layout == b.layout:
                    where = np.array([*spread, *a.landmarks, *b.landmarks], np.intp)
                    self.at_least[i, j] = distance(a, b, where)
                    self._note(i, j, self.at_least[i, j])

    def _note(self, i: int, j: int, error: float) -> None:
        limit = default_tolerance(self.ours[i].format, self.theirs[j].format)
        limit = self.tolerance if limit and self.tolerance is not None else limit
        self.open[i, j] = error if error <= limit else np.inf

    def _measure(self, i: int, j: int) -> float:
        if (i, j) not in self.measured:
            self.measured[i, j] = distance(self.ours[i], self.theirs[j])
            self._note(i, j, self.measured[i, j])
        return self.open[i, j]

    def fits(self, i: int, j: int) -> bool:
        return self.open[i, j] < np.inf and self._measure(i, j) < np.inf

    def take(self, i: int, j: int, order: list[int | None]) -> None:
        order[i] = j
        self.open[i, :] = self.open[:, j] = np.inf

    def has_options(self, i: int) -> bool:
        return bool(np.isfinite(self.open[i]).any())

    def settle(self, i: int, order: list[int | None]) -> bool:
        """Give output `i` its match, if one is decisively closer than every rival."""
        while self.has_options(i):
            j = int(self.open[i].argmin())
            bar = DECISIVE * self._measure(i, j)
            if bar == np.inf:
                continue
            rivals = [(i, k) for k in np.flatnonzero(self.open[i] <= bar).tolist() if k != j]
            rivals += [(k, j) for k in np.flatnonzero(self.open[:, j] <= bar).tolist() if k != i]
            rival = next((pair for pair in rivals if self._measure(*pair) <= bar), None)
            if rival is None:
                self.take(i, j, order)
                return True
            if rival[0] != i or DECISIVE * self.open[rival] >= self.open[i, j]:
                break
        return False

    def error(self, i: int, order: list[int | None]) -> float | None:
        free = [j for j in range(len(self.theirs)) if (i, j) in self.at_least and j not in order]
        j = (
            min(free, key=lambda k: self.at_least[i, k], default=None)
            if order[i] is None
            else order[i]
        )
        if j is None:
            return None
        self._measure(i, j)
        return self.measured[i, j]
