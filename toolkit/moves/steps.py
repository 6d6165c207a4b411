"""A tensor that followed code names, and where each of its elements came from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from toolkit.moves.conversions import Rule
from toolkit.moves.events import Scope, Sighting
from toolkit.moves.fingerprints import canonical, fingerprint, look_up
from toolkit.moves.reach import memory_of

# Every element has a number. An origin is the number of the first that it is a move of, or:
UNSEEN, UNSURE, CONSTANT = -1, -2, -3
Doubt = Literal["", "values", "equals", "unreached"]


@dataclass(eq=False, repr=False)
class Step:
    """A tensor that the code names. `line` is the statement's text, and `lineno` its number."""

    name: str
    line: str
    lineno: int
    values: NDArray[Any]  # as they were just after the line
    first: int  # the number of its first element
    scope: str = ""  # the function that names it, if that is not the one being followed
    kind: Literal["view", "copy", "cast", "computed"] = "computed"
    is_written: bool = False  # in place
    is_result: bool = False
    same_as: "Step | None" = None  # if it is one tensor under two names
    parents: "list[Step]" = field(default_factory=list)
    doubt: Doubt = ""  # why some elements are not followed
    dropped: int = 0  # of its parents' elements, by its whole line
    origins: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def is_own(self) -> NDArray[np.bool_]:
        """Which elements begin here."""
        return self.origins >= self.first

    @cached_property
    def moved(self) -> NDArray[np.int32]:
        return self.origins[(self.origins >= 0) & ~self.is_own]

    @cached_property
    def repeated(self) -> int:
        """How many more elements are copies of one another than in its parents."""
        spare = [_repeats(parent.origins[parent.origins >= 0]) for parent in self.parents]
        return max(0, _repeats(self.moved) - sum(spare))

    def __repr__(self) -> str:
        return f"{self.name}: {self.shape} {self.dtype} {self.kind}"


def _repeats(numbers: NDArray[np.int32]) -> int:
    return len(numbers) - int(np.count_nonzero(np.bincount(numbers - numbers.min(initial=2**30))))


class Tracked:
    """A step, with its values in every run that reached it. Run 0 is the real one."""

    def __init__(
        self, step: Step, scope: Scope, seen: Sighting, others: Sequence[Sighting | None]
    ) -> None:
        self.step, self.shot, self.scope = step, seen.shot, scope
        reached = {k: other.shot.values for k, other in enumerate([seen, *others]) if other}
        self.runs = {
            k: x for k, x in reached.items() if (x.shape, x.dtype) == (step.shape, step.dtype)
        }
        self.other_shapes = reached.keys() - self.runs.keys()
        self.memory = memory_of(seen.shot.live)
        self._prints: dict[tuple[int, ...], NDArray[np.uint64]] = {}

    def runs_with(self, *others: "Tracked") -> tuple[int, ...]:
        return tuple(sorted(set(self.runs).intersection(*(other.runs for other in others))))

    def values(self, runs: Iterable[int], rule: Rule | None = None) -> list[NDArray[Any]]:
        return [rule(self.runs[k]) if rule else self.runs[k] for k in runs]

    def prints(self, runs: tuple[int, ...], rule: Rule | None = None) -> NDArray[np.uint64]:
        if rule:
            return fingerprint(self.values(runs, rule))
        if runs not in self._prints:
            self._prints[runs] = fingerprint(self.values(runs))
        return self._prints[runs]

    @cached_property
    def is_constant(self) -> NDArray[np.bool_]:
        same = np.arange(self.step.values.size if len(self.runs) > 3 else 0)
        for values in self.runs.values():
            a, b = (canonical(x.reshape(-1)[same]) for x in (values, self.step.values))
            same = same[a == b]
        return np.bincount(same, minlength=self.step.values.size).astype(bool)

    def at_addresses(self, wanted: NDArray[np.int64]) -> NDArray[np.integer]:
        """The flat position of the element at each address, or a negative number."""
        if (live := self.shot.live).flags.c_contiguous:
            at, spare = np.divmod(wanted - self.memory.start, live.itemsize)
            return np.where((spare == 0) & (at < live.size), at, -1)
        addresses, first = np.unique(self.addresses, return_index=True)
        return look_up(addresses, wanted, first)

    @cached_property
    def addresses(self) -> NDArray[np.int64]:
        live = self.shot.live
        total = np.array(live.ctypes.data)
        for extent, stride in zip(live.shape, live.strides, strict=True):
            total = np.add.outer(total, np.arange(extent) * stride)
        return total.reshape(-1)
