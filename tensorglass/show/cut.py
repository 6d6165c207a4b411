"""A split or a cat, described: which piece owns each position, and how it lies in memory."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import TypeVar

import numpy as np

from tensorglass.scene.labels import axis_name, exact, subscript
from tensorglass.scene.memory import offset_of
from tensorglass.scene.window import Index
from toolkit.errors import brief, counted, refusal
from toolkit.kernels.copy import BYTES_WORTH_A_SHUFFLE, copy_order
from toolkit.kernels.pool import BYTES_WORTH_A_THREAD
from toolkit.ops.arrays import is_plain

T = TypeVar("T")

MOST_PIECES_DRAWN = 12
MOST_LENGTHS_ALIKE = 4  # that a caption lists
MOST_FROM_A_CUT = 6  # positions on each side that are preferred to the tensor's ends
# Beyond this size, threads and vector shuffles share the work, and there is no one order to play.
MOST_BYTES_PLAYED = min(BYTES_WORTH_A_SHUFFLE, BYTES_WORTH_A_THREAD // 2)
MOST_RUNS_PLAYED = 2048  # each is listed, to learn the order


@dataclass
class Cut:
    """A whole and its pieces, whichever of the two came first.

    In memory the whole is `rows` rows, one for each index of the axes before `axis`. Each row has
    one unbroken run of elements from every piece, in order.
    """

    whole: np.ndarray
    pieces: Sequence[np.ndarray]
    axis: int
    axis_names: Sequence[str]  # a word for each axis, or the layout's letters, or none
    names: Sequence[str] | None
    whole_name: str
    joining: bool
    views: bool = False

    def __post_init__(self) -> None:
        names, count = self.names, len(self.pieces)
        if names is None:
            return
        is_text = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
        if not is_text or len(names) != count:
            raise refusal(
                "show.cat" if self.joining else "show.split",
                f"names is {brief(names)}, for {counted(count, self.noun)}.",
                f"Give a list with one string for each {self.noun}.",
            )

    @property
    def noun(self) -> str:
        return "input" if self.joining else "piece"

    def name(self, piece: int) -> str:
        return self.names[piece] if self.names else f"{self.noun} #{piece}"

    def tag(self, piece: int) -> str:
        """The piece's name where there is little room."""
        return self.names[piece] if self.names else f"#{piece}"

    @property
    def axis_name(self) -> str:
        return axis_name(self.axis, self.axis_names)

    @cached_property
    def lengths(self) -> list[int]:
        return [piece.shape[self.axis] for piece in self.pieces]

    @cached_property
    def starts(self) -> list[int]:
        """Where on the whole's axis each piece begins."""
        return list(accumulate(self.lengths, initial=0))

    def owner(self, position: int) -> int:
        """The piece that has this position on the whole's axis."""
        return bisect_right(self.starts, position) - 1

    def own_position(self, position: int) -> int:
        """The same position, as its piece counts it."""
        return position - self.starts[self.owner(position)]

    def in_order(self, whole: T, pieces: T) -> tuple[T, T]:
        """The source's, and then the result's."""
        return (pieces, whole) if self.joining else (whole, pieces)

    def slice_text(self, start: int, length: int) -> str:
        """Such as `[:, :, 384:768]`."""
        return f"[{':, ' * self.axis}{start}:{start + length}]"

    def story(self, index: Index) -> str:
        """One element of the whole: its value, and its place in the whole and in its piece."""
        piece = self.owner(index[self.axis])
        own = self.shifted(index, -self.starts[piece])
        where = (
            "in the same memory"
            if self.views
            else f"at offset {offset_of(self.pieces[piece], own)}"
        )
        return (
            f"{self.whole_name}{subscript(index)} is {exact(self.whole[index])}, at offset "
            f"{offset_of(self.whole, index)}. "
            f"It is {self.name(piece)[:40]} {subscript(own)}, {where}"
        )

    def shifted(self, index: Index, by: int) -> Index:
        return (*index[: self.axis], index[self.axis] + by, *index[self.axis + 1 :])

    @cached_property
    def drawn(self) -> list[int]:
        """The first pieces, and the last."""
        count = len(self.pieces)
        return [*range(min(count, MOST_PIECES_DRAWN) - 1), count - 1]

    @cached_property
    def wanted(self) -> list[int]:
        """Positions on the axis, the most telling first: both sides of each cut, then outward."""
        spans = [range(*ends) for ends in pairwise(self.starts) if ends[0] < ends[1]]
        del spans[MOST_PIECES_DRAWN - 1 : -1]
        if not spans:
            return []
        # One position of each piece, so that none goes unseen.
        nearest = [spans[0][-1], *(span[0] for span in spans[1:])]
        before_cuts, after_cuts = [span[::-1] for span in spans[:-1]], spans[1:]
        sides = before_cuts + after_cuts if len(spans) > 1 else spans
        further = [
            side[depth] for depth in range(MOST_FROM_A_CUT) for side in sides if depth < len(side)
        ]
        return list(dict.fromkeys(nearest + further))

    @property
    def rows(self) -> int:
        return prod(self.whole.shape[: self.axis])

    @cached_property
    def runs(self) -> list[int]:
        """How many elements each piece has in one row."""
        inner = prod(self.whole.shape[self.axis + 1 :]) if self.rows else 0
        return [length * inner for length in self.lengths]

    @cached_property
    def obstacle(self) -> str:
        """Why the pieces are copied one by one instead of in runs of bytes, if they are."""
        for number, source in enumerate(self.pieces if self.joining else [self.whole]):
            name = self.name(number) if self.joining else self.whole_name
            if source.dtype.hasobject:
                return f"{name} holds references"
            if not is_plain(source):
                if source.flags.c_contiguous:
                    return f"{name} is byte-swapped or unaligned"
                return f"{name} is not contiguous"
        return ""

    @property
    def caption(self) -> str:
        """The pieces' lengths, and how the kernel copies them."""
        facts = f"{counted(len(self.pieces), 'piece')}, of lengths {brief(self.lengths)}."
        if len(self.pieces) > MOST_LENGTHS_ALIKE and len(set(self.lengths)) == 1:
            facts = f"{len(self.pieces):,} pieces, each of length {self.lengths[0]:,}."
        runs = sorted(filter(None, self.runs))
        if not runs:
            return f"{facts} There are no elements to move."
        if self.views:
            return f"{facts} They are views: nothing is copied, and writing to one changes x."
        if self.obstacle:
            return (
                f"{facts} As {self.obstacle}, each is copied in turn, in the order of its indices."
            )
        if len(runs) == 1:
            return f"{facts} One piece is the whole tensor, so it is a plain copy."
        if self.rows == 1:
            return f"{facts} Each is one unbroken run of memory, so each takes a single copy."
        least = f"{runs[0]:,} to " if runs[0] < runs[-1] else ""
        runs_each = f"{self.rows:,} runs of {least}{counted(runs[-1], 'element')}"
        return f"{facts} They take turns in memory, so each is copied in {runs_each}."

    @cached_property
    def _copy_starts(self) -> np.ndarray:
        """The byte of the whole at which each copy begins, in the kernel's order."""
        order = copy_order([run * self.whole.itemsize for run in self.runs], self.rows)
        return np.array([run.start for run in order])

    def copy_numbers(self, indices: Sequence[Index]) -> list[int] | None:
        """Which copy moves each of the whole's `indices`, or None if there is no order to show."""
        is_small = self.whole.nbytes < MOST_BYTES_PLAYED
        is_few = self.rows * len(self.runs) <= MOST_RUNS_PLAYED
        if self.views or not (indices and self.whole.nbytes and is_small and is_few):
            return None
        if self.obstacle:
            return [self.owner(index[self.axis]) for index in indices]
        size = self.whole.itemsize
        starts = self._copy_starts
        by_start = np.argsort(starts)
        offsets = np.ravel_multi_index(tuple(np.transpose(indices)), self.whole.shape) * size
        holding = starts[by_start].searchsorted(offsets, "right") - 1
        return by_start[holding].tolist()
