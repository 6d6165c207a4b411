"""The warnings: what looks like a mistake in one run, with no right answer to compare it to."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from tensorglass.explaining.closeness import number_format
from tensorglass.following.digits import Digit, by_axis, in_source_order, pairings, strides_of
from tensorglass.following.factors import COPIES, Factor, axis_text, factors_of
from tensorglass.following.moves import Move, coarser, move_of
from tensorglass.following.naming import Naming
from tensorglass.following.regrouping import Doubt, doubt_about
from tensorglass.following.steps import CONSTANT, FlowStep
from tensorglass.scene.labels import exact, label, subscript, type_label
from toolkit.errors import counted
from toolkit.ops.arrays import index_of

Kind = Literal["reshape", "inf", "nan", "integers"]


class FlowWarning(str):
    """The whole text of a warning, with its `kind` and its `step`."""

    kind: Kind
    step: FlowStep
    headline: str
    detail: str
    axis: str  # the name of the axis that shows it best, if one does


def _warning(kind: Kind, step: FlowStep, headline: str, detail: str, axis: str = "") -> FlowWarning:
    where = f"{step.name}, line {step.lineno}" if step.lineno else step.name
    warning = FlowWarning(f"{where}: {headline} {detail}")
    warning.kind, warning.step, warning.axis = kind, step, axis
    warning.headline, warning.detail = headline, detail
    return warning


def warnings_about(steps: Sequence[FlowStep], naming: Naming) -> list[FlowWarning]:
    """In the order of the steps. A line that runs many times warns once."""
    found: dict[object, FlowWarning] = {}
    spoilt: set[FlowStep] = set()  # by a reshape, whose consequences are no further mistakes
    for place, step in enumerate(steps):
        if step.same_as:
            continue
        with np.errstate(all="ignore"):
            warnings = list(_about_values(step))
        if step.parents and not spoilt.isdisjoint([*step.parents, *step.operands]):
            spoilt.add(step)
        elif doubts := list(_about_reshape(step, steps[place + 1 :], naming)):
            spoilt.add(step)
            warnings += doubts
        for warning in warnings:
            name = step.name.partition("[")[0]
            found.setdefault((step.scope, step.lineno, name, warning.kind), warning)
    return list(found.values())


def _about_reshape(
    step: FlowStep, later: Sequence[FlowStep], naming: Naming
) -> Iterator[FlowWarning]:
    """It must be in doubt both with and without our guesses at what the axes are made of."""
    if step not in naming.moves:
        return
    (source,) = step.parents
    was_permuted = source in naming.moves and naming.moves[source].is_permuted
    for layout in dict.fromkeys(coarser(naming.layouts[source])[:2]):
        move = naming.moves[step]
        if layout != move.source:
            move = move_of(step, source, [layout], naming.declared) or move
        found = next(_doubts(move, was_permuted), None)
        if found is None:
            return
    assert found is not None
    old, new, doubt = found
    order = doubt.other_order or {}
    only_joins = len(set(order.values())) == len(order)
    if doubt.is_even and only_joins and _is_undone(step, later):
        return

    # An axis that keeps its length was surely meant to stay whole, so it shows the mixing best.
    whole = [olds[0] for k, olds in order.items() if old[olds[0]].length == new[k]]
    disturbed = [k for k in whole if strides_of([f.length for f in old])[k] not in strides_of(new)]
    shown = old[(disturbed or [doubt.cut])[0]].name
    detail = f"It turns ({', '.join(source.axes)}) = {source.shape} into {step.shape}"
    if order:
        ones = step.axes if tuple(new) == step.shape else ("1",) * len(new)
        fit = (_text(old, order[k], n) if k in order else ones[k] for k, n in enumerate(new))
        detail += f". The lengths fit ({', '.join(fit)}). Is a permute missing?"
    else:
        detail += ", which no split or join of those axes gives. Is a permute missing?"
    yield _warning("reshape", step, f"This reshape cuts across {shown}.", detail, shown)


def _text(old: Sequence[Factor], axes: Sequence[int], length: int) -> str:
    text = axis_text([old[k] for k in axes])
    return f"{length} of {text}" if old[axes[0]].length > length else text


def _doubts(move: Move, was_permuted: bool) -> Iterator[tuple[list[Factor], list[int], Doubt]]:
    """A move is a reshape, a permute and a reshape. Each that is in doubt, with its axes."""
    factors = factors_of(move.source)
    groups = by_axis(move.digits, move.shape)
    reshapes = []
    if len(move.digits) > 1:
        is_even = None not in groups
        digits = [digit for group in groups for digit in group or ()] if is_even else move.digits
        reshapes.append((factors, [digit.length for digit in in_source_order(digits)]))
        factors = [part for digit in move.digits for part in _factors_in(digit, factors)]
    reshapes.append((factors, list(move.shape)))

    for old, new in reshapes:
        doubt = doubt_about([factor.length for factor in old], new)
        if doubt is None:
            continue
        # A detector's head puts its channels last, and cuts them into rows: one for each anchor.
        is_into_rows = doubt.is_even and doubt.cut == len(old) - 1 and len(new) < len(old)
        if not (is_into_rows and (was_permuted or move.is_permuted)):
            yield old, new, doubt


def _factors_in(digit: Digit, factors: list[Factor]) -> list[Factor]:
    """Those that it counts through, or their parts."""
    if not digit.stride:
        return [Factor(COPIES, digit.length)]
    parts = []
    for factor, stride in zip(factors, strides_of([f.length for f in factors]), strict=True):
        low, high = max(stride, digit.stride), min(stride * factor.length, digit.end)
        if low < high:
            if high % low:  # an uneven cut, which is the first reshape's doing
                return [factor._replace(length=digit.length)]
            parts.append(factor._replace(length=high // low))
    return parts


def _is_undone(step: FlowStep, later: Sequence[FlowStep]) -> bool:
    """Whether what is made from it goes straight back to the old shape, as in a group norm."""
    made = {step}
    for other in later:
        if made.isdisjoint([*other.parents, *other.operands]):
            continue
        made.add(other)
        if other.values.size == step.values.size and other.shape != step.shape:
            return other.shape == step.parents[0].shape
    return False


def _about_values(step: FlowStep) -> Iterator[FlowWarning]:
    before = _before_cast(step)
    is_special = ~np.isfinite(step.values.ravel())
    if before is not None:
        is_special &= np.isfinite(before)
    elif step.reads_non_finite or _is_mask(step):
        return
    else:
        is_special &= step.is_own | (step.origins == CONSTANT)

    if is_special.any():
        yield _about_non_finite(step, np.flatnonzero(is_special), before)
    elif before is not None:
        yield from _about_integers(step, before)


def _before_cast(step: FlowStep) -> np.ndarray | None:
    """What each element was before this step cast it. None if it is no cast of one tensor."""
    if step.cast_from is not None:
        return step.cast_from.ravel()
    if step.kind == "cast" and len(step.parents) == 1:
        for positions in pairings(step.parents[0].origins, step.origins):
            before = step.parents[0].values.ravel()[positions]
            if (step.origins >= 0).all() or step.shape == step.parents[0].shape:
                return before
    return None


def _is_mask(step: FlowStep) -> bool:
    """One that a library has made, out of our sight: the same 0 and -inf in every run."""
    is_constant = (step.origins == CONSTANT).all()
    return bool(is_constant and ((step.values == 0) | (step.values == -np.inf)).all())


def _about_non_finite(step: FlowStep, places: np.ndarray, before: np.ndarray | None) -> FlowWarning:
    values, dtype = step.values.ravel()[places], type_label(step.dtype)
    is_nan = np.isnan(values)
    what = "NaN" if is_nan.all() else "inf and NaN" if is_nan.any() else "inf"
    first = f"{step.name}{subscript(index_of(int(places[0]), step.shape))}"
    detail = f"It is in {len(places):,} of {counted(step.values.size, 'element')}, first at {first}"
    detail += "." if before is None else f", which was {label(before[places[0]], 4)}."
    if before is not None or what != "NaN":
        detail += f" The largest {dtype} is {label(float(number_format(step.values).largest), 4)}."
    maker = "This line" if before is None else "This cast"
    headline = f"{maker} makes {what} from finite values."
    return _warning("nan" if what == "NaN" else "inf", step, headline, detail)


def _about_integers(step: FlowStep, before: np.ndarray) -> Iterator[FlowWarning]:
    """Whole numbers that come out changed. Those held as floats count only if two become one."""
    if step.dtype.kind in "bc" or before.dtype.kind == "c":
        return
    fmt, after = number_format(before), step.values.ravel()
    if fmt.is_float:
        # Above this every float is whole, whether or not it is meant as an integer.
        is_whole = (before % 1 == 0) & (abs(before.astype(float)) <= 2 << fmt.mantissa_bits)
        if not is_whole.all() or len(np.unique(after)) == len(np.unique(before)):
            return
    wide = np.int64 if number_format(after).is_integer else np.float64
    is_changed = after.astype(wide).astype(before.dtype) != before
    is_changed |= (after.astype(float) < 0) != (before.astype(float) < 0)
    if changed := np.flatnonzero(is_changed).tolist():
        old, new = exact(before[changed[0]]), exact(after[changed[0]])
        detail = f"It changes {len(changed):,} of {len(after):,}: {old} becomes {new}."
        yield _warning("integers", step, "This cast loses integers.", detail)
