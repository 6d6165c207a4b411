"""Lays out a small whole and its pieces as cells, in grids and in memory, and plays the copying."""

from collections import defaultdict
from functools import partial
from math import ceil

import numpy as np

from tensorglass.scene import memory, theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, fits_under, flow, note, paragraph
from tensorglass.scene.grid import Axes, Cell, compass, grid, heading
from tensorglass.scene.labels import label, typed_shape
from tensorglass.scene.window import Index, window_on
from tensorglass.show.cut import Cut
from tensorglass.show.cut_layout import WHOLE, arranged, left_out, runs_panel
from toolkit.errors import brief, counted

MOST_STRIPS_MEASURED = 99  # the whole is measured too, so more would seldom change the answer


class CutCells:
    """A cell's key is its piece's number, or WHOLE, with its index in the whole.

    With `copied`, only that many runs have arrived, and the other cells are hollow.
    """

    def __init__(self, cut: Cut, copied: int | None) -> None:
        self.cut, whole = cut, cut.whole
        self.window = window_on(whole.shape, lambda index: [label(whole[index])], cut.axis)
        self.indices = list(self.window.indices())
        numbers = cut.copy_numbers(self.indices)
        self.copy_number = dict(zip(self.indices, numbers, strict=True)) if numbers else {}
        self.copied = np.inf if copied is None else copied

    def draw(self) -> Canvas | None:
        """None if the cells do not all fit on one screen. The memory gives way before they do."""
        cut = self.cut
        if self.window.size < cut.whole.size:
            return None
        axes = Axes(cut.axis_names, cut.axis, owner=cut.owner, tag=cut.tag)
        whole = heading(cut.whole_name, typed_shape(cut.whole), is_stacked=True)
        whole.below(grid(self.window, self._whole_cell, axes), 4)
        pieces = [self._piece(number) for number in cut.drawn]
        drawing = compass(self.window, axes).below(arranged(cut, whole, pieces), 8)
        drawing.below(left_out(cut, len(pieces)), 6)
        stored = self._strips(theme.SCREEN - drawing.height)
        if stored is None or not fits_under(drawing, stored):
            stored = runs_panel(cut, theme.piece_colour)
        if cut.whole.size and not fits_under(drawing, stored):  # nothing makes no block
            return None
        self._add_notes_and_play(drawing)
        return drawing.below(stored)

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

    def _piece(self, number: int) -> Canvas:
        cut, piece = self.cut, self.cut.pieces[number]
        window = self.window.along(cut.axis, range(cut.lengths[number] if piece.size else 0))
        body = grid(window, partial(self._piece_cell, number), Axes(cut.axis_names, cut.axis))
        return heading(cut.name(number), brief(piece.shape), is_stacked=True).below(body, 4)

    def _strips(self, tallest: float) -> Canvas | None:
        """The memory of the whole and of each piece, cell by cell, with the source on top.

        None if they are too long, or surely taller than `tallest`.
        """
        cut = self.cut
        if cut.whole.size == 0:
            return Canvas()
        width = memory.strip_width(cut.whole, self.window.cell_width, len(cut.drawn))
        measured = cut.whole, *cut.pieces[:MOST_STRIPS_MEASURED]
        lines = ceil(cut.whole.size / (theme.ROOM // width)) * (1 if cut.views else 2)
        if lines * memory.LINE_HEIGHT > tallest:
            return None
        if not all(memory.fits_as_cells(x, width) for x in measured):
            return None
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
        parts.below(flow(strips, memory.STRIP_GAP, 6), 4)
        return parts.below(whole, 10) if cut.joining else whole.below(parts, 10)

    def _add_notes_and_play(self, drawing: Canvas) -> None:
        """Link each element's two places, and make a step of Play for each run that is copied."""
        cut, moves = self.cut, defaultdict(list)
        for index in self.indices:
            piece = cut.owner(index[cut.axis])
            source, target = cut.in_order(Key(WHOLE, index), Key(piece, index))
            drawing.link(source, target)
            drawing.notes[source] = cut.story(index)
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
