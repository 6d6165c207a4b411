"""Finds word `i` of a strided tensor, with no division.

A GPU has no instruction to divide integers. So the host works out a multiplier and a shift for each
extent, such that n // extent is the top of n * multiplier, shifted.
"""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from toolkit.kernels.cuda.driver import WIDEST, Tensor
from toolkit.kernels.cuda.instructions import high_product
from toolkit.kernels.machine import i64, inlined

Divisor = tuple[int, int, int]  # the number, its multiplier and its shift
# The first word's place in a source and in a target; then each axis, the fastest first, as a
# Divisor of its extent followed by its two strides. All are counted in words.
Walk = tuple[tuple[int, int], tuple[tuple[int, ...], ...]]


class Axis(NamedTuple):
    extent: int
    source: int  # a stride
    target: int


def divisor(number: int) -> Divisor:
    shift = (number - 1).bit_length()
    return number, i64(-(-(1 << (63 + shift)) // number)), shift


@inlined
def divided(n: int, by: Sequence[int]) -> tuple[int, int]:
    """`divmod`, for any n from 0 to 2**63 - 1.

    >>> divided(10**15 + 3, divisor(7)) == divmod(10**15 + 3, 7)
    True
    """
    quotient = high_product(n << 1, by[1]) >> by[2]
    return quotient, n - quotient * by[0]


@inlined
def places(i: int, walk: Walk) -> tuple[int, int]:
    """Where word `i` lies, in the source and in the target."""
    (at, to), axes = walk
    for axis in axes:
        i, index = divided(i, axis)
        at, to = at + index * axis[3], to + index * axis[4]
    return at, to


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """The fewest axes that visit the same places in the same order. The fastest comes first.

    >>> merged([Axis(4, 1, 1), Axis(1, 99, 99), Axis(3, 4, 4), Axis(2, 20, 12)])
    [Axis(extent=12, source=1, target=1), Axis(extent=2, source=20, target=12)]
    """
    found: list[Axis] = []
    for axis in (axis for axis in axes if axis.extent > 1):
        if found and _continues(found[-1], axis):
            found[-1] = found[-1]._replace(extent=found[-1].extent * axis.extent)
        else:
            found.append(axis)
    return found or [Axis(1, 1, 1)]


def _continues(inner: Axis, outer: Axis) -> bool:
    return (outer.source, outer.target) == (
        inner.extent * inner.source,
        inner.extent * inner.target,
    )


def axes_of(source: Tensor, target: Tensor) -> list[Axis]:
    """Of two aligned tensors of one shape, with strides counted in elements."""
    size, target_size = source.dtype.itemsize, target.dtype.itemsize
    each = zip(source.shape, source.strides, target.strides, strict=True)
    return merged([Axis(n, at // size, to // target_size) for n, at, to in each][::-1])


def widest_group(source: Tensor, target: Tensor, axes: Sequence[Axis]) -> int:
    """How many elements can go in one word: they must lie side by side, aligned, at both ends."""
    fastest, *others = axes
    if (fastest.source, fastest.target) != (1, 1):
        return 1
    most = WIDEST // max(source.dtype.itemsize, target.dtype.itemsize)
    starts = [x.address // x.dtype.itemsize for x in (source, target)]
    strides = [stride for axis in others for stride in (axis.source, axis.target)]
    return gcd(most, fastest.extent, *starts, *strides)


def in_words(axes: Sequence[Axis], group: int) -> list[Axis]:
    """The same axes, counted in words of `group` elements."""
    fastest, *others = axes
    outer = [Axis(axis.extent, axis.source // group, axis.target // group) for axis in others]
    return merged([fastest._replace(extent=fastest.extent // group), *outer])


def walk_of(source: Tensor, target: Tensor, axes: Sequence[Axis], group: int) -> Walk:
    """For the arrays that `driver.elements` gives, which start at each tensor's lowest address."""
    at, to = ((x.address - x.bounds()[0]) // (group * x.dtype.itemsize) for x in (source, target))
    return (at, to), tuple((*divisor(axis.extent), axis.source, axis.target) for axis in axes)
