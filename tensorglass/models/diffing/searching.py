"""Runs the search for a diff, and says what it could not settle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx.inliner

from tensorglass.models.dataflow import Dataflow
from tensorglass.models.diffing.diff_report import Diff
from tensorglass.models.diffing.search.first import SearchResult, search
from tensorglass.models.diffing.search.precision import CLIPPED
from tensorglass.models.diffing.search.reference import OnnxSource, Recording, Source
from tensorglass.models.diffing.search.replay import Replay
from tensorglass.models.int8_products import saturation
from toolkit.errors import brief
from toolkit.inference.onnx_files import OnnxFile

BACKWARDS = (
    "Only the reference is quantised. To search inside, give the float model as the reference."
)
ALL_INTEGERS = (
    "Its QLinear nodes pass only integers, which cannot be followed, so a mistake may be missed or "
    "misplaced. Quantise it in the QDQ format to be sure."
)
# These are relative RMS errors.
NOTHING_LEFT = 0.9  # an answer of all zeros has 1, so this is no longer drift
RUINED = 0.1  # in the outputs: past this, rounding itself is a mistake
# Fused kernels are suspected if the ordinary run is this many times as far off as the run node by
# node, and by this much more, so that two tiny errors are not compared.
FUSED_FACTOR, FUSED_MARGIN = 10, 0.01


def searched(
    found: Diff, source: Source, model: OnnxSource, tolerance: float | None, limit: int
) -> Diff:
    """`found`, with what a search inside adds: the first wrong tensor, the drift, and any doubt."""
    reference = Recording(source, limit)
    is_reference_quantised, is_quantised = _is_quantised(reference.flow), _is_quantised(model.flow)
    if is_reference_quantised:
        if not is_quantised:
            return replace(found, doubt=BACKWARDS)
        tolerance = max(tolerance or 0, CLIPPED / 2)  # its own rounding cannot be measured
    ours, theirs = reference.flow.outputs, model.flow.outputs
    # A sequence is one output to a graph, but may have been matched as several.
    is_aligned = (len(ours), len(theirs)) == (len(found.order), len(found.candidate_keys))
    roles = _roles(ours, theirs, found.namesakes if is_aligned else {})
    worst = max((near.rms for i in found.unmatched if (near := found.closeness[i])), default=0)
    result = search(Replay(model, reference, roles, tolerance), is_ruined=worst > RUINED)

    held = [result.held.get(name) for name in theirs]
    partners = _partners(found, reference, held) if is_aligned else found.order
    fed = {name: value for name, value in model.feeds.items() if value is not None}
    saturated = saturation(model.file, fed) if is_quantised else 0.0
    doubt = ""
    if any(step.op.startswith(("QLinear", "QGemm")) for step in model.flow.steps):
        doubt = ALL_INTEGERS
    elif found.unmatched and not result.first:
        is_lost = None in held and any(partners[i] is None for i in found.unmatched)
        drift = max((pair.error for pair in result.pairs if pair.tensor in theirs), default=0)
        unexplained = 0 if None in partners else worst - saturated
        doubt = _why_not_cleared(result, is_lost, is_reference_quantised, drift, unexplained)
    return replace(
        found,
        first=result.first,
        pairs=result.pairs,
        partners=tuple(partners),
        doubt=doubt,
        saturation=saturated,
        was_searched=True,
    )


def _is_quantised(flow: Dataflow) -> bool:
    return any(step.is_quantised for step in flow.steps)


def _roles(
    ours: Sequence[str], theirs: Sequence[str], namesakes: Mapping[int, int]
) -> dict[str, list[str]]:
    """For each of the candidate's outputs, those of the reference that it may be meant to be.

    That is its namesake if it has one. Otherwise it is any that has none, from its own position on.
    """
    named = {theirs[j]: ours[i] for i, j in namesakes.items()}
    free = [name for name in ours if name not in named.values()]
    roles = {}
    for j, name in enumerate(theirs):
        if name in named:
            roles[name] = [named[name]]
        elif free:
            roles[name] = free[j:] + free[:j]
    return roles


def _partners(found: Diff, reference: Recording, held: Sequence[str | None]) -> list[int | None]:
    """`found.order`, with each unmatched output paired to one that the search saw hold its values.

    `held` has, for each of the candidate's outputs, the reference's tensor that it holds.
    """
    partners = list(found.order)
    for i in found.unmatched:
        output = reference.flow.outputs[i]
        if output not in reference.sketches:  # it is not a tensor of numbers
            continue
        for j, name in enumerate(held):
            if name and j not in partners and reference.apart(name, output) == 0:
                partners[i] = j
                break
    return partners


def _why_not_cleared(
    result: SearchResult, is_lost: bool, is_reference_quantised: bool, drift: float, worst: float
) -> str:
    """Why a search that found nothing is no all-clear, or "" if it is one.

    `drift` is the outputs' error in a run node by node, and `worst` in the ordinary run.
    """
    if result.doubts:
        return f"It cannot be told whether rounding explains {brief(list(result.doubts))}."
    if is_lost:
        return "No wrong tensor was found, but not every output could be followed inside."
    if is_reference_quantised:
        return "No wrong tensor was found, but the reference is quantised too, and may hide one."
    if drift > NOTHING_LEFT:
        return "No one tensor was found wrong, but this is too far off to be passed as drift."
    if worst > FUSED_FACTOR * drift + FUSED_MARGIN:
        return "Run node by node it fits, so suspect the runtime's fused kernels."
    return ""


def inlined(file: OnnxFile) -> OnnxFile:
    """With each call of a function replaced by its nodes, so that the search can see them."""
    if not file.proto.functions:
        return file
    return OnnxFile(onnx.inliner.inline_local_functions(file.proto), file.path)
