"""Makes a step of each tensor that a run names, and finds where its elements came from.

An element that has an earlier element's value in every run was moved from there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.conversions import Rule
from tensorglass.following.probes import among, casts, constants, fingerprint, is_picked
from tensorglass.following.recording import Run, Shot, Sighting, layout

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
    origins: NDArray[np.int32] = field(init=False)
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
        self.order = self.prints.argsort()
        self.rising = self.prints[self.order]

    def look_up(self, wanted: NDArray[Any], cast: Rule | None) -> NDArray[np.int32]:
        """The origin with each wanted print: UNSEEN if none has it, and UNSURE if several do."""
        prints = fingerprint([*map(cast, self.runs)]) if cast else self.prints
        order = prints.argsort() if cast else self.order
        order = order[self.step.origins[order] != CONSTANT]
        keys, origins = prints[order], self.step.origins[order]
        clashes = keys[1:][(keys[1:] == keys[:-1]) & (origins[1:] != origins[:-1])]
        origins[keys.searchsorted(clashes)] = UNSURE
        at = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return np.where(keys[at] == wanted, origins[at], UNSEEN)


class Lineage:
    """The `steps`, with the inputs first. `wants_more` says whether more runs could change them."""

    def __init__(self, real: Run, probes: Sequence[Run], outside: list[NDArray[Any]]) -> None:
        self.steps: list[Step] = []
        self.wants_more, self._outside, self._count = False, outside, 0
        self._latest: dict[int, _Tracked] = {}  # by the id of the tensor
        for line in real.notes:
            start, earlier = len(self.steps), dict(self._latest)
            for key, seen in line.items():
                shots = [run.shots.get(key) for run in (real, *probes)]
                self._add(seen, shots, earlier)
            for step in self.steps[start:]:
                step.is_result = line is real.notes[-1]
            _count_dropped(self.steps[start:])

    def _add(self, seen: Sighting, shots: list[Shot | None], earlier: dict[int, _Tracked]) -> None:
        before, statement = self._latest.get(id(seen.shot.tensor)), seen.statement
        # Writing zeros over zeros changes nothing, so every run has a say.
        pairs = zip(shots, before.shots, strict=True) if before else ()
        is_same = before and all(now is then for now, then in pairs if now and then)
        if is_same and not seen.is_named:
            return
        step = Step(
            seen.name, statement.text, statement.lineno, seen.scope, seen.shot.values, self._count
        )
        self.steps.append(step)
        self._count += step.values.size
        if before and is_same:
            step.same_as, step.parents = before.step, [before.step]
            is_handed_back = before.step.scope not in ("", step.scope)
            step.origins = before.step.origins
            step.kind = before.step.kind if is_handed_back else "view"
            return
        tensor = _Tracked(step, shots, seen.shot.live)
        step.is_written = bool(before and layout(before.live) == layout(tensor.live))
        step.origins = np.full(step.values.size, UNSEEN, np.int32)
        if statement.allocates and not step.is_written:
            step.origins[:] = CONSTANT
        elif earlier:  # it is no input
            self._trace(tensor, seen, earlier)
        own = np.flatnonzero(step.origins == UNSEEN)
        step.origins[own] = step.first + own
        self._latest[id(seen.shot.tensor)] = tensor

    def _trace(self, tensor: _Tracked, seen: Sighting, earlier: dict[int, _Tracked]) -> None:
        step, before = tensor.step, self._latest.get(id(seen.shot.tensor))
        owners = [x for x in self._latest.values() if np.may_share_memory(x.live, tensor.live)]
        is_replaced = seen.is_arithmetic and seen.statement.targets.get(seen.name)  # as by +=
        if tensor.is_steady:
            step.origins[same := constants(tensor.runs)] = CONSTANT
            # Among elements of few values, some stay the same or match by chance.
            self.wants_more |= step.dtype == bool or 0 < len(same) < step.values.size
        if tensor.is_steady and not (is_replaced and step.is_written):
            if before and before.is_steady and step.is_written:
                stays = tensor.prints == before.prints
                step.origins[stays] = before.step.origins[stays]
            named = [x for k, x in earlier.items() if k in seen.mentioned or not step.line]
            if UNSEEN in step.origins and (owners or not seen.is_arithmetic):
                self._link(tensor, [] if seen.is_arithmetic else named, owners)
        is_outside = any(np.may_share_memory(x, tensor.live) for x in self._outside)
        if (owners or is_outside) and not step.is_written:
            step.kind = "view"

    def _link(self, tensor: _Tracked, named: list[_Tracked], owners: list[_Tracked]) -> None:
        """Look in what its line names, and then in what shares its memory."""
        step = tensor.step
        where = tensor.order[step.origins[tensor.order] == UNSEEN]  # rising prints search quickly
        wanted, found, is_cast = tensor.prints[where], np.full(len(where), UNSEEN), False
        sources = [x for x in dict.fromkeys(named + owners) if (x.step.origins != CONSTANT).any()]
        steady = [source for source in sources if source.is_steady]
        for source in steady:
            for cast in (None, *casts(source.step.dtype, tensor.runs)):
                if UNSEEN not in found and (cast or source not in named):
                    break
                more = source.look_up(wanted, cast)
                if (is_first := (found == UNSEEN) & (more != UNSEEN)).any():
                    step.parents.append(source.step)
                    is_cast |= bool(cast) or source.step.dtype != step.dtype
                found[is_first] = more[is_first]
                found[(more != UNSEEN) & (more != found)] = UNSURE
        rest, is_unsure = where[found == UNSEEN], UNSURE in found
        matched, sample = len(where) - len(rest), rest[:: len(rest) // 512 + 1]
        self.wants_more |= is_unsure or 0 < matched < len(where)
        may_be_chance = is_unsure or (0 < 100 * matched < len(rest) and len(tensor.runs) < 16)
        if len(rest) and any(is_picked(tensor.runs, sample, x.runs) for x in steady):
            step.doubt = "values"
        elif len(rest) and may_be_chance:
            step.doubt = "equals"
        else:
            step.origins[where] = found
            if matched >= len(rest):
                step.kind = "cast" if is_cast else "copy"
            # The rest may come from what the line does not name, or what could not be compared.
            elsewhere = (among(x.rising, tensor.prints[sample]) for x in self._latest.values())
            if is_unsure or any(map(np.any, elsewhere)):
                step.doubt = "equals"
            elif len(rest):
                step.doubt = next((x.step.doubt for x in sources if not x.is_steady), "")


def _count_dropped(line: Iterable[Step]) -> None:
    """One line's tensors count together, so that a split drops nothing."""
    steps = [step for step in line if not step.is_written and not step.same_as]
    offered = [parent.origins for step in steps for parent in step.parents]
    if offered and not any(step.doubt or step.is_own.any() for step in steps):
        kept = np.concatenate([step.origins for step in steps])
        left = np.concatenate(offered)
        steps[-1].dropped = len(np.unique(left[(left >= 0) & ~np.isin(left, kept, kind="table")]))
