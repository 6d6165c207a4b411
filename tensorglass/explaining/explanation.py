"""`tk.explain`: tries each cause in turn, the simplest first, and checks it by applying it."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorglass.explaining import wording
from tensorglass.explaining.causes import Causes, Pair
from tensorglass.explaining.closeness import (
    check_tolerance,
    default_tolerance,
    measure,
    overflowing,
)
from tensorglass.explaining.conversions import rereading
from tensorglass.explaining.lookup import looked_up_orders
from tensorglass.explaining.orders import Order, runs_of, unmoved
from tensorglass.explaining.report import Explanation
from tensorglass.explaining.shuffles import Shuffle, standardised_shuffles
from toolkit.errors import brief, counted, refusal
from toolkit.formats import STRING, format_of
from toolkit.ops.arrays import as_array

__all__ = ["LIMIT", "Explanation", "explain"]

LIMIT = 1 << 26  # elements
NEVER_THE_SAME = 0.25  # a relative RMS error. The tolerance of the coarsest types allows anything
RIVALS = " (the simplest move that fits: with so many equal values, others do too)"


def explain(expected: ArrayLike, got: ArrayLike, *, tolerance: float | None = None) -> Explanation:
    """Say what turned `expected` into `got`, and give the code that turns it back.

    `.kinds` lists the causes, of "same", "moved", "bitcast", "scaled", "cast" and "rounded", and
    `.kind` is the first, or None where nothing that was tried fits. `.noise` is the relative RMS
    error that is left after `.code`. `.where` holds the few indices that differ, if they are few.
    `tolerance` is relative, and binds every element; the default suits the dtypes.

    >>> qkv = np.arange(384).reshape(2, 192)
    >>> found = explain(qkv, qkv[:, np.r_[0:64, 128:192, 64:128]])
    >>> print(found)
    The last axis has its second and third pieces of 64 exchanged.
    >>> found.code
    'got[:, np.r_[0:64, 128:192, 64:128]]'
    """
    check_tolerance("explain", tolerance)
    pair = Pair(_checked(expected, "expected"), _checked(got, "got"), got, tolerance)
    with np.errstate(all="ignore"):
        for attempt in (_same, _bitcast, _moved, _changed, _moved_and_changed, _shuffled):
            if found := attempt(pair):
                return found
        return _unexplained(pair)


def _checked(value: ArrayLike, name: str) -> NDArray[Any]:
    array = as_array("explain", value, name)
    if array.size > LIMIT:
        raise refusal(
            "explain",
            f"{name} has {array.size:,} elements, and the limit is {LIMIT:,}.",
            "Pass the same part of each, such as one sample: expected[:1], got[:1].",
        )
    is_text = array.dtype != object or all(isinstance(x, str | bytes) for x in array.flat)
    if not is_text or not (format_of(array.dtype) or array.dtype.kind == "c"):
        raise refusal("explain", f"{name} holds {array.dtype}.", "Pass numbers or text.")
    return array


def _same(pair: Pair) -> Explanation | None:
    """Within the tolerance. Even so, a harmful cast or an exact move is worth naming."""
    if not pair.is_aligned or pair.is_far_off or not pair.closeness.agrees:
        return None
    near, own = pair.closeness, pair.formats[1]
    if pair.tolerance is None and (cast := pair.cast):
        is_ordinary = cast.through is own and own.is_float and own.bits > 8
        if cast.left_range or not is_ordinary:
            return pair.explained(("cast",), cast.what, through=cast.through)
    # The measure lets a value beyond a type's range agree with that type's limit.
    if pair.is_real and (count := overflowing(pair.expected, own)):
        what = f"the values went through {own.name}: {counted(count, 'element')} overflowed"
        return pair.explained(("cast",), what, through=own)
    if pair.tolerance is None and near.rms > NEVER_THE_SAME:
        return None
    if near.worst is None:
        return pair.explained(("same",), "they are the same", "got")
    # Neighbours in a long ramp are within the tolerance of each other, yet can be moved.
    if pair.tolerance is None and (moved := _moved_by(pair, Shuffle(pair.expected, pair.got, 0))):
        return moved
    return pair.explained(
        ("same",), f"they are the same within {near.tolerance:.1g} ({near})", "got"
    )


def _bitcast(pair: Pair) -> Explanation | None:
    found = rereading(*pair.raw, pair.is_torch) if pair.is_numeric else None
    if not found:
        return None
    expected, got = pair.expected.ravel(), pair.got.ravel()
    is_reshape = expected.size == got.size and measure(expected, got).agrees
    if is_reshape or not (near := pair.agreement(found[1], exactly=True)):
        return None
    return pair.explained(("bitcast",), *found, noise=near.rms)


def _moved(pair: Pair) -> Explanation | None:
    """A move that leaves the two within the tolerance."""
    if pair.expected.size != pair.got.size or pair.formats.count(STRING) == 1:
        return None
    if pair.got.size < 2:
        return None if pair.is_aligned else Causes(pair, ()).move_alone()
    default = default_tolerance(*pair.formats, pair.precision or pair.formats[0])
    tolerance = pair.tolerance if default and pair.tolerance is not None else default
    pair.shuffle = Shuffle(pair.expected, pair.got, tolerance)
    return _moved_by(pair, pair.shuffle)


def _moved_by(pair: Pair, shuffle: Shuffle) -> Explanation | None:
    @cache
    def check(order: Order) -> Explanation | None:
        return Causes(pair, order).move_alone(shuffle.is_exact)

    in_order = unmoved(pair.got.size)
    if not pair.is_aligned and (reshaped := check(in_order)):
        return reshaped
    if not shuffle.is_possible:
        return None
    if not shuffle.is_exact and not pair.is_far_off and (cast := pair.narrowed()):
        return cast
    found = shuffle.order(lambda order: order != in_order and bool(check(order)))
    return found and _with_rivals(check(found.order), found.has_rivals)


def _with_rivals(found: Explanation | None, has_rivals: bool) -> Explanation | None:
    if not found or not has_rivals or wording.tiling(found.order or (), found.expected):
        return found
    return replace(found, what=found.what + RIVALS)


def _changed(pair: Pair) -> Explanation | None:
    """The values changed, and the elements stayed in order."""
    if not pair.is_real or pair.expected.size != pair.got.size or not pair.got.size:
        return None
    if not pair.is_aligned:
        return Causes(pair, unmoved(pair.got.size)).with_changes()
    if pair.cast:
        return pair.narrowed()
    return Causes(pair, None).with_changes() or pair.narrowed()


def _moved_and_changed(pair: Pair) -> Explanation | None:
    """Moves that are found in ways which a scale, an offset and some noise do not upset."""
    if not pair.is_real or pair.expected.size != pair.got.size or pair.got.size < 2:
        return None

    @cache
    def check(order: Order) -> Explanation | None:
        if order == unmoved(pair.got.size):
            return None
        causes = Causes(pair, order)
        return causes.move_alone() or causes.with_changes()

    looked_up = next(filter(None, map(check, looked_up_orders(pair.expected, pair.got))), None)
    if (looked_up and looked_up.code) or (pair.is_aligned and pair.is_mostly_in_place):
        return looked_up
    for shuffle in standardised_shuffles(pair.expected, pair.got):
        if found := shuffle.order(lambda order: bool(check(order))):
            return _with_rivals(check(found.order), found.has_rivals)
    return looked_up


def _shuffled(pair: Pair) -> Explanation | None:
    """The same bag of values, in an order that no search could trace."""
    if not pair.shuffle or not (pair.shuffle.is_possible and pair.shuffle.is_certain):
        return None
    share = pair.closeness.share if pair.is_aligned else 1
    # With noise, a few wrong values among many that are in place would look like a shuffle.
    if share < 0.5 and not pair.shuffle.is_exact:
        return None
    which = f"{round(share * pair.got.size):,} of the" if 0 < share < 0.5 else "the same"
    return pair.explained(("moved",), f"{which} elements are in other places, in no pattern found")


def _unexplained(pair: Pair) -> Explanation:
    """No cause fits, so say where and how much they differ."""
    expected, got = pair.expected, pair.got
    if not pair.is_aligned:
        how = f"{got.size:,} elements against {expected.size:,}"
        if got.size == expected.size:
            how = "no order that was tried fits"
        return pair.explained((), f"the shape is {got.shape} in place of {expected.shape}: {how}")
    near, index = pair.closeness, pair.closeness.worst or ()
    count = round(near.share * got.size)
    extent = f"they differ in {count:,} of {counted(got.size, 'element')}"
    if near.column:
        extent = f"index {near.column[1]} of axis {near.column[0]} is wrong for its size"
    elif count > 1 and near.share <= 0.5 and (where := pair.explained(()).where):
        places = (f"{_spelled(indices)} of axis {axis}" for axis, indices in where.items())
        extent += f", all in {' and '.join(places)}"
    if near.rms < np.inf:
        extent += f", with a relative RMS error of {near.rms:.2g}"
    ours, theirs = (
        str(x[index]) if pair.is_numeric else brief(str(x[index])) for x in (expected, got)
    )
    worst = f"The worst is at {index}: {theirs} in place of {ours}"
    return pair.explained(
        (), f"{extent}. {worst}. No move, cast, scale or rounding was found to fit"
    )


def _spelled(indices: list[int]) -> str:
    runs = runs_of(np.array(indices))
    items = [str(run.start) if len(run) == 1 else f"{run.start}:{run.stop}" for run in runs]
    return f"{'index' if len(indices) == 1 else 'indices'} {', '.join(items)}"
