"""Names the axes of every step, from the first to the last.

A move carries the names along with the elements. Arithmetic makes new elements, which show nothing,
so there the names go by the places and lengths of the axes that the line reads.
"""

import re
from collections.abc import Sequence
from itertools import count

import numpy as np

from tensorglass.following.factors import (
    COPIES,
    Axis,
    Factor,
    Layout,
    axis_text,
    factors_of,
    fused,
    length_of,
    name_for,
)
from tensorglass.following.given_names import GivenNames
from tensorglass.following.moves import Move, coarser, move_of, pattern_of
from tensorglass.following.steps import UNSURE, FlowStep
from tensorglass.saved_state import has_same_bits

# After one of these in a line of arithmetic, an axis may no longer be where it was.
_MOVES_AXES = re.compile(
    r"\.m?[TH]\b|\b(t|transpose|permute|swapaxes|move(axis|dim)|reshape|view|(un)?flatten|einsum"
    r"|rearrange|rot90|outer)(_as|_)?\("
)
_MULTIPLIES_MATRICES = re.compile(r"@|\b(matmul|b?mm|dot|einsum)\(")
_STAND_IN = re.compile(r"x\d+[a-z]*")


class Naming:
    """Sets each step's `axes`, `pattern` and `lengths`, and keeps its `layouts` and `moves`."""

    def __init__(
        self, inputs: Sequence[FlowStep], steps: Sequence[FlowStep], given: GivenNames
    ) -> None:
        self.layouts: dict[FlowStep, Layout] = {}
        self.moves: dict[FlowStep, Move] = {}
        self.declared = dict(given.lengths)
        self.has_names = bool(given.layouts)
        taken = {f.name for layout in given.layouts.values() for f in factors_of(layout)}
        self._stand_ins = (name for k in count() if (name := f"x{k}") not in taken)
        self._unnamed: dict[int, str] = {}  # the stand-in for a new axis, by its length

        for step in inputs:
            self._set(step, given.layouts.get(step) or self._numbered(step))
        for step in steps:
            layout = self._carried(step)
            if step in given.layouts:
                layout = given.layouts[step]
                self._declare(layout)
            self._set(step, self._guessed(step) if layout is None else layout)

    def _set(self, step: FlowStep, layout: Layout) -> None:
        self.layouts[step], step.axes = layout, tuple(map(axis_text, layout))

    def _numbered(self, step: FlowStep) -> Layout:
        return tuple((Factor(next(self._stand_ins), length),) for length in step.shape)

    def _declare(self, layout: Layout) -> None:
        """A name that is first given part of the way through is for its fellows too."""
        known = {f.name for earlier in self.layouts.values() for f in factors_of(earlier)}
        self.declared |= {f.name: f.length for f in factors_of(layout) if f.name not in known}

    def _carried(self, step: FlowStep) -> Layout | None:
        """The layout of a step that is all a move or a cast of one tensor."""
        step.pattern, step.lengths = None, {}
        if step.same_as:
            return self.layouts[step.same_as]
        if len(step.parents) != 1 or step.is_own.any() or UNSURE in step.origins:
            return None
        (source,) = step.parents
        move = move_of(step, source, coarser(self.layouts[source]), self.declared)
        if move is None:
            return None
        self.moves[step] = move
        # Constants all have one origin, so only their values show that each is in its place.
        if step.kind != "cast" and _has_constants_in_place(step, source, move):
            step.pattern, step.lengths = pattern_of(move)
        return move.layout

    def _guessed(self, step: FlowStep) -> Layout:
        """The axes of a result with no sources: by place, and then by length if that is clear."""
        read = [self.layouts[x] for x in (*step.parents, *step.operands) if x in self.layouts]
        is_product = bool(_MULTIPLIES_MATRICES.search(step.expression))
        alike = [layout for layout in read if len(layout) == len(step.shape)]
        if _MOVES_AXES.search(step.expression):
            alike = []
        axes = _by_place(step.shape, alike, is_product)

        unplaced = [axis for layout in read for axis in layout if axis not in axes]
        for k, length in enumerate(step.shape):
            if axes[k] is not None:
                continue
            rivals = [j for j, n in enumerate(step.shape) if n == length and axes[j] is None]
            is_square = is_product and min(rivals) >= len(axes) - 2  # as attention's scores are
            if length == 1:
                leading = [layout[0] for layout in read if layout and length_of(layout[0]) == 1]
                axes[k] = leading[0] if leading and k == 0 else ()
            elif step.shape.count(length) == 1 or len(rivals) == 1 or is_square:
                axes[k] = self._by_length(length, unplaced)

        for k, length in enumerate(step.shape):
            if axes[k] is None and alike and not is_product:
                axes[k] = _resized(alike[0][k], length, is_join=step.kind != "computed")
        named = [self._new(step, k) if axis is None else axis for k, axis in enumerate(axes)]
        return tuple(tuple(f._replace(is_guess=len(axis) > 1) for f in axis) for axis in named)

    def _by_length(self, length: int, axes: list[Axis]) -> Axis | None:
        """The one axis that is as long. A name that the user gave comes before any other."""
        fitting = {axis_text(axis): axis for axis in axes if length_of(axis) == length}
        given = [axis for text, axis in fitting.items() if not _STAND_IN.fullmatch(text)]
        declared = name_for(length, self.declared)
        if declared and not given:
            return (Factor(declared, length),)
        originals = [axis for axis in given if all(f.name != COPIES for f in axis)]
        candidates = originals or given or list(fitting.values())
        return candidates[0] if len(candidates) == 1 else None

    def _new(self, step: FlowStep, axis: int) -> Axis:
        length = step.shape[axis]
        if step.shape.count(length) > 1:
            return (Factor(next(self._stand_ins), length),)
        if length not in self._unnamed:
            self._unnamed[length] = next(self._stand_ins)
        return (Factor(self._unnamed[length], length),)


def _by_place(shape: tuple[int, ...], alike: list[Layout], is_product: bool) -> list[Axis | None]:
    """Each axis that one of these has in the same place and at the same length."""
    axes: list[Axis | None] = []
    same_shape_first = sorted(alike, key=lambda layout: tuple(map(length_of, layout)) != shape)
    for k, length in enumerate(shape):
        layouts = same_shape_first
        if is_product:  # its rows are the first operand's, and its columns the last one's
            layouts = alike[::-1] if k == len(shape) - 1 else alike
        axes.append(next((x[k] for x in layouts if length_of(x[k]) == length), None))
    return axes


def _resized(axis: Axis, length: int, is_join: bool) -> Axis | None:
    """The same axis at another length, as after a join, a pooling or a convolution."""
    if len(axis) == 1 or (axis and is_join):
        return (Factor(fused(axis)[0].name, length),)
    return None


def _has_constants_in_place(step: FlowStep, source: FlowStep, move: Move) -> bool:
    if move.picked or (step.origins >= 0).all():
        return True
    lengths = [digit.length for digit in move.digits]
    indices = np.indices(lengths, sparse=True)
    positions = sum(index * digit.stride for index, digit in zip(indices, move.digits, strict=True))
    return has_same_bits(source.values.ravel()[positions].reshape(step.shape), step.values)
