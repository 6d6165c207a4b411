"""`tk.diff`: two models on the same feeds, with their outputs matched by value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.errors import brief, refusal
from toolkit.formats import FLOAT64
from toolkit.models.debug.capture import SEEDED, WIDENED, blaming_seeded_feeds, narrowest_half
from toolkit.models.debug.graph import inferred, ports_of
from toolkit.models.feeds import seeded_feeds
from toolkit.models.match_report import Match
from toolkit.models.matching import match_outputs
from toolkit.models.model import Model, as_model
from toolkit.moves.closeness import default_tolerance
from toolkit.ops.cast import cast
from toolkit.ops.report import cast_and_report
from toolkit.tables import Document, Table


@dataclass(frozen=True, repr=False)
class Diff(Match):
    """A Match, with the largest absolute difference of each output from its match or namesake."""

    differences: tuple[float | None, ...]
    notes: tuple[str, ...]

    @property
    def findings(self) -> tuple[str, ...]:
        return () if self.agrees else (self.verdict,)

    def document(self) -> Document:
        verdict, _, *code = super().document()
        headings, rows = self.table()
        gaps = ["" if gap is None else f"{gap:.3g}" for gap in self.differences]
        rows = [(*row, gap) for row, gap in zip(rows, gaps, strict=True)]
        return [verdict, *self.notes, Table((*headings, "largest difference"), rows), *code]

    def as_dict(self) -> dict[str, Any]:
        names = self.candidate_names or ()
        outputs = [
            {"reference": name, "candidate": None if j is None else names[j], "position": j,
             "status": self.status(i), "error": self.errors[i],
             "largest_difference": self.differences[i]}
            for i, (name, j) in enumerate(zip(self.reference_names or (), self.order, strict=True))
        ]  # fmt: skip
        return {
            "outputs": outputs,
            "notes": self.notes,
            "findings": self.findings,
            "code": self.code,
        }


def diff(
    reference: Any, candidate: Any, feeds: Any = None, *, tolerance: float | None = None
) -> Diff:
    """Run two models on the same feeds, and match their outputs as `match_outputs` does.

    Inputs pair up by name, and the rest in order. The default tolerance suits the narrowest of
    float32, float16 and bfloat16 that either model computes in.
    """
    first, second = as_model(reference), as_model(candidate)
    notes = [SEEDED] * (feeds is None)
    with blaming_seeded_feeds(feeds is None):
        fed = {
            p.name: x
            for p, x in first.feed(seeded_feeds(first.inputs) if feeds is None else feeds).items()
        }
        ours, theirs = first.run(fed), second.run(_adapted(fed, second, notes))
    inside = [port for m in (first, second) for port in ports_of(inferred(m.file).graph).values()]
    if half := narrowest_half(port.format for port in inside):
        tolerance = default_tolerance(half, half) if tolerance is None else tolerance
        notes += [f"A model computes in {half.name}. The tolerance is {tolerance!s:.6}.", WIDENED]
    match = match_outputs(ours, theirs, tolerance=tolerance, trust_names=True)
    partners = [
        dict(theirs).get(n) if j is None else theirs[j]
        for n, j in zip(ours.names, match.order, strict=True)
    ]
    return Diff(**vars(match), differences=tuple(map(_gap, ours, partners)), notes=tuple(notes))


def _adapted(fed: dict[str, Any], model: Model, notes: list[str]) -> dict[str, Any]:
    spare = [name for name in fed if name not in model.input_names]
    renamed = [name for name in model.input_names if name not in fed]
    if renamed and len(renamed) != len(spare):
        raise refusal(
            "diff",
            f"the reference takes {brief(list(fed))} but the candidate takes "
            f"{brief(list(model.input_names))}.",
            "Run each yourself, and use tk.match_outputs.",
        )
    sources = dict(zip(renamed, spare, strict=False))
    notes += [f"The candidate's input {new!r} was fed {old!r}." for new, old in sources.items()]
    adapted = {port.name: fed[sources.get(port.name, port.name)] for port in model.inputs}
    for port in (port for port in model.inputs if port.format):
        adapted[port.name], report = cast_and_report(adapted[port.name], port.format)
        if report.exact < report.size:
            notes.append(f"The candidate's input {port.name!r} had to be cast: {report}")
    return adapted


def _gap(a: Any, b: Any) -> float | None:
    is_numeric = all(isinstance(x, np.ndarray) and x.dtype.kind not in "Oc" for x in (a, b))
    if not is_numeric or a.shape != b.shape:
        return None
    a, b = cast(a, FLOAT64), cast(b, FLOAT64)
    with np.errstate(invalid="ignore"):
        return float(np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b)).max(initial=0))
