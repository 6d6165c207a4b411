"""Runs the candidate node by node, and swaps each tensor that fits for the reference's own.

So no error builds up, and each node is judged on right inputs. A second, perturbed run has the last
bit of its narrow values flipped at random. How far that strays is what precision explains.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import numbers, relative_error
from tensorglass.models.capture import format_in
from tensorglass.models.dataflow import GraphStep, last_uses
from tensorglass.models.diffing.search.precision import (
    CLIPPED,
    UNRECOGNISABLE,
    Seen,
    floor_of,
    is_scaled,
    loses_column,
    perturb,
)
from tensorglass.models.diffing.search.reference import (
    OnnxSource,
    Recording,
    flat,
    is_numeric,
    sample_of,
)
from toolkit.errors import ToolkitError
from toolkit.formats import FLOAT32, Format
from toolkit.ops.cast import cast

RIVALS = 4
AS_GOOD_AS_EXACT = floor_of(FLOAT32) / 10


class Put(NamedTuple):
    """One of the reference's tensors, to stand in for one of the candidate's."""

    name: str
    shape: tuple[int, ...]


class Tracks(NamedTuple):
    value: Any
    perturbed: Any
    ordinary: Any
    floor: float = 0.0


class Replay:
    """`roles` holds the reference's outputs that each of the candidate's may be."""

    def __init__(
        self,
        model: OnnxSource,
        reference: Recording,
        roles: Mapping[str, Sequence[str]],
        tolerance: float | None,
    ) -> None:
        self.model, self.flow, self.reference, self.roles = model, model.flow, reference, roles
        self.least = max(floor_of(FLOAT32, reference.half), tolerance or 0)
        self.seen: dict[str, Seen] = {}  # by the last whole run
        self.extents: dict[str, NDArray[Any]] = {}  # the results of shape arithmetic
        ends = self.flow.before(roles, lambda name: not self.flow.producers[name].is_move)
        self._is_quantised = any(step.is_quantised for step in self.flow.steps)
        data = self.flow.after(self.flow.inputs, not_through=("Shape", "Size"))
        self._data = {name for step in data for name in step.outputs}
        self._ends = {*roles, *(name for step in ends for name in step.inputs)}

    def is_right(self, name: str, seen: Mapping[str, Seen] | None = None) -> bool:
        """Whether it has a partner, or is a constant or a shape, which need none."""
        found = (seen or self.seen).get(name)
        return (
            bool(found.partner) if found else name in self.extents or name not in self.flow.varying
        )

    def free_roles(self, output: str) -> list[str]:
        """The reference's outputs that this one may be and no other is, the likeliest first."""
        taken = [self.seen[name].partner or "" for name in self.roles if name in self.seen]
        free = [name for name in self.roles[output] if name in self.reference.sketches]
        if len(self.roles[output]) > 1:
            free = [*(Counter(free) - Counter(taken))]
        return sorted(free, key=lambda n: self.reference.sketches[n].size != self.seen[output].size)

    def whole(self, steps: Iterable[GraphStep], forced: Mapping[str, Put]) -> None:
        self.seen = {name: seen for name, seen, _ in self._run(steps, forced, 0, is_whole=True)}

    def part(
        self, wanted: Sequence[str], forced: Mapping[str, Put], seed: int = 0
    ) -> Iterator[tuple[str, Seen, Any]]:
        """Make `wanted` again, from the nearest tensors that the last whole run found right."""
        stale = {name for step in self.flow.after(forced) for name in step.outputs} | {*wanted}

        def is_known(name: str) -> bool:
            is_right = name in self.extents or (name in self.seen and self.seen[name].is_replaced)
            return name not in stale and (is_right or name in forced)

        return self._run(self.flow.ordered(self.flow.before(wanted, is_known)), forced, seed)

    def _run(
        self,
        steps: Iterable[GraphStep],
        forced: Mapping[str, Put],
        seed: int,
        is_whole: bool = False,
    ) -> Iterator[tuple[str, Seen, Any]]:
        spent = last_uses(self.flow.steps if is_whole else steps)
        live: dict[str, Tracks] = {}
        self._strays: set[str] = set()  # those of this run that have no partner
        for step in steps:
            seed += 17
            live |= {n: self._given(n, forced, seed) for n in step.inputs if n not in live}
            made = self._advance(step, [live[n] for n in step.inputs], seed, is_whole)
            for name, tracks in zip(step.outputs, made, strict=True):
                live[name] = tracks
                if self._is_extents(name, tracks.value):
                    if is_whole:
                        self.extents[name] = tracks.value
                elif self._is_comparable(name, tracks.value):
                    seen, live[name] = self._settle(name, tracks, forced.get(name), seed, is_whole)
                    if not seen.partner and seen.size > 1:
                        self._strays.add(name)
                    yield name, seen, tracks.value
            for name in spent[step]:
                del live[name]

    def _given(self, name: str, forced: Mapping[str, Put], seed: int) -> Tracks:
        if name not in self.flow.producers:
            value = self.model.given(name)
        elif name in self.extents:
            value = self.extents[name]
        else:
            seen = self.seen[name]
            value = self._taken(
                forced.get(name) or Put(seen.partner or "", seen.shape), seen.format
            )
        fmt = format_in(value)
        return Tracks(value, self._rounded(name, value, seed), value, floor_of(fmt))

    def _taken(self, put: Put, fmt: Format) -> NDArray[Any]:
        value = self.reference.value(put.name).reshape(put.shape)
        if value.dtype == fmt.dtype:
            return value
        if fmt.is_float:  # a mask stays finite
            value = numbers(value).clip(fmt.lowest, None).reshape(put.shape)
        return cast(value, fmt)

    def _rounded(self, name: str, value: Any, seed: int) -> Any:
        fmt = format_in(value)
        is_narrow = fmt and fmt.is_float and fmt.bits <= 16
        return perturb(value, seed) if is_narrow and name in self.flow.varying else value

    def _advance(
        self, step: GraphStep, given: list[Tracks], seed: int, is_whole: bool
    ) -> list[Tracks]:
        values = [tracks.value for tracks in given]
        made = self.model.run(step, values)

        def again(others: list[Any]) -> list[Any]:
            is_same = step.op == "Shape" and np.shape(values[0]) == np.shape(others[0])
            if is_same or all(a is b for a, b in zip(values, others, strict=True)):
                return made
            try:
                return self.model.run(step, others)
            except ToolkitError:  # a perturbed value may be out of range
                return made

        perturbed = [tracks.perturbed for tracks in given]
        for k, x in enumerate(perturbed if step.is_quantised else ()):
            is_zero_point = k > 0 and (np.ndim(x) < 2 or step.is_carrier)
            if (fmt := format_in(x)) and fmt.is_integer and fmt.bits <= 16 and not is_zero_point:
                perturbed[k] = perturb(x, seed + k)
        ordinary = again([tracks.ordinary for tracks in given]) if is_whole else made
        floor = max((tracks.floor for tracks in given), default=0)
        return [
            Tracks(x, self._rounded(name, y, seed), z, max(floor, floor_of(format_in(x))))
            for name, x, y, z in zip(step.outputs, made, again(perturbed), ordinary, strict=True)
        ]

    def _is_extents(self, name: str, value: Any) -> bool:
        is_short = is_numeric(value) and value.dtype == np.int64 and value.ndim < 2
        return is_short and value.size <= 8 and name not in self._data and name not in self.roles

    def _is_comparable(self, name: str, value: Any) -> bool:
        """Quantised integers are not, and nor are their sums before they are scaled."""
        if not is_numeric(value) or not (name in self.flow.varying or name in self.roles):
            return False
        step = self.flow.producers[name]
        if step.op == "Cast" and (before := self.flow.producers.get(step.inputs[0])):
            return not before.op.endswith("Integer")
        fmt = format_in(value)
        is_coded = (
            fmt and fmt.is_integer and (step.is_quantised or (self._is_quantised and fmt.bits <= 8))
        )
        return name in self.roles or not is_coded

    def _settle(
        self, name: str, tracks: Tracks, put: Put | None, seed: int, is_whole: bool
    ) -> tuple[Seen, Tracks]:
        own, fmt = flat(tracks.value), format_in(tracks.value)
        noise = (
            0.0 if tracks.perturbed is tracks.value else relative_error(flat(tracks.perturbed), own)
        )
        assert fmt
        seen = Seen(tracks.value.shape, fmt, max(self.least, tracks.floor), noise)
        partner = put.name if put else self._partner(name, own, seen, self.roles.get(name))
        if partner is None or (not put and self.loses_column(name, tracks.value, partner, seen)):
            holds = self._partner(name, own, seen) if name in self.roles and not partner else None
            return replace(seen, holds=holds, sample=sample_of(flat(tracks.ordinary))), tracks
        right = flat(self.reference.value(partner))
        drift = error = relative_error(own, right)
        if tracks.ordinary is not tracks.value:
            drift = relative_error(flat(tracks.ordinary), right)
        seen = replace(
            seen, partner=partner, holds=partner, error=0.0 if put else error, drift=drift
        )
        if not error and not put:
            value = perturbed = tracks.value
        else:
            value = self._taken(put or Put(partner, seen.shape), fmt)
            # The partner may be only a near neighbour of the true one, so the doubt is handed on.
            perturbed = value if put or error < AS_GOOD_AS_EXACT else tracks.value
        if not put and self.flow.awaits_bias(name) > self.reference.flow.awaits_bias(partner):
            return seen, tracks._replace(perturbed=value) if error > seen.floor else tracks
        perturbed = self._rounded(name, perturbed, seed)
        return replace(seen, is_replaced=True), Tracks(
            value, perturbed, tracks.ordinary, floor_of(fmt)
        )

    def _partner(
        self, name: str, own: NDArray[Any], seen: Seen, among: Sequence[str] | None = None
    ) -> str | None:
        reference, allowed = self.reference, min(seen.allowed, UNRECOGNISABLE)
        step = self.flow.origin(name)
        may_clip = step.is_quantised and self._strays.isdisjoint(map(self.flow.source, step.inputs))
        widest = max(allowed, CLIPPED) if may_clip else allowed
        near = reference.near(own)
        if among is not None:
            near = {other: near[other] for other in among if other in near}
        bar = min(3 * widest, 2 * min(near.values(), default=0) + seen.floor)

        def unlikeness(other: str) -> tuple[Any, ...]:
            producer = reference.flow.producers.get(other)
            is_like = producer and producer.op == step.op
            return (
                near[other],
                other != name,
                reference.sketches[other].shape != seen.shape,
                not is_like,
            )

        best, least = None, widest
        for other in sorted((n for n in near if near[n] <= bar), key=unlikeness)[:RIVALS]:
            right = flat(reference.value(other))
            error = relative_error(own, right)
            if error < least and (error <= allowed or not is_scaled(own, right, error)):
                best, least = other, error
                if error <= AS_GOOD_AS_EXACT:
                    break
        return best

    def loses_column(self, name: str, value: NDArray[Any], partner: str, seen: Seen) -> bool:
        """Asked only near the outputs, and where the RMS error is allowed to be large."""
        is_asked = name in self._ends and seen.allowed > 0.002
        fits = self.reference.sketches[partner].size == value.size
        return is_asked and fits and loses_column(self.reference.value(partner), value)
