"""Runs the search for a diff, and says what it could not settle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorglass.explaining.closeness import default_tolerance
from tensorglass.models.attention import with_attention_opened
from tensorglass.models.diffing.diff_report import Diff, Pair
from tensorglass.models.diffing.first import First, first_of
from tensorglass.models.diffing.runs import ModelRun
from tensorglass.models.diffing.search.cuts import Sides
from tensorglass.models.diffing.search.precision import CLIPPED, FLOOR
from tensorglass.models.diffing.search.reference import Reference
from tensorglass.models.diffing.search.replay import Replay
from tensorglass.models.diffing.search.search import SearchResult, search
from tensorglass.models.int8_products import saturation
from tensorglass.models.record import UNSEEN
from toolkit.errors import brief
from toolkit.formats import FLOAT32

BACKWARDS = (
    "Only the reference is quantised. To search inside, give the float model as the reference."
)
ALL_INTEGERS = (
    "Its QLinear nodes pass only integers, which cannot be followed, so a mistake may be missed or "
    "misplaced. Quantise it in the QDQ format to be sure."
)
SCRIPTED = "The inside of a scripted module cannot be seen. Pass the module as it was before."
# These are relative RMS errors.
FINE_FLOOR = 2e-6  # a few float32 roundings, for a second look at a mistake as small as an epsilon
NOTHING_LEFT = 0.9  # an answer of all zeros has 1, so this is no longer drift
RUINED = 0.1  # in the outputs: past this, rounding itself is a mistake
# Fused kernels are suspected if the ordinary run is this many times as far off as the run step by
# step, and by this much more, so that two tiny errors are not compared.
FUSED_FACTOR, FUSED_MARGIN = 10, 0.01


def searched(
    found: Diff, theirs: ModelRun, ours: ModelRun, tolerance: float | None, limit: int
) -> Diff:
    """`found`, with what a search inside adds: the first wrong tensor, the drift, and any doubt."""
    model = ours.record()
    record = with_attention_opened(theirs.record(), unless_in=model)
    floor = max(FLOOR, tolerance or 0)
    if record.is_quantised:
        if not model.is_quantised:
            return replace(found, doubt=BACKWARDS)
        floor = max(floor, CLIPPED / 2)  # its own rounding cannot be measured
    reference, outputs = Reference(record, limit), (record.flow.outputs, model.flow.outputs)
    # A sequence is one output to a graph, but may have been matched as several.
    is_aligned = tuple(map(len, outputs)) == (len(found.order), len(found.candidate_keys))
    roles = _roles(*outputs, found.namesakes if is_aligned else {})
    worst = max((near.rms for i in found.unmatched if (near := found.closeness[i])), default=0)
    replay = Replay(model, reference, roles, floor)
    result = search(replay, is_ruined=worst > RUINED)
    # Two wide models have almost no drift, so a small step that grew must be a mistake.
    is_wide = not (theirs.half or ours.half or model.is_quantised)
    is_too_far = is_wide and worst > max(default_tolerance(FLOAT32), tolerance or 0)
    if is_too_far and not result.blame:
        finer = search(Replay(model, reference, roles, FINE_FLOOR), is_ruined=False)
        if finer.blame and finer.blame.fix and finer.blame.outcome.is_whole:
            result, replay = finer, finer.blame.sides.replay

    first = result.blame and first_of(result.blame)
    found = replace(
        found,
        first=first,
        pairs=_pairs(replay, result, first),
        partners=_partners(found, replay) if is_aligned else found.order,
        saturation=saturation(ours.model, ours.feeds) if model.is_quantised else 0.0,
        was_searched=True,
    )
    return _with_order(replace(found, doubt=_doubt(found, replay, result, worst, is_too_far)))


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


def _partners(found: Diff, replay: Replay) -> tuple[int | None, ...]:
    """`found.order`, with each unmatched output paired to one that was seen to hold it."""
    partners, reference = list(found.order), replay.reference
    held = [replay.holds(name) for name in replay.flow.outputs]
    for i in found.unmatched:
        value = reference.same.get(reference.flow.outputs[i])
        free = (j for j, name in enumerate(held) if name and name == value and j not in partners)
        partners[i] = next(free, None)
    return tuple(partners)


def _with_order(found: Diff) -> Diff:
    """Outputs that only drift are found all the same, and may be in another order."""
    is_in_place = found.partners == tuple(range(len(found.partners)))
    if not found.drifted or is_in_place or None in found.partners:
        return found
    return replace(found, order=found.partners)


def _pairs(replay: Replay, result: SearchResult, first: First | None) -> tuple[Pair, ...]:
    """Each tensor that both have. Past a mistake, they are known from the run that fixed it."""
    sides = Sides(replay, result.blame.outcome.seen if result.blame else None)
    pairs: list[Pair] = []
    least: dict[str | None, float] = {}  # by value, the drift of the best that comes later
    for name in reversed(replay.seen):
        seen, value = sides.seen[name], replay.holds(name, sides.seen)
        is_first = first is not None and name == first.tensor
        is_wanted = is_first or name in replay.roles or (sides.agrees(name) and seen.is_telling)
        if not (is_wanted and seen.partner and name in replay.flow.producers):
            continue
        ordinary, right = replay.ordinary[name], replay.reference.sketches[seen.partner.name]
        if name in replay.drift and replay.holds(name) == value:
            drift = replay.drift[name]
        elif seen.partner.layout and not is_first:
            continue
        else:
            drift = right.distances(ordinary.sample) if right.size == ordinary.size else np.inf
        # A product that awaits its bias is near the reference's sum, but is not meant to be it.
        if is_first or name in replay.roles or not least.get(value, np.inf) < drift / 2:
            own = first.error if first and is_first else seen.error
            layout = seen.partner.layout.what if seen.partner.layout else ""
            node = replay.flow.origin(name).name
            drift = max(float(drift), own if is_first else 0)
            pairs.append(Pair(name, seen.partner.name, node, drift, own, layout))
            least[value] = min(drift, least.get(value, np.inf))
    return tuple(pairs[::-1])


def _doubt(
    found: Diff, replay: Replay, result: SearchResult, worst: float, is_too_far: bool
) -> str:
    """What the search could not see, or why its finding nothing is no all-clear. "" if it is one.

    `worst` is the outputs' error in the ordinary run.
    """
    steps = (*replay.flow.steps, *replay.reference.flow.steps)
    if any(step.op.startswith(("QLinear", "QGemm")) for step in replay.flow.steps):
        return ALL_INTEGERS
    if not found.unmatched:
        return ""
    if any(
        step.op == UNSEEN and step.outputs[0] in (*replay.seen, *replay.reference.same)
        for step in steps
    ):
        return SCRIPTED
    if found.first:
        return ""
    if result.doubts:
        return f"It cannot be told whether rounding explains {brief(list(result.doubts))}."
    is_lost = any(not replay.holds(name) for name in replay.flow.outputs)
    if is_lost and any(found.partners[i] is None for i in found.unmatched):
        return "No wrong tensor was found, but not every output could be followed inside."
    if replay.reference.record.is_quantised:
        return "No wrong tensor was found, but the reference is quantised too, and may hide one."
    drift = max((replay.drift.get(name, 0) for name in replay.flow.outputs), default=0)
    if drift > NOTHING_LEFT:
        return "No one tensor was found wrong, but this is too far off to be passed as drift."
    if None in found.partners:
        return ""
    if worst - found.saturation > FUSED_FACTOR * drift + FUSED_MARGIN:
        return "Run step by step it fits, so suspect the runtime's fused kernels."
    if is_too_far:
        source = max(found.pairs, key=lambda pair: pair.own_error)
        return (
            "No one tensor was found wrong, but float32's rounding seldom explains this much. The "
            f"step that adds most is {source.node!r}, with {source.own_error:.2g}."
        )
    return ""
