"""The result of matching two sets of outputs: the order, what is wrong, and the mend."""

from dataclasses import dataclass
from typing import Any

from toolkit.errors import brief, counted, refusal
from toolkit.models.outputs import Outputs, as_outputs
from toolkit.tables import Document, Report, Table


@dataclass(frozen=True, repr=False)
class Match(Report):
    """`order[i]` is where the reference's output `i` is in the candidate, or None.

    `ambiguous` and `unmatched` hold the reference positions that are None, and why. `errors[i]`
    is the distance to the match, or else to the nearest free output of that shape, if any.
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
        in_place = self.order == tuple(range(len(self.candidate_keys)))
        return in_place and not self.mislabelled and not self.overflowed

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
        labels = self.reference_names or (names and [outputs.names[j or 0] for j in self.order])
        return Outputs([outputs[j] for j in self.order], labels)

    def status(self, i: int) -> str:
        j = self.order[i]
        if j is None:
            return "ambiguous" if i in self.ambiguous else "unmatched"
        if self.candidate_names and self.candidate_names[j] in self.mislabelled:
            return "mislabelled"
        return "overflowed" if i in self.overflowed else "in place" if i == j else "moved"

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
                "values. Compare the shapes and errors, and check that the feeds were the same."
            )
        if self.overflowed:
            findings.append(f"In {named(self.overflowed)}, some values overflow the narrower type.")
        if (spare := len(self.candidate_keys) - len(self.order)) > 0:
            findings.append(f"The candidate has {counted(spare, 'more output')}.")
        order = "the same order" if self.agrees else "another order"
        return " ".join(findings) or f"The same outputs, in {order}."

    def table(self) -> Table:
        def label(names: tuple[str, ...] | None, k: int | None) -> str:
            return "" if k is None else f"{k} {names[k]}" if names else str(k)

        def shape(i: int) -> str:
            ours, theirs = self.shapes[0][i], self.shapes[1]
            is_lacking = ours not in theirs and i < len(theirs)
            return f"{ours}; the candidate's is {theirs[i]}" if is_lacking else ours

        rows = [
            (
                label(self.reference_names, i),
                label(self.candidate_names, j),
                shape(i),
                "" if self.errors[i] is None else f"{self.errors[i]:.2g}",
                self.status(i),
            )
            for i, j in enumerate(self.order)
        ]
        return Table(("reference", "candidate", "shape", "relative error", "status"), rows)

    def document(self) -> Document:
        return [self.verdict, self.table(), *([self.code] if self.code and not self.agrees else [])]
