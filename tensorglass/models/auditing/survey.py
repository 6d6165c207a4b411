"""The table of single tensors. Each is narrowed by itself, so no error reaches the next."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx

from tensorglass.models.auditing.audit_report import Finding
from tensorglass.models.auditing.narrowing import Narrowing, inner_sums
from tensorglass.models.capture import Stepper, format_in
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.graph import constant_of
from tensorglass.models.inspecting import quantisers
from toolkit.errors import brief
from toolkit.formats import Format
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.onnx_graphs import Scope, functions_of, subgraphs, walk
from toolkit.progress import progress

INNER = "The table has the constants inside subgraphs and functions, but not the activations."
SUMS = "A sum leaves the range only where it is kept in {}. Many runtimes keep it wider."


class Survey:
    """Narrows each tensor of one run, and keeps the figures but not the tensors."""

    def __init__(self, narrowing: Narrowing, limit: int) -> None:
        self.narrowing, self.limit = narrowing, limit
        self.tensors: list[Finding] = []
        self.sums: list[Finding] = []  # only those that leave the range
        self.skipped: list[str] = []
        self.formats: set[Format | None] = set()
        self.has_inner_nodes = False

    def measure_model(self, stepper: Stepper) -> None:
        """An ONNX model's, in one run."""
        model = stepper.file.proto
        has_subgraphs = any(any(subgraphs(node)) for node in model.graph.node)
        self.has_inner_nodes = has_subgraphs or bool(model.functions)
        for name, value in stepper.feeds.items():
            self.add(name, "input", -1, value)
        for name, kind, position, value in progress(_stored(stepper.file), "audit", "weights"):
            self.add(name, kind, position, value)
        for step, live in stepper.walk():
            stepper.advance(step, live)
            if step.op != "Constant":  # it was among the stored tensors
                self._add_activations(step, live)
                self._add_inner_sums(step, live)

    def _add_activations(self, step: GraphStep, live: Mapping[str, Any]) -> None:
        for name in step.outputs:
            remark = _shared_scale(step, live, self.narrowing)
            self.add(name, "activation", step.position, live[name], remark)

    def _add_inner_sums(self, step: GraphStep, live: Mapping[str, Any]) -> None:
        target = self.narrowing.target
        if not target.is_float or target.bits < 16:  # no hardware adds up in fewer bits
            return
        totals = inner_sums(step, live)
        if totals is not None:
            finding = self._measured(step.outputs[0], "sum", step.position, totals)
            if finding and finding.out_of_range:
                self.sums.append(finding)

    def add(self, name: str, kind: str, position: int, value: Any, remark: str = "") -> None:
        if kind == "activation" and getattr(value, "nbytes", 0) > self.limit:
            self.skipped.append(name)
        elif finding := self._measured(name, kind, position, value):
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


def worst_first(findings: list[Finding]) -> tuple[Finding, ...]:
    """Those out of range, in graph order. Then those with a remark, and the rest, each by loss."""
    beyond = [finding for finding in findings if finding.out_of_range]
    others = [finding for finding in findings if not finding.out_of_range]
    others.sort(key=lambda finding: (not finding.remark, -finding.loss))
    return *beyond, *others


def survey_notes(survey: Survey) -> Iterator[str]:
    """What the table of single tensors leaves out, or might be mistaken for."""
    if survey.sums:
        yield SUMS.format(survey.narrowing.target.name)
    if survey.skipped:
        yield f"Not in the table, as over {survey.limit:,} bytes each: {brief(survey.skipped)}."
    if survey.has_inner_nodes:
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
