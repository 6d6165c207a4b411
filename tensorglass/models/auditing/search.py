"""Runs a model again and again with parts of it wide, within a budget of runs."""

from collections.abc import Callable, Iterable, Sequence
from math import inf

from tensorglass.models.auditing.outcome import compare
from tensorglass.models.auditing.subject import Arrays, Place
from toolkit.errors import ToolkitError
from toolkit.progress import progress

Places = frozenset[Place]


class OutOfRuns(Exception):
    """The budget is spent."""


class Search:
    """`wide` is the smallest set so far with which the model was seen to survive, or None."""

    def __init__(
        self, run: Callable[[Places], Arrays], expected: Arrays, tolerance: float, budget: int
    ) -> None:
        self.run, self.expected, self.tolerance, self.budget = run, expected, tolerance, budget
        self.errors: dict[Places, float] = {}
        self.wide: Places | None = None
        self.runs = 0
        self._ticks = iter(progress(range(budget), "audit: it fails, so looking for a fix", "runs"))

    def measure(self, run: Callable[[], Arrays]) -> float:
        """The outputs' error in one more run."""
        if self.runs >= self.budget:
            raise OutOfRuns
        next(self._ticks)
        self.runs += 1
        try:
            return compare(run(), self.expected).error
        except ToolkitError:  # the model stopped, so this is no fix
            return inf

    def error(self, wide: Places) -> float:
        if wide not in self.errors:
            self.errors[wide] = self.measure(lambda: self.run(wide))
        return self.errors[wide]

    def suffices(self, wide: Iterable[Place]) -> bool:
        """Whether the model survives with these wide. The best such set is remembered."""
        wide = frozenset(wide)
        if self.error(wide) > self.tolerance:
            return False
        if self.wide is None or len(wide) < len(self.wide):
            self.wide = wide
        return True

    def give_back(self, groups: Sequence[Iterable[Place]]) -> None:
        """Narrow all of these groups if the model still survives; if not, try each half."""
        assert self.wide is not None
        if not self.suffices(self.wide.difference(*groups)) and len(groups) > 1:
            middle = len(groups) // 2
            self.give_back(groups[:middle])
            self.give_back(groups[middle:])

    def give_back_each(self, places: Sequence[Place]) -> None:
        """Until no one place can go. Errors may cancel, so losing one may free another."""
        before = None
        while self.wide and self.wide != before:
            before = self.wide
            for place in places:
                if place in self.wide:
                    self.suffices(self.wide - {place})

    def error_without(self, place: Place) -> float | None:
        """With the rest of `wide` but not this, if that was run."""
        return self.errors.get((self.wide or frozenset()) - {place})

    def close(self) -> None:
        """Take the progress bar away."""
        self._ticks = iter(())
