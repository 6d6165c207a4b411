"""Runs the candidate a step at a time, and swaps each tensor that fits for the reference's own.

So no error builds up, and each step is judged on right inputs. A second, perturbed run has the last
bit of its narrow values flipped at random. How far that strays is what precision explains.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.models.capture import format_in
from tensorglass.models.dataflow import GraphStep, last_uses
from tensorglass.models.diffing.search.pairing import AS_GOOD_AS_EXACT, Pairing, Partner, Seen
from tensorglass.models.diffing.search.precision import (
    distance,
    floor_of,
    holds_ids,
    is_narrow,
    loses_column,
    perturb,
)
from tensorglass.models.diffing.search.reference import Reference, Sketch, is_numeric
from tensorglass.models.record import Record, run_step
from toolkit.errors import ToolkitError
from toolkit.progress import progress

COARSE = 0.002  # an allowed error from which a small column of an output may be lost unseen


class Tracks(NamedTuple):
    """One tensor in the three runs that go on side by side."""

    value: Any  # on right inputs
    perturbed: Any
    ordinary: Any  # with nothing swapped in
    floor: float = 0.0

    def nearer(self, right: Any) -> Any:
        """`value`, unless it is far the worse: as when a product was swapped for its biased sum."""
        if self.perturbed is self.value:
            return self.value
        is_worse = distance(self.perturbed, right) < distance(self.value, right) / 2
        return self.perturbed if is_worse else self.value


class Replay:
    """The candidate beside the reference. `whole` fills in `seen`, on which every trial builds.

    No tensor is held to less than `floor`, a relative RMS error.
    """

    def __init__(
        self, model: Record, reference: Reference, roles: Mapping[str, Sequence[str]], floor: float
    ) -> None:
        self.model, self.flow, self.reference, self.roles = model, model.flow, reference, roles
        self.pairing = Pairing(reference, roles)
        self.floor = max(floor, floor_of(reference.half))
        self.excused: dict[str, Partner] = {}  # taken to fit, as rounding may explain their error
        self.seen: dict[str, Seen] = {}
        self.drift: dict[str, float] = {}  # of each paired tensor, in an ordinary run
        self.ordinary: dict[str, Sketch] = {}  # each tensor of that run
        self._cache: dict[str, Tracks] = {}
        last_moves = self.flow.before(roles, lambda name: not self.flow.producers[name].is_move)
        self.ends = {*roles, *(name for step in last_moves for name in step.inputs)}

    def whole(self) -> None:
        run = Run(self, is_whole=True)
        for name in self.flow.inputs:
            run.feed(name)
        run.through(self.flow.steps)
        self.seen, self._cache = run.seen, {}

    def holds(self, name: str, seen: Mapping[str, Seen] | None = None) -> str | None:
        """The reference's value that this tensor has, if any."""
        found = (self.seen if seen is None else seen).get(name)
        return self.reference.same[found.partner.name] if found and found.partner else None

    def fits(self, name: str) -> bool:
        return name in self.seen and self.seen[name].fits

    def making(self, name: str) -> list[GraphStep]:
        """The steps that make it from weights and from tensors that fit."""

        def is_known(other: str) -> bool:
            return other != name and (self.fits(other) or other in self.model.weights)

        return self.flow.ordered(self.flow.before([name], is_known))

    def tracks(self, name: str) -> Tracks:
        """A tensor as the whole run had it. It is made again if need be."""
        if name not in self._cache:
            tracks = self._remade(name)
            held = sum(getattr(each.value, "nbytes", 0) for each in self._cache.values())
            if held > self.reference.limit // 4 or len(self._cache) > 200:
                self._cache.clear()
            self._cache[name] = tracks
        return self._cache[name]

    def _remade(self, name: str) -> Tracks:
        seen = self.seen.get(name)
        if name not in self.flow.producers:
            value = self.model.given(name)
        elif seen and seen.fits and seen.partner:
            value = self.pairing.values(seen.partner, seen.sketch.format)
        else:
            run = Run(self)
            for step in self.making(name):
                run.step(step)
            return run.live[name]
        return Tracks(value, self.rounded(name, value, 0), value, floor_of(format_in(value)))

    def rounded(self, name: str, value: Any, seed: int) -> Any:
        """As another rounding might have left it."""
        is_rounded = is_narrow(format_in(value)) and name not in self.model.weights
        return perturb(value, seed + 17 * (self.flow.place(name) + 1)) if is_rounded else value


