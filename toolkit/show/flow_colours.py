"""Chooses a colour and a label for each element that a followed function moves."""

from dataclasses import dataclass
from itertools import islice, pairwise
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray

from toolkit.errors import refusal, whole_number
from toolkit.moves.following import Followed
from toolkit.moves.steps import Step
from toolkit.scene import theme
from toolkit.scene.canvas import Canvas, flow
from toolkit.show.flow_cells import UNCOLOURED

MOST_BANDS = len(theme.PIECES)


@dataclass(frozen=True)
class Root:
    """A tensor that elements come from. Its colour changes at each of `edges` along `axis`."""

    step: Step
    letter: str
    axis: int | None
    edges: list[int]
    first_hue: int = 0

    def hues(self, flat: NDArray[np.intp]) -> NDArray[np.intp]:
        if self.axis is None:
            return np.full(len(flat), self.first_hue)
        positions = np.unravel_index(flat, self.step.shape)[self.axis]
        return np.searchsorted(self.edges, positions, "right") - 1

    def key(self) -> Canvas:
        if self.axis is None:
            return Canvas()
        panels = [Canvas()]
        panels[0].text(0, 12, f"colour by axis {self.axis}:", theme.SMALL, theme.MUTED)
        for hue, (start, stop) in enumerate(pairwise([*self.edges, self.step.shape[self.axis]])):
            text = f"{start}" if stop == start + 1 else f"{start}:{stop}"
            panels.append(swatch := Canvas())
            swatch.cell(0, 0, 9 * len(text) + 14, text, theme.piece_colour(hue), size=theme.SMALL)
        return flow(panels, 4, 2)


class Palette:
    """With no `axis`, colours tell apart the tensors that get joined, or else the pieces cut."""

    def __init__(self, found: Followed, axis: int | None, parts: int | None) -> None:
        everything = [*found.inputs, *found.steps]
        self.firsts = np.array([step.first for step in everything])
        moves = [step for step in found.steps if not step.same_as and len(step.moved)]
        used = {step: np.flatnonzero(np.bincount(self._owners(step.moved))) for step in moves}
        owners = sorted({int(k) for numbers in used.values() for k in numbers})
        joined = sorted({int(k) for numbers in used.values() if len(numbers) > 1 for k in numbers})
        if axis is not None:
            axis = whole_number("follow", "colour_by", axis)
            rank = max(
                len(step.shape) for step in [*found.inputs, *(everything[k] for k in owners)]
            )
            if not -rank <= axis < rank:
                raise refusal(
                    "follow", f"there is no axis {axis} to colour by.", f"Choose one below {rank}."
                )
        if parts is not None and whole_number("follow", "parts", parts, least=1) > MOST_BANDS:
            raise refusal(
                "follow", f"there are {MOST_BANDS} colours, not {parts}.", "Ask for fewer parts."
            )
        self.roots: dict[int, Root] = {}
        for number, k in enumerate(owners):
            step = everything[k]
            letter = ascii_lowercase[number % 26] * (number // 26 + 1) if owners[1:] else ""
            rank = len(step.shape)
            if axis is not None and -rank <= axis < rank:
                root = Root(step, letter, axis % rank, _even(step.shape[axis], parts))
            elif axis is not None or k in joined or not rank:
                root = Root(
                    step, letter, None, [], joined.index(k) if axis is None and k in joined else -1
                )
            else:
                root = Root(step, letter, *_cuts(step, [s for s in moves if k in used[s]]))
            self.roots[k] = root

    def _owners(self, origins: NDArray[np.int32]) -> NDArray[np.intp]:
        return self.firsts.searchsorted(origins, "right") - 1

    def root_of(self, origin: int) -> Root | None:
        return self.roots.get(int(self.firsts.searchsorted(origin, "right")) - 1)

    def hues(self, origins: NDArray[np.int32]) -> NDArray[np.intp]:
        hues, owners = np.full(len(origins), UNCOLOURED), self._owners(origins)
        for k in self.roots.keys() & set(np.flatnonzero(np.bincount(owners + 1)) - 1):
            hues[owners == k] = self.roots[k].hues(origins[owners == k] - self.firsts[k])
        return hues


def _even(extent: int, parts: int | None) -> list[int]:
    """Equal bands where the extent allows."""
    fitting = max(n for n in range(1, MOST_BANDS + 1) if extent % n == 0)
    parts = min(extent, parts or (fitting if fitting > 1 else MOST_BANDS))
    return [-(-k * extent // parts) for k in range(parts)]


def _cuts(root: Step, moves: list[Step]) -> tuple[int, list[int]]:
    """The axis on which the first pieces are cut, and where. With no pieces, the last axis."""
    size = root.values.size
    parts = (step.moved - root.first for step in moves if len(step.moved) < size)
    pieces = [
        np.unravel_index(x[(x >= 0) & (x < size)], root.shape) for x in islice(parts, MOST_BANDS)
    ]
    for axis in reversed(range(len(root.shape))):
        taken = [np.bincount(piece[axis], minlength=root.shape[axis]) > 0 for piece in pieces]
        edges = sorted({0, *(int(k) + 1 for x in taken for k in np.flatnonzero(np.diff(x)))})
        if 1 < len(edges) <= MOST_BANDS:
            return axis, edges
    axis = max((k for k, extent in enumerate(root.shape) if extent > 1), default=0)
    return axis, _even(root.shape[axis], None)
