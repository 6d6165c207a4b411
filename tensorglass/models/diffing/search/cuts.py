"""Finds the earliest tensor that makes later ones agree, when it is given the reference's values.

A tensor with no partner may be wrong, or may be the converter's own. Only that trial can tell.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple

from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.pairing import Partner, Seen
from tensorglass.models.diffing.search.precision import CLIPPED, FLOOR
from tensorglass.models.diffing.search.replay import Replay, Run
from toolkit.errors import ToolkitError

MOST_TRIALS = 400
FRONT = 400  # of the reference's unpaired steps, from the first on, among which options are sought
BY_PLACE, BY_VALUE = 3, 1  # options for one tensor, ranked in those two ways
FARTHEST = 5  # sources and steps by which an option's history may differ from the tensor's
UNRELATED = 1.2  # a relative RMS error. Two unrelated tensors of one size have about 1.4
GOOD_FIT = 0.05  # a relative RMS error, as from one healthy int8 step
PATIENCE = 16  # steps of arithmetic in a row that gain nothing, after which a trial ends
# A healthy tensor that is merely scaled can gain a few pairs, until the step that undoes the scale.
ENOUGH = 8  # pairs gained


class Cut(NamedTuple):
    """With `partner`'s values in `tensor`, `witness` is the next tensor to agree, as `fit` says."""

    tensor: str
    partner: Partner
    witness: str
    fit: Seen
    is_firm: bool  # whether the agreement went on, or soon ended


class Gap(NamedTuple):
    """The steps of each model that lead to one disagreement, since the tensors that both have."""

    ours: list[GraphStep]
    theirs: list[GraphStep]


def is_idle(step: GraphStep, seen: Mapping[str, Seen]) -> bool:
    """Whether its arithmetic gives back one of its inputs, as `x * 1` and `x + 0` do."""
    made = seen.get(step.outputs[0])
    if step.is_move or not made:
        return False
    read = (seen[name].sketch for name in step.inputs if name in seen)
    alike = (sketch for sketch in read if sketch.size == made.sketch.size)
    return any(made.sketch.distances(sketch.sample) <= FLOOR for sketch in alike)


def vouched(replay: Replay, seen: Mapping[str, Seen]) -> set[str]:
    """The tensors from which a later one that fits tightly was computed.

    That makes them unlikely suspects, but clears none: a variance may agree by chance.
    """
    # Only the first to hold a value counts: steps that give back what they read have done nothing.
    firsts: dict[str | None, str] = {}
    for name, each in seen.items():
        if each.fits and each.error <= each.floor and each.is_telling:
            firsts.setdefault(replay.holds(name, seen), name)
    tight = set(firsts.values())
    found: set[str] = set()
    for step in reversed(replay.flow.steps):
        made = [seen.get(name) for name in step.outputs]
        is_tight = not step.only_moves_one and not tight.isdisjoint(step.outputs)
        agrees = is_tight and not is_idle(step, seen)
        is_passed_on = all(
            not x or not x.fits or (x.is_telling and step.only_moves_one) for x in made
        )
        if agrees or (is_passed_on and not found.isdisjoint(step.outputs)):
            found.update(step.inputs)
    return found


