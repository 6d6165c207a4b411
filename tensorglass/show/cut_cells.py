"""Lays out a whole and its pieces as cells, in grids and in memory, and plays the copying."""

from collections import defaultdict
from functools import partial

import numpy as np

from tensorglass.scene import memory, theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, flow, note, paragraph
from tensorglass.scene.grid import Axes, Cell, compass, grid, heading
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import TALLEST, Index, window_on
from tensorglass.show.cut import Cut
from tensorglass.show.cut_layout import WHOLE, arranged, left_out, runs_panel
from toolkit.errors import brief, counted

FEW_PIECES = 4  # more take several lines, so each gets half the height
MOST_STRIPS_MEASURED = 99  # the whole is measured too, so more would seldom change the answer


class CutCells:
    """A cell's key is its piece's number, or WHOLE, with its index in the whole.

    With `copied`, only that many runs have arrived, and the other cells are hollow.
    """

    def __init__(self, cut: Cut, copied: int | None) -> None:
        self.cut, whole = cut, cut.whole
        tallest = TALLEST if len(cut.drawn) <= FEW_PIECES else TALLEST / 2
        self.window = window_on(
            whole.shape, lambda index: [label(whole[index])], cut.axis, cut.wanted, tallest
        )
        width = self.window.cell_width
        measured = whole, *cut.pieces[:MOST_STRIPS_MEASURED]
        self.has_strips = all(memory.fits_as_cells(x, width) for x in measured)
        if self.has_strips and whole.size:  # a strip has even the elements that the grid leaves out
            self.indices = list(np.ndindex(whole.shape))
        else:
            self.indices = list(self.window.indices())
        numbers = cut.copy_numbers(self.indices)
        self.copy_number = dict(zip(self.indices, numbers, strict=True)) if numbers else {}
        self.copied = np.inf if copied is None else copied

    def draw(self) -> Canvas:
        cut = self.cut
        axes = Axes(cut.letters, cut.axis, owner=cut.owner, tag=cut.tag)
        whole = heading(cut.whole_name, typed_shape(cut.whole), is_stacked=True)
        whole.below(grid(self.window, self._whole_cell, axes), 4)
        pieces = list(filter(None, map(self._piece, cut.drawn)))
        drawing = compass(cut.whole.ndim, axes).below(arranged(cut, whole, pieces), 8)
        drawing.below(left_out(cut, len(pieces)), 6)
        drawing.below(window_note(self.window, cut.whole.size), 6)
        drawing.below(self._strips() if self.has_strips else runs_panel(cut, theme.piece_colour))
        self._add_notes_and_play(drawing)
        return drawing

    def _cell(self, value: object, piece: int, key: Key, is_target: bool) -> Cell:
        if is_target and self.copy_number.get(key.at, -1) >= self.copied:
            return Cell("", theme.PAPER, theme.RULE, key)
        return Cell(label(value), theme.piece_colour(piece), "none", key)

    def _whole_cell(self, index: Index) -> Cell:
        cut = self.cut
        piece = cut.owner(index[cut.axis])
        return self._cell(cut.whole[index], piece, Key(WHOLE, index), cut.joining)

    def _piece_cell(self, piece: int, index: Index) -> Cell:
        cut = self.cut
        key = Key(piece, cut.shifted(index, cut.starts[piece]))
        return self._cell(cut.pieces[piece][index], piece, key, not cut.joining)

    def _piece(self, number: int) -> Canvas | None:
        """None if the window shows none of its elements."""
        cut, piece = self.cut, self.cut.pieces[number]
        start, stop = cut.starts[number : number + 2]
        shown = [place - start for place in self.window.shown[cut.axis] if start <= place < stop]
        if piece.size and not shown:
            return None
        cells = partial(self._piece_cell, number)
        body = grid(self.window.along(cut.axis, shown), cells, Axes(cut.letters, cut.axis))
        return heading(cut.name(number), brief(piece.shape), is_stacked=True).below(body, 4)

    def _strips(self) -> Canvas:
        """The memory of the whole and of each piece, cell by cell, with the source on top."""
        cut, width = self.cut, self.window.cell_width
        if cut.whole.size == 0:
            return Canvas()
        whole = heading(f"memory of {cut.whole_name}", "with each offset")
        whole.below(memory.cell_strip(cut.whole, self._whole_cell, width), 4)
        if cut.views:
            strides = memory.element_strides(cut.whole)
            return whole.below(note(f"Every piece reads this memory, with strides {strides}."), 6)
        strips = [
            paragraph(cut.tag(k), theme.SMALL, room=200).below(
                memory.cell_strip(cut.pieces[k], partial(self._piece_cell, k), width), 0
            )
            for k in cut.drawn
            if cut.pieces[k].size
        ]
        parts = heading(f"memory of the {cut.noun}s", "with each offset")
        parts.below(flow(strips, 12, 6), 4)
        return parts.below(whole, 10) if cut.joining else whole.below(parts, 10)

    def _add_notes_and_play(self, drawing: Canvas) -> None:
        """Link each element's two places, and make a step of Play for each run that is copied."""
        cut, moves = self.cut, defaultdict(list)
        for index in self.indices:
            piece = cut.owner(index[cut.axis])
            own = cut.shifted(index, -cut.starts[piece])
            offset, where = memory.offset_of(cut.whole, index), "the same memory"
            if not cut.views:
                where = f"offset {memory.offset_of(cut.pieces[piece], own)}"
            ends = Key(WHOLE, index), Key(piece, index)
            source, target = ends[::-1] if cut.joining else ends
            drawing.link(source, target)
            drawing.notes[source] = (
                f"{cut.whole_name}{subscript(index)}, at offset {offset}, "
                f"is {cut.name(piece)[:40]} {subscript(own)}, at {where}"
            )
            if self.copy_number:
                moves[self.copy_number[index], piece].append((source, target))
        for number, piece in sorted(moves):
            name = cut.name(piece)[:40]
            route = f"from {name} to the result" if cut.joining else f"from x to {name}"
            if cut.obstacle:
                what = "all the elements"
            else:
                what = f"a run of {counted(cut.runs[piece], 'element')}"
            drawing.steps.append(PlayStep(f"{what}, {route}", moves[number, piece]))
