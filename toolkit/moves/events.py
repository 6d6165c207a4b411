"""What is noted while a function runs."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from toolkit.moves.statements import Statement

RESULT = 1  # the key of the scope that holds what the function returned
Ids = set[int] | None  # of tensors. None stands for any, where there is no source to tell.


class Shot(NamedTuple):
    """A tensor at one moment."""

    values: NDArray[Any]  # a copy
    live: NDArray[Any]  # on its memory, which this keeps from being used again
    tensor: Any


class Sighting(NamedTuple):
    name: str
    shot: Shot
    is_named: bool  # the statement gave it this name
    is_written: bool  # the statement changed its memory, as far as this run can tell


class Event(NamedTuple):
    """A statement that has run. Its key in `events` is the same in every run that reaches it."""

    scope: "Scope"
    statement: Statement
    carried: Ids  # what it may have moved
    sightings: dict[str, Sighting]


@dataclass(eq=False)
class Scope:
    """One call of one function. That of the function being followed has no name."""

    name: str
    key: int
    statements: dict[int, Statement] = field(default_factory=dict)
    now: Statement = field(default=Statement(0))
    visits: Counter[object] = field(default_factory=Counter)
    seen: dict[str, Shot] = field(default_factory=dict)
    mentioned: Ids = None
    carried: Ids = None
    takes_results: bool = True  # of the calls in `now`, with no arithmetic on them

    def next_key(self, what: object) -> int:
        self.visits[what] += 1
        return hash((self.key, what, self.visits[what]))


def union(*sets: Ids) -> Ids:
    return None if None in sets else set().union(*filter(None, sets))
