"""What an audit found."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorglass.models.auditing import wording
from tensorglass.models.auditing.outcome import Outcome
from tensorglass.models.auditing.subject import Place
from tensorglass.models.dataflow import Line
from toolkit.formats import Format
from toolkit.ops.report import CastReport
from toolkit.tables import Document, Excerpt, Report

NOTABLE_LOSS = 0.01  # well over bfloat16's rounding, and under any float8's
TOLERANCE = 0.05  # healthy models stay under it in bfloat16; a broken step seldom does
MOST_REMARKS = 5  # so that a report fits one screen


@dataclass(frozen=True)
class Finding:
    """One tensor. `loss` is the error's root mean square over the tensor's own.

    `report` covers the finite values, and keeps its counts but not its `fates`.
    """

    tensor: str
    kind: str  # weight, constant, input, activation, or sum (one inside the node that makes it)
    position: int  # of the node that makes it, or first uses it
    report: CastReport
    largest: float
    loss: float
    notable: float = NOTABLE_LOSS
    remark: str = ""  # harm that the figures do not show
    where: str = ""  # `tensor`, with its submodule if the name does not tell

    @property
    def out_of_range(self) -> int:
        report = self.report
        return report.overflowed + report.saturated + report.undefined + report.wrapped

    @property
    def is_serious(self) -> bool:
        return bool(self.out_of_range or self.remark) or self.loss > self.notable


class Values(NamedTuple):
    """The tensor that suffers most at a place."""

    role: str  # the place "reads" or "makes" it
    smallest: float  # of its sizes that are not zero
    largest: float
    example: float
    becomes: float  # what the narrow type makes of the example
    share: float  # of its elements, that suffer so


@dataclass(frozen=True)
class Kept:
    """A line, module, node or layer to keep wide. Its `str` is its text or its name."""

    place: Place
    reason: str  # overflow, underflow, integers, rounding; or for a layer, quantising
    values: Values | None
    error_without: float | None  # the outputs' error with the rest wide but not this, if run
    is_proved: bool = True  # False if the budget ran out before the reason was tried

    @property
    def name(self) -> str:
        return self.place.name

    @property
    def line(self) -> Line | None:
        return self.place.line

    @property
    def why(self) -> str:
        return wording.why(self)

    def __repr__(self) -> str:
        return self.place.text


class Cost(NamedTuple):
    """The outputs' error with only this layer quantised, or only it and its neighbours."""

    place: Place
    error: float
    together: int = 1


class Tradeoff(NamedTuple):
    """With so many of the worst layers wide: the bits for each weight, and the outputs' error."""

    wide: int
    bits: float
    error: float


class Cure(NamedTuple):
    """Finer scales for every layer, and what came of running them."""

    name: str
    bits: float
    error: float


class Fix(NamedTuple):
    """What the search found."""

    kept: tuple[Kept, ...] = ()
    error: float | None = None
    runs: int = 0
    stopped_short: bool = False
    obstacle: str = ""  # why it found nothing, if the budget is not why
    bits: float | None = None
    costs: tuple[Cost, ...] = ()
    tradeoffs: tuple[Tradeoff, ...] = ()
    cures: tuple[Cure, ...] = ()
    wide_weights: tuple[str, ...] = ()  # the parameters and buffers that the wide lines read
    needs_wide_outputs: bool = False


class Growth(NamedTuple):
    """The error of one result inside the model, on a sample of its values."""

    where: str
    error: float
    error_when_kept: float | None


@dataclass(frozen=True, repr=False)
class Audit(Report):
    """Whether the model survives, from running it, and if not what to keep wide.

    `tensors` is every tensor, narrowed by itself, in graph order. `findings` are those that suffer.
    """

    model: str
    target: Format  # of a scheme with scales, its elements' type
    tensors: tuple[Finding, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    scheme: str | None = None  # how the values are scaled, if they are
    notable: float = NOTABLE_LOSS
    tolerance: float = TOLERANCE
    budget: int = 0
    method: str = ""  # what exactly was run
    outcome: Outcome | None = None
    doubt: str = ""  # why the run, if there was one, settles nothing
    layer_count: int = 0  # that a scheme quantised
    bits: float | None = None  # for each of their weights
    fix: Fix = field(default_factory=Fix)
    growth: tuple[Growth, ...] = ()

    @property
    def survives(self) -> bool | None:
        """None if it could not be run, or if the run cannot tell."""
        if self.outcome is None or self.doubt:
            return None
        return not self.outcome.broken and self.outcome.error <= self.tolerance

    @property
    def output_error(self) -> float | None:
        """Relative RMS, of the worst output. Infinite if one has a new inf or NaN.

        For an output of integers, such as ids, it is the share of them that differ.
        """
        return self.outcome.error if self.outcome else None

    @property
    def top_agreement(self) -> float | None:
        """The share of the logits' rows whose top class or token is the same."""
        top = self.outcome.top if self.outcome else None
        return top.same / top.rows if top else None

    @property
    def keep_wide(self) -> tuple[Kept, ...]:
        return self.fix.kept

    @property
    def error_when_kept(self) -> float | None:
        return self.fix.error

    @property
    def stopped_short(self) -> bool:
        return self.fix.stopped_short

    @property
    def verdict(self) -> str:
        return " ".join(filter(None, [wording.headline(self), wording.advice(self)]))

    @property
    def remarks(self) -> list[str]:
        return [f"In {f.tensor!r}, {f.remark}" for f in self.findings if f.remark][:MOST_REMARKS]

    def document(self) -> Document:
        return wording.document(self)

    @property
    def details(self) -> Report:
        """What a picture of this audit leaves out: the tables."""
        return Excerpt([*wording.fix_tables(self), *wording.findings_table(self)])

    def as_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        findings = [
            {"tensor": f.tensor, "where": f.where, "kind": f.kind, "extreme": f.largest,
             "loss": f.loss, "serious": f.is_serious, "remark": f.remark, **f.report.counts}
            for f in self.findings
        ]  # fmt: skip
        kept = [
            {"name": k.name, "kind": k.place.kind, "text": str(k), "reason": k.reason,
             "why": k.why, "proved": k.is_proved, "error_without": k.error_without}
            for k in self.keep_wide
        ]  # fmt: skip
        fix = self.fix
        return {
            "model": self.model,
            "to": self.target.name,
            "scheme": self.scheme,
            "verdict": self.verdict,
            "survives": self.survives,
            "tolerance": self.tolerance,
            "output_error": self.output_error,
            "output_errors": self.outcome.errors if self.outcome else {},
            "top_agreement": self.top_agreement,
            "method": self.method,
            "bits": self.bits,
            "keep_wide": kept,
            "error_when_kept": self.error_when_kept,
            "wide_weights": fix.wide_weights,
            "needs_wide_outputs": fix.needs_wide_outputs,
            "runs": fix.runs,
            "budget": self.budget,
            "stopped_short": fix.stopped_short,
            "costs": [
                {"layer": cost.place.name, "error": cost.error, "together": cost.together}
                for cost in fix.costs
            ],
            "tradeoffs": [tradeoff._asdict() for tradeoff in fix.tradeoffs],
            "cures": [cure._asdict() for cure in fix.cures],
            "notes": self.notes,
            "findings": findings,
        }
