"""Makes a step of each tensor that a run names, and finds where its elements came from.

An element that has an earlier element's value in every run was moved from there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from toolkit.moves.probes import canonical, casts, fingerprint
from toolkit.moves.recording import Run, Shot, Sighting, layout

# Every element has a number. An origin is the number of the first that it is a move of, or:
UNSEEN, UNSURE, CONSTANT = -1, -2, -3


@dataclass(eq=False, repr=False)
class Step:
    """A tensor that the code names. `line` is the statement's text, and `lineno` its number."""

    name: str
    line: str
    lineno: int
    scope: str  # the function that names it, if that is not the one being followed
    values: NDArray[Any]  # as they were just after the line
    first: int  # the number of its first element
    origins: NDArray[np.int32]
    kind: Literal["view", "copy", "cast", "computed"] = "computed"
    doubt: Literal["", "values", "equals", "unreached"] = ""  # why it is not followed in full
    is_written: bool = False  # in place
    is_result: bool = False
    same_as: "Step | None" = None  # if it is one tensor under two names
    parents: "list[Step]" = field(default_factory=list)
    dropped: int = 0  # of its parents' elements, by its whole line

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def is_own(self) -> NDArray[np.bool_]:
        return self.origins >= self.first

    @cached_property
    def moved(self) -> NDArray[np.int32]:
        return self.origins[(self.origins >= 0) & ~self.is_own]

    @cached_property
    def repeated(self) -> int:
        """How many more elements are copies of one another than in its parents."""
        here, *before = (int((np.diff(np.sort(x.moved)) == 0).sum()) for x in (self, *self.parents))
        return max(0, here - sum(before))

    def __repr__(self) -> str:
        return f"{self.name}: {self.shape} {self.dtype} {self.kind}"


class _Tracked:
    """A step, with its shots in every run. The first is the real one."""

    def __init__(self, step: Step, shots: list[Shot | None], live: NDArray[Any]) -> None:
        self.step, self.shots, self.live = step, shots, live
        self.runs = [shot.values for shot in shots if shot]
        if len(self.runs) < len(shots):
            step.doubt = "unreached"
        elif any(x.shape != step.shape for x in self.runs):
            step.doubt = "values"
        self.is_steady = not step.doubt
        self.prints = fingerprint(self.runs) if self.is_steady else np.empty(0, np.uint64)
        self.rising = np.sort(self.prints)


