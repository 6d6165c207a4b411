"""Colours the elements of a tensor by where they came from."""

from collections.abc import Sequence
from itertools import pairwise
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from tensorglass.following.lineage import Step
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow
from tensorglass.scene.hues import FILLS, MOST_BANDS
from toolkit.ops.arrays import Shape


class Root(NamedTuple):
    """A tensor that elements come from. Its hue changes at each of `edges` along `axis`, if any."""

    letter: str
    axis: int = 0
    edges: Sequence[int] = ()
    hue: int = -1

    def key(self, shape: Shape) -> Canvas:
        panels = [Canvas()]
        panels[0].text(0, 12, f"colour by axis {self.axis}:", theme.SMALL, theme.MUTED)
        for hue, (start, stop) in enumerate(pairwise([*self.edges, shape[self.axis]])):
            text = f"{start}" if stop == start + 1 else f"{start}:{stop}"
            panels.append(swatch := Canvas())
            swatch.cell(0, 0, 9 * len(text) + 14, text, FILLS[hue], size=theme.SMALL)
        return flow(panels, 4, 2)


class Palette:
    """With no `axis`, hues tell apart the tensors that `moves` join, or else the pieces cut."""

    def __init__(
        self, steps: list[Step], moves: list[Step], axis: int | None, parts: int | None
    ) -> None:
        firsts = np.array([step.first for step in steps])
        used = {
            move: [
                steps[k]
                for k in np.flatnonzero(np.bincount(firsts.searchsorted(move.moved, "right"))) - 1
            ]
            for move in moves
        }
        owners = [step for step in steps if any(step in some for some in used.values())]
        joined = [x for x in owners if any(x in some for some in used.values() if some[1:])]
        self.roots: dict[Step, Root] = {}
        # By origin. The spare places at the end serve the negative ones.
        self.hues = np.full(firsts[-1] + steps[-1].values.size + 3, -1, np.int8)
        for number, step in enumerate(owners):
            letter = ascii_lowercase[number % 26] * (number // 26 + 1) if owners[1:] else ""
            root, rank = Root(letter), len(step.shape)
            if axis is not None and -rank <= axis < rank:
                root = Root(letter, axis % rank, _even(step.shape[axis], parts))
            elif axis is None and step in joined:
                root = Root(letter, hue=joined.index(step) % MOST_BANDS)
            elif axis is None and rank:
                root = Root(letter, *_cuts(step, [move for move in moves if step in used[move]]))
            self.roots[step] = root
            hues = self.hues[step.first : step.first + step.values.size].reshape(step.shape)
            hues[...] = root.hue
            for hue, edge in enumerate(root.edges):
                hues.swapaxes(0, root.axis)[edge:] = hue

    def label(self, origin: int) -> str | None:
        for step, root in self.roots.items():
            if 0 <= origin - step.first < step.values.size:
                return f"{root.letter}{origin - step.first}"
        return None


def _even(extent: int, parts: int | None) -> list[int]:
    """Equal bands where the extent allows."""
    fitting = max(n for n in range(1, MOST_BANDS + 1) if extent % n == 0)
    parts = min(extent, parts or (fitting if fitting > 1 else MOST_BANDS))
    return [-(-k * extent // parts) for k in range(parts)]


def _cuts(root: Step, moves: list[Step]) -> tuple[int, list[int]]:
    """The axis on which the first pieces are cut, and where. With no pieces, the last axis."""
    parts = [step.moved - root.first for step in moves if len(step.moved) < root.values.size]
    pieces = [np.unravel_index(part, root.shape) for part in parts[:MOST_BANDS]]
    for axis in reversed(range(len(root.shape))):
        taken = [np.bincount(piece[axis], minlength=root.shape[axis]) > 0 for piece in pieces]
        edges = sorted({0, *(int(k) + 1 for x in taken for k in np.flatnonzero(np.diff(x)))})
        if 1 < len(edges) <= MOST_BANDS:
            return axis, edges
    axis = max((k for k, extent in enumerate(root.shape) if extent > 1), default=0)
    return axis, _even(root.shape[axis], None)
