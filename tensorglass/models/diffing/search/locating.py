"""Finds the earliest tensor that fixes what follows it, when it is given the reference's values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations, islice
from math import inf
from typing import NamedTuple

from tensorglass.models.dataflow import Dataflow, GraphStep
from tensorglass.models.diffing.search.precision import Seen
from tensorglass.models.diffing.search.replay import Put, Replay
from toolkit.errors import ToolkitError

MOST_TRIALS, MOST_OPTIONS = 300, 10
# A trial looks this many tensors ahead. It fails if one of the nearest is wrong for good.
AHEAD, NEAREST, PATIENCE = 40, 12, 20


class Place(NamedTuple):
    """One of the candidate's tensors, and the reference's that it should be."""

    tensor: str
    put: Put


def unhealed(replay: Replay, seen: Mapping[str, Seen], ends: Iterable[str]) -> list[str]:
    """Tensors with no partner that lead to `ends`, or to a doubtful fit, through no sound one."""
    producers = replay.flow.producers
    doubtful = [n for name in seen if seen[name].is_doubtful for n in producers[name].inputs]
    steps = replay.flow.before([*ends, *doubtful], lambda name: replay.is_right(name, seen))
    made = (name for step in replay.flow.ordered(steps) for name in step.outputs)
    lone = (name for name in made if name in seen and not seen[name].partner)
    return [name for name in lone if seen[name].size > 1 or name in replay.roles]  # not scales


def anchors(replay: Replay, tensor: str) -> tuple[list[GraphStep], list[str]]:
    """The steps since the last tensors that were right, and the reference's names for those."""
    flow, seen = replay.flow, replay.seen
    steps = flow.ordered(flow.before([tensor], lambda n: n != tensor and replay.is_right(n)))
    read = dict.fromkeys(name for step in steps for name in step.inputs)
    partners = [seen[n].partner if n in seen else n if n in flow.inputs else None for n in read]
    return steps, [name for name in partners if name and name in replay.reference.sketches]


def earliest_cut(replay: Replay) -> Place | None:
    """A tensor with no partner may be a converter's own, so each is tried before it is blamed."""
    seen = replay.seen
    outputs = [name for name in replay.roles if name not in seen or replay.free_roles(name)]
    # Rounding can hide what is left of a mistake, so only a tight fit clears what came before.
    loose = [name for name, found in seen.items() if found.floor < found.error < inf]
    ends = [*outputs, *(n for name in loose for n in replay.flow.producers[name].inputs)]
    suspects = unhealed(replay, seen, ends)
    places = (Place(tensor, put) for tensor in suspects for put in _options(replay, tensor))
    for place in islice(places, MOST_TRIALS):
        if place.tensor in outputs or _heals(replay, place):
            return place
    wrong = (name for name in outputs if name in seen and not seen[name].partner)
    return next((Place(name, next(_options(replay, name))) for name in wrong), None)


def _options(replay: Replay, tensor: str) -> Iterator[Put]:
    """What the tensor may have been meant to be, the likeliest first."""
    reference, shape = replay.reference, replay.seen[tensor].shape
    sketches, size = reference.sketches, replay.seen[tensor].size
    if tensor in replay.roles and replay.free_roles(tensor):
        names = replay.free_roles(tensor)[:1]
    else:
        _, known = anchors(replay, tensor)
        steps = reference.flow.ordered(reference.flow.after(known) - reference.flow.before(known))
        ahead = [(name, step.op) for step in steps for name in step.outputs if name in sketches]
        op = replay.flow.origin(tensor).plain_op
        fitting = [(name, other) for name, other in ahead if sketches[name].size == size]
        joins = [
            name for name, _ in fitting if {*reference.flow.producers[name].inputs} == {*known}
        ]
        names = [tensor] if tensor in sketches else []
        if replay.flow.producers[tensor].is_carrier:
            names += [name for name in known if sketches[name].size == size]
        names += joins if known[1:] else []  # where the reference brings the same tensors together
        names += [name for name, _ in sorted(fitting[:MOST_OPTIONS], key=lambda x: x[1] != op)]
        names += [name for name, other in ahead[:MOST_OPTIONS] if other == op]
        names += [name for name in known if sketches[name].size == size]
    tried = set()
    for name in names:
        if (
            replay.flow.awaits_bias(tensor) > reference.flow.awaits_bias(name)
            and tensor not in replay.roles
        ):
            continue  # the reference adds its bias in the same step
        found = sketches[name]
        for way in (found.shape, shape) if found.size == size else (found.shape,):
            if (key := (way, found.sample.tobytes())) not in tried:
                tried.add(key)
                yield Put(name, way)


