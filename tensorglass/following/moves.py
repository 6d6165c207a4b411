"""Reads a move from one tensor in that tensor's axes: its own axes, and its einops pattern."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod

import numpy as np

from tensorglass.following.digits import (
    Digit,
    Positions,
    by_axis,
    digits_of,
    in_source_order,
    is_chain,
    pairings,
    strides_of,
)
from tensorglass.following.factors import (
    COPIES,
    MIXED,
    Factor,
    Layout,
    factors_of,
    fused,
    length_of,
    rejoined,
    split,
)
from tensorglass.following.steps import FlowStep


@dataclass(eq=False)
class Piece:
    """A factor of the source, or a part of one, that moves as a whole."""

    factor: Factor
    axis: int | None = None  # of the source. None if it is new, as copies are
    stride: int = 0  # in the source


@dataclass
class Move:
    """The `source`, cut down to what is taken, is read out by `digits` into `shape`.

    `picked` has the axes of the source from which only some indices are taken, or in another order.
    """

    source: Layout
    digits: list[Digit]
    shape: tuple[int, ...]
    picked: list[int]
    before: list[list[Piece]] = field(default_factory=list)  # by axis of the source
    after: list[list[Piece]] = field(default_factory=list)  # by axis of the result

    @property
    def layout(self) -> Layout:
        return tuple(rejoined([piece.factor for piece in axis]) for axis in self.after)

    @property
    def is_mixed(self) -> bool:
        return any(p.axis is None and p.factor.name == MIXED for axis in self.after for p in axis)

    @property
    def is_permuted(self) -> bool:
        return in_source_order(self.digits) != [digit for digit in self.digits if digit.stride]

    @property
    def copies(self) -> int:
        return prod(digit.length for digit in self.digits if not digit.stride)


def move_of(
    step: FlowStep, source: FlowStep, layouts: Sequence[Layout], declared: Mapping[str, int]
) -> Move | None:
    """By the first of the source's `layouts` whose factors it does not mix, or else the first."""
    best = None
    for positions in pairings(source.origins, step.origins):
        for layout in dict.fromkeys(layouts):
            if move := _read(positions, layout, step.shape):
                _fill_in(move, declared)
                if not move.is_mixed:
                    return move
                best = best or move
    return best


def _read(positions: Positions, layout: Layout, shape: tuple[int, ...]) -> Move | None:
    if digits := digits_of(positions, length_of(factors_of(layout))):
        return Move(layout, digits, shape, [])
    for by_first_use in False, True:
        within, taken, picked = _cut_down(positions, layout, by_first_use)
        digits = digits_of(within, length_of(factors_of(taken)))
        if digits is not None:
            return Move(taken, digits, shape, picked)
    return None


def _cut_down(
    positions: Positions, layout: Layout, by_first_use: bool
) -> tuple[Positions, Layout, list[int]]:
    """The positions in a source that has only the indices that are used, and that source.

    So a slice becomes a plain copy. With indices ranked `by_first_use`, so do a flip and a roll.
    """
    strides = iter(strides_of([factor.length for factor in factors_of(layout)]))
    within, taken, picked = np.zeros_like(positions), [], []
    for number, axis in enumerate(layout):
        kept = []
        for factor in axis:
            indices = positions // next(strides) % factor.length
            used, first_uses = np.unique(indices, return_index=True)
            if by_first_use:
                used = used[first_uses.argsort()]
            ranks = np.zeros(factor.length, np.intp)
            ranks[used] = np.arange(len(used))
            within = within * len(used) + ranks[indices]
            if not np.array_equal(used, np.arange(factor.length)):
                picked.append(number)
            kept.append(factor._replace(length=len(used)))
        taken.append(tuple(kept))
    return within, tuple(taken), picked


def _fill_in(move: Move, declared: Mapping[str, int]) -> None:
    """Cut the source's factors wherever a digit or an axis of the result begins, and place them."""
    groups = by_axis(move.digits, move.shape)
    cuts = {edge for group in groups for d in group or () for edge in (d.stride, d.end)}
    strides = iter(strides_of([factor.length for factor in factors_of(move.source)]))
    for number, axis in enumerate(move.source):
        move.before.append([])
        for factor in axis:
            low = next(strides)
            high = low * factor.length
            edges = [high, *sorted((cut for cut in cuts if low < cut < high), reverse=True), low]
            if not is_chain(edges):
                edges = [high, low]
            parts = split(factor, [outer // inner for outer, inner in pairwise(edges)], declared)
            for part, stride in zip(parts, edges[1:], strict=True):
                move.before[-1].append(Piece(part, number, stride))

    pieces = [piece for axis in move.before for piece in axis if piece.factor.length > 1]
    for group, length in zip(groups, move.shape, strict=True):
        found = [piece for digit in group or () for piece in _pieces_in(digit, pieces)]
        is_whole = prod(piece.factor.length for piece in found) == length
        move.after.append(found if is_whole else [Piece(Factor(MIXED, length))])
    _place_ones(move)


def _pieces_in(digit: Digit, pieces: list[Piece]) -> list[Piece]:
    if not digit.stride:
        return [Piece(Factor(COPIES, digit.length))]
    return [p for p in pieces if digit.stride <= p.stride <= digit.end // p.factor.length]


def _place_ones(move: Move) -> None:
    """No element shows where an axis of length 1 went. So they are taken to keep their order.

    If their number changes, one is placed only where as many elements come before it as did.
    """
    pieces = [piece for axis in move.before for piece in axis]
    ones = [piece for piece in pieces if piece.factor.length == 1]
    empty = [k for k, length in enumerate(move.shape) if length == 1]
    if len(ones) == len(empty):
        for piece, axis in zip(ones, empty, strict=True):
            move.after[axis].append(piece)
        return
    for piece in ones:
        outside = prod(outer.factor.length for outer in pieces[: pieces.index(piece)])
        fitting = (k for k in empty if not move.after[k] and prod(move.shape[:k]) == outside)
        if (place := next(fitting, None)) is not None:
            move.after[place].append(piece)


def pattern_of(move: Move) -> tuple[str | None, dict[str, int]]:
    """What `einops.repeat` needs to make this move: the pattern, and the lengths of split axes."""
    if move.picked or move.is_mixed:
        return None, {}
    placed = [piece for axis in move.after for piece in axis]
    kept = [[piece for piece in axis if piece in placed] for axis in move.before]
    pieces = [piece for axis in kept for piece in axis]
    names = dict(zip(pieces, _distinct([piece.factor.name for piece in pieces]), strict=True))

    def side(axes: list[list[Piece]]) -> str:
        words = [[names.get(piece, str(piece.factor.length)) for piece in axis] for axis in axes]
        return " ".join(f"({' '.join(w)})" if len(w) > 1 else "".join(w) or "1" for w in words)

    lengths = {names[piece]: piece.factor.length for axis in kept for piece in axis[:-1]}
    return f"{side(kept)} -> {side(move.after)}".strip(), lengths


def _distinct(names: list[str]) -> Iterator[str]:
    """einops takes each name once, so a second `tokens` is `tokens_2`."""
    uses = Counter[str]()
    for name in (name.replace("·", "_") for name in names):
        while uses[name]:
            uses[name] += 1
            name = f"{name}_{uses[name]}"
        uses[name] += 1
        yield name


def coarser(layout: Layout) -> list[Layout]:
    """The layout; then with no guess at what an axis is made of; then with each axis as one."""
    sure = tuple(fused(axis) if any(f.is_guess for f in axis) else axis for axis in layout)
    return [layout, sure, tuple(map(fused, layout))]
