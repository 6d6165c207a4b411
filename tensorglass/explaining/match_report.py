"""The result of matching two sets of outputs: the order, what is wrong, and the fix."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensorglass.explaining.closeness import Closeness
from tensorglass.explaining.report import Explanation
from tensorglass.explaining.thumbnails import Thumbnail
from tensorglass.nesting import flattened, names_of, top_level
from toolkit.errors import brief, counted, refusal
from toolkit.formats import Format
from toolkit.inference.outputs import Outputs, as_outputs
from toolkit.tables import Document, Report, Table


class Suspect(NamedTuple):
    """The candidate's output that an unmatched one most likely became, and how."""

    position: int
    explanation: Explanation


@dataclass(frozen=True, repr=False)
class Match(Report):
    """`order[i]` is where the reference's output `i` is in the candidate, or None.

    `ambiguous` and `unmatched` hold the reference positions that are None, and why. `closeness[i]`
    and `errors[i]` are of the match, or else of the nearest free output of that shape, if any.
    `overflowed` holds those that match except where one side's type ran out of range.
    """

    order: tuple[int | None, ...]
    ambiguous: tuple[int, ...]
    overflowed: tuple[int, ...]
    errors: tuple[float | None, ...]
    shapes: tuple[tuple[str, ...], tuple[str, ...]]  # the reference's and the candidate's
    reference_names: tuple[str, ...] | None
    candidate_names: tuple[str, ...] | None
    candidate_keys: tuple[Any, ...]  # what indexes the candidate: positions, or a dict's keys
    closeness: tuple[Closeness | None, ...]
    reshaped: Mapping[int, tuple[int, ...]]  # the shape to give each that came as a flat buffer
    through: Mapping[int, Format]  # the half type of each that is held in a wider one
    suspects: Mapping[int, Suspect]
    picks: tuple[str, ...]  # the code that reaches each of the candidate's outputs
    own_names: Mapping[str, str]  # the last word of each path, where that is enough
    is_flattened: bool
    thumbnails: tuple[tuple[Thumbnail, ...], ...] = field(compare=False)  # as `shapes`
    _last_resort: ClassVar[tuple[str, ...]] = (
        "Compare the shapes and errors, and check that the feeds were the same.",
    )

    @property
    def unmatched(self) -> tuple[int, ...]:
        return tuple(i for i, j in enumerate(self.order) if j is None and i not in self.ambiguous)

    @cached_property
    def labels(self) -> tuple[list[str], list[str]]:
        """The reference's names and the candidate's, with each path as short as it can be."""
        ours, theirs = (
            [self.own_names.get(name, name) for name in names or ()]
            for names in (self.reference_names, self.candidate_names)
        )
        return ours, theirs

    @cached_property
    def namesakes(self) -> dict[int, int]:
        """The position of the candidate's output that has the same name, for those with one."""
        places = {name: j for j, name in enumerate(self.labels[1])}
        return {i: places[name] for i, name in enumerate(self.labels[0]) if name in places}

    @cached_property
    def mislabelled(self) -> tuple[str, ...]:
        """The candidate's names that sit on the wrong values."""
        (ours, theirs), names = self.labels, self.candidate_names
        if not ours or not names:
            return ()
        shared = {*ours} & {*theirs}
        pairs = [(ours[i], theirs[j], j) for i, j in enumerate(self.order) if j is not None]
        return tuple(names[j] for want, got, j in pairs if got != want and {got, want} & shared)

    @property
    def agrees(self) -> bool:
        """Whether the candidate can stand in for the reference as it is."""
        in_place = self.order == tuple(range(len(self.candidate_keys)))
        return in_place and not (self.mislabelled or self.overflowed or self.reshaped)

    @property
    def code(self) -> str | None:
        """The line that reorders `candidate`, if every output was found."""
        if None in self.order:
            return None
        picks = [self.picks[j] for j in self.order if j is not None]
        for i, shape in self.reshaped.items():
            picks[i] += f".reshape({shape})"
        if self.reference_names is None:
            return f"fixed = ({', '.join(picks)}{',' if len(picks) == 1 else ''})"
        pairs = zip(self.reference_names, picks, strict=True)
        return "fixed = {" + ", ".join(f"{name!r}: {pick}" for name, pick in pairs) + "}"

    def apply(self, candidate: Any) -> Outputs:
        """`candidate`, from this run or a later one, in the reference's order and names."""
        if self.is_flattened:
            leaves = flattened(top_level(candidate, "candidate"))
            candidate = [leaf.value for leaf in leaves]
            if self.candidate_names:
                candidate = Outputs(candidate, names_of(leaves))
        outputs, names = as_outputs(candidate, "candidate")
        if None in self.order:
            raise refusal("apply", "the order is not known.", self.verdict)
        if len(outputs) != len(self.candidate_keys):
            raise refusal(
                "apply",
                f"the match was made with {counted(len(self.candidate_keys), 'output')}, not "
                f"{len(outputs)}.",
                "Pass outputs from the same source.",
            )
        if names and self.candidate_names and set(names) == set(self.candidate_names):
            outputs = Outputs({name: outputs[name] for name in self.candidate_names})
        values = [outputs[j] for j in self.order]
        for i, shape in self.reshaped.items():
            values[i] = _reshaped(values[i], shape)
        labels = self.reference_names
        if not labels and names:
            labels = tuple(outputs.names[j] for j in self.order if j is not None)
        return Outputs(values, labels)

    def status(self, i: int) -> str:
        j = self.order[i]
        if j is None:
            return "ambiguous" if i in self.ambiguous else "unmatched"
        if self.candidate_names and self.candidate_names[j] in self.mislabelled:
            return "mislabelled"
        if i in self.overflowed:
            return "overflowed"
        return "reshaped" if i in self.reshaped else "in place" if i == j else "moved"

    def _name(self, i: int) -> str:
        return brief(self.reference_names[i] if self.reference_names else i)

    def _named(self, positions: Collection[int]) -> str:
        return brief([self.reference_names[i] if self.reference_names else i for i in positions])

    @property
    def verdict(self) -> str:
        findings = self._problems()
        if not findings:
            order = "the same" if self.order == tuple(range(len(self.order))) else "another"
            findings.append(f"The same outputs, in {order} order.")
        if self.reshaped:
            findings.append(f"Outputs {self._named(self.reshaped)} need a reshape.")
        for fmt in dict.fromkeys(self.through.values()):
            which = self._named([i for i in self.through if self.through[i] is fmt])
            findings.append(f"On one side, {which} went through {fmt.name}.")
        ours, theirs = self.labels
        if (ours or theirs) and not {*ours} & {*theirs}:
            findings.append("Names were not checked: the two have none in common.")
        return " ".join(findings)

    def _problems(self) -> list[str]:
        findings = []
        if self.mislabelled:
            findings.append(f"Mislabelled, on the wrong values: {brief(list(self.mislabelled))}.")
        if self.ambiguous:
            findings.append(
                f"Outputs {self._named(self.ambiguous)} are ambiguous: several fit equally well. "
                "Use feeds that tell them apart."
            )
        if self.unmatched:
            findings += self._why_unmatched()
        if self.overflowed:
            findings.append(
                f"In {self._named(self.overflowed)}, some values overflow the narrower type."
            )
        if (spare := len(self.candidate_keys) - len(self.order)) > 0:
            findings.append(f"The candidate has {counted(spare, 'more output')}.")
        return findings

    def _why_unmatched(self) -> list[str]:
        """Sentences on the outputs that have no match, with `explain`'s account of any suspect."""
        names = self._named(self.unmatched)
        found = [f"Outputs {names} are unmatched: nothing has their shape and values."]
        measured = {i: near for i in self.unmatched if (near := self.closeness[i])}
        for i, near in measured.items():
            if near.column:
                axis, index = near.column
                found.append(f"Output {self._name(i)} differs in column {index} of axis {axis}.")
        told = [(i, s) for i, s in self.suspects.items() if s.explanation.kind]
        for i, (j, explanation) in told or list(self.suspects.items())[:1]:
            code = explanation.fix_for(self.picks[j])
            ours = self._name(i)
            found.append(f"In {self.picks[j]}, against the reference's {ours}, {explanation.what}.")
            found += [f"To fix it: {code}."] if code else []
        if not told and all(near.share > 0.5 for near in measured.values()):
            found += self._last_resort
        return found

    def table(self) -> Table:
        """A row for each of the reference's outputs."""

        def label(names: tuple[str, ...] | None, k: int | None) -> str:
            return "" if k is None else f"{k} {names[k]}" if names else str(k)

        def shape(i: int, j: int | None) -> str:
            ours, theirs = self.shapes[0][i], self.shapes[1]
            if j is None and ours not in theirs and i < len(theirs):
                j = i
            is_alike = j is None or theirs[j] == ours
            return ours if is_alike else f"{ours}; the candidate's is {theirs[j or 0]}"

        def figures(near: Closeness | None) -> tuple[str, ...]:
            if near is None:
                return ("",) * 4
            worst = "" if near.worst is None else str(near.worst)
            return f"{near.rms:.2g}", f"{near.share * 100:.3g}%", f"{near.error:.2g}", worst

        rows = [
            (label(self.reference_names, i), label(self.candidate_names, j), self.status(i),
             shape(i, j), *figures(self.closeness[i]))
            for i, j in enumerate(self.order)
        ]  # fmt: skip
        errors = "RMS error", "over tolerance", "worst", "at"
        return Table(("reference", "candidate", "status", "shape", *errors), rows)

    def document(self) -> Document:
        return [self.verdict, self.table(), *([self.code] if self.code and not self.agrees else [])]


def _reshaped(value: Any, shape: tuple[int, ...]) -> Any:
    """A later run may have another batch size."""
    value = value if hasattr(value, "reshape") else np.array(value)
    size, sample = prod(value.shape), prod(shape[1:])
    if size != prod(shape) and not (shape and sample and size % sample == 0):
        raise refusal(
            "apply",
            f"an output of {counted(size, 'element')} cannot take the shape {shape}.",
            "Match these outputs afresh.",
        )
    return value.reshape(shape if size == prod(shape) else (-1, *shape[1:]))