def _heals(replay: Replay, place: Place) -> bool:
    flow, before = replay.flow, replay.seen
    steps = flow.ordered(flow.after([place.tensor]))
    following = [name for step in steps for name in step.outputs if name in before]
    ahead, misses = following[:AHEAD], 0
    after: dict[str, Seen] = {}
    try:
        for name, seen, _ in replay.part(ahead, {place.tensor: place.put}):
            if name in ahead:
                after[name], misses = seen, 0 if seen.partner else misses + 1
                if misses > PATIENCE:
                    return False
    except ToolkitError:  # a shape that does not fit
        return False
    after[place.tensor] = replace(before[place.tensor], partner=place.put.name)
    unknown = {name: replace(before[name], partner=None, error=inf) for name in following[AHEAD:]}
    wrong = unhealed(replay, before | after | unknown, [*unknown, *replay.roles])
    if {*wrong} & {*(ahead[:NEAREST] if following[AHEAD:] else ahead)}:
        return False
    return _next_fits(replay, place, after) and _is_better(
        replay, {n: after[n] for n in ahead if n in after}
    )


def _next_fits(replay: Replay, place: Place, after: Mapping[str, Seen]) -> bool:
    """Whether the next result of arithmetic has a partner, on the side that takes longer steps."""
    reference = replay.reference
    ours = [
        name
        for name in _computed_after(replay.flow, place.tensor)
        if name in after and after[name].size > 1
    ]
    if not ours or after[ours[0]].partner:
        return True
    theirs = [
        name
        for name in _computed_after(reference.flow, place.put.name)
        if name in reference.sketches
    ]
    found = [seen.partner for seen in after.values() if seen.partner]
    return bool(theirs) and any(not reference.apart(theirs[0], name) for name in found)


def _computed_after(flow: Dataflow, tensor: str) -> list[str]:
    steps = flow.ordered(flow.after([tensor], not_through=("Shape",)))
    return [name for step in steps if not step.is_move for name in step.outputs]


def _is_better(replay: Replay, after: Mapping[str, Seen]) -> bool:
    is_better = False
    for name, new in after.items():
        old, step = replay.seen[name], replay.flow.producers[name]
        twin = replay.reference.flow.producers.get(old.partner or "")
        if twin and twin.op == step.op and not new.partner:
            return False
        # A move hands on whatever it is given, so that it fits for the first time proves nothing.
        if old.partner or name in replay.roles or not step.is_move:
            is_better |= new.error + new.floor < old.error / 2
    return is_better


def _mends(replay: Replay, cut: Place, puts: Mapping[str, Put]) -> bool:
    """Whether `cut` comes out right with these tensors put in before it."""
    try:
        made = {name: seen.partner for name, seen, _ in replay.part([cut.tensor], puts)}
    except ToolkitError:
        return False
    partner, allowed = made[cut.tensor], replay.seen[cut.tensor].floor
    return bool(partner) and replay.reference.apart(partner or "", cut.put.name) <= allowed


def misfed(replay: Replay, cut: Place) -> Place | None:
    """An input of `cut` that holds one of the reference's tensors, but not the one it should."""
    flow, seen, reference = replay.flow, replay.seen, replay.reference
    steps, known = anchors(replay, cut.tensor)
    between = reference.flow.before([cut.put.name]) - reference.flow.before(known)
    skipped = [
        n for s in reference.flow.ordered(between) for n in s.outputs if n in reference.sketches
    ]
    # A node may stop short of a tensor that another branch was near enough to do without.
    held = {found.holds for found in seen.values() if found.error <= found.floor}
    wanted = (n for step in reference.flow.ordered(between) for n in step.inputs)
    skipped += [n for n in wanted if n in reference.sketches and n not in {*held, *skipped}]
    # The answer itself would pass through a wrong node that happens to leave it alone.
    skipped = [name for name in skipped if reference.apart(name, cut.put.name)]
    read = [name for step in steps for name in step.inputs if name in seen and seen[name].partner]
    places = (
        Place(name, Put(other, seen[name].shape))
        for name in dict.fromkeys(map(flow.source, read))
        for other in skipped[:AHEAD]
        if name in seen and reference.sketches[other].size == seen[name].size
    )
    mending = (p for p in islice(places, AHEAD) if _mends(replay, cut, {p.tensor: p.put}))
    return next((place for place in mending if _heals(replay, place)), None)


def exchanged(replay: Replay, cut: Place) -> tuple[Place, Place] | None:
    """Two outputs of a Split that put `cut` right when they change places."""
    flow, seen = replay.flow, replay.seen
    recent = [s for s in flow.ordered(flow.before([cut.tensor])) if s.outputs[0] in seen][-AHEAD:]
    for step in (s for s in reversed(recent) if s.op == "Split" and len(s.outputs) <= 8):
        holds = {name: held for name in step.outputs if name in seen and (held := seen[name].holds)}
        for a, b in combinations(holds, 2):
            puts = {a: Put(holds[b], seen[a].shape), b: Put(holds[a], seen[a].shape)}
            if seen[a].shape == seen[b].shape and _mends(replay, cut, puts):
                return Place(a, puts[a]), Place(b, puts[b])
    return None
