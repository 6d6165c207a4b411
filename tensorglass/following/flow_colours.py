"""Colours each element by where it came from, along the axis that shows the moves best.

An element has a *swatch*: a hue, and a label such as its head's number. The moves paint over one
another in their order, so what the last cut, join or repeat did is what shows.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from math import ceil, prod
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.following.cautions import FlowWarning
from tensorglass.following.factors import COPIES, MIXED
from tensorglass.following.moves import Move, Piece
from tensorglass.following.naming import Naming
from tensorglass.following.steps import CONSTANT, FlowStep
from tensorglass.scene.hues import MOST_BANDS, NO_HUE

Numbers = NDArray[np.intp]
UNPAINTED = -1


class Swatch(NamedTuple):
    label: str
    title: str  # the name of the axis that the label counts along, if it does
    hue: int


class Stripes(NamedTuple):
    """A way to paint one tensor: each index on `axis` has one of the `labels`."""

    step: FlowStep
    axis: int
    title: str
    labels: list[str]
    chosen: Numbers


class Bands(NamedTuple):
    """What the user asked for with `colour_by`."""

    axis: int | str
    parts: int | None


class Palette:
    """The swatch of each element of the `roots`, which `moves` take elements from."""

    def __init__(
        self, roots: Mapping[FlowStep, Sequence[FlowStep]], naming: Naming,
        warnings: Sequence[FlowWarning], bands: Bands | None,
    ) -> None:  # fmt: skip
        """`roots` has those of each move."""
        self.naming, self._roots_of = naming, roots
        self.roots = sorted({root for some in roots.values() for root in some}, key=_first)
        self._swatches: list[Swatch] = []
        used = [x.origins for x in (*self.roots, *roots) if x.origins.size]
        # The negative origins count from the end, where they find spare places that stay unpainted.
        size = max((int(origins.max()) for origins in used), default=0) + 1 + abs(CONSTANT)
        self._painted = np.full(size, UNPAINTED, np.int32)

        asked = [self._asked(root, bands) for root in self.roots] if bands else []
        if any(asked):
            for stripes in filter(None, asked):
                self._paint(stripes)
        else:
            self._paint_by_moves(warnings)
        self._choose_hues(is_each_alone=any(asked))

    def swatches_of(self, step: FlowStep) -> NDArray[np.int32]:
        """For each element, its swatch's number, or else its origin if that is negative."""
        known = self._painted[np.minimum(step.origins, len(self._painted) - 1)]
        return np.where(step.origins < 0, step.origins, known).reshape(step.shape)

    def swatch(self, number: int) -> Swatch:
        return self._swatches[number] if number >= 0 else Swatch("", "", NO_HUE)

    def used_by(self, step: FlowStep) -> list[int]:
        """Its swatches, in the order in which they first come."""
        numbers, places = np.unique(self.swatches_of(step), return_index=True)
        return [int(number) for number in numbers[places.argsort()] if number >= 0]

    def letter(self, root: FlowStep) -> str:
        """What stands before its elements' numbers: a to z, then aa, bb and so on."""
        laps, place = divmod(self.roots.index(root), len(ascii_lowercase))
        return ascii_lowercase[place] * (laps + 1) if len(self.roots) > 1 else ""

    def _paint(self, stripes: Stripes) -> None:
        step, first = stripes.step, len(self._swatches)
        self._swatches += [Swatch(label, stripes.title, NO_HUE) for label in stripes.labels]
        inner = prod(step.shape[stripes.axis + 1 :])
        chosen = np.resize(np.repeat(stripes.chosen, inner), step.values.size)
        is_known = step.origins >= 0
        self._painted[step.origins[is_known]] = first + chosen[is_known]

    def _paint_whole(self, root: FlowStep) -> None:
        self._painted[root.origins[root.origins >= 0]] = len(self._swatches)
        self._swatches.append(Swatch(root.own_name, "", NO_HUE))

    def _paint_by_moves(self, warnings: Sequence[FlowWarning]) -> None:
        """First each root by its pieces or its permute; then joins and repeats; warnings last."""
        for root in self.roots:
            moves = [move for move, roots in self._roots_of.items() if root in roots]
            self._paint_whole(root)
            if stripes := _cuts(root, moves) or next(self._by_axis_moved(root, moves), None):
                self._paint(stripes)
        for step, roots in self._roots_of.items():
            move = self.naming.moves.get(step)
            if move and (piece := _repeated(move)):
                self._paint(self._by_piece(step.parents[0], move, piece))
            elif len(roots) > 1 and len(step.parents) > 1:
                for root in roots:
                    self._paint_whole(root)
        for warning in reversed(warnings):
            if warning.axis and warning.step in self._roots_of:
                for stripes in self._by_name(warning.step.parents[0], warning.axis, parts=0):
                    self._paint(stripes)

    def _by_axis_moved(self, root: FlowStep, steps: list[FlowStep]) -> Iterator[Stripes]:
        """The best first: what a permute moves, what a reshape regroups, and then any long axis."""
        for telling in _permuted, _regrouped:
            for step in steps:
                move = self.naming.moves.get(step)
                if move and not move.picked and (piece := telling(move)):
                    yield self._by_piece(step.parents[0], move, piece)
        picked = [
            axis
            for step in steps
            if step in self.naming.moves and step.parents == [root]
            for axis in self.naming.moves[step].picked
        ]
        for axis in [*picked, *reversed(range(len(root.shape)))]:
            if root.shape[axis] > 1:
                yield _banded(root, axis, root.axes[axis], np.arange(root.shape[axis]), None)

    def _by_piece(self, source: FlowStep, move: Move, piece: Piece) -> Stripes:
        assert piece.axis is not None
        indices = np.arange(source.shape[piece.axis])
        if piece.axis in move.picked:
            return _banded(source, piece.axis, source.axes[piece.axis], indices, None)
        indices = indices // (piece.stride // move.before[piece.axis][-1].stride)
        return _banded(source, piece.axis, piece.factor.name, indices % piece.factor.length, None)

    def _by_name(self, step: FlowStep, name: str, parts: int | None) -> list[Stripes]:
        """By the first axis of this name, or factor of one. There may be none."""
        for axis, factors in enumerate(self.naming.layouts[step]):
            indices, inner = np.arange(step.shape[axis]), step.shape[axis]
            if step.axes[axis] == name and inner:
                return [_banded(step, axis, name, indices, parts)]
            for factor in factors if inner else ():
                inner //= factor.length
                if factor.name == name:
                    return [_banded(step, axis, name, indices // inner % factor.length, parts)]
        return []

    def _asked(self, root: FlowStep, bands: Bands) -> Stripes | None:
        if isinstance(bands.axis, str):
            moves = [move for move, roots in self._roots_of.items() if root in roots]
            found = (self._by_name(step, bands.axis, bands.parts) for step in (root, *moves))
            return next((stripes for some in found for stripes in some), None)
        if not -len(root.shape) <= bands.axis < len(root.shape):
            return None
        axis = bands.axis % len(root.shape)
        return _banded(root, axis, root.axes[axis], np.arange(root.shape[axis]), bands.parts)

    def _choose_hues(self, is_each_alone: bool) -> None:
        """In turn, to the swatches that were not painted over. Joined roots share no hue."""
        joined = {root for roots in self._roots_of.values() if len(roots) > 1 for root in roots}
        shared = 0
        for root in self.roots:
            is_joined = root in joined and not is_each_alone
            numbers = [n for n in self.used_by(root) if self._swatches[n].hue == NO_HUE]
            for hue, number in enumerate(numbers, shared if is_joined else 0):
                self._swatches[number] = self._swatches[number]._replace(hue=hue % MOST_BANDS)
            shared += len(numbers) if is_joined else 0


def _first(step: FlowStep) -> int:
    return step.first


def _is_telling(piece: Piece) -> bool:
    is_real = piece.axis is not None and piece.factor.name not in (COPIES, MIXED)
    return is_real and piece.factor.length > 1


def _repeated(move: Move) -> Piece | None:
    """What shares an axis with new or earlier copies: the heads, in grouped-query attention."""
    for axis in move.after:
        has_copies = any(piece.factor.name == COPIES for piece in axis)
        if has_copies and (piece := next(filter(_is_telling, axis), None)):
            return piece
    return None


def _permuted(move: Move) -> Piece | None:
    """The first that has come forward. Where the permute is right, it then lies in whole blocks."""
    if move.is_mixed:
        return None
    before = filter(_is_telling, chain(*move.before))
    after = filter(_is_telling, chain(*move.after))
    return next((now for was, now in zip(before, after, strict=False) if was is not now), None)


def _regrouped(move: Move) -> Piece | None:
    """The outermost of the first axis that is joined, split or copied."""
    for axes in move.after, move.before:
        for axis in axes:
            if len(pieces := list(filter(_is_telling, axis))) > 1:
                return pieces[0]
    pieces = [piece for axis in move.after for piece in axis if _is_telling(piece)]
    return pieces[0] if pieces and move.copies > 1 else None


def _banded(step: FlowStep, axis: int, title: str, indices: Numbers, parts: int | None) -> Stripes:
    """In `parts` bands: by default equal ones, if they can be; and for 0, one for each index."""
    extent = int(indices.max(initial=0)) + 1
    if parts is None:
        most_equal = max(n for n in range(1, MOST_BANDS + 1) if extent % n == 0)
        parts = most_equal if most_equal > 1 else MOST_BANDS
    parts = min(parts or extent, extent)
    edges = [ceil(k * extent / parts) for k in range(parts)]
    return _between(step, axis, title, indices, edges)


def _between(step: FlowStep, axis: int, title: str, indices: Numbers, edges: list[int]) -> Stripes:
    spans = pairwise([*edges, int(indices.max(initial=0)) + 1])
    labels = [f"{start}" if stop == start + 1 else f"{start}:{stop}" for start, stop in spans]
    return Stripes(step, axis, title, labels, np.searchsorted(edges, indices, "right") - 1)


def _cuts(root: FlowStep, moves: list[FlowStep]) -> Stripes | None:
    """By the first pieces that are cut from it, if they are few and cut on one axis."""
    pieces = [step for step in moves if len(step.moved) < root.values.size][:MOST_BANDS]
    taken = [np.isin(root.origins, x.moved, kind="table").reshape(root.shape) for x in pieces]
    for axis in reversed(range(len(root.shape))):
        edges = {0}
        for is_taken in taken:
            others = tuple(k for k in range(len(root.shape)) if k != axis)
            along = np.asarray(is_taken.any(others))
            edges.update((np.flatnonzero(along[1:] != along[:-1]) + 1).tolist())
        if 1 < len(edges) <= MOST_BANDS:
            return _between(root, axis, root.axes[axis], np.arange(root.shape[axis]), sorted(edges))
    return None


def roots_of(move: FlowStep, steps: Sequence[FlowStep]) -> list[FlowStep]:
    """The steps in which the elements of `move` began."""
    firsts = np.array([step.first for step in steps])
    places = firsts.searchsorted(move.moved, "right") - 1
    return [steps[k] for k in np.flatnonzero(np.bincount(places)).tolist()]