class Lineage:
    """The `steps`, with the inputs first. `wants_more` says whether more runs could change them."""

    def __init__(self, real: Run, probes: Sequence[Run], outside: list[NDArray[Any]]) -> None:
        self.steps: list[Step] = []
        self.wants_more, self._outside, self._count = False, outside, 0
        self._latest: dict[int, _Tracked] = {}  # by the id of the tensor
        numbered = ((k, key, seen) for k, (key, seen) in enumerate(real.sightings.items()))
        for _, line in groupby(numbered, lambda item: id(item[2].mentioned)):
            start, earlier = len(self.steps), dict(self._latest)
            for k, key, seen in sorted(line, key=lambda x: x[2].name not in x[2].statement.targets):
                others = [
                    other.shot if (other := run.sightings.get(key)) else None for run in probes
                ]
                if step := self._add(seen, [seen.shot, *others], earlier, k < real.inputs):
                    step.is_result = k >= real.result_starts
            _count_dropped(self.steps[start:])

    def _add(
        self, seen: Sighting, shots: list[Shot | None], earlier: dict[int, _Tracked], is_input: bool
    ) -> Step | None:
        before, values, statement = (
            self._latest.get(id(seen.shot.tensor)),
            seen.shot.values,
            seen.statement,
        )
        # Writing zeros over zeros changes nothing, so every run has a say.
        is_same = before and all(
            a is b for a, b in zip(shots, before.shots, strict=True) if a and b
        )
        if is_same and not seen.is_named:
            return None
        unseen = np.full(values.size, UNSEEN, np.int32)
        step = Step(
            seen.name, statement.text, statement.lineno, seen.scope, values, self._count, unseen
        )
        self.steps.append(step)
        self._count += values.size
        if before and is_same:
            step.origins, step.same_as, step.parents = (
                before.step.origins,
                before.step,
                [before.step],
            )
            is_handed_back = before.step.scope not in ("", step.scope)
            step.kind = before.step.kind if is_handed_back else "view"
            return step
        tensor = _Tracked(step, shots, seen.shot.live)
        step.is_written = bool(before and layout(before.live) == layout(tensor.live))
        if statement.allocates and not step.is_written:
            step.origins[:] = CONSTANT
        elif not is_input:
            owners = [x for x in self._latest.values() if np.may_share_memory(x.live, tensor.live)]
            named = [x for k, x in earlier.items() if k in seen.mentioned or not statement.text]
            named = [] if seen.is_arithmetic else named
            sources = [
                x for x in dict.fromkeys(named + owners) if (x.step.origins > CONSTANT).any()
            ]
            if tensor.is_steady:
                self._settle(tensor, before if step.is_written else None)
                is_replaced = seen.is_arithmetic and statement.targets.get(seen.name)  # as by +=
                if is_replaced and step.is_written:
                    step.origins[step.origins != CONSTANT] = UNSEEN
                elif UNSEEN in step.origins and (sources or not seen.is_arithmetic):
                    self._link(tensor, sources, named)
            is_outside = any(np.may_share_memory(x, tensor.live) for x in self._outside)
            if (owners or is_outside) and not step.is_written:
                step.kind = "view"
        own = np.flatnonzero(step.origins == UNSEEN)
        step.origins[own] = step.first + own
        self._latest[id(seen.shot.tensor)] = tensor
        return step

    def _settle(self, tensor: _Tracked, before: _Tracked | None) -> None:
        """Mark the constants, and the elements that a write in place left alone."""
        step, same = tensor.step, np.arange(tensor.step.values.size)
        for values in tensor.runs[1:]:
            same = same[canonical(values.ravel()[same]) == canonical(step.values.ravel()[same])]
        step.origins[same] = CONSTANT
        # Among elements of few values, some stay the same or match by chance.
        self.wants_more |= step.dtype == bool or 0 < len(same) < step.values.size
        if before and before.is_steady:
            stays = tensor.prints == before.prints
            step.origins[stays] = before.step.origins[stays]

    def _link(self, tensor: _Tracked, sources: list[_Tracked], named: list[_Tracked]) -> None:
        where = np.flatnonzero(tensor.step.origins == UNSEEN)
        step, wanted = tensor.step, tensor.prints[where]
        found, is_cast = np.full(len(where), UNSEEN, np.int32), False
        pools = [source.runs for source in sources if source.is_steady]
        for source in (source for source in sources if source.is_steady):
            if source not in named and UNSEEN not in found:
                break
            for cast in (None, *casts(source.step.dtype, tensor.runs)):
                if cast and UNSEEN not in found:
                    break
                runs = [cast(x) for x in source.runs] if cast else source.runs
                keys = fingerprint(runs) if cast else source.prints
                more = _look_up(keys, source.step.origins, wanted)
                if (is_first := (found == UNSEEN) & (more != UNSEEN)).any():
                    step.parents.append(source.step)
                    is_cast |= bool(cast) or source.step.dtype != step.dtype
                found[is_first] = more[is_first]
                found[(more != UNSEEN) & (more != found)] = UNSURE
        rest, is_unsure = where[found == UNSEEN], UNSURE in found
        matched = len(where) - len(rest)
        self.wants_more |= is_unsure or 0 < matched < len(where)
        may_be_chance = is_unsure or (0 < 100 * matched < len(rest) and len(tensor.runs) < 16)
        if len(rest) and any(_is_picked(tensor.runs, rest, pool) for pool in pools):
            step.doubt = "values"
        elif len(rest) and may_be_chance:
            step.doubt = "equals"
        else:
            step.origins[where] = found
            if matched >= len(rest):
                step.kind = "cast" if is_cast else "copy"
            # It may also come from what could not be compared, or what its line does not name.
            unsteady = [x.step.doubt for x in sources if not x.is_steady and len(rest)]
            sample = tensor.prints[rest[:: len(rest) // 1024 + 1]]
            if is_unsure or any(_among(x.rising, sample).any() for x in self._latest.values()):
                step.doubt = "equals"
            step.doubt = step.doubt or next(iter(unsteady), "")


def _among(rising: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    return rising.searchsorted(wanted) < rising.searchsorted(wanted, "right")


def _look_up(keys: NDArray[Any], origins: NDArray[np.int32], wanted: NDArray[Any]) -> NDArray[Any]:
    """The origin that goes with each wanted key: UNSEEN if none does, and UNSURE if several do."""
    keys, origins = keys[origins != CONSTANT], origins[origins != CONSTANT]
    if not _among(np.sort(keys), np.sort(wanted)).any():  # far quicker than argsort
        return np.full(len(wanted), UNSEEN)
    keys, origins = keys[order := keys.argsort()], origins[order]
    clashes = keys[1:][(keys[1:] == keys[:-1]) & (origins[1:] != origins[:-1])]
    origins[keys.searchsorted(clashes)] = UNSURE
    at = np.empty(len(wanted), np.intp)
    at[order] = keys.searchsorted(wanted[order := wanted.argsort()]).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, origins[at], UNSEEN)


def _is_picked(own: list[NDArray[Any]], rest: NDArray[np.intp], source: list[NDArray[Any]]) -> bool:
    """Whether elements with no steady origin are still found in the source, run by run.

    That is the mark of sort, max and ReLU. Chance is judged by looking in another run.
    """
    # The mildest runs: large values make a softmax pick one element, and a GELU a ReLU.
    mild = sorted(range(1, len(own)), key=lambda k: abs(canonical(source[k].flat[:64])).max())
    mild, rest = mild[: len(mild) // 2][:8], rest[:: len(rest) // 512 + 1]
    offered = [canonical(source[k].astype(own[0].dtype)) for k in mild]
    pools, counts = [np.sort(x) for x in offered], np.zeros((2, 2))
    for at, k in enumerate(mild):
        values = canonical(own[k].reshape(-1)[rest])
        for shift in (0, 1):
            counts[shift, 0] += _among(pools[at - shift], values).sum()
            if source[0].size == own[0].size:  # in place, which shows even among few values
                counts[shift, 1] += np.sum(offered[at - shift][rest] == values)
    hits, strays = counts
    return bool(np.any(hits > 1.5 * strays + 3 * np.sqrt(strays) + 1))


def _count_dropped(line: Iterable[Step]) -> None:
    """One line's tensors count together, so that a split drops nothing."""
    steps = [step for step in line if not step.is_written and not step.same_as]
    offered = [parent.origins for step in steps for parent in step.parents]
    if offered and not any(step.doubt or step.is_own.any() for step in steps):
        kept = np.concatenate([step.origins for step in steps])
        left = np.concatenate(offered)
        steps[-1].dropped = len(np.unique(left[(left >= 0) & ~np.isin(left, kept, kind="table")]))
