"""`tk.audit`: what would become of a model's numbers in a narrower type."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tensorglass.models.auditing.audit_report import Audit, Finding
from tensorglass.models.auditing.narrowing import Narrowing, inner_sums, narrowing_to
from tensorglass.models.capture import LIMIT, SEEDED, WIDENED, Stepper, format_in, narrowest_half
from tensorglass.models.dataflow import Step
from tensorglass.models.graph import constant_of
from tensorglass.models.inspecting import quantisers
from toolkit.errors import brief, flag, whole_number
from toolkit.formats import Format
from toolkit.inference.onnx_files import OnnxFile, open_model, subgraphs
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
    stepper = Stepper("audit", file, feeds)
    target, graph = narrowing.target, file.proto.graph
    tensors: list[Finding] = []
    sums: list[Finding] = []
    skipped: list[str] = []
    formats: set[Format | None] = set()

    def judged(name: str, kind: str, position: int, value: Any, remark: str = "") -> list[Finding]:
        formats.add(row := format_in(value))
        takes_integers = target.is_integer and not narrowing.scheme
        if not row or not (row.is_float or (row.is_integer and takes_integers)):
            return []
        return [Finding(name, kind, position, *narrowing.damage(value), narrowing.notable, remark)]

    for name, value in stepper.feeds.items():
        tensors += judged(name, "input", -1, value)
    places = {name: k for k, node in reversed(list(enumerate(graph.node))) for name in node.input}
    stored = _stored(file, graph.initializer, graph.node)
    for name, kind, position, value in progress(stored, "audit", "weights"):
        tensors += judged(name, kind, places.get(name, 0) if position is None else position, value)
    for step, live in stepper.walk():
        stepper.advance(step, live)
        for name in step.outputs if step.op != "Constant" else ():
            if getattr(live[name], "nbytes", 0) > limit:
                skipped.append(name)
            else:
                remark = _shared_scale(step, live, narrowing)
                tensors += judged(name, "activation", step.position, live[name], remark)
        # No hardware adds up in fewer than 16 bits.
        if target.is_float and target.bits >= 16 and (totals := inner_sums(step, live)) is not None:
            found = judged(step.outputs[0], "sum", step.position, totals)
            sums += [finding for finding in found if finding.out_of_range]

    tensors = sorted(sums + tensors, key=lambda finding: finding.position)
    findings = [finding for finding in tensors if finding.is_serious or finding.report.flushed]
    findings.sort(key=lambda f: -np.inf if f.out_of_range else -f.loss - bool(f.remark))
    is_unscaled = target.is_integer and target.bits <= 16 and not narrowing.scheme
    has_inner_graphs = file.proto.functions or any(any(subgraphs(node)) for node in graph.node)
    notes = {
        UNSCALED.format(target.name): is_unscaled,
        SEEDED: feeds is None,
        WIDENED: narrowest_half(formats),
        SUMS.format(target.name): sums,
        f"Left out, as over {limit:,} bytes each: {brief(skipped)}.": skipped,
        INNER: has_inner_graphs,
    }
    said = tuple(note for note, applies in notes.items() if applies)
    scheme = narrowing.scheme, narrowing.notable
    return Audit(file.label, target, tuple(tensors), tuple(findings), said, *scheme)


def _shared_scale(step: Step, live: Mapping[str, Any], narrowing: Narrowing) -> str:
    """What one scale for a whole Concat would do to its smallest piece."""
    row, target = format_in(live[step.outputs[0]]), narrowing.target
    if step.op != "Concat" or not (row and row.is_float and target.is_integer):
        return ""
    if narrowing.options.get("axis") is not None or narrowing.options.get("block"):
        return ""
    extents = [quantisers.extent(live[name]) for name in step.inputs]
    return quantisers.shared_scale(step.inputs, extents, max(extents) / target.largest) or ""


def _stored(
    file: OnnxFile, weights: Sequence[onnx.TensorProto], nodes: Sequence[onnx.NodeProto]
) -> Iterator[tuple[str, str, int | None, Any]]:
    """One at a time, so that a large model's weights are never all in memory twice."""
    functions = {(function.domain, function.name): function for function in file.proto.functions}
    for tensor in weights:
        yield tensor.name, "weight" if tensor.dims else "constant", None, file.read(tensor)
    for position, node in enumerate(nodes):
        if (value := constant_of(node)) is not None:
            yield node.output[0], "constant", position, file.read(value)
        inner = [(graph.initializer, graph.node) for _, graph in subgraphs(node)]
        if function := functions.get((node.domain, node.op_type)):
            inner.append(((), function.node))
        for within in inner:
            yield from ((name, kind, position, x) for name, kind, _, x in _stored(file, *within))
