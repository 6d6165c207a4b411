"""What a diff found: the verdict, the drift, and how to fix the outputs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

from tensorglass.explaining.match_report import Match
from tensorglass.models.diffing import side_by_side
from tensorglass.models.diffing.first import First
from tensorglass.models.diffing.mending import with_outputs, write_new
from toolkit.errors import refusal
from toolkit.inference.onnx_files import OnnxFile
from toolkit.tables import Document, Excerpt, Report, Table

NOTICEABLE = 1e-3  # a relative RMS error, well under int8's own rounding


class Pair(NamedTuple):
    """`error` is the relative RMS error in an ordinary run, and `own_error` on right inputs."""

    tensor: str
    reference: str
    node: str
    error: float
    own_error: float
    layout: str = ""  # how the candidate's lies, if it holds the same values in another order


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
    candidate: Any = field(compare=False)  # an OnnxFile, or a torch module or function
    sources: tuple[str, str]  # the names of the reference and the candidate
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
        past = (i for i, near in enumerate(self.closeness) if near and not near.agrees)
        return tuple(i for i in sorted({*self.unmatched, *past}) if self.partners[i] is not None)

    @property
    def agrees(self) -> bool:
        """Whether the outputs match as they are, with no mistake proved inside."""
        return super().agrees and not (self.first and self.first.proved)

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
            return " ".join([*_blame_sentences(first), self.doubt]).rstrip()
        if self.doubt:
            return f"{super().verdict} {self.doubt}"
        if self.drifted:
            return " ".join([*self._drift_sentences(), *self._problems()])
        if self.agrees and (worst := max((near.rms for near in self.closeness if near), default=0)):
            return f"{super().verdict} The drift is {worst:.2g} (relative RMS)."
        return super().verdict

    def _drift_sentences(self) -> list[str]:
        found = []
        if self.partners != tuple(range(len(self.partners))) and None not in self.partners:
            found.append(
                f"The outputs are in another order: the reference's are at {list(self.partners)} "
                "in the candidate."
            )
        drift = "the outputs drift"
        if measured := [near for i in self.drifted if (near := self.closeness[i])]:
            near = max(measured, key=lambda near: near.rms)
            drift += f" by up to {near.rms:.2g} (relative RMS)"
            if self.saturation < NOTICEABLE:
                drift += (
                    f", with {near.share * 100:.3g}% of the values past the tolerance of "
                    f"{near.tolerance:.2g}"
                )
        found.append(f"No tensor is wrong by more than its precision explains, but {drift}.")
        source = max(self.pairs, key=lambda pair: pair.own_error)
        if source.own_error:
            found.append(
                f"The node that adds most is {source.node!r}, with {source.own_error:.2g}."
            )
        return [*found, "A mistake that is smaller than the rounding beside it would not be seen."]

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
        if not isinstance(self.candidate, OnnxFile):
            raise refusal("mend", "the candidate is not an ONNX model.", "Change its code.")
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
        steps: Document = []
        if self.first:
            rows, note = side_by_side.shortened(self.first.rows)
            steps = [side_by_side.as_table(rows), f"{side_by_side.LEGEND} {note}".rstrip()]
        return [self.verdict, *steps, *self.details.document()]

    @property
    def details(self) -> Report:
        """What a picture of this diff leaves out: the notes, and the outputs one by one."""
        code = [self.code] if self.code and not self.agrees else []
        headings, rows = self.table()
        gaps = ["" if gap is None else f"{gap:.3g}" for gap in self.differences]
        rows = [(*row, gap) for row, gap in zip(rows, gaps, strict=True)]
        return Excerpt([*self.notes, Table((*headings, "largest difference"), rows), *code])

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
        position, closeness, names = self.partners[i], self.closeness[i], self.candidate_names
        return {
            "reference": self.reference_names[i] if self.reference_names else i,
            "candidate": position if position is None or not names else names[position],
            "position": position,
            "status": self.status(i),
            "error": self.errors[i],
            "largest_difference": self.differences[i],
            "rms": closeness.rms if closeness else None,
            "share": closeness.share if closeness else None,
            "worst": closeness.worst if closeness else None,
        }


def _blame_sentences(first: First) -> list[str]:
    """Where the two part, what to change, and what was run to show it."""
    there = ""
    if first.is_module and first.reference:
        there = f", which the reference makes in the submodule {first.reference!r}"
    elif not first.is_module and first.reference != first.tensor:
        there = f", which should be the reference's {first.reference!r}"
    is_span = not first.proved and len(first.suspects) > 1
    which = "tensor that is known to be wrong" if is_span else "wrong tensor"
    wrong = f"The first {which} is {first.tensor!r}{there}."
    later = "the outputs still differ, so fix this and compare again"
    if not first.proved:
        tried = "the outputs fit" if first.is_only else later
        return [
            f"{first}.",
            wrong,
            f"Given the reference's values there, {tried}.",
            "No change that was tried explains it, so the cause is not known.",
            first.change,
        ]
    is_news = first.explanation.kind and first.explanation.what not in first.cause
    tried = "and so do the outputs" if first.is_only else f"but {later}"
    return [
        f"{first}.",
        first.change,
        f"Proved: with that change the next tensors agree, {tried}.",
        wrong,
        *([str(first.explanation)] if is_news else []),
    ]