class Sides:
    """What a whole run says of the two models: which tensors agree, and where the gaps are."""

    def __init__(self, replay: Replay, seen: Mapping[str, Seen] | None = None) -> None:
        self.replay, self.reference = replay, replay.reference
        self.seen = replay.seen if seen is None else seen
        self.vouched = vouched(replay, self.seen)
        self.held = {replay.holds(name, self.seen) or "" for name in self.seen if self.agrees(name)}

    def agrees(self, name: str) -> bool:
        """Two tensors that differ by a move are a pair only if later ones agree again."""
        seen = self.seen.get(name)
        if not seen or not seen.fits or not seen.partner:
            return False
        return not seen.partner.layout or name in self.vouched

    def is_table(self, name: str) -> bool:
        """Whether it is a fixed mask or list of indices, which each port builds in its own way."""
        return name not in self.replay.flow.varying and not self.seen[name].sketch.format.is_float

    def gap(self, ours: Sequence[str], theirs: Sequence[str]) -> Gap:
        """The steps that lead to these tensors."""
        flow, reference = self.replay.flow, self.reference

        def we_have(name: str) -> bool:
            if name in ours or self._hides_branch(flow.producers[name]):
                return False
            return self.agrees(name) or name in self.replay.model.weights

        def they_have(name: str) -> bool:
            is_held = reference.same.get(name) in self.held
            return name not in theirs and (is_held or name in reference.record.weights)

        return Gap(
            flow.ordered(flow.before(ours, we_have)),
            reference.flow.ordered(reference.flow.before(theirs, they_have)),
        )

    def _hides_branch(self, step: GraphStep) -> bool:
        """`x + branch` agrees with the reference's `x`, if a mistake has made the branch zero."""
        return bool(self.lone_among(step.inputs)) and is_idle(step, self.seen)

    def lacking_after(self, gap: Gap) -> list[GraphStep]:
        """The gap's steps in the reference, and others with no partner that follow its start."""
        flow, found = self.reference.flow, set(gap.theirs)
        values = (self.replay.holds(name) for name in _read(gap.ours) if self.agrees(name))
        pending = [name for value in values for name in self.reference.copies[value or ""]]
        reached: set[GraphStep] = set()
        while pending and len(reached) < FRONT:
            for step in set(flow.consumers.get(pending.pop(), ())) - reached:
                reached.add(step)
                if lacking := [
                    n for n in step.outputs if self.reference.same.get(n) not in self.held
                ]:
                    found.add(step)
                    pending += lacking
        return flow.ordered(found)

    def free_roles(self, output: str) -> list[str]:
        """The reference's outputs that this one may be and no other is, the likeliest first."""
        roles, sketches = self.replay.roles, self.reference.sketches
        free = [name for name in roles[output] if name in sketches]
        if len(roles[output]) > 1:
            fits = (self.seen[name].partner for name in roles if self.agrees(name))
            free = [*(Counter(free) - Counter(partner.name for partner in fits if partner))]
        return sorted(free, key=lambda name: sketches[name].size != self.seen[output].sketch.size)

    def wrong_outputs(self) -> list[str]:
        wrong = (name for name, seen in self.seen.items() if seen.is_wrong_output)
        return [
            name for name in wrong if name in self.replay.flow.producers and self.free_roles(name)
        ]

    def lone(self, steps: Iterable[GraphStep]) -> list[str]:
        """Their outputs that could agree, and do not."""
        return self.lone_among(name for step in steps for name in step.outputs)

    def lone_among(self, names: Iterable[str]) -> list[str]:
        unpaired = (name for name in names if name in self.seen and not self.agrees(name))
        return [name for name in unpaired if self.seen[name].sketch.size > 1]  # not a mere scale


def cuts_before_outputs(sides: Sides) -> Iterator[Cut]:
    """In the order of the steps. The last is a wrong output itself, if there is one."""
    if not (wrong := sides.wrong_outputs()):
        return
    gap = sides.gap(wrong, [role for name in wrong for role in sides.free_roles(name)])
    first, flow = wrong[0], sides.replay.flow
    # A wrong move shows in the arithmetic after it, and is then among the steps that are edited.
    earlier = [s for s in gap.ours if flow.places[s] < flow.place(first) and not s.is_move]
    yield from _cuts(sides, islice(_options(sides, gap, sides.lone(earlier)), MOST_TRIALS))
    role = sides.free_roles(first)[0]
    partner = Partner(role, sides.reference.sketches[role].shape)
    seen = sides.seen[first]
    yield Cut(first, partner, first, Seen(seen.sketch, seen.floor, seen.noise, partner, 0.0), True)


def cuts_before_loose_fits(sides: Sides, end: float) -> Iterator[Cut]:
    """Rounding can hide what is left of a mistake, so only a tight fit clears what came before.

    Only tensors that are made before the place `end` are tried.
    """
    place = sides.replay.flow.place

    def options() -> Iterator[tuple[str, Partner]]:
        tried: set[str] = set()
        for name, seen in sides.seen.items():
            if seen.fits and seen.partner and seen.error > seen.floor:
                # A loose fit may be with the wrong partner, so look on from the gap's start too.
                gap = sides.gap([name], [seen.partner.name])
                gap = gap._replace(theirs=sides.lacking_after(gap))
                suspects = [n for n in sides.lone(gap.ours) if n not in tried and place(n) < end]
                tried.update(suspects)
                yield from _options(sides, gap, suspects)

    return _cuts(sides, islice(options(), MOST_TRIALS))


def _cuts(sides: Sides, options: Iterable[tuple[str, Partner]]) -> Iterator[Cut]:
    return filter(None, (_trial(sides, tensor, partner) for tensor, partner in options))


