"""One step of a flow: a tensor that the code names, and the origin of each of its elements."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# The origins that are not the number of an element:
NOT_FOUND = -1  # so far; none is left in a finished step
UNSURE = -2  # it equals several elements, of different origins
CONSTANT = -3  # it is the same in every run


@dataclass(eq=False, repr=False)
class FlowStep:
    """A tensor that the code names. `line` is the statement's text, and `lineno` its number.

    `doubt` says why it is not followed in full: its "values" decide what it takes, it "equals"
    elements that it may not have come from, or it was "unreached" by some probe.

    `axes` has each axis in the inputs' names. If einops can make the step from its one parent, then
    `einops.repeat(parent.values, step.pattern, **step.lengths)` does.
    """

    name: str
    line: str
    lineno: int
    scope: str  # the function that names it, if that is not the one being followed
    values: NDArray[Any]  # as they were just after the line
    first: int  # the number of its first element
    origins: NDArray[np.int32] = field(init=False)  # of each element, flat
    kind: Literal["view", "copy", "cast", "computed"] = "computed"
    doubt: Literal["", "values", "equals", "unreached"] = ""
    is_written: bool = False  # in place
    is_result: bool = False
    same_as: "FlowStep | None" = None  # if it is one tensor under two names
    parents: "list[FlowStep]" = field(default_factory=list)
    dropped: int = 0  # of its parents' elements, by its whole line
    axes: tuple[str, ...] = ()
    pattern: str | None = None
    lengths: dict[str, int] = field(default_factory=dict)
    # What made it, which may be a `return` in a function that its line calls:
    expression: str = ""
    operands: "list[FlowStep]" = field(default_factory=list)  # in the order of their mention
    reads_non_finite: bool = False  # looked into only if it has an inf or a NaN itself
    cast_from: NDArray[Any] | None = None  # the values before, if it is a cast of constants

    @property
    def own_name(self) -> str:
        """Without its function's name in front."""
        return self.name.removeprefix(f"{self.scope}.")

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
        """The origins of the elements that came from earlier steps."""
        return self.origins[(self.origins >= 0) & ~self.is_own]

    @cached_property
    def repeated(self) -> int:
        """How many more elements are copies of one another than in its parents."""
        inherited = sum(_duplicates(parent.moved) for parent in self.parents)
        return max(0, _duplicates(self.moved) - inherited)

    def __repr__(self) -> str:
        return f"{self.name}: {self.shape} {self.dtype} {self.kind}"


def _duplicates(origins: NDArray[np.int32]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(origins)) == 0))
