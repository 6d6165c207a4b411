"""`tk.audit`: what would become of a model's numbers in a narrower type."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx

from tensorglass.models.auditing.audit_report import Audit, Finding
from tensorglass.models.auditing.narrowing import Narrowing, inner_sums, narrowing_to
from tensorglass.models.capture import LIMIT, SEEDED, WIDENED, Stepper, format_in, narrowest_half
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.graph import constant_of
from tensorglass.models.inspecting import quantisers
from toolkit.errors import brief, flag, whole_number
from toolkit.formats import Format
from toolkit.inference.onnx_files import OnnxFile, open_model
from toolkit.inference.onnx_graphs import Scope, functions_of, subgraphs, walk
from toolkit.progress import progress

INNER = "Inside subgraphs and functions, constants are covered but activations are not."
SUMS = "A sum leaves the range only where it is kept in {}. Many runtimes keep it wider."
UNSCALED = (
    "This is a plain cast to {0}, with no scale, so fractions are lost. For a quantised model's "
    "losses, audit with scaled=True (--scaled), or name a scheme such as 'mxfp4'."
)


def audit(
    model: object,
    feeds: object = None,
    to: object = "float16",
    *,
    scaled: bool = False,
    limit: int = LIMIT,
    **options: Any,
) -> Audit:
    """Cast each weight, constant and activation of `model` to `to`, and rank the damage.

    Tensors that leave the range come first, in graph order, since the first is usually the cause.
    The rest follow by loss. An activation of over `limit` bytes is left out. Options are `cast`'s.
    With `scaled`, a scheme such as "mxfp4" or `quantize`'s options, each tensor is quantised.
    """
    file, limit = open_model("audit", model), whole_number("audit", "limit", limit, least=0)
    narrowing = narrowing_to(to, flag("audit", "scaled", scaled), options)
    survey = _Survey(narrowing, limit)
    survey.measure_model(Stepper("audit", file, feeds))
    tensors = sorted(survey.sums + survey.tensors, key=lambda finding: finding.position)
    harmed = [finding for finding in tensors if finding.is_serious or finding.report.flushed]
    return Audit(
        model=file.label,
        target=narrowing.target,
        tensors=tuple(tensors),
        findings=_worst_first(harmed),
        notes=tuple(_notes(survey, file, are_feeds_seeded=feeds is None)),
        scheme=narrowing.scheme,
        notable=narrowing.notable,
    )


class _Survey:
    """Narrows each tensor of one run, and keeps the figures but not the tensors."""

    def __init__(self, narrowing: Narrowing, limit: int) -> None:
        self.narrowing, self.limit = narrowing, limit
        self.tensors: list[Finding] = []
        self.sums: list[Finding] = []  # only those that leave the range
        self.skipped: list[str] = []
        self.formats: set[Format | None] = set()

    def measure_model(self, stepper: Stepper) -> None:
        for name, value in stepper.feeds.items():
            self._add(name, "input", -1, value)
        for name, kind, position, value in progress(_stored(stepper.file), "audit", "weights"):
            self._add(name, kind, position, value)
        for step, live in stepper.walk():
            stepper.advance(step, live)
            if step.op != "Constant":  # it was among the stored tensors
                self._add_activations(step, live)
                self._add_inner_sums(step, live)

    def _add_activations(self, step: GraphStep, live: Mapping[str, Any]) -> None:
        for name in step.outputs:
            if getattr(live[name], "nbytes", 0) > self.limit:
                self.skipped.append(name)
            else:
                remark = _shared_scale(step, live, self.narrowing)
                self._add(name, "activation", step.position, live[name], remark)

    def _add_inner_sums(self, step: GraphStep, live: Mapping[str, Any]) -> None:
        target = self.narrowing.target
        if not target.is_float or target.bits < 16:  # no hardware adds up in fewer bits
            return
        totals = inner_sums(step, live)
        if totals is not None:
            finding = self._measured(step.outputs[0], "sum", step.position, totals)
            if finding and finding.out_of_range:
                self.sums.append(finding)

    def _add(self, name: str, kind: str, position: int, value: Any, remark: str = "") -> None:
        if finding := self._measured(name, kind, position, value):
            self.tensors.append(replace(finding, remark=remark))

    def _measured(self, name: str, kind: str, position: int, value: Any) -> Finding | None:
        """None for what would not be narrowed: integers stay as they are in a float model."""
        fmt, narrowing = format_in(value), self.narrowing
        self.formats.add(fmt)
        takes_integers = narrowing.target.is_integer and not narrowing.scheme
        if not fmt or not (fmt.is_float or (fmt.is_integer and takes_integers)):
            return None
        report, extreme, loss = narrowing.damage(value)
        return Finding(name, kind, position, report, extreme, loss, narrowing.notable)


def _worst_first(findings: list[Finding]) -> tuple[Finding, ...]:
    """Those out of range, in graph order. Then those with a remark, and the rest, each by loss."""
    beyond = [finding for finding in findings if finding.out_of_range]
    others = [finding for finding in findings if not finding.out_of_range]
    others.sort(key=lambda finding: (not finding.remark, -finding.loss))
    return *beyond, *others


def _notes(survey: _Survey, file: OnnxFile, are_feeds_seeded: bool) -> Iterator[str]:
    """What the figures leave out, or might be mistaken for."""
    target = survey.narrowing.target
    if target.is_integer and target.bits <= 16 and not survey.narrowing.scheme:
        yield UNSCALED.format(target.name)
    if are_feeds_seeded:
        yield SEEDED
    if narrowest_half(survey.formats):
        yield WIDENED
    if survey.sums:
        yield SUMS.format(target.name)
    if survey.skipped:
        yield f"Left out, as over {survey.limit:,} bytes each: {brief(survey.skipped)}."
    if file.proto.functions or any(any(subgraphs(node)) for node in file.proto.graph.node):
        yield INNER


def _shared_scale(step: GraphStep, live: Mapping[str, Any], narrowing: Narrowing) -> str:
    """What one scale for a whole Concat would do to its smallest piece."""
    fmt, target = format_in(live[step.outputs[0]]), narrowing.target
    if step.op != "Concat" or not (fmt and fmt.is_float and target.is_integer):
        return ""
    if narrowing.options.get("axis") is not None or narrowing.options.get("block"):
        return ""
    magnitudes = [quantisers.largest_magnitude(live[name]) for name in step.inputs]
    return quantisers.shared_scale(step.inputs, magnitudes, max(magnitudes) / target.largest) or ""


def _stored(file: OnnxFile) -> Iterator[tuple[str, str, int, Any]]:
    """The name, kind, position and value of each weight and constant, read one at a time.

    The position is in the main graph: of the node that first reads the tensor, or that holds it.
    """

    def weight(tensor: onnx.TensorProto, position: int) -> tuple[str, str, int, Any]:
        return tensor.name, "weight" if tensor.dims else "constant", position, file.read(tensor)

    main = Scope(file.proto.graph)
    first_uses: dict[str, int] = {}
    for position, node in enumerate(main.graph.node):
        for name in node.input:
            first_uses.setdefault(name, position)
    for tensor in main.weights:
        yield weight(tensor, first_uses.get(tensor.name, 0))
    for visit in walk(main, functions_of(file.proto)):
        if visit.scope is main:
            position = visit.position
        if (constant := constant_of(visit.node)) is not None:
            yield visit.node.output[0], "constant", position, file.read(constant)
        for scope in visit.inner:
            yield from (weight(tensor, position) for tensor in scope.weights)
