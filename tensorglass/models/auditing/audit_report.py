"""What an audit found."""

from dataclasses import dataclass
from typing import Any

from toolkit.errors import counted
from toolkit.formats import Format
from toolkit.ops.report import CastReport
from toolkit.tables import Document, Report, Table

NOTABLE_LOSS = 0.01  # well over bfloat16's rounding, and under any float8's
MOST_ROWS, MOST_REMARKS = 25, 5  # so that a report fits one screen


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

    @property
    def out_of_range(self) -> int:
        report = self.report
        return report.overflowed + report.saturated + report.undefined + report.wrapped

    @property
    def is_serious(self) -> bool:
        return bool(self.out_of_range or self.remark) or self.loss > self.notable


@dataclass(frozen=True, repr=False)
class Audit(Report):
    """`tensors` is every tensor looked at, in graph order, and `findings` those that suffer."""

    model: str
    target: Format  # of a scheme with scales, its elements' type
    tensors: tuple[Finding, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    scheme: str | None = None  # how the values are scaled, if they are
    notable: float = NOTABLE_LOSS

    @property
    def verdict(self) -> str:
        """How many tensors suffer in each way, and the first that leaves the range."""
        beyond = [finding for finding in self.findings if finding.out_of_range]
        lossy = len([f for f in self.findings if f.loss > self.notable and not f.out_of_range])
        if self.scheme:
            losses = sorted(finding.loss for finding in self.tensors) or [0.0]
            text = (
                f"As {self.scheme}, the median of {counted(len(self.tensors), 'float tensor')} "
                f"would lose {losses[len(losses) // 2]:.1%}, and {lossy} would lose over "
                f"{self.notable:.0%}."
            )
        else:
            noun = "float tensor" if self.target.is_float else "tensor"
            flushing = len([finding for finding in self.findings if not finding.is_serious])
            text = (
                f"Of {counted(len(self.tensors), noun)}, {len(beyond)} would leave the range "
                f"of {self.target.name}, {lossy} would lose over {self.notable:.0%}, and "
                f"{flushing} more would flush some values to zero."
            )
        if beyond:
            first = beyond[0]
            kind = "sum inside" if first.kind == "sum" else first.kind
            text += f" The first is the {kind} {first.tensor!r}, at {first.largest:.3g}."
        return text

    @property
    def remarks(self) -> list[str]:
        return [f"In {f.tensor!r}, {f.remark}" for f in self.findings if f.remark][:MOST_REMARKS]

    def document(self) -> Document:
        rows = [
            (f.tensor, f.kind, f"{f.largest:.3g}", f"{f.out_of_range:,}", f"{f.report.flushed:,}",
             f"{f.report.size:,}", f"{f.loss:.2%}")
            for f in self.findings[:MOST_ROWS]
        ]  # fmt: skip
        headings = "worst first", "kind", "extreme", "out of range", "flushed", "of", "loss"
        parts: Document = [f"Audit of {self.model}. {self.verdict}", *self.remarks, *self.notes]
        if rows:
            parts.append(Table(headings, rows))
        if len(self.findings) > MOST_ROWS:
            parts.append(
                f"{len(self.findings) - MOST_ROWS} more are in .findings, and in the JSON."
            )
        return parts

    def as_dict(self) -> dict[str, Any]:
        findings = [
            {"tensor": f.tensor, "kind": f.kind, "extreme": f.largest, "loss": f.loss,
             "serious": f.is_serious, "remark": f.remark, **f.report.counts}
            for f in self.findings
        ]  # fmt: skip
        target = {"to": self.target.name, "scheme": self.scheme}
        return {"model": self.model, **target, "notes": self.notes, "findings": findings}
