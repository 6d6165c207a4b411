"""For a plain cast that fails: the places to keep wide, and why each of them fails."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from tensorglass.explaining.closeness import numbers
from tensorglass.models.auditing.audit_report import Fix, Kept, Values
from tensorglass.models.auditing.narrowing import Narrowing
from tensorglass.models.auditing.outcome import Trace, compare, is_float
from tensorglass.models.auditing.search import OutOfRuns, Places, Search
from tensorglass.models.auditing.subject import Array, Arrays, Place, Subject
from tensorglass.models.auditing.wording import by_family
from toolkit.formats import Format

RUNS_FOR_EACH = 2  # at the least, for a place that stays wide: one to try it, one for its reason


def _overflowing(x: Array, rounded: Array, target: Format) -> Array:
    return np.isfinite(x) & ((x > float(target.largest)) | (x < float(target.lowest)))


def _underflowing(x: Array, rounded: Array, target: Format) -> Array:
    """Under the smallest normal value, digits are lost one by one until none is left."""
    smallest_normal = target.tiniest * 2**target.mantissa_bits
    return (abs(x) < smallest_normal) & (rounded != x)


def _inexact_integers(x: Array, rounded: Array, target: Format) -> Array:
    is_in_range = ~_overflowing(x, rounded, target)
    return (rounded != x) & is_in_range & np.array_equal(x, np.rint(x))


# Each way to fail but ordinary rounding, with the elements that it befalls.
HARMS: dict[str, Callable[[Array, Array, Format], Array]] = {
    "overflow": _overflowing,
    "integers": _inexact_integers,
    "underflow": _underflowing,
}


def fix_cast(
    subject: Subject, narrowing: Narrowing, expected: Arrays, tolerance: float, budget: int
) -> tuple[Fix, Trace]:
    """Start with every place wide, and give back all that the outputs can do without."""
    search = Search(subject.run_wide, expected, tolerance, budget)
    is_short, trace = False, Trace()
    try:
        if obstacle := _shrink(search, subject.places):
            search.close()
            return Fix(runs=search.runs, obstacle=obstacle), trace
    except OutOfRuns:
        is_short = True
    # Every place wide is the original model, and no fix, unless all were shown to be needed.
    if search.wide is None or (is_short and len(search.wide) == len(subject.places)):
        return Fix(runs=search.runs, stopped_short=True), trace

    seen = _Seen(narrowing)
    outputs = subject.run_wide(search.wide, trace.see, seen.note)
    wide_weights = tuple(subject.read_wide)
    kept = [_suspected(place, seen, search) for place in subject.places if place in search.wide]
    with suppress(OutOfRuns):
        for k in _one_of_each_family(kept) if is_short else range(len(kept)):
            kept[k] = _tried(kept[k], seen, subject, search)
    search.close()
    error = compare(outputs, expected).error
    cast_back = {name: narrowing.rounded(x) if is_float(x) else x for name, x in outputs.items()}
    fix = Fix(
        tuple(kept),
        error,
        search.runs,
        is_short,
        wide_weights=wide_weights,
        needs_wide_outputs=compare(cast_back, expected).error > tolerance,
    )
    return fix, trace


def _shrink(search: Search, places: list[Place]) -> str:
    """Leaves its answer in `search.wide`. Returns why there is none, if there is none."""
    if search.error(frozenset()) <= search.tolerance:
        return (
            "Narrowed one step at a time, it survives. So the error is near the tolerance, or "
            "arises where no step can be seen, as in a scripted module."
        )
    if not search.suffices(places):
        return "It fails even with every step wide."
    families = defaultdict(list)
    for place in places:
        families[place.family].append(place)
    search.give_back(list(families.values()))
    if RUNS_FOR_EACH * len(search.wide or ()) > search.budget - search.runs:
        raise OutOfRuns  # to try each twin could not be finished, and would tell little
    search.give_back([[place] for place in places if place in (search.wide or ())])
    search.give_back_each(places)
    return ""


class _Seen:
    """What narrowing would do to the values at each wide place."""

    def __init__(self, narrowing: Narrowing) -> None:
        self.narrowing = narrowing
        self.values: dict[Place, dict[str, Values]] = defaultdict(dict)  # by harm

    def note(self, place: Place, role: str, x: Array) -> Array:
        values, rounded = numbers(x), numbers(self.narrowing.rounded(x))
        befallen = {
            harm: test(values, rounded, self.narrowing.target) for harm, test in HARMS.items()
        }
        befallen["rounding"] = np.isfinite(values) & (values != rounded)
        for harm, is_befallen in befallen.items():
            if is_befallen.any():
                found = _values(role, values, rounded, is_befallen, harm)
                before = self.values[place].get(harm, found)
                self.values[place][harm] = max(found, before, key=lambda v: _badness(v, harm))
        return x

    def only(self, harm: str, at: Place) -> Callable[[Place, str, Array], Array]:
        """A touch that does this one harm at this one place, and leaves all else exact."""

        def touch(place: Place, _: str, x: Array) -> Array:
            if place != at:
                return x
            rounded = self.narrowing.rounded(x)
            is_befallen = HARMS[harm](numbers(x), numbers(rounded), self.narrowing.target)
            return np.where(is_befallen.reshape(x.shape), rounded, x)

        return touch


def _values(role: str, x: Array, rounded: Array, is_befallen: Array, harm: str) -> Values:
    sizes = abs(x[np.isfinite(x) & (x != 0)])
    before, after = x[is_befallen], rounded[is_befallen]
    if harm == "overflow":
        worst = abs(before).argmax()
    elif harm == "underflow":
        worst = np.where(after == 0, abs(before), -abs(before)).argmax()  # the largest that is lost
    else:
        worst = abs(after - before).argmax()
    ends = float(sizes.min()), float(sizes.max())
    return Values(role, *ends, float(before[worst]), float(after[worst]), float(is_befallen.mean()))


def _badness(values: Values, harm: str) -> float:
    return values.share if harm == "underflow" else abs(values.example)


def _suspected(place: Place, seen: _Seen, search: Search) -> Kept:
    """By the values alone."""
    values = seen.values[place]
    reason = next((harm for harm in HARMS if harm in values), "rounding")
    return Kept(place, reason, values.get(reason), search.error_without(place), is_proved=False)


def _one_of_each_family(kept: list[Kept]) -> list[int]:
    return [kept.index(example) for example, _ in by_family(kept)]


def _tried(kept: Kept, seen: _Seen, subject: Subject, search: Search) -> Kept:
    """A harm is the reason if that harm alone, at this place alone, makes the model fail."""
    wide: Places = search.wide or frozenset()
    values = seen.values[kept.place]
    for harm in filter(values.__contains__, HARMS):
        run = partial(subject.run_wide, wide, touch=seen.only(harm, kept.place))
        if search.measure(run) > search.tolerance:
            return replace(kept, reason=harm, values=values[harm], is_proved=True)
    is_needed = kept.error_without is not None
    return replace(kept, reason="rounding", values=values.get("rounding"), is_proved=is_needed)
