"""Lays out a whole and its pieces, as grids or images and as memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from toolkit.errors import brief
from toolkit.scene import memory, theme
from toolkit.scene.canvas import Canvas, flow, note, paragraph
from toolkit.scene.grid import Axes, Cell, compass, grid, heading
from toolkit.scene.images import ImageStyle
from toolkit.scene.labels import label, subscript, typed_shape
from toolkit.scene.window import TALLEST, Index, Window, window_on
from toolkit.show.cut import Cut
from toolkit.show.tensors import window_note

MOST_PIECES_DRAWN = 12


def draw_cut(cut: Cut, copied: int | None) -> Canvas:
    drawn = list(range(len(cut.pieces)))
    if len(drawn) > MOST_PIECES_DRAWN:
        del drawn[MOST_PIECES_DRAWN - 1 : -1]
    # Each piece's first slice is worth showing, then its last, then its second.
    own = [cut.positions[k] for k in drawn]
    wanted = [int(p[k]) for k in (0, -1, 1, 2, 3) for p in own if len(p) > max(k, 0)]
    whole = cut.whole
    tallest = TALLEST if len(drawn) <= 4 else TALLEST / 2  # many pieces take several lines
    window = window_on(whole.shape, lambda i: [label(whole[i])], cut.axis, wanted, tallest)
    sheet = _Sheet(cut, window, cut.waiting(copied))
    style = ImageStyle.of(whole, cut.letters)
    parts = flow(filter(None, (sheet.piece(number, style) for number in drawn)))
    if sheet.pieces_drawn < len(cut.pieces):
        parts.below(note(f"{sheet.pieces_drawn} of {len(cut.pieces):,} pieces are drawn."), 6)
    first, second = (parts, sheet.whole(style)) if cut.joining else (sheet.whole(style), parts)

    drawing = Canvas() if style else compass(whole.ndim, Axes(cut.letters, cut.axis))
    arrow = paragraph("→", 26, theme.MUTED)
    if first.width + second.width + 70 <= theme.ROOM:
        lowered = Canvas()
        lowered.paste(arrow, 0, min(first.height, second.height) / 2 - 6)
        drawing.below(flow([first, lowered, second], 22), 8)
    else:
        drawing.below(first, 8).below(second)
    if not style:
        drawing.below(window_note(window, whole.size), 6)
    drawing.below(sheet.memory(drawn))
    drawing.notes = sheet.notes
    return drawing


class _Sheet:
    """The panels of one picture. A cell's key is its index in the whole, wherever it is drawn."""

    def __init__(self, cut: Cut, window: Window, is_waiting: Callable[[Index], bool]) -> None:
        self.cut, self.window, self.is_waiting = cut, window, is_waiting
        self.whole_name, self.piece_name = ("result", "input") if cut.joining else ("x", "piece")
        self.notes: dict[Any, str] = {}
        self.pieces_drawn = 0

    def _cell(self, value: Any, key: Index, is_target: bool) -> Cell:
        colour = theme.piece_colour(self.cut.owner(key[self.cut.axis]))
        if is_target and self.is_waiting(key):
            return Cell("", theme.PAPER, theme.RULE, key)
        return Cell(label(value), colour, key=key)

    def _whole_cell(self, index: Index) -> Cell:
        return self._cell(self.cut.whole[index], index, self.cut.joining)

    def _piece_cell(self, number: int) -> Callable[[Index], Cell]:
        cut, piece = self.cut, self.cut.pieces[number]

        def cell(index: Index) -> Cell:
            key = cut.in_whole(number, index)
            own = "the same memory" if cut.views else f"offset {memory.offset_of(piece, index)}"
            self.notes[key] = (
                f"{self.whole_name}{subscript(key)}, at offset {memory.offset_of(cut.whole, key)}, "
                f"is {self.piece_name} #{number} {subscript(index)}, at {own}"
            )
            return self._cell(piece[index], key, not cut.joining)

        return cell

    def whole(self, style: ImageStyle | None) -> Canvas:
        cut = self.cut
        axes = Axes(cut.letters, cut.axis, owner=cut.owner)
        body = style.draw(cut.whole) if style else grid(self.window, self._whole_cell, axes)
        return heading(self.whole_name, typed_shape(cut.whole)).below(body, 4)

    def piece(self, number: int, style: ImageStyle | None) -> Canvas | None:
        cut, piece = self.cut, self.cut.pieces[number]
        if style:
            body = style.draw(piece, theme.piece_colour(number))
        else:
            shown = np.flatnonzero(np.isin(cut.positions[number], self.window.shown[cut.axis]))
            if piece.size and not shown.size:
                return None
            window = self.window.along(cut.axis, shown.tolist())
            body = grid(window, self._piece_cell(number), Axes(cut.letters, cut.axis))
        self.pieces_drawn += 1
        return heading(f"{self.piece_name} #{number}", brief(piece.shape)).below(body, 4)

    def memory(self, drawn: Sequence[int]) -> Canvas:
        cut, width, name = self.cut, self.window.cell_width, f"memory of {self.whole_name}"
        if cut.whole.size == 0:
            return Canvas()
        if not all(memory.fits_as_cells(x, width) for x in (cut.whole, *cut.pieces[:99])):
            strip, covered = memory.run_strip(cut.runs, cut.rows)
            detail = f"the first {covered:,} of {cut.whole.size:,} elements"
            detail = "to scale" if covered == cut.whole.size else detail
            detail += "" if cut.whole.flags.c_contiguous else ", once made contiguous"
            return heading(name, detail).below(strip, 4)
        whole = heading(name, "with each offset")
        whole.below(memory.cell_strip(cut.whole, self._whole_cell, width), 4)
        if cut.views:
            steps = memory.steps_of(cut.whole)
            return whole.below(
                note(f"Every piece reads this same memory, with strides {steps}."), 6
            )
        strips = [
            paragraph(f"#{k}", theme.SMALL).below(
                memory.cell_strip(cut.pieces[k], self._piece_cell(k), width), 0
            )
            for k in drawn
            if cut.pieces[k].size
        ]
        parts = heading(f"memory of the {self.piece_name}s", "each has its own")
        parts.below(flow(strips, 14, 6), 4)
        return parts.below(whole, 10) if cut.joining else whole.below(parts, 10)