class Run:
    """Some of the candidate's steps, run again. What they read is as the whole run had it.

    A tensor in `forced` takes that partner's values, whatever its own are.
    """

    def __init__(
        self,
        replay: Replay,
        forced: Mapping[str, Partner] | None = None,
        seed: int = 0,
        is_whole: bool = False,
    ) -> None:
        self.replay, self.seed, self.is_whole = replay, seed, is_whole
        self.forced = {**replay.excused, **(forced or {})}
        self.live: dict[str, Tracks] = {}
        self.seen: dict[str, Seen] = {}
        self.own: dict[str, NDArray[Any]] = {}  # the last step's outputs, before any swap

    def through(self, steps: Sequence[GraphStep]) -> None:
        """Run them all, and drop each tensor after its last use."""
        spent = last_uses(steps)
        for step in progress(steps, "diff", "steps"):
            self.step(step)
            for name in spent[step]:
                del self.live[name]

    def feed(self, name: str) -> None:
        value = self.replay.model.given(name)
        tracks = Tracks(
            value, self.replay.rounded(name, value, 0), value, floor_of(format_in(value))
        )
        self.live[name] = self._settle(name, None, tracks) if is_numeric(value) else tracks

    def step(self, step: GraphStep) -> None:
        for name in step.inputs:
            if name not in self.live:
                self.live[name] = self._fetch(name)
        self.own = {}
        for name, tracks in zip(step.outputs, self._advance(step), strict=True):
            is_compared = self._is_comparable(name, step, tracks.value)
            self.own[name] = tracks.value
            self.live[name] = self._settle(name, step, tracks) if is_compared else tracks

    def _fetch(self, name: str) -> Tracks:
        if not self.is_whole:
            return self.replay.tracks(name)
        value = self.replay.model.given(name)
        return Tracks(value, value, value, floor_of(format_in(value)))

    def _advance(self, step: GraphStep) -> Iterator[Tracks]:
        given = [self.live[name] for name in step.inputs]
        values = [tracks.value for tracks in given]
        made = run_step(step, values)

        def again(others: list[Any]) -> list[Any]:
            if all(a is b for a, b in zip(values, others, strict=True)):
                return made
            if step.op == "Shape" and np.shape(values[0]) == np.shape(others[0]):
                return made
            try:
                return run_step(step, others)
            except ToolkitError:  # a perturbed value may be out of range
                return made

        perturbed = [tracks.perturbed for tracks in given]
        for k, x in enumerate(perturbed if step.is_quantised else ()):
            is_zero_point = k > 0 and (np.ndim(x) < 2 or step.is_carrier)
            if (fmt := format_in(x)) and fmt.is_integer and fmt.bits <= 16 and not is_zero_point:
                perturbed[k] = perturb(x, self.seed + k + 17 * step.position)
        ordinary = again([tracks.ordinary for tracks in given]) if self.is_whole else made
        floor = max((tracks.floor for tracks in given), default=0)
        if len(made) != len(step.outputs):  # an edit may change how many pieces a split makes
            raise ToolkitError(f"{step.name} has {len(made)} outputs.")
        for name, x, y, z in zip(step.outputs, made, again(perturbed), ordinary, strict=True):
            rounded = self.replay.rounded(name, y, self.seed)
            yield Tracks(x, rounded, z, max(floor, floor_of(format_in(x))))

    def _is_comparable(self, name: str, step: GraphStep, value: Any) -> bool:
        """Weights are not. Nor are quantised integers, or their sums before they are scaled."""
        replay, fmt = self.replay, format_in(value)
        if not is_numeric(value) or fmt is None:
            return False
        if name in replay.roles:
            return True
        if name in replay.model.weights or step.op == "Constant":
            return False
        if step.op == "Cast" and (before := replay.flow.producers.get(step.inputs[0])):
            return not before.op.endswith("Integer")
        is_code = step.is_quantised or (replay.model.is_quantised and fmt.bits <= 8)
        return not (fmt.is_integer and is_code)

    def _settle(self, name: str, step: GraphStep | None, tracks: Tracks) -> Tracks:
        """Note what the tensor holds, and return what later steps are to read."""
        replay = self.replay
        seen = self.seen[name] = self._paired(name, step, tracks)
        if self.is_whole:
            is_own = tracks.ordinary is tracks.value
            replay.ordinary[name] = seen.sketch if is_own else Sketch.of(tracks.ordinary)
        if not seen.partner or seen.is_wrong_output:
            return tracks
        fmt, right = seen.sketch.format, replay.pairing.values(seen.partner)
        if self.is_whole:
            replay.drift[name] = distance(tracks.ordinary, right)
        if not seen.error and name not in self.forced:
            value = perturbed = tracks.value
        else:
            value = replay.pairing.values(seen.partner, fmt)
            # The partner may be only a near neighbour of the true one, so the doubt is handed on.
            perturbed = value if seen.error < AS_GOOD_AS_EXACT else tracks.nearer(right)
        return Tracks(
            value, replay.rounded(name, perturbed, self.seed), tracks.ordinary, floor_of(fmt)
        )

    def _paired(self, name: str, step: GraphStep | None, tracks: Tracks) -> Seen:
        replay, value = self.replay, tracks.value
        noise = 0.0 if tracks.perturbed is value else distance(tracks.perturbed, value)
        sketch, floor = Sketch.of(value), max(replay.floor, tracks.floor)
        is_exact = not tracks.floor and not replay.reference.half and holds_ids(value)
        lone = Seen(sketch, 0.0 if is_exact else floor, noise)
        if name in self.forced:
            return replace(lone, partner=self.forced[name], error=0.0)
        seen = replay.pairing.paired(name, step, value, lone, self._may_clip(name, step))
        if not seen.partner:
            # A move of one tensor is trivially a layout of it, whether it is right or wrong.
            is_new = step and not step.only_moves_one
            is_worth_it = is_new and seen.is_telling and name not in replay.roles
            may_search = not replay.model.is_quantised and (self.is_whole or not noise)
            return replay.pairing.paired_by_layout(value, seen, may_search) if is_worth_it else seen
        right = replay.pairing.values(seen.partner)
        if name in replay.ends and seen.allowed > COARSE and loses_column(value, right):
            return replace(lone, is_wrong_output=name in replay.roles)
        if seen.error > floor and noise:  # the perturbed run is as fair a run as the other
            return replace(seen, error=min(seen.error, distance(tracks.perturbed, right)))
        return seen

    def _may_clip(self, name: str, step: GraphStep | None) -> bool:
        """Whether it comes of quantising tensors that were right."""
        flow = self.replay.flow
        if step is None or name not in flow.producers or not flow.origin(name).is_quantised:
            return False
        sources = map(flow.source, flow.origin(name).inputs)
        read = (self.seen.get(source) or self.replay.seen.get(source) for source in sources)
        return all(seen.partner or not seen.is_telling for seen in read if seen)