def _options(sides: Sides, gap: Gap, suspects: Sequence[str]) -> Iterator[tuple[str, Partner]]:
    """Each suspect, with what it may have been meant to be."""
    replay, reference = sides.replay, sides.reference
    ours = _ancestries(gap.ours, {name: replay.holds(name) for name in _read(gap.ours)})
    front = gap.theirs[:FRONT]
    theirs = _ancestries(front, {name: reference.same.get(name) for name in _read(front)})
    lacking = [name for name in theirs if name in reference.sketches]
    for tensor in suspects:
        yield from ((tensor, partner) for partner in _if_stray(sides, tensor))
        sketch, op = sides.seen[tensor].sketch, replay.flow.origin(tensor).plain_op
        values, depth = ours[tensor]
        ranks, distances = {}, {}
        for name in lacking:
            other, is_like = reference.sketches[name], reference.flow.origin(name).plain_op == op
            if other.size == sketch.size:
                distances[name] = sketch.distances(other.sample)
            if is_like or name in distances:
                apart = len(values ^ theirs[name][0]) + abs(depth - theirs[name][1])
                ranks[name] = name != tensor, apart + (not is_like) + (name not in distances)
        near = (name for name in ranks if name == tensor or ranks[name][1] <= FARTHEST + depth / 2)
        by_place = sorted(near, key=ranks.__getitem__)[:BY_PLACE]
        alike = (name for name in distances if distances[name] < UNRELATED)
        by_value = sorted(alike, key=distances.__getitem__)[:BY_VALUE]
        for name in dict.fromkeys([*by_place, *by_value]):
            shape = reference.sketches[name].shape
            ways = [Partner(name, shape)]
            if name in distances:
                layouts = replay.pairing.layouts.guesses(shape, sketch.shape)
                ways = [*(Partner(name, sketch.shape, way) for way in (None, *layouts)), *ways]
            yield from ((tensor, way) for way in dict.fromkeys(ways))


def _if_stray(sides: Sides, tensor: str) -> list[Partner]:
    """What it would hold without its step, if that is a function of one tensor which agrees."""
    read = sides.replay.flow.producers[tensor].inputs
    if len(read) != 1 or sides.replay.model.is_quantised or not sides.agrees(read[0]):
        return []
    partner = sides.seen[read[0]].partner
    return [partner] if partner and partner.shape == sides.seen[tensor].sketch.shape else []


def _read(steps: Iterable[GraphStep]) -> list[str]:
    return [name for step in steps for name in step.inputs]


def _ancestries(
    steps: Sequence[GraphStep], values: Mapping[str, str | None]
) -> dict[str, tuple[frozenset[str], int]]:
    """For each output: the shared values that it comes from, and by how much arithmetic."""
    found: dict[str, tuple[frozenset[str], int]] = {}
    for step in steps:
        sources: set[str] = set()
        depth = 0
        for name in step.inputs:
            if name in found:
                sources |= found[name][0]
                depth = max(depth, found[name][1])
            elif value := values[name]:
                sources.add(value)
        found |= dict.fromkeys(step.outputs, (frozenset(sources), depth + (not step.is_move)))
    return found


def _trial(sides: Sides, tensor: str, partner: Partner) -> Cut | None:
    """Give `tensor` these values, and follow what that changes."""
    replay, flow = sides.replay, sides.replay.flow
    run = Run(replay, {tensor: partner})
    waiting, queued = [flow.place(tensor)], {flow.producers[tensor]}
    gains: dict[str | None, str] = {}  # the first tensor to gain each value
    idle, has_wrong_output = 0, False
    while waiting and idle < PATIENCE and len(gains) < ENOUGH:
        step = flow.steps[heappop(waiting)]
        try:
            run.step(step)
        except ToolkitError:  # a shape that does not fit
            return None
        idle += not step.is_move
        for name in step.outputs:
            old, new = sides.seen.get(name), run.seen.get(name)
            if old and new and name != tensor and _is_gain(sides, name, step, new, partner):
                gains.setdefault(replay.holds(name, run.seen), name)
                idle = 0
            if old and new:
                if not gains and _is_loss(old, new):
                    return None
                has_wrong_output |= new.is_wrong_output
                if old.fits and new.fits and old.partner == new.partner:
                    continue  # what follows reads the same as before
            for consumer in set(flow.consumers.get(name, ())) - queued:
                queued.add(consumer)
                heappush(waiting, flow.places[consumer])
    if not gains:
        return None
    witness = next(iter(gains.values()))
    is_firm = len(gains) >= ENOUGH or not (waiting or has_wrong_output)
    return Cut(tensor, partner, witness, run.seen[witness], is_firm)


def _is_loss(old: Seen, new: Seen) -> bool:
    """Whether a good fit is spoiled. With rounding, what then follows may fit by chance."""
    return bool(old.noise) and old.fits and old.error < GOOD_FIT and not new.fits


def _is_gain(sides: Sides, name: str, step: GraphStep, new: Seen, forced: Partner) -> bool:
    """Whether it fits now and did not, or fits much better."""
    old, same = sides.seen[name], sides.reference.same
    if not new.fits or not new.partner or new.error > CLIPPED:  # so loose a fit may be chance
        return False
    if old.fits:
        return new.error + new.floor < old.error / 2
    # A move hands on whatever it is given, so that it fits for the first time proves nothing.
    is_handed_on = step.only_moves_one or same[new.partner.name] == same[forced.name]
    return name in sides.replay.roles or (new.is_telling and not is_handed_on)
