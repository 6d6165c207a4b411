"""A tensor read as lines, and the table that says where each line came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolkit.ops.arrays import Shape

Array = NDArray[Any]
Indices = NDArray[np.intp]

NOWHERE = -1  # the source of a line that has none
LARGEST = 1e15  # any more, and a sum of squares could overflow
CHUNK = 1 << 17  # elements to work on at once, so that temporary arrays stay in the cache


class View(NamedTuple):
    """A way to read a tensor as lines: put its axes in this order, and cut it every `width`.

    With a `start`, each run along the last of the axes gives just one line, which begins there.
    """

    axes: tuple[int, ...]
    width: int
    start: int | None = None

    @classmethod
    def along(cls, axis: int, shape: Shape) -> "View":
        others = (k for k in range(len(shape)) if k != axis)
        return cls((*others, axis), shape[axis])

    @classmethod
    def of_elements(cls, shape: Shape) -> "View":
        """Each element is a line: how a bias or a norm is read."""
        return cls(tuple(range(len(shape))), 1)

    def lines(self, tensor: Array) -> Array:
        turned = tensor.transpose(self.axes)
        if self.start is not None:
            turned = turned[..., self.start : self.start + self.width]
        return turned.reshape(-1, self.width)

    def outer_shape(self, shape: Shape) -> Shape:
        """How the lines lie: one axis for each other axis, and one more if the last was cut."""
        turned = tuple(shape[axis] for axis in self.axes)
        if not turned or (turned[-1] % self.width and self.start is None):
            return (prod(shape) // self.width,)
        if self.start is not None or turned[-1] == self.width:
            return turned[:-1]
        return (*turned[:-1], turned[-1] // self.width)


def axis_views(shape: Shape) -> list[View]:
    """A view along each axis that is longer than 1, with the last axis first."""
    return [View.along(axis, shape) for axis in reversed(range(len(shape))) if shape[axis] > 1]


def cut_views(shape: Shape, width: int) -> list[View]:
    """The views that cut a tensor into lines of a width that is not the length of their axis."""
    views = []
    for whole in axis_views(shape):
        spare = whole.width - width
        if spare > 0 and whole.width % width == 0:
            views.append(View(whole.axes, width))
        elif spare > 0:
            views += [View(whole.axes, width, 0), View(whole.axes, width, spare)]
    flat = View(tuple(range(len(shape))), width)
    if shape and shape[-1] != width and prod(shape) % width == 0 and flat not in views:
        views.append(flat)
    return views


def is_vector(shape: Shape) -> bool:
    return sum(length > 1 for length in shape) <= 1


class LineSource(NamedTuple):
    """One of the reference's tensors, read as lines."""

    name: str
    shape: Shape
    view: View


@dataclass
class LineMatch:
    """Line i of a candidate's tensor is line `line_of[i]` of `sources[source_of[i]]`."""

    view: View
    sources: list[LineSource]
    source_of: Indices
    line_of: Indices
    columns: Indices | None = None  # the order within each line, if that was changed too
    has_ties: bool = False  # some lines are equal, and no pattern says which is which


def chunks(count: int, width: int) -> Iterator[slice]:
    step = max(1, CHUNK // max(width, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def finite(values: Array) -> NDArray[np.float32]:
    """A float32 copy in which inf, NaN and masks are zero, so that they swamp no sum."""
    with np.errstate(all="ignore"):
        copy = values.astype(np.float32)
        if not -LARGEST < copy.min(initial=0) <= copy.max(initial=0) < LARGEST:
            copy[~(abs(copy) < LARGEST)] = 0
    return copy


def spread_over(indices: Indices, most: int) -> Indices:
    """Up to `most` of them, from end to end."""
    if len(indices) <= most:
        return indices
    return indices[np.linspace(0, len(indices) - 1, most).astype(np.intp)]
