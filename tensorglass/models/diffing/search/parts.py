"""Finds the first step of a gap whose values the reference does not have, even as a part.

Two ports may take one sum in different pieces. `even * cos` then has no partner, but each of its
values is somewhere in the reference's `q * cos`. That clears nothing, as the piece may be the wrong
one. It says where to look first.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.cuts import Gap, Sides
from tensorglass.models.diffing.search.pairing import FEW
from tensorglass.models.diffing.search.precision import FLOOR
from tensorglass.models.diffing.search.reference import flat

MOST_POOLED = 1 << 22  # of the reference's elements. Among more, every value has a near neighbour
# In a large pool any number is near some other. So the values are also looked up when they are 3%
# too large, and the true ones must be several times as near as those.
DECOY, NEARER = 1.03, 4


def first_foreign(sides: Sides, gap: Gap) -> GraphStep | None:
    """None if there is no such step. One that only moves a tensor makes no values."""
    replay, theirs = sides.replay, _their_values(sides, gap)
    pool = _magnitudes(theirs)
    for name in sides.lone(step for step in gap.ours if not step.only_moves_one):
        if name in sides.vouched or replay.fits(name):  # it may fit in another layout
            continue
        step, values = replay.flow.origin(name), _magnitudes([replay.tracks(name).value])
        # Arithmetic may do the work of several steps at once. A join should make one tensor.
        if not any(_is_part(values, each) for each in (theirs if step.is_move else [pool])):
            return step
    return None


def _their_values(sides: Sides, gap: Gap) -> list[NDArray[Any]]:
    """All that the reference reads and makes in the gap. Narrow types have too few values."""
    reference = sides.reference
    names = (name for step in gap.theirs for name in (*step.inputs, *step.outputs))
    values = {reference.same[name] for name in names if name in reference.same}
    is_coarse = reference.half or sides.replay.model.is_quantised
    if is_coarse or sum(reference.sketches[name].size for name in values) > MOST_POOLED:
        return []
    return [_magnitudes([reference.value(n)]) for n in sorted(values, key=reference.flow.place)]


def _magnitudes(tensors: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Sorted, and each once. One port may subtract what the other negates and adds."""
    found = np.concatenate([np.empty(0), *map(flat, tensors)])
    return np.unique(abs(found[np.isfinite(found)]))


def _is_part(values: NDArray[Any], pool: NDArray[Any]) -> bool:
    if min(values.size, pool.size) <= FEW:
        return False
    errors, by_chance = _to_nearest(values, pool), _to_nearest(values * DECOY, pool)
    is_found = errors.max() <= FLOOR * values.max()
    return bool(is_found and NEARER * np.median(errors) < np.median(by_chance))


def _to_nearest(values: NDArray[Any], pool: NDArray[Any]) -> NDArray[Any]:
    above = np.searchsorted(pool, values).clip(1, pool.size - 1)
    return np.minimum(abs(pool[above] - values), abs(pool[above - 1] - values))
