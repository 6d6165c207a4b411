"""Writes a table of lines as a recipe: slices, a join, reshapes and transposes.

Any table can be written by reading every tensor as a matrix of lines. That is the last resort. It
reads better to keep each tensor's own axes, which works if each axis of the result follows one
axis of the source.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.lines import (
    NOWHERE,
    Array,
    Indices,
    LineMatch,
    LineSource,
    View,
)
from tensorglass.checkpoints.mapping.recipe import Part, Recipe
from tensorglass.checkpoints.mapping.steps import Fill, Reshape, Step, Take, Transpose
from toolkit.ops.arrays import Shape

MOST_SLICES = 3  # more parts than sources, before the sources are joined whole and then reordered


class Draft(NamedTuple):
    """A recipe of moves alone, and for each of its parts the values that it has to give."""

    recipe: Recipe
    targets: list[Array]


def draft(match: LineMatch, got: Array, dtype: np.dtype) -> Draft:
    """`dtype` is that of the sources, for any padding."""
    return _by_axes(match, got, dtype) or _by_lines(match, got, dtype)


def _groups(source_of: Indices) -> tuple[list[Indices], Indices]:
    """The places of each part, and the order that puts the joined parts in those places."""
    edges = [0, *(np.flatnonzero(np.diff(source_of)) + 1), len(source_of)]
    owners = dict.fromkeys(source_of.tolist())
    if len(edges) - 1 < len(owners) + MOST_SLICES:
        groups = [np.arange(start, stop) for start, stop in pairwise(edges)]
    else:
        groups = [np.flatnonzero(source_of == owner) for owner in owners]
    return groups, np.argsort(np.concatenate(groups))


def _take(axis: int, indices: Indices, length: int) -> list[Step]:
    return [] if np.array_equal(indices, np.arange(length)) else [Take(axis, indices, length)]


def _section(x: Array, axis: int, places: Indices) -> Array:
    is_run = places[-1] - places[0] == len(places) - 1
    index = slice(places[0], places[-1] + 1) if is_run else places
    return x[(slice(None),) * axis + (index,)]


def _padding(target: Array, dtype: np.dtype, axis: int) -> Part:
    return Part(None, (Fill(target.shape, target.flat[0].item(), dtype),), target.shape[axis])


def _turned(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(np.argsort(axes).tolist())


def _varying_axes(table: Indices) -> list[int]:
    return [axis for axis in range(table.ndim) if np.diff(table, axis=axis).any()]


def _along(table: Indices, axis: int) -> Indices:
    return np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)[:, 0]


def simplest(shape: Shape, steps: Sequence[Step]) -> list[Step]:
    """The fewest of these reshapes and transposes that move a tensor of `shape` as they all do."""
    size = prod(shape)
    sample = np.random.default_rng(0).integers(size, size=256) if size > 256 else np.arange(size)

    def outcome(chain: Sequence[Step]) -> tuple[Shape, list[int]]:
        now, places = shape, sample
        for step in chain:
            if isinstance(step, Reshape):
                now = step.shape
            elif isinstance(step, Transpose) and now:
                index = np.unravel_index(places, now)
                now = _turned(now, step.axes)
                places = np.ravel_multi_index([index[axis] for axis in step.axes], now)
        return now, places.tolist()

    wanted = outcome(steps)
    rank = len(wanted[0])
    turns = [step for step in steps if isinstance(step, Transpose)]
    chains: list[list[Step]] = [[], [Reshape(wanted[0])]]
    if rank == len(shape):
        fitting = [turn.axes for turn in turns if len(turn.axes) == rank]
        if len(fitting) == 2:
            fitting.append(_turned(*fitting))
        chains[1:1] = [[Transpose(axes)] for axes in fitting]
    for turn in turns:
        if len(turn.axes) == len(shape):
            chains.append([turn, Reshape(wanted[0])])
        if len(turn.axes) == rank:
            chains.append([Reshape(_turned(wanted[0], _inverse(turn.axes))), turn])
    return next((chain for chain in chains if outcome(chain) == wanted), list(steps))


def _by_axes(match: LineMatch, got: Array, dtype: np.dtype) -> Draft | None:
    """The recipe on the tensors' own axes, if there is one."""
    view = match.view
    if view.width == 1 or view != View.along(view.axes[-1], got.shape):
        return None
    # Both tables are laid out as `got` is, with a length of 1 along its lines.
    outer = (*view.outer_shape(got.shape), 1)
    source_of, line_of = (
        table.reshape(outer).transpose(_inverse(view.axes))
        for table in (match.source_of, match.line_of)
    )
    joined_on = _varying_axes(source_of) or [view.axes[0]]
    if len(joined_on) > 1:
        return None
    axis = joined_on[0]
    owners = _along(source_of, axis)
    groups, order = _groups(owners)
    moves = {}
    for number, places in enumerate(groups):
        if (owner := owners[places[0]]) != NOWHERE:
            table = _section(line_of, axis, places)
            moves[number] = _axis_steps(match.sources[owner], table, view, match.columns)
    steps_of = {number: steps for number, steps in moves.items() if steps is not None}
    if len(steps_of) < len(moves):
        return None

    # A transpose that ends every part is done once, after the join.
    frame, last = got, []
    endings = {steps[-1] if steps else None for steps in steps_of.values()}
    if len(endings) == 1 and isinstance(turn := endings.pop(), Transpose):
        frame, axis, last = got.transpose(_inverse(turn.axes)), turn.axes[axis], [turn]
        steps_of = {number: steps[:-1] for number, steps in steps_of.items()}
    targets = [_section(frame, axis, places) for places in groups]
    parts = [
        Part(match.sources[owners[places[0]]].name, tuple(steps_of[number]), len(places))
        if number in steps_of
        else _padding(targets[number], dtype, axis)
        for number, places in enumerate(groups)
    ]
    finish = (*_take(axis, order, len(order)), *last)
    return Draft(Recipe(got.shape, tuple(parts), axis, finish), targets)


