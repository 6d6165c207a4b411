"""Runs the search for a diff, and says what it could not settle."""

from dataclasses import replace

import onnx.inliner

from tensorglass.models.diffing.diff_report import Diff
from tensorglass.models.diffing.search.first import Search, search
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
NOTHING_LEFT = 0.9  # a relative RMS error
RUINED = 0.1  # the outputs' relative RMS error, past which rounding itself is a mistake


def searched(
    found: Diff, source: Source, model: OnnxSource, tolerance: float | None, limit: int
) -> Diff:
    reference = Recording(source, limit)
    ours, theirs = reference.flow.outputs, model.flow.outputs
    # A sequence is one output to a graph, but may have been matched as several.
    is_aligned = (len(ours), len(theirs)) == (len(found.order), len(found.candidate_keys))
    namesakes = {theirs[j]: ours[i] for i, j in found.namesakes.items() if is_aligned}
    free = [name for name in ours if name not in namesakes.values()]
    roles = {
        name: [namesakes[name]] if name in namesakes else free[j:] + free[:j]
        for j, name in enumerate(theirs)
    }
    is_quantised = [any(step.is_quantised for step in x.flow.steps) for x in (reference, model)]
    if is_quantised == [True, False]:
        return replace(found, doubt=BACKWARDS)
    if is_quantised[0]:  # the reference's own rounding cannot be measured
        tolerance = max(tolerance or 0, CLIPPED / 2)
    replay = Replay(model, reference, {n: r for n, r in roles.items() if r}, tolerance)
    worst = max((near.rms for i in found.unmatched if (near := found.closeness[i])), default=0)
    result = search(replay, worst > RUINED)
    held = [result.held.get(name) for name in theirs]
    partners = list(found.order)
    for i in (i for i in found.unmatched if is_aligned and ours[i] in reference.sketches):
        fitting = (j for j, name in enumerate(held) if name and not reference.apart(name, ours[i]))
        partners[i] = next((j for j in fitting if j not in partners), None)
    fed = {name: x for name, x in model.feeds.items() if x is not None}
    saturated = saturation(model.file, fed) if is_quantised[1] else 0.0
    doubt = ""
    if any(step.op.startswith(("QLinear", "QGemm")) for step in model.flow.steps):
        doubt = ALL_INTEGERS
    elif found.unmatched and not result.first:
        is_lost = None in held and any(partners[i] is None for i in found.unmatched)
        drift = max((pair.error for pair in result.pairs if pair.tensor in theirs), default=0)
        unexplained = worst - saturated if None not in partners else 0
        doubt = _why_not_cleared(result, is_lost, is_quantised[0], drift, unexplained)
    return replace(
        found,
        first=result.first,
        pairs=result.pairs,
        partners=tuple(partners),
        doubt=doubt,
        saturation=saturated,
        was_searched=True,
    )


def _why_not_cleared(
    result: Search, is_lost: bool, is_quantised: bool, drift: float, worst: float
) -> str:
    """`drift` is of a run node by node, and `worst` of the ordinary run."""
    if result.doubts:
        return f"It cannot be told whether rounding explains {brief(list(result.doubts))}."
    if is_lost:
        return "No wrong tensor was found, but not every output could be followed inside."
    if is_quantised:
        return "No wrong tensor was found, but the reference is quantised too, and may hide one."
    if drift > NOTHING_LEFT:
        return "No one tensor was found wrong, but this is too far off to be passed as drift."
    if worst > 10 * drift + RUINED / 10:
        return "Run node by node it fits, so suspect the runtime's fused kernels."
    return ""


def inlined(file: OnnxFile) -> OnnxFile:
    if not file.proto.functions:
        return file
    return OnnxFile(onnx.inliner.inline_local_functions(file.proto), file.path)
