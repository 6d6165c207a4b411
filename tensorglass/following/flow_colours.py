"""Colours the elements of a tensor by where they came from."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from tensorglass.following.lineage import CONSTANT, FlowStep
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow
from tensorglass.scene.hues import FILLS, MOST_BANDS, NO_HUE
from toolkit.ops.arrays import Shape


class Root(NamedTuple):
    """A tensor that elements come from. Its hue changes at each of `edges` along `axis`, if any."""

    letter: str  # before each element's number, where there are several roots
    axis: int = 0
    edges: Sequence[int] = ()
    hue: int = NO_HUE  # of all of it, if it has no edges

    def legend(self, shape: Shape) -> Canvas:
        panels = [Canvas()]
        panels[0].text(0, 12, f"colour by axis {self.axis}:", theme.SMALL, theme.MUTED)
        for hue, (start, stop) in enumerate(pairwise([*self.edges, shape[self.axis]])):
            text = f"{start}" if stop == start + 1 else f"{start}:{stop}"
            swatch = Canvas()
            swatch.cell(0, 0, 9 * len(text) + 14, text, FILLS[hue], size=theme.SMALL)
            panels.append(swatch)
        return flow(panels, 4, 2)


class Palette:
    """The `roots` that `moves` take elements from, and the hue of each element, by its number.

    With an `axis`, hues are `parts` bands along it. With none, they tell apart the tensors that are
    joined, or else the pieces that are cut.
    """

    def __init__(
        self, steps: list[FlowStep], moves: list[FlowStep], axis: int | None, parts: int | None
    ) -> None:
        sources = {move: _roots_of(move, steps) for move in moves}
        roots = [step for step in steps if any(step in some for some in sources.values())]
        joins = [some for some in sources.values() if len(some) > 1]
        joined = [step for step in roots if any(step in some for some in joins)]
        self.roots: dict[FlowStep, Root] = {}
        # The negative origins count from the end, where they find spare places with no hue.
        elements = steps[-1].first + steps[-1].values.size
        self.hues = np.full(elements + abs(CONSTANT), NO_HUE, np.int8)
        for number, step in enumerate(roots):
            letter = _letter(number) if len(roots) > 1 else ""
            rank = len(step.shape)
            if axis is not None and -rank <= axis < rank:
                root = Root(letter, axis % rank, _even_bands(step.shape[axis], parts))
            elif axis is None and step in joined:
                root = Root(letter, hue=joined.index(step) % MOST_BANDS)
            elif axis is None and rank > 0:
                root = Root(letter, *_cuts(step, [move for move in moves if step in sources[move]]))
            else:
                root = Root(letter)
            self.roots[step] = root
            self._paint(step, root)

    def _paint(self, step: FlowStep, root: Root) -> None:
        hues = self.hues[step.first : step.first + step.values.size].reshape(step.shape)
        hues[...] = root.hue
        for hue, edge in enumerate(root.edges):
            hues.swapaxes(0, root.axis)[edge:] = hue

    def label(self, origin: int) -> str | None:
        """An element's flat position in its root, as in "b12". None if it has no root."""
        for step, root in self.roots.items():
            if 0 <= origin - step.first < step.values.size:
                return f"{root.letter}{origin - step.first}"
        return None


def _roots_of(move: FlowStep, steps: list[FlowStep]) -> list[FlowStep]:
    """The steps in which the elements of `move` began."""
    firsts = np.array([step.first for step in steps])
    places = firsts.searchsorted(move.moved, "right") - 1
    return [steps[k] for k in np.flatnonzero(np.bincount(places))]


def _letter(number: int) -> str:
    """From a to z, then aa, bb and so on."""
    laps, place = divmod(number, len(ascii_lowercase))
    return ascii_lowercase[place] * (laps + 1)


def _even_bands(extent: int, parts: int | None) -> list[int]:
    """Where each band starts. Unless `parts` says otherwise, they are equal if they can be."""
    if parts is None:
        most_equal = max(n for n in range(1, MOST_BANDS + 1) if extent % n == 0)
        parts = most_equal if most_equal > 1 else MOST_BANDS
    parts = min(parts, extent)
    return [ceil(k * extent / parts) for k in range(parts)]


def _cuts(root: FlowStep, moves: list[FlowStep]) -> tuple[int, list[int]]:
    """The axis on which the first pieces are cut, and where. With no pieces, the last axis."""
    pieces = [step.moved - root.first for step in moves if len(step.moved) < root.values.size]
    indices = [np.unravel_index(piece, root.shape) for piece in pieces[:MOST_BANDS]]
    for axis in reversed(range(len(root.shape))):
        edges = {0}
        for index in indices:
            is_taken = np.bincount(index[axis], minlength=root.shape[axis]) > 0
            changes = np.flatnonzero(is_taken[1:] != is_taken[:-1]) + 1
            edges.update(changes.tolist())
        if 1 < len(edges) <= MOST_BANDS:
            return axis, sorted(edges)
    axis = max((k for k, extent in enumerate(root.shape) if extent > 1), default=0)
    return axis, _even_bands(root.shape[axis], None)