def _axis_steps(
    source: LineSource, table: Indices, view: View, columns: Indices | None
) -> list[Step] | None:
    """The steps from a source to the lines in `table`, if each axis follows just one of its own."""
    *other_axes, line_axis = source.view.axes
    outer = source.view.outer_shape(source.shape)
    if outer[: len(other_axes)] != _turned(source.shape, other_axes) or not outer:
        return None
    if source.shape[line_axis] < view.width:
        return None
    # Flat, since NumPy 2.4 unravels a column of over 8,192 indices wrongly.
    coordinates = [each.reshape(table.shape) for each in np.unravel_index(table.ravel(), outer)]
    start = source.view.start or 0
    if len(outer) > len(other_axes):  # the axis was cut: all must come from the same cut
        if _varying_axes(coordinates[-1]):
            return None
        start = int(coordinates[-1].flat[0]) * view.width
    taken = {line_axis: start + (np.arange(view.width) if columns is None else columns)}
    goes_to = {line_axis: view.axes[-1]}
    for axis, coordinate in zip(other_axes, coordinates, strict=False):
        followers = _varying_axes(coordinate)
        if len(followers) > 1 or (followers and followers[0] in goes_to.values()):
            return None
        taken[axis] = _along(coordinate, followers[0]) if followers else coordinate.ravel()[:1]
        if followers:
            goes_to[axis] = followers[0]
    shape = tuple(view.width if k == view.axes[-1] else n for k, n in enumerate(table.shape))
    taken_shape = tuple(len(taken[axis]) for axis in range(len(source.shape)))
    if prod(taken_shape) != prod(shape):
        return None
    spare = iter(axis for axis in range(len(shape) + len(taken)) if axis not in goes_to.values())
    places = [goes_to[axis] if axis in goes_to else next(spare) for axis in sorted(taken)]
    takes = [
        step for axis in sorted(taken) for step in _take(axis, taken[axis], source.shape[axis])
    ]
    return takes + simplest(taken_shape, [Transpose(_inverse(places)), Reshape(shape)])


def _matrix_shape(count: int, width: int) -> Shape:
    return (count,) if width == 1 else (count, width)


def _by_lines(match: LineMatch, got: Array, dtype: np.dtype) -> Draft:
    """The recipe with every tensor read as a matrix of lines."""
    view = match.view
    frame = view.lines(got).reshape(_matrix_shape(len(match.line_of), view.width))
    back = [Reshape(_turned(got.shape, view.axes)), Transpose(_inverse(view.axes))]
    groups, order = _groups(match.source_of)
    targets = [_section(frame, 0, places) for places in groups]
    parts = []
    for places, target in zip(groups, targets, strict=True):
        owner = match.source_of[places[0]]
        if owner == NOWHERE:
            parts.append(_padding(target, dtype, 0))
            continue
        source = match.sources[owner]
        steps = _line_steps(source, match.line_of[places], match.columns)
        if len(groups) == 1 and not any(isinstance(step, Take) for step in steps):
            whole = Part(source.name, tuple(simplest(source.shape, steps + back)), 1)
            return Draft(Recipe(got.shape, (whole,), 0, ()), [got])
        parts.append(Part(source.name, tuple(steps), len(places)))
    finish = (*_take(0, order, len(order)), *simplest(frame.shape, back))
    return Draft(Recipe(got.shape, tuple(parts), 0, finish), targets)


def _line_steps(source: LineSource, lines: Indices, columns: Indices | None) -> list[Step]:
    """The steps from a source to a matrix of these of its lines."""
    view, shape = source.view, source.shape
    steps: list[Step] = []
    if view.start is not None:
        axis = view.axes[-1]
        steps += _take(axis, view.start + np.arange(view.width), shape[axis])
        shape = (*shape[:axis], view.width, *shape[axis + 1 :])
    count = prod(shape) // view.width
    steps += simplest(shape, [Transpose(view.axes), Reshape(_matrix_shape(count, view.width))])
    steps += _take(0, lines, count)
    return steps if columns is None else steps + _take(1, columns, view.width)
