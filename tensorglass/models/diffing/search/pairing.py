"""Finds the reference's tensor that one of the candidate's holds. Names only break ties."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import numbers
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.layouts import Layout, Layouts
from tensorglass.models.diffing.search.precision import (
    CLIPPED,
    FLOOR,
    NOISE_FACTOR,
    UNRECOGNISABLE,
    distance,
    is_scaled,
)
from tensorglass.models.diffing.search.reference import Reference, Sketch
from toolkit.formats import Format
from toolkit.ops.arrays import Shape
from toolkit.ops.cast import cast

RIVALS = 4  # of the nearest sketches, whose whole tensors are compared
MOST_COPIES = 32  # of one value, among which the likest is chosen
AS_GOOD_AS_EXACT = FLOOR / 10
FEW = 8  # elements. So few, as in a shape, may agree by chance
COARSEST_LAYOUT = 0.03  # with more rounding than this, unrelated tensors hold like bags of values


class Partner(NamedTuple):
    """One of the reference's tensors, as the candidate would hold it."""

    name: str
    shape: Shape
    layout: Layout | None = None


@dataclass(frozen=True)
class Seen:
    """One of the candidate's tensors, made from right inputs. `error` is against `partner`."""

    sketch: Sketch
    floor: float  # what the types of its own stretch of the model allow
    noise: float  # how far the perturbed run strayed
    partner: Partner | None = None
    error: float = np.inf
    is_wrong_output: bool = False  # it may hold one of the reference's tensors, but not the output

    @property
    def allowed(self) -> float:
        return self.floor + NOISE_FACTOR * self.noise

    @property
    def fits(self) -> bool:
        return self.partner is not None and not self.is_wrong_output

    @property
    def is_doubtful(self) -> bool:
        """Whether it fits, but not as well as rounding alone would have it."""
        return self.fits and self.error > self.floor + self.noise

    @property
    def is_telling(self) -> bool:
        """Whether its agreeing means anything. A shape, or all zeros, may agree by chance."""
        is_few = self.sketch.size <= (1 if self.sketch.format.is_float else FEW)
        return not is_few and self.sketch.rms > 0


class Pairing:
    """`roles` holds the reference's outputs that each of the candidate's may be."""

    def __init__(self, reference: Reference, roles: Mapping[str, Sequence[str]]) -> None:
        self.reference, self.roles, self.layouts = reference, roles, Layouts()

    def values(self, partner: Partner, fmt: Format | None = None) -> NDArray[Any]:
        """The partner's, in the candidate's layout and shape, and in the type `fmt`."""
        value = self.reference.value(partner.name)
        value = (partner.layout.apply(value) if partner.layout else value).reshape(partner.shape)
        return value if fmt is None else in_format(value, fmt)

    def paired(
        self, name: str, step: GraphStep | None, value: NDArray[Any], seen: Seen, may_clip: bool
    ) -> Seen:
        """`seen`, with its partner if it has one. `may_clip` allows what quantising cuts off."""
        allowed = min(seen.allowed, UNRECOGNISABLE)
        widest = max(allowed, CLIPPED) if may_clip else allowed

        def best_of(names: Sequence[str]) -> Seen:
            best = seen
            for other in names:
                expected = self.reference.value(other)
                error = distance(value, expected)
                is_clipped = allowed < error < widest and not is_scaled(value, expected, error)
                if error < best.error and (error <= allowed or is_clipped):
                    best = replace(seen, partner=Partner(other, value.shape), error=error)
                if best.error <= AS_GOOD_AS_EXACT:
                    break
            return best

        if name in self.roles:
            sketches = self.reference.sketches
            own = [n for n in self.roles[name] if n in sketches and sketches[n].size == value.size]
            own.sort(key=lambda other: seen.sketch.distances(sketches[other].sample))
            if (found := best_of(own[:RIVALS])).partner:
                return found
            seen = replace(seen, is_wrong_output=True)
        near = self.reference.near(seen.sketch, widest)
        bar = min(3 * widest, 2 * min(near.values(), default=0) + seen.floor)
        rivals = sorted((other for other in near if near[other] <= bar), key=near.__getitem__)
        return best_of([self._likest(other, name, step, value.shape) for other in rivals[:RIVALS]])

    def paired_by_layout(self, value: NDArray[Any], seen: Seen, may_search: bool) -> Seen:
        """The same, for a tensor that holds a partner's values in another order."""
        allowed = min(seen.allowed, COARSEST_LAYOUT)
        sketches = self.reference.sketches
        names = self.reference.as_large(seen.sketch, allowed)
        names.sort(key=lambda other: abs(sketches[other].rms - seen.sketch.rms))
        for other in names[:RIVALS]:
            expected = self.reference.value(other)
            if layout := self.layouts.between(expected, value, allowed, may_search):
                partner = Partner(other, value.shape, layout)
                return replace(seen, partner=partner, error=distance(value, self.values(partner)))
        return seen

    def _likest(self, value: str, name: str, step: GraphStep | None, shape: Shape) -> str:
        """Of the reference's tensors that have this value, the one that is most like ours."""
        reference = self.reference
        if reference.same.get(name) == value:
            return name

        def unlikeness(other: str) -> tuple[bool, bool]:
            producer = reference.flow.producers.get(other)
            is_like = producer and step and producer.plain_op == step.plain_op
            return reference.sketches[other].shape != shape, not is_like

        return min(reference.copies[value][:MOST_COPIES], key=unlikeness)


def in_format(value: NDArray[Any], fmt: Format) -> NDArray[Any]:
    if value.dtype == fmt.dtype:
        return value
    if fmt.is_float:  # a mask stays finite
        value = numbers(value).clip(fmt.lowest, None).reshape(value.shape)
    return cast(value, fmt)
