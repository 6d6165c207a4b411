"""A split or a cat, described: which piece owns each position, and how it lies in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from toolkit.errors import brief, counted, whole_number
from toolkit.kernels.cpu import copy_order
from toolkit.ops import split as splitting
from toolkit.ops.axes import layout_letters, resolve_axis
from toolkit.scene.labels import axis_name
from toolkit.scene.window import Index

MOST_RUNS_PLAYED = 4096


@dataclass
class Cut:
    """A whole and its pieces, whichever of the two came first."""

    whole: np.ndarray
    pieces: Sequence[np.ndarray]
    axis: int
    letters: str
    joining: bool
    views: bool

    @classmethod
    def of(
        cls, whole: np.ndarray, pieces: Sequence[np.ndarray], axis: Any, layout: Any, **kind: bool
    ) -> "Cut":
        letters = layout_letters("show", layout, whole.shape)
        return cls(whole, pieces, resolve_axis("show", axis, layout, whole.shape), letters, **kind)

    @property
    def axis_name(self) -> str:
        return axis_name(self.axis, self.letters)

    @cached_property
    def lengths(self) -> list[int]:
        return [piece.shape[self.axis] for piece in self.pieces]

    @cached_property
    def positions(self) -> tuple[np.ndarray, ...]:
        """Where on the whole's axis each piece's slices lie: the real split, run on indices."""
        count = self.whole.shape[self.axis] if self.whole.size else 0
        sizes = self.lengths if count else [0] * len(self.lengths)
        return splitting.split(np.arange(count, dtype=np.min_scalar_type(count)), sizes=sizes)

    @cached_property
    def _starts(self) -> tuple[list[int], np.ndarray]:
        filled = [k for k, positions in enumerate(self.positions) if len(positions)]
        return filled, np.array([self.positions[k][0] for k in filled], np.int64)

    def owner(self, position: int) -> int:
        filled, starts = self._starts
        return filled[int(starts.searchsorted(position, "right")) - 1]

    def in_whole(self, piece: int, index: Index) -> Index:
        position = int(self.positions[piece][index[self.axis]])
        return (*index[: self.axis], position, *index[self.axis + 1 :])

    @property
    def rows(self) -> int:
        return prod(self.whole.shape[: self.axis])

    @cached_property
    def runs(self) -> list[int]:
        inner = prod(self.whole.shape[self.axis + 1 :])
        return [length * inner * bool(self.rows) for length in self.lengths]

    @property
    def caption(self) -> str:
        facts = f"{counted(len(self.pieces), 'piece')}, of lengths {brief(self.lengths)}."
        runs = sorted(set(self.runs) - {0})
        if not runs:
            return f"{facts} There are no elements to move."
        if self.views:
            return f"{facts} They are views: nothing is copied, and writing to one changes x."
        if self.rows == 1:
            return f"{facts} Each is one unbroken run of memory, so each takes a single copy."
        sizes = f"{runs[0]:,} to " * (len(runs) > 1) + counted(runs[-1], "element")
        runs_each = f"{self.rows:,} runs of {sizes}"
        return f"{facts} They take turns in memory, so each is copied in {runs_each}."

    def waiting(self, copied: int | None) -> Callable[[Index], bool]:
        """Whether an element is still to be moved, once the kernel has made `copied` runs."""
        if copied is None or self.views or self.rows * len(self.runs) > MOST_RUNS_PLAYED:
            return lambda _: False
        waiting = copy_order(self.runs, self.rows)[whole_number("show", "copied", copied, 0) :]

        def is_waiting(index: Index) -> bool:
            flat = int(np.ravel_multi_index(index, self.whole.shape))
            return any(flat in run for run in waiting)

        return is_waiting
