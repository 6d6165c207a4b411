"""Finds which output is which from shapes and values, whatever the names say."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, brief, counted
from toolkit.inference.closeness import Values, default_tolerance, distance
from toolkit.inference.outputs import Outputs
from toolkit.tables import Document, Report, Table

DECISIVE = 4  # a match must be this many times closer than any rival
SAMPLED = 256


@dataclass(frozen=True, repr=False)
class Match(Report):
    """`order[i]` is where the reference's output `i` is in the candidate, or None.

    `ambiguous` and `unmatched` hold the reference positions that are None, and why. `errors[i]`
    is the distance to the match, or else to the nearest free output of that shape, if any.
    """

    order: tuple[int | None, ...]
    ambiguous: tuple[int, ...]
    errors: tuple[float | None, ...]
    reference_names: tuple[str, ...] | None
    candidate_names: tuple[str, ...] | None
    candidate_keys: tuple[Any, ...]  # what indexes the candidate: positions, or a dict's keys

    @property
    def unmatched(self) -> tuple[int, ...]:
        return tuple(i for i, j in enumerate(self.order) if j is None and i not in self.ambiguous)

    @property
    def mislabelled(self) -> tuple[str, ...]:
        """The candidate's names that sit on the wrong values."""
        ours, theirs = self.reference_names, self.candidate_names
        if not ours or not theirs:
            return ()
        pairs = [(ours[i], theirs[j]) for i, j in enumerate(self.order) if j is not None]
        return tuple(got for want, got in pairs if got != want and (got in ours or want in theirs))

    @property
    def agrees(self) -> bool:
        """Whether the candidate can stand in for the reference as it is."""
        return self.order == tuple(range(len(self.candidate_keys))) and not self.mislabelled

    @property
    def code(self) -> str | None:
        """The line that reorders `candidate`, if every output was found."""
        if None in self.order:
            return None
        picks = [f"candidate[{self.candidate_keys[j]!r}]" for j in self.order if j is not None]
        if self.reference_names is None:
            return f"fixed = ({', '.join(picks)}{',' * (len(picks) == 1)})"
        pairs = zip(self.reference_names, picks, strict=True)
        return "fixed = {" + ", ".join(f"{name!r}: {pick}" for name, pick in pairs) + "}"

    def apply(self, candidate: Any) -> Outputs:
        """`candidate`, from this run or a later one, in the reference's order and names."""
        outputs, names = as_outputs(candidate, "candidate")
        if None in self.order:
            raise ToolkitError(f"apply: the order is not known. {self.verdict}")
        if len(outputs) != len(self.candidate_keys):
            raise ToolkitError(
                f"apply: the match was made with {counted(len(self.candidate_keys), 'output')}, "
                f"not {len(outputs)}. Pass outputs from the same source."
            )
        if names and self.candidate_names and set(names) == set(self.candidate_names):
            outputs = Outputs({name: outputs[name] for name in self.candidate_names})
        labels = self.reference_names or (names and [outputs.names[j or 0] for j in self.order])
        return Outputs([outputs[j] for j in self.order], labels)

    def status(self, i: int) -> str:
        j = self.order[i]
        if j is None:
            return "ambiguous" if i in self.ambiguous else "unmatched"
        if self.candidate_names and self.candidate_names[j] in self.mislabelled:
            return "mislabelled"
        return "in place" if i == j else "moved"

    @property
    def verdict(self) -> str:
        def named(positions: tuple[int, ...]) -> str:
            return brief(
                [self.reference_names[i] if self.reference_names else i for i in positions]
            )

        findings = []
        if self.mislabelled:
            findings.append(f"Mislabelled, on the wrong values: {brief(list(self.mislabelled))}.")
        if self.ambiguous:
            findings.append(
                f"Outputs {named(self.ambiguous)} are ambiguous: several fit equally well. "
                "Use feeds that tell them apart."
            )
        if self.unmatched:
            findings.append(
                f"Outputs {named(self.unmatched)} are unmatched: nothing has their shape and "
                "values. Check the feeds, or raise the tolerance."
            )
        if (spare := len(self.candidate_keys) - len(self.order)) > 0:
            findings.append(f"The candidate has {counted(spare, 'more output')}.")
        order = "the same order" if self.agrees else "another order"
        return " ".join(findings) or f"The same outputs, in {order}."

    def table(self) -> Table:
        def label(names: tuple[str, ...] | None, k: int | None) -> str:
            return "" if k is None else f"{k} {names[k]}" if names else str(k)

        rows = [
            (
                label(self.reference_names, i),
                label(self.candidate_names, j),
                "" if self.errors[i] is None else f"{self.errors[i]:.2g}",
                self.status(i),
            )
            for i, j in enumerate(self.order)
        ]
        return Table(("reference", "candidate", "relative error", "status"), rows)

    def document(self) -> Document:
        return [self.verdict, self.table(), *([self.code] if self.code and not self.agrees else [])]


def match_outputs(reference: Any, candidate: Any, *, tolerance: float | None = None) -> Match:
    """Find each of `reference`'s outputs in `candidate`: the same inference from two sources.

    Each is an Outputs, a dict, a tuple or a list. `tolerance` bounds |a - b| / (|a| + a's typical
    size); by default it suits the coarser dtype of each pair.

    >>> match = match_outputs({"x": [1.0], "y": [2.0]}, {"x": [2.0], "y": [1.0]})
    >>> match.order, match.mislabelled
    ((1, 0), ('y', 'x'))
    >>> print(match.code)
    fixed = {'x': candidate['y'], 'y': candidate['x']}
    """
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise ToolkitError(f"match_outputs: tolerance is {brief(tolerance)}. Give 0 or more.")
    ours, our_names = as_outputs(reference, "reference")
    theirs, their_names = as_outputs(candidate, "candidate")
    search = _Search(ours, theirs, tolerance)
    order: list[int | None] = [None] * len(ours)
    while sum(search.settle(i, order) for i in range(len(ours))):
        pass  # a pair that was just taken may have been another's only rival
    return Match(
        order=tuple(order),
        ambiguous=tuple(i for i, j in enumerate(order) if j is None and search.has_options(i)),
        errors=tuple(search.error(i, order) for i in range(len(ours))),
        reference_names=our_names,
        candidate_names=their_names,
        candidate_keys=tuple(candidate if isinstance(candidate, Mapping) else range(len(theirs))),
    )


def as_outputs(outputs: Any, who: str) -> tuple[Outputs, tuple[str, ...] | None]:
    """Any container of outputs as Outputs, and its names if it has real ones."""
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if not isinstance(outputs, Mapping | list | tuple) and not hasattr(outputs, "shape"):
        raise ToolkitError(f"The {who} is {brief(outputs)}. Pass a tuple, list or dict of arrays.")
    found = Outputs([outputs] if hasattr(outputs, "shape") else outputs)
    return found, found.names if isinstance(outputs, Mapping | Outputs) else None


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
        limit = self.tolerance
        if limit is None:
            limit = default_tolerance(self.ours[i].format, self.theirs[j].format)
        self.open[i, j] = error if error <= limit else np.inf

    def _measure(self, i: int, j: int) -> float:
        if (i, j) not in self.measured:
            self.measured[i, j] = distance(self.ours[i], self.theirs[j])
            self._note(i, j, self.measured[i, j])
        return self.open[i, j]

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
                order[i] = j
                self.open[i, :] = self.open[:, j] = np.inf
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
