"""`tk.audit`: what would become of a model's numbers in a narrower type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from toolkit.errors import brief, counted, refusal, whole_number
from toolkit.formats import FLOAT64, STRING, Format, format_of, resolve
from toolkit.models.debug.capture import LIMIT, SEEDED, WIDENED, Probe, narrowest_half
from toolkit.models.onnx_files import OnnxFile, open_model, subgraphs
from toolkit.ops.cast import cast
from toolkit.ops.report import BLOCK, CastReport, cast_and_report
from toolkit.progress import progress
from toolkit.tables import Document, Report, Table

NOTABLE_LOSS = 0.01
MOST_ROWS = 25


@dataclass(frozen=True)
class Finding:
    """One tensor. `loss` is the error's root mean square over the tensor's own.

    `report` covers the finite values, and keeps its counts but not its `fates`.
    """

    tensor: str
    kind: str  # weight, constant, input or activation
    position: int  # of the node that makes it, or first uses it
    report: CastReport
    largest: float
    loss: float

    @property
    def out_of_range(self) -> int:
        return self.report.overflowed + self.report.saturated + self.report.undefined

    @property
    def is_serious(self) -> bool:
        return bool(self.out_of_range) or self.loss > NOTABLE_LOSS


@dataclass(frozen=True, repr=False)
class Audit(Report):
    """`tensors` is every float tensor in graph order, and `findings` those that suffer."""

    model: str
    target: Format
    tensors: tuple[Finding, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        beyond = [finding for finding in self.findings if finding.out_of_range]
        lossy = sum(finding.is_serious for finding in self.findings) - len(beyond)
        text = (
            f"Of {counted(len(self.tensors), 'float tensor')}, {len(beyond)} would leave the range "
            f"of {self.target.name}, {lossy} would lose over {NOTABLE_LOSS:.0%}, and "
            f"{len(self.findings) - len(beyond) - lossy} more would flush some values to zero."
        )
        if beyond:
            first = beyond[0]
            text += f" The first is the {first.kind} {first.tensor!r}, at {first.largest:.3g}."
        return text

    def document(self) -> Document:
        rows = [
            (f.tensor, f.kind, f"{f.largest:.3g}", f"{f.out_of_range:,}", f"{f.report.flushed:,}",
             f"{f.report.size:,}", f"{f.loss:.2%}")
            for f in self.findings[:MOST_ROWS]
        ]  # fmt: skip
        headings = "worst first", "kind", "extreme", "out of range", "flushed", "of", "loss"
        more = f"{len(self.findings) - MOST_ROWS} more are in .findings, and in the JSON."
        return [
            f"Audit of {self.model}. {self.verdict}",
            *self.notes,
            *[Table(headings, rows)] * bool(rows),
            *[more] * (len(self.findings) > MOST_ROWS),
        ]

    def as_dict(self) -> dict[str, Any]:
        findings = [
            {"tensor": f.tensor, "kind": f.kind, "extreme": f.largest, "loss": f.loss,
             "serious": f.is_serious, **f.report.counts}
            for f in self.findings
        ]  # fmt: skip
        return {
            "model": self.model,
            "to": self.target.name,
            "notes": self.notes,
            "findings": findings,
        }


def audit(
    model: Any, feeds: Any = None, to: Any = "float16", *, limit: int = LIMIT, **options: Any
) -> Audit:
    """Cast each float weight, constant and activation of `model` to `to`, and rank the damage.

    Tensors that leave the range come first, in graph order, since the first is usually the cause.
    The rest follow by loss. Activations are taken `limit` bytes at a time. `options` are `cast`'s.
    """
    file, target = open_model("audit", model), resolve("audit", to)
    limit = whole_number("audit", "limit", limit, least=0)
    if target.kind in ("string", "bool"):
        raise refusal("audit", f"{target.name} is not a number format.", "Try 'float16'.")
    cast_and_report(
        np.float32(0), target, **options
    )  # bad options are refused before the long work
    probe, graph = Probe("audit", file, feeds), file.proto.graph
    places = {name: k for k, node in reversed(list(enumerate(graph.node))) for name in node.input}
    made = {
        name: k for k, n in enumerate(graph.node) if n.op_type != "Constant" for name in n.output
    }

    def may_be_float(name: str) -> bool:
        row = probe.ports[name].format if name in probe.ports else None
        return bool(name) and (row is None or row.is_float)

    shapes = probe.shapes(list(filter(may_be_float, made)))
    sizes = {name: probe.size_of(name, shape) for name, shape in shapes.items()}
    skipped = [name for name, size in sizes.items() if size > limit]

    def everything() -> Iterator[tuple[str, str, int, Any]]:
        for port, value in probe.feeds.items():
            yield port.name, "input", -1, value
        for name, kind, position, value in _stored(file, graph.initializer, graph.node):
            yield name, kind, places.get(name, 0) if position is None else position, value
        for name, value in probe.in_passes({n: s for n, s in sizes.items() if s <= limit}, limit):
            yield name, "activation", made[name], value

    tensors = [
        Finding(name, kind, position, *_damage(value, target, options))
        for name, kind, position, value in progress(everything(), "audit", "tensors")
        if isinstance(value, np.ndarray) and (format_of(value.dtype) or STRING).is_float
    ]
    tensors.sort(key=lambda finding: finding.position)
    findings = [finding for finding in tensors if finding.is_serious or finding.report.flushed]
    findings.sort(key=lambda finding: -np.inf if finding.out_of_range else -finding.loss)
    notes = [SEEDED] * (feeds is None)
    notes += [WIDENED] * bool(narrowest_half(probe.ports.values()))
    if skipped:
        notes.append(f"Left out, as over {limit:,} bytes each: {brief(skipped)}.")
    if file.proto.functions or any(any(subgraphs(node)) for node in graph.node):
        notes.append(
            "Inside subgraphs and functions, constants are covered but activations are not."
        )
    return Audit(file.label, target, tuple(tensors), tuple(findings), tuple(notes))


def _stored(
    file: OnnxFile, weights: Sequence[onnx.TensorProto], nodes: Sequence[onnx.NodeProto]
) -> Iterator[tuple[str, str, int | None, Any]]:
    """One at a time, so that a large model's weights are never all in memory twice."""
    functions = {(function.domain, function.name): function for function in file.proto.functions}
    for tensor in weights:
        yield tensor.name, "weight" if tensor.dims else "constant", None, file.read(tensor)
    for position, node in enumerate(nodes):
        if node.op_type == "Constant" and node.attribute and not node.attribute[0].ref_attr_name:
            value = onnx.helper.get_attribute_value(node.attribute[0])
            if node.attribute[0].name.startswith("value_float"):
                yield node.output[0], "constant", position, np.array(value, np.float32)
            elif isinstance(value, onnx.TensorProto):
                yield node.output[0], "constant", position, file.read(value)
        inner = [(graph.initializer, graph.node) for _, graph in subgraphs(node)]
        if function := functions.get((node.domain, node.op_type)):
            inner.append(((), function.node))
        for within in inner:
            yield from ((name, kind, position, x) for name, kind, _, x in _stored(file, *within))


def _damage(
    x: np.ndarray, target: Format, options: dict[str, Any]
) -> tuple[CastReport, float, float]:
    is_finite = np.isfinite(x)
    if not is_finite.all():  # what was infinite or NaN already is not the cast's doing
        x = np.where(is_finite, x, np.ones((), x.dtype))
    after, report = cast_and_report(x, target, **options)
    before, after, is_finite = x.reshape(-1), after.reshape(-1), is_finite.reshape(-1)
    extreme = error = energy = 0.0
    with np.errstate(all="ignore"):
        for start in range(0, x.size, BLOCK):
            block = slice(start, start + BLOCK)
            old, new = (cast(y[block], FLOAT64) * is_finite[block] for y in (before, after))
            extreme = max(extreme, old.max(), old.min(), key=abs)
            error, energy = error + np.square(new - old).sum(), energy + np.square(old).sum()
        loss = np.sqrt(error / energy) if error else 0.0
    return replace(report, fates=np.empty(0, np.uint8)), float(extreme), float(np.fmin(loss, 1))
