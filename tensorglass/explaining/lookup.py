"""Proposes a move by looking each slice of one tensor up among the slices of the other.

That finds any order of one axis, with the axes transposed, reshaped or neither. A slice has many
elements, so its nearest neighbour is still the right one after rounding to 4 bits.
"""

from collections.abc import Callable, Iterator
from itertools import permutations
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.axis_moves import axis_move
from tensorglass.explaining.closeness import MASKED, numbers, rms
from tensorglass.explaining.orders import Digit, Order, joined, runs_of
from toolkit.ops.arrays import Shape

Rows = NDArray[np.float32]

SAMPLED = 128  # elements of each slice
LEAST_ELEMENTS = 8  # in a slice, and distinct in the tensor. With fewer, slices match by chance
PROBED = 16  # slices that are looked up first, to see if the rest are worth it
NEAR = 0.5  # a slice's distance from its source, over its distance from an average slice
MOST_PAIRS = 1 << 27  # of slices to compare: about a second
MOST_TRANSPOSES, MOST_AXES = 6, 6
MOST_ROUNDS = 8  # in which slices that lost their first choice choose again


def sampled_slices(
    x: NDArray[Any], axis: int, count: int, indices: NDArray[Any] | None = None
) -> NDArray[Any]:
    """A row for each index of `axis`, or each of `indices`: the same `count` places in each."""
    x = np.moveaxis(x, axis, 0)
    size = prod(x.shape[1:])
    if size <= count:
        return (x if indices is None else x[indices]).reshape(-1, size)
    places = np.sort(np.random.default_rng(0).choice(size, count, replace=False))
    indices = np.arange(len(x)) if indices is None else indices
    return x[(indices[:, None], *np.unravel_index(places, x.shape[1:]))]


def looked_up_orders(expected: NDArray[Any], got: NDArray[Any]) -> Iterator[Order]:
    """Orders that reorder one axis, and transpose or reshape. Each still has to be checked."""
    expected, got = numbers(expected).squeeze(), numbers(got).squeeze()
    if len(np.unique(expected.flat[:: expected.size // 4096 | 1])) < LEAST_ELEMENTS:
        return
    seen = set()
    for lying, axes in _layouts(expected.shape, got.shape):
        turned = got.reshape(lying).transpose(axes)
        strides = [prod(lying[k + 1 :]) for k in axes]
        for axis, table in _tables(expected.reshape(turned.shape), turned):
            if (order := _order(turned.shape, strides, axis, table)) not in seen:
                seen.add(order)
                yield order


def _layouts(expected: Shape, got: Shape) -> list[tuple[Shape, tuple[int, ...]]]:
    """Shapes to read got in, each with a transpose that may line its axes up with expected's."""
    layouts = []
    if sorted(expected) == sorted(got) and len(got) <= MOST_AXES:
        for axes in permutations(range(len(got))):
            if tuple(got[k] for k in axes) == expected:
                layouts.append((got, axes))
    reshapes = [(shape, tuple(range(len(shape)))) for shape in (expected, got)]
    return list(dict.fromkeys(layouts[:MOST_TRANSPOSES] + reshapes))


def _tables(expected: NDArray[Any], got: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """An axis, and where on it got has each of expected's slices."""
    for axis, length in enumerate(expected.shape):
        if expected.size < LEAST_ELEMENTS * length:
            continue
        ours, theirs = (_tamed(sampled_slices(x, axis, SAMPLED)) for x in (expected, got))
        for view in _VIEWS:
            table = _assigned(view(ours), view(theirs), either_sign=view is not np.asarray)
            if table is not None:
                yield axis, table


def _tamed(rows: NDArray[Any]) -> Rows:
    """Masks, NaN and infinity would swamp every distance."""
    rows = rows.astype(np.float32)
    return np.where(np.isfinite(rows) & (rows > MASKED), rows, np.float32(0))


def _standardised(rows: Rows, axis: int = 1) -> Rows:
    centred = rows - rows.mean(axis, keepdims=True)
    spread = np.expand_dims(rms(centred, axis), axis).astype(np.float32)
    return centred / np.where(spread > 0, spread, np.float32(1))


def _by_columns(rows: Rows) -> Rows:
    return _standardised(_standardised(rows, 0))


# As they are; blind to a factor and offset for each slice; and to those along another axis.
_VIEWS: tuple[Callable[[Rows], Rows], ...] = np.asarray, _standardised, _by_columns


def _distances(rows: Rows, sources: Rows, either_sign: bool) -> Rows:
    """The squared distance of each row from each source."""
    products = rows @ sources.T
    if either_sign:
        np.abs(products, out=products)
    products *= -2
    products += np.square(sources).sum(1)
    products += np.square(rows).sum(1, keepdims=True)
    return products


def _assigned(ours: Rows, theirs: Rows, either_sign: bool) -> NDArray[np.intp] | None:
    """For each of our rows, the one of theirs that it became. Equal rows keep their order."""
    if not either_sign:
        centre = ours.mean(0)  # a large mean would cost the distances their precision
        ours, theirs = ours - centre, theirs - centre
    probes = theirs[np.linspace(0, len(theirs) - 1, PROBED, dtype=int)]
    distances = _distances(probes, ours, either_sign)
    if not np.median(distances.min(1) / distances.mean(1)) < NEAR**2 or len(ours) ** 2 > MOST_PAIRS:
        return None
    as_bytes = np.ascontiguousarray(ours).view(f"V{ours[0].nbytes}").ravel()
    _, firsts, our_labels = np.unique(as_bytes, return_index=True, return_inverse=True)
    their_labels = _labels(theirs, ours[firsts], np.bincount(our_labels), either_sign)
    if their_labels is None:
        return None
    table = np.empty(len(ours), np.intp)
    table[our_labels.argsort(kind="stable")] = their_labels.argsort(kind="stable")
    return table


def _labels(
    rows: Rows, sources: Rows, room: NDArray[np.intp], either_sign: bool
) -> NDArray[np.intp] | None:
    """Each row's nearest source. A source takes as many as it has `room` for, nearest first."""
    labels = np.full(len(rows), -1)
    for _ in range(MOST_ROUNDS):
        waiting, free = np.flatnonzero(labels < 0), np.flatnonzero(room)
        choices: list[tuple[float, int, int]] = []
        for some in np.array_split(waiting, len(waiting) // 512 + 1):
            distances = _distances(rows[some], sources[free], either_sign)
            choices += zip(distances.min(1), some, free[distances.argmin(1)], strict=True)
        for _, row, source in sorted(choices):
            if room[source]:
                labels[row] = source
                room[source] -= 1
        if not room.any():
            return labels
        if room.sum() > len(waiting) / 2 > PROBED:  # so many ties are no lookup
            break
    return None


def _order(shape: Shape, strides: list[int], axis: int, table: NDArray[np.intp]) -> Order:
    order: Order = ()
    for k in reversed(range(len(shape))):
        digits = _digits(table, strides[k]) if k == axis else [Digit.whole(shape[k], strides[k])]
        for digit in digits:
            order = joined(order, digit)
    return order


def _digits(table: NDArray[np.intp], stride: int) -> list[Digit]:
    """Innermost first. A table that a reshape, a transpose and flips can make is several digits."""
    move = axis_move(table)
    if not move or len(move.pieces) > 1:
        return [Digit(len(table), stride, runs_of(table))]
    return [
        Digit.whole(loop.extent, abs(loop.stride) * stride, 1 if loop.stride > 0 else -1)
        for loop in reversed(move.pieces[0].loops)
    ]
