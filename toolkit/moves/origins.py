"""The two ways to find an element's origin: by its address, and by its values in every run."""

from math import log2

import numpy as np
from numpy.typing import NDArray

from toolkit.moves.closeness import row_of
from toolkit.moves.conversions import Rule
from toolkit.moves.fingerprints import canonical, conversions, evidence, look_up
from toolkit.moves.probes import kind_of_run
from toolkit.moves.reach import overlap
from toolkit.moves.steps import CONSTANT, UNSEEN, UNSURE, Tracked

SPARE_BITS = 12  # a false match anywhere in a tensor has a chance of one in 2 ** this
Way = tuple[Tracked, Rule | None]  # a source, and the cast that it went through


def by_address(tensor: Tracked, owners: list[Tracked]) -> bool:
    """Link the elements that lie where an earlier tensor's lay, and say whether any do."""
    step, is_shared = tensor.step, False
    unsettled = np.ones(step.values.size, bool)
    for owner in dict.fromkeys(owners):
        if not overlap(tensor.memory, owner.memory) or not unsettled.any():
            continue
        where = np.flatnonzero(unsettled)
        at = owner.at_addresses(tensor.addresses[where])
        where, at = where[at >= 0], at[at >= 0]
        is_shared |= bool(len(where))
        if owner.step.dtype != step.dtype or not len(where):
            continue
        # A view is sure, even if values chose it. But a write may have left an equal value.
        runs = tensor.runs_with(owner) if step.is_written else (0,)
        stays = tensor.prints(runs)[where] == owner.prints(runs)[at]
        step.origins[where[stays]] = owner.step.origins[at[stays]]
        unsettled[where if step.is_written else where[stays]] = False
        if stays.any():
            step.parents.append(owner.step)
    return is_shared


def by_values(tensor: Tracked, sources: list[Tracked]) -> bool:
    """Link the elements that are still unseen, and say whether more runs would tell more."""
    step, where = tensor.step, np.flatnonzero(tensor.step.origins == UNSEEN)
    reached = [source for source in sources if len(tensor.runs_with(source)) > 2]
    runs = tensor.runs_with(*reached)
    if len(runs) < 3 or not reached:
        step.doubt = "unreached"
        return True
    own = [x.reshape(-1)[where] for x in tensor.values(runs[:5])]
    ways = [(source, rule) for source in reached for rule in conversions(source.step.dtype, own)]
    found, used = _matches(tensor.prints(runs)[where], ways, runs)

    matched = weak = np.flatnonzero(found != UNSEEN)
    if len(matched):
        needed = log2(len(where) * sum(source.step.values.size for source in reached)) + SPARE_BITS
        weak = matched[evidence(tensor.values(runs), where[matched]) < needed]
        found[weak] = UNSURE if 2 * len(matched) > len(where) else UNSEEN
    rest = where[found == UNSEEN]
    if len(rest) and _is_picked(tensor, rest, [w for w in ways if not w[1] or w in used], runs):
        step.doubt, step.parents = "values", []
        step.origins[step.origins != CONSTANT] = UNSEEN
        return False
    step.origins[where] = found
    step.parents = list(dict.fromkeys([*step.parents, *(source.step for source, _ in used)]))
    if (found == UNSURE).any() or (len(reached) < len(sources) and len(rest)):
        step.doubt = "equals" if (found == UNSURE).any() else "unreached"
    if 2 * len(rest) <= len(where):
        step.kind = "cast" if any(rule for _, rule in used) else "copy"
    return bool(len(weak)) or 0 < len(rest) < len(where)


def _matches(
    wanted: NDArray[np.uint64], ways: list[Way], runs: tuple[int, ...]
) -> tuple[NDArray[np.int32], list[Way]]:
    found, used = np.full(len(wanted), UNSEEN, np.int32), []
    for source, rule in ways:
        usable = source.step.origins >= 0
        more = look_up(source.prints(runs, rule)[usable], wanted, source.step.origins[usable])
        if (is_first := (found == UNSEEN) & (more != UNSEEN)).any():
            used.append((source, rule))
        found[is_first] = more[is_first]
        found[(more != UNSEEN) & (more != found)] = UNSURE
    return found, used


def _is_picked(
    tensor: Tracked, rest: NDArray[np.intp], ways: list[Way], runs: tuple[int, ...]
) -> bool:
    """Whether elements with no steady source are still found among the sources, run by run.

    That is the mark of sort, max and ReLU. Chance is judged by looking in another run's sources.
    """
    # Not large floats: they make a softmax pick one element, and a GELU a ReLU.
    kinds = ("usual", "positive") if row_of(tensor.step.values).is_float else ("usual", "large")
    plain = [k for k in runs if k and kind_of_run(k - 1) in kinds][:6]
    rest = rest[:: len(rest) // 512 + 1]
    own = [canonical(x.reshape(-1)[rest]) for x in tensor.values(plain)]
    for source, rule in ways:
        offered = [canonical(x) for x in source.values(plain, rule)]
        pools = [np.sort(x) for x in offered]
        counts = np.zeros((2, 2))  # in the same run and in another; anywhere and in the same place
        for run, values in enumerate(own):
            for shift in (0, 1):
                pool, flat = pools[run - shift], offered[run - shift]
                nearest = pool[pool.searchsorted(values).clip(max=len(pool) - 1)]
                counts[shift, 0] += np.sum(nearest == values)
                if len(flat) == tensor.step.values.size:
                    counts[shift, 1] += np.sum(flat[rest] == values)
        hits, strays = counts
        if np.any(hits > 1.5 * strays + 3 * np.sqrt(strays) + 1):
            return True
    return False
