"""Describes a move by the digits of a flat index, as einops does by names.

In a tensor of shape (2, 3), flat position 4 has the digits (1, 1), with strides 3 and 1. A reshape,
a permute or a repeat only regroups, reorders or adds digits. The transpose reads the positions
0 3 1 4 2 5: an outer digit of length 3 and stride 1, and an inner one of length 2 and stride 3.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]


class Digit(NamedTuple):
    length: int
    stride: int  # in the source. It is 0 for a digit that counts copies

    @property
    def end(self) -> int:
        """The stride of the next digit out, in the source."""
        return self.length * self.stride


def pairings(source: NDArray[np.integer], origins: NDArray[np.integer]) -> Iterator[Positions]:
    """For each of `origins`, a position in `source` that has it. Nothing if one is missing.

    Where the source has copies of an element, there is a choice. They are first taken in turn, and
    then each for a stretch.
    """
    if np.array_equal(source, origins):
        yield np.arange(len(origins))
        return
    source_order, order = source.argsort(kind="stable"), origins.argsort(kind="stable")
    offered, wanted = source[source_order], origins[order]
    first = offered.searchsorted(wanted)
    copies = offered.searchsorted(wanted, "right") - first
    if not copies.all():
        return
    starts = wanted.searchsorted(wanted)
    turn = np.arange(len(wanted)) - starts
    choices = [turn % copies]
    if copies.max() > 1:
        uses = wanted.searchsorted(wanted, "right") - starts
        choices.append(turn * copies // uses)
    for choice in choices:
        positions = np.empty(len(origins), np.intp)
        positions[order] = source_order[first + choice]
        yield positions


def digits_of(positions: Positions, size: int) -> list[Digit] | None:
    """The fewest digits, outermost first, that count out `positions` in a source of this `size`.

    None if there are none, or if they skip elements or overlap, as a sliding window's do.

    >>> digits_of(np.array([0, 3, 1, 4, 2, 5]), 6)
    [Digit(length=3, stride=1), Digit(length=2, stride=3)]
    """
    digits: list[Digit] = []
    while len(positions) > 1:
        steps = np.diff(positions)
        breaks = np.flatnonzero(steps != steps[0])
        length = int(breaks[0]) + 1 if len(breaks) else len(positions)
        if len(positions) % length or ((breaks + 1) % length).any():
            return None
        digits.insert(0, Digit(length, int(steps[0])))
        positions = positions[::length]
    read = in_source_order(digits)
    is_whole = [1, *(digit.end for digit in read[::-1])] == [*(d.stride for d in read[::-1]), size]
    return digits if is_whole else None


def in_source_order(digits: Sequence[Digit]) -> list[Digit]:
    """Without those that count copies."""
    return sorted((digit for digit in digits if digit.stride), key=lambda digit: -digit.stride)


def strides_of(lengths: Sequence[int]) -> list[int]:
    return [prod(lengths[k + 1 :]) for k in range(len(lengths))]


def by_axis(digits: Sequence[Digit], shape: Sequence[int]) -> list[list[Digit] | None]:
    """The digits that make each axis of `shape`. None for an axis that cuts one unevenly.

    >>> by_axis([Digit(6, 1)], (2, 3))
    [[Digit(length=2, stride=3)], [Digit(length=3, stride=1)]]
    """
    places = strides_of([digit.length for digit in digits])  # their strides in the result

    def within(low: int, high: int) -> list[Digit] | None:
        found = []
        for digit, place in zip(digits, places, strict=True):
            start, stop = max(low, place), min(high, place * digit.length)
            if start >= stop:
                continue
            if not is_chain([place, start, stop, place * digit.length]):
                return None
            found.append(Digit(stop // start, digit.stride * (start // place)))
        return found

    return [within(low, low * n) for low, n in zip(strides_of(shape), shape, strict=True)]


def is_chain(strides: Sequence[int]) -> bool:
    """Whether each divides the next larger, so that all are strides of one shape."""
    return all(larger % smaller == 0 for smaller, larger in pairwise(sorted(strides)))
