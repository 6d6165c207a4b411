"""For weights with scales: what each layer costs at the output, and what would cure it."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Any

from tensorglass.models.auditing.audit_report import Cost, Cure, Fix, Kept, Tradeoff
from tensorglass.models.auditing.narrowing import Scaling
from tensorglass.models.auditing.outcome import Trace
from tensorglass.models.auditing.search import OutOfRuns, Places, Search
from tensorglass.models.auditing.subject import Array, Arrays, Layer, Subject
from toolkit.formats import FLOAT32
from toolkit.ops.cast import cast
from toolkit.ops.quantize import dequantize, quantize

CURING_BLOCK = 32  # as in the MX formats and GGUF


class QuantisedWeights:
    """Every layer's weight, quantised and read back."""

    def __init__(
        self, subject: Subject, to: Any, options: Mapping[str, Any], by_rows: bool
    ) -> None:
        self.subject = subject
        self.values: dict[str, Array] = {}
        self._bits: dict[Layer, float] = {}
        for layer in subject.layers:
            weight = subject.weight(layer)
            x, how = cast(layer.rows(weight) if by_rows else weight, FLOAT32), dict(options)
            if how.get("axis") is not None and not -x.ndim <= how["axis"] < x.ndim:
                how["axis"] = None
            quantised = quantize(x, to, **how)
            back = dequantize(quantised, weight.dtype)
            self.values[layer.place.name] = layer.from_rows(back, weight) if by_rows else back
            self._bits[layer] = quantised.bits_per_value

    @classmethod
    def of(cls, subject: Subject, scaling: Scaling) -> "QuantisedWeights":
        """An axis that the user names is the weight's own. Else blocks lie along the sum."""
        return cls(subject, scaling.to, scaling.options, by_rows=not scaling.has_axis)

    def but(self, wide: Places = frozenset()) -> Arrays:
        names = {place.name for place in wide}
        return {name: x for name, x in self.values.items() if name not in names}

    def run(self, wide: Places = frozenset()) -> Arrays:
        return self.subject.run(self.but(wide))

    def bits(self, wide: Places = frozenset()) -> float:
        """For each value of the layers' weights, with the scales counted."""
        each = {k: k.bits if k.place in wide else bits for k, bits in self._bits.items()}
        return sum(k.size * bits for k, bits in each.items()) / sum(k.size for k in each)


def fix_scheme(
    weights: QuantisedWeights, scaling: Scaling, expected: Arrays, tolerance: float, budget: int
) -> tuple[Fix, Trace]:
    """Rank the layers, and keep the worst wide until the model survives. Empties `weights`."""
    subject, trace = weights.subject, Trace()
    places = [layer.place for layer in subject.layers]
    search = Search(weights.run, expected, tolerance, budget)
    finer = list(_finer_scales(scaling, subject.layers))
    search.budget -= len(finer)  # these come last, when the memory is free
    costs: list[Cost] = []
    prefixes: list[Places] = []
    is_short = False
    try:
        costs = _ranked(search, subject.layers)
        ranked = [cost.place for cost in costs]
        prefixes = [frozenset(ranked[:count]) for count in range(len(ranked) + 1)]
        _fewest_of_the_worst(search, prefixes)
        if len(search.wide or ()) > search.budget - search.runs:
            raise OutOfRuns  # to try each of them could not be finished
        search.give_back_each(ranked[::-1])
    except OutOfRuns:
        is_short = True
    is_short |= any(cost.together > 1 for cost in costs)

    wide = search.wide or frozenset()
    tried = [kept for kept in prefixes if kept in search.errors]
    tradeoffs = [Tradeoff(len(kept), weights.bits(kept), search.errors[kept]) for kept in tried]
    if is_short and len(wide) == len(places):
        wide = frozenset()  # that is the original model, and no fix
    in_order = [cost.place for cost in costs if cost.place in wide]
    kept = tuple(Kept(place, "quantising", None, search.error_without(place)) for place in in_order)
    error, bits = (search.errors[wide], weights.bits(wide)) if wide else (None, None)
    if 0 < len(wide) < len(places):
        subject.run(weights.but(wide), trace.see)

    weights.values.clear()
    search.budget = budget
    cures = [_cure(search, subject, scaling, *each) for each in finer[: budget - search.runs]]
    search.close()
    found = Fix(kept, error, search.runs, is_short)
    return found._replace(
        bits=bits, costs=(*costs,), tradeoffs=(*tradeoffs,), cures=(*cures,)
    ), trace


def _ranked(search: Search, layers: Sequence[Layer]) -> list[Cost]:
    """Worst first, by the outputs' error with that layer alone quantised.

    If the budget is too small for that, neighbours are quantised together.
    """
    places = [layer.place for layer in layers]
    for_later = 2 * len(places).bit_length() + 2  # what `_fewest_of_the_worst` may take
    runs = search.budget - for_later
    if runs < min(2, len(places)):
        raise OutOfRuns
    together, costs = ceil(len(places) / runs), []
    for start in range(0, len(places), together):
        group = places[start : start + together]
        error = search.error(frozenset(places).difference(group))
        costs += [Cost(place, error, len(group)) for place in group]
    return sorted(costs, key=lambda cost: -cost.error)


def _fewest_of_the_worst(search: Search, prefixes: Sequence[Places]) -> None:
    """Double the number that are wide until the model survives, and then halve the gap."""
    low, high, most = 0, 1, len(prefixes) - 1
    search.error(prefixes[0])
    while not search.suffices(prefixes[high]) and high < most:
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if search.suffices(prefixes[middle]) else (middle, high)


def _finer_scales(
    scaling: Scaling, layers: Sequence[Layer]
) -> Iterator[tuple[str, dict[str, int]]]:
    """What to call each finer way to scale, and its options for a weight that is laid in rows."""
    if scaling.blocks:  # the format fixes its blocks
        return
    axes = sorted({layer.output_axis for layer in layers})
    block = scaling.options.get("block")
    if not block and axes != [scaling.options.get("axis")]:
        spelled = " or ".join(f"axis={axis}" for axis in axes)
        yield f"a scale for each output channel ({spelled})", {"axis": 0}
    if not isinstance(block, int) or block > CURING_BLOCK:
        yield f"a scale for each block (block={CURING_BLOCK})", {"block": CURING_BLOCK}


def _cure(
    search: Search, subject: Subject, scaling: Scaling, name: str, grouping: dict[str, int]
) -> Cure:
    options = {k: v for k, v in scaling.options.items() if k not in ("axis", "block")}
    weights = QuantisedWeights(subject, scaling.to, options | grouping, by_rows=True)
    return Cure(name, weights.bits(), search.measure(weights.run))
