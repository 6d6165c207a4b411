"""Makes a step of each tensor that a run names, and finds where its elements came from.

The elements of all the steps are numbered in one sequence. An element that has an earlier element's
value in every run was moved from there, and takes that element's origin. Any other element is its
own origin. For `y = x[::-1]` and then `z = y + 1`, with three elements each:

    step     x        y        z
    numbers  0 1 2    3 4 5    6 7 8
    origins  0 1 2    2 1 0    6 7 8
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.conversions import Rule
from tensorglass.following.digits import digits_of, pairings
from tensorglass.following.fingerprints import (
    constants,
    fingerprint,
    is_in_sorted,
    is_picked_by_value,
    possible_casts,
)
from tensorglass.following.operands import note_making
from tensorglass.following.recording import Run, Sighting, Snapshot, memory_layout
from tensorglass.following.steps import CONSTANT, NOT_FOUND, UNSURE, FlowStep

UNMATCHED_SAMPLE = 512  # of the elements with no origin, this many are looked into further
# Over few runs, values of a narrow type may match by chance. So a rare match is then not believed.
FEW_RUNS, UNMATCHED_TO_A_RARE_MATCH = 16, 100
MOST_OVERLAP_WORK = 10_000  # NumPy's exact test for shared memory can take exponential time


class _Tracked:
    """A step, with its snapshot in each run that reached it. The first is the real one."""

    def __init__(
        self, step: FlowStep, snapshots: list[Snapshot | None], memory: NDArray[Any]
    ) -> None:
        self.step, self.snapshots, self.memory = step, snapshots, memory
        self.runs = [snapshot.values for snapshot in snapshots if snapshot]
        if len(self.runs) < len(snapshots):
            step.doubt = "unreached"
        elif any(values.shape != step.shape for values in self.runs):
            step.doubt = "values"
        self.is_comparable = not step.doubt  # every run has it, in one shape
        self.fingerprints = fingerprint(self.runs) if self.is_comparable else np.empty(0, np.uint64)
        self.order = self.fingerprints.argsort()
        self.sorted_fingerprints = self.fingerprints[self.order]

    def look_up(self, wanted: NDArray[Any], cast: Rule | None) -> NDArray[np.int32]:
        """The origin of the element that has each wanted fingerprint, once it has been `cast`.

        It is NOT_FOUND if no element has it, and UNSURE if elements of several origins do.
        """
        fingerprints, order = self.fingerprints, self.order
        if cast:
            fingerprints = fingerprint([cast(values) for values in self.runs])
            order = fingerprints.argsort()
        order = order[self.step.origins[order] != CONSTANT]
        keys, origins = fingerprints[order], self.step.origins[order]
        # Equal keys are now neighbours, and a search finds the first of them.
        clashes = (keys[1:] == keys[:-1]) & (origins[1:] != origins[:-1])
        origins[keys.searchsorted(keys[1:][clashes])] = UNSURE
        at = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return np.where(keys[at] == wanted, origins[at], NOT_FOUND)


class Lineage:
    """The `steps`, with the inputs first. `wants_more` says whether more runs could change them.

    `outside` is the memory that was there before the run, such as the weights.
    """

    def __init__(self, real: Run, probes: Sequence[Run], outside: list[NDArray[Any]]) -> None:
        self.steps: list[FlowStep] = []
        self.wants_more = False
        self._outside = outside
        self._next_number = 0
        self._latest: dict[int, _Tracked] = {}  # by the id of the tensor
        for sightings in real.sightings:
            start, earlier = len(self.steps), dict(self._latest)
            for key, seen in sightings.items():
                snapshots = [run.snapshots.get(key) for run in (real, *probes)]
                self._add(seen, snapshots, earlier)
            for step in self.steps[start:]:
                step.is_result = sightings is real.sightings[-1]
            _count_dropped(self.steps[start:])

    def _add(
        self, seen: Sighting, snapshots: list[Snapshot | None], earlier: dict[int, _Tracked]
    ) -> None:
        """Make a step of a tensor that is new, changed or newly named.

        `earlier` has the tensors as they were before this statement.
        """
        tensor_id, statement = id(seen.snapshot.tensor), seen.statement
        before = self._latest.get(tensor_id)
        is_unchanged = before is not None and _are_same(snapshots, before.snapshots)
        if is_unchanged and not seen.is_assigned:
            return
        values, first = seen.snapshot.values, self._next_number
        step = FlowStep(seen.name, statement.text, statement.lineno, seen.scope, values, first)
        self.steps.append(step)
        self._next_number += values.size
        if before and is_unchanged:
            _make_alias(step, before.step)
            return

        tensor = _Tracked(step, snapshots, seen.snapshot.memory)
        if before:
            step.is_written = memory_layout(before.memory) == memory_layout(tensor.memory)
        step.origins = np.full(values.size, NOT_FOUND, np.int32)
        is_input = not earlier
        if statement.allocates and not step.is_written:
            step.origins[:] = CONSTANT
            step.reads_non_finite = True  # from whatever was in that memory before
        elif not is_input:
            self._find_origins(tensor, seen, earlier)
            note_making(step, seen.making, lambda k: earlier[k].step if k in earlier else None)
        own = np.flatnonzero(step.origins == NOT_FOUND)
        step.origins[own] = first + own
        self._latest[tensor_id] = tensor

    def _find_origins(self, tensor: _Tracked, seen: Sighting, earlier: dict[int, _Tracked]) -> None:
        """First the constants, then what a write in place left alone, then moves."""
        step, before = tensor.step, self._latest.get(id(seen.snapshot.tensor))
        sharers = self._sharers(tensor, earlier)
        is_arithmetic = seen.making.is_arithmetic
        if tensor.is_comparable:
            constant = constants(tensor.runs)
            step.origins[constant] = CONSTANT
            # Among elements of few values, some stay the same or match by chance.
            if step.dtype == bool or 0 < len(constant) < step.values.size:
                self.wants_more = True

        is_whole_target = seen.statement.targets.get(seen.name, False)
        is_recomputed = step.is_written and is_arithmetic and is_whole_target  # as by +=
        if tensor.is_comparable and not is_recomputed:
            if before and before.is_comparable and step.is_written:
                stays = tensor.fingerprints == before.fingerprints
                step.origins[stays] = before.step.origins[stays]
            if is_arithmetic:  # `x * 1` equals x, but is no move of it
                named = []
            elif step.line:
                named = [x for tensor_id, x in earlier.items() if tensor_id in seen.mentioned]
            else:  # with no source to read, it could name any
                named = list(earlier.values())
            if NOT_FOUND in step.origins and (sharers or not is_arithmetic):
                self._find_moves(tensor, named, sharers)

        is_outside = any(np.may_share_memory(x, tensor.memory) for x in self._outside)
        if (sharers or is_outside) and not step.is_written:
            step.kind = "view"

    def _sharers(self, tensor: _Tracked, earlier: dict[int, _Tracked]) -> list[_Tracked]:
        """Two pieces that one line cuts from a tensor with no name are no views of each other."""
        return [
            other
            for tensor_id, other in self._latest.items()
            if np.may_share_memory(other.memory, tensor.memory)
            and (tensor_id in earlier or _has_an_element_of(tensor, other))
        ]

    def _find_moves(self, tensor: _Tracked, named: list[_Tracked], sharers: list[_Tracked]) -> None:
        """Look in what its line names, and then in what shares its memory.

        What is found is kept only if neither the values nor chance could explain it.
        """
        step = tensor.step
        # In the order of their fingerprints, which makes each search quick.
        sought = tensor.order[step.origins[tensor.order] == NOT_FOUND]
        sources = [x for x in dict.fromkeys(named + sharers) if (x.step.origins != CONSTANT).any()]
        comparable = [source for source in sources if source.is_comparable]
        found, is_cast = _search(tensor, sought, comparable, named)
        if UNSURE in found and len(step.parents) == 1:
            parent = next(source for source in comparable if source.step in step.parents)
            found = _settled(tensor, sought, found, parent)

        unmatched = sought[found == NOT_FOUND]
        matches, misses = len(sought) - len(unmatched), len(unmatched)
        sample = unmatched[:: misses // UNMATCHED_SAMPLE + 1]
        is_unsure = UNSURE in found
        if is_unsure or (matches and misses):
            self.wants_more = True

        if misses and any(is_picked_by_value(tensor.runs, sample, x.runs) for x in comparable):
            step.doubt = "values"
            return
        are_matches_rare = 0 < UNMATCHED_TO_A_RARE_MATCH * matches < misses
        if misses and (is_unsure or (are_matches_rare and len(tensor.runs) < FEW_RUNS)):
            step.doubt = "equals"
            return

        step.origins[sought] = found
        if matches >= misses:
            step.kind = "cast" if is_cast else "copy"
        # The rest may come from what the line does not name, or what could not be compared.
        if is_unsure or self._is_any_known(tensor.fingerprints[sample]):
            step.doubt = "equals"
        elif misses:
            step.doubt = next((x.step.doubt for x in sources if not x.is_comparable), "")

    def _is_any_known(self, fingerprints: NDArray[np.uint64]) -> bool:
        tensors = self._latest.values()
        return any(is_in_sorted(fingerprints, x.sorted_fingerprints).any() for x in tensors)


def _has_an_element_of(tensor: _Tracked, other: _Tracked) -> bool:
    try:
        return np.shares_memory(tensor.memory, other.memory, MOST_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _search(
    tensor: _Tracked, sought: NDArray[np.intp], sources: list[_Tracked], named: list[_Tracked]
) -> tuple[NDArray[Any], bool]:
    """The origins of the `sought` elements, and whether any was cast. It fills in `parents`."""
    step, wanted = tensor.step, tensor.fingerprints[sought]
    found, is_cast = np.full(len(sought), NOT_FOUND), False
    for source in sources:
        for cast in (None, *possible_casts(source.step.dtype, tensor.runs)):
            # Once all are found, go on only to learn whether a second named tensor has them too.
            could_be_a_rival = cast is None and source in named
            if NOT_FOUND not in found and not could_be_a_rival:
                break
            here = source.look_up(wanted, cast)
            is_here = here != NOT_FOUND
            is_new = is_here & (found == NOT_FOUND)
            if is_new.any():
                if source.step not in step.parents:
                    step.parents.append(source.step)
                if cast or source.step.dtype != step.dtype:
                    is_cast = True
            found[is_new] = here[is_new]
            found[is_here & (here != found)] = UNSURE
    return found, is_cast


def _settled(
    tensor: _Tracked, sought: NDArray[np.intp], found: NDArray[Any], source: _Tracked
) -> NDArray[Any]:
    """`found` with no UNSURE, if there is more to go by than each element's values.

    A view has its addresses. In a copy, a reshape and permute may explain every element. Two such
    moves agree on at most half of them, so if most are sure, no other move fits.
    """
    proposals: list[NDArray[np.intp]] = []
    if np.may_share_memory(source.memory, tensor.memory):
        proposals += pairings(_addresses(source.memory), _addresses(tensor.memory))
    elif 2 * np.sum(found == UNSURE) < len(found):
        paired = pairings(source.fingerprints, tensor.fingerprints)
        proposals += (at for at in paired if digits_of(at, source.fingerprints.size))
    for positions in proposals:
        if np.array_equal(source.fingerprints[positions], tensor.fingerprints):
            return source.step.origins[positions[sought]]
    return found


def _addresses(memory: NDArray[Any]) -> NDArray[np.intp]:
    addresses = np.full(memory.shape, memory.ctypes.data)
    indices: Sequence[NDArray[np.intp]] = np.indices(memory.shape, sparse=True)
    for index, stride in zip(indices, memory.strides, strict=True):
        addresses += index * stride
    return addresses.ravel()


def _are_same(snapshots: list[Snapshot | None], before: list[Snapshot | None]) -> bool:
    """In every run that has both: the real one alone would miss zeros written over zeros."""
    return all(now is then for now, then in zip(snapshots, before, strict=True) if now and then)


def _make_alias(step: FlowStep, original: FlowStep) -> None:
    step.same_as, step.parents, step.origins = original, [original], original.origins
    is_returned_by_a_call = original.scope not in ("", step.scope)
    step.kind = original.kind if is_returned_by_a_call else "view"


def _count_dropped(line: Iterable[FlowStep]) -> None:
    """One line's tensors count together, so that a split drops nothing."""
    steps = [step for step in line if not step.is_written and not step.same_as]
    parents = [parent for step in steps for parent in step.parents]
    if not parents or any(step.doubt or step.is_own.any() for step in steps):
        return
    kept = np.concatenate([step.origins for step in steps])
    offered = np.concatenate([parent.origins for parent in parents])
    is_dropped = (offered >= 0) & ~np.isin(offered, kept, kind="table")
    steps[-1].dropped = len(np.unique(offered[is_dropped]))
