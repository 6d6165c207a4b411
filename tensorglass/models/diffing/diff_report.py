"""What a diff found: the verdict, the drift, and how to fix the outputs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from math import isnan
from pathlib import Path
from typing import Any

from tensorglass.explaining.match_report import Match
from tensorglass.models.diffing.mending import with_outputs, write_new
from tensorglass.models.diffing.search.first import First, Pair
from toolkit.errors import counted, refusal
from toolkit.inference.onnx_files import OnnxFile
from toolkit.tables import Document, Table

NOTICEABLE = 1e-3  # a relative RMS error, well under int8's own rounding


@dataclass(frozen=True, repr=False)
class Diff(Match):
    """A Match, with `first`: the earliest wrong tensor, if there is one.

    `differences` holds each output's largest absolute difference from its match or namesake.
    `partners` is `order`, with the outputs that only drift filled in. `doubt` says what the search
    could not settle: only if it is empty does a `first` of None mean that nothing is wrong.
    """

    differences: tuple[float | None, ...]
    notes: tuple[str, ...]
    pairs: tuple[Pair, ...]
    partners: tuple[int | None, ...]
    candidate: OnnxFile = field(compare=False)
    again: Callable[[object], "Diff"] = field(compare=False)  # with another candidate
    first: First | None = None
    doubt: str = ""
    was_searched: bool = False
    saturation: float = 0.0  # the outputs' relative RMS error from this processor's int8 products
    _last_resort = ()  # the feeds were the same

    @property
    def drift(self) -> dict[str, float]:
        """The relative RMS error of each of the candidate's paired tensors, in graph order."""
        return {pair.tensor: pair.error for pair in self.pairs}

    @property
    def drifted(self) -> tuple[int, ...]:
        """The outputs that are past the tolerance through rounding alone."""
        if self.first or self.doubt:
            return ()
        return tuple(i for i in self.unmatched if self.partners[i] is not None)

    def status(self, i: int) -> str:
        return "drifted" if i in self.drifted else super().status(i)

    @property
    def verdict(self) -> str:
        if self.saturation < NOTICEABLE:
            return self._conclusion()
        effect = f"That moves the outputs by {self.saturation:.2g}"
        if isnan(self.saturation):
            effect = "Whether they do in this model could not be measured"
        return (
            f"{self._conclusion()} Apart from this, ONNX Runtime's int8 products can saturate on "
            f"this processor, which has no VNNI. {effect}. "
            "To avoid it, quantise with reduce_range=True, or with uint8 weights."
        )

    def _conclusion(self) -> str:
        if first := self.first:
            return " ".join([*self._blame_sentences(first), self.doubt]).rstrip()
        if self.doubt:
            return f"{super().verdict} {self.doubt}"
        if self.drifted:
            return " ".join([*self._drift_sentences(), *self._problems()])
        if self.agrees and (worst := max(self._output_errors(), default=0)):
            return f"{super().verdict} The drift is {worst:.2g} (relative RMS)."
        return super().verdict

    def _blame_sentences(self, first: First) -> list[str]:
        """The first wrong tensor, how it is wrong, what to change, and whether that is all."""
        there = ""
        if first.is_module and first.reference:
            there = f", in the submodule {first.reference!r}"
        elif not first.is_module and first.reference != first.tensor:
            there = f", which should be the reference's {first.reference!r}"
        found = [f"{first}.", f"The first wrong tensor is {first.tensor!r}{there}."]
        if first.cause and first.explanation.kind and first.cause not in first.explanation.what:
            found.append(str(first.explanation))
        if len(first.suspects) > 1:
            found.append(
                f"The mistake is in one of {counted(len(first.suspects), 'node')}, from "
                f"{first.suspects[0]!r} on: the reference has nothing to compare between them."
            )
        found.append(first.change)
        if first.is_only:
            return [*found, "With that tensor put right, the outputs fit."]
        return [*found, "There is another mistake after it: mend this one and compare again."]

    def _output_errors(self) -> list[float]:
        return [pair.error for pair in self.pairs if pair.tensor in (self.candidate_names or ())]

    def _drift_sentences(self) -> list[str]:
        source = max(self.pairs, key=lambda pair: pair.own_error)
        past = ", which is past the tolerance" if self.saturation < NOTICEABLE else ""
        found = [
            f"No tensor is wrong by more than its precision explains, but the outputs drift by up "
            f"to {max(self._output_errors()):.2g} (relative RMS){past}.",
            f"The node that adds most is {source.node!r}, with {source.own_error:.2g}. A mistake "
            "that is smaller than the rounding beside it would not be seen.",
        ]
        if self.partners != tuple(range(len(self.partners))) and None not in self.partners:
            found.append("The outputs are in another order.")
        return found

    def _why_unmatched(self) -> list[str]:
        if not self.drifted:
            return super()._why_unmatched()
        lost = [i for i in self.unmatched if i not in self.drifted]
        return [f"Outputs {self._named(lost)} are unmatched."] if lost else []

    @property
    def findings(self) -> tuple[str, ...]:
        return () if self.agrees and not self.first else (self.verdict,)

    def mend(self, path: str | os.PathLike[str]) -> "Diff":
        """Write the candidate to a new file, with its outputs' order and names put right.

        The copy is compared with the reference before it is kept, and that diff is returned.
        """
        if None in self.partners:
            raise refusal("mend", "more is wrong than the outputs' order and names.", self.verdict)
        theirs = self.candidate_names or ()
        picks = [theirs[j] for j in self.partners if j is not None]
        # A torch module's paths, such as "0.1", are no names to give.
        ours = self.reference_names
        has_names = ours and all(name in self.own_names for name in ours)
        names = self.labels[0] if has_names else picks

        def check(copy: Path) -> Diff:
            found = self.again(copy)
            is_in_place = found.partners == tuple(range(len(picks)))
            if found.first or found.mislabelled or found.reshaped or not is_in_place:
                raise refusal("mend", "the copy is still wrong, so it was not kept.", found.verdict)
            return found

        model = with_outputs(self.candidate.proto, list(zip(picks, names, strict=True)))
        return write_new(path, OnnxFile(model, self.candidate.path), check)

    def document(self) -> Document:
        verdict, _, *code = super().document()
        headings, rows = self.table()
        gaps = ["" if gap is None else f"{gap:.3g}" for gap in self.differences]
        rows = [(*row, gap) for row, gap in zip(rows, gaps, strict=True)]
        return [verdict, *self.notes, Table((*headings, "largest difference"), rows), *code]

    def as_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "first": self.first and self.first.as_dict(),
            "doubt": self.doubt,
            "saturation": self.saturation,
            "outputs": [self._output_as_dict(i) for i in range(len(self.partners))],
            "notes": self.notes,
            "findings": self.findings,
            "code": self.code,
            "drift": [pair._asdict() for pair in self.pairs],
        }

    def _output_as_dict(self, i: int) -> dict[str, Any]:
        """The reference's output `i`, and the candidate's that goes with it."""
        position, closeness = self.partners[i], self.closeness[i]
        return {
            "reference": self.reference_names[i] if self.reference_names else i,
            "candidate": None if position is None else (self.candidate_names or ())[position],
            "position": position,
            "status": self.status(i),
            "error": self.errors[i],
            "largest_difference": self.differences[i],
            "rms": closeness.rms if closeness else None,
            "share": closeness.share if closeness else None,
            "worst": closeness.worst if closeness else None,
        }
