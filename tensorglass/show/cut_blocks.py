"""Lays out a large whole and its pieces as blocks, with the first cut magnified."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from tensorglass.scene import blocks, theme
from tensorglass.scene.blocks import ACROSS, COLUMN, DEEP, DOWN, Sides, moved
from tensorglass.scene.callouts import label_below, label_beside
from tensorglass.scene.canvas import Canvas, Key, PlayStep, Point
from tensorglass.scene.grid import Axes, Cell, heading
from tensorglass.scene.labels import short, type_label, typed_shape
from tensorglass.scene.lettering import fitted, width_of
from tensorglass.scene.magnifier import MOST_COLUMNS, Magnifier, draw_lens, magnifier_on
from tensorglass.scene.window import Index
from tensorglass.show.cut import Cut
from tensorglass.show.cut_layout import PART, WHOLE, runs_panel
from toolkit.errors import brief, counted

THINNEST = 6  # pixels: one token that joins a long cache must still be seen
WIDEST_GAP, ALL_GAPS = 20, 66  # between two pieces, and between all of them
MOST_SLABS = 16  # of more pieces, only the last, and those a magnifier may hold, are drawn apart
MOST_SHAPES = 4  # with more pieces, each is labelled by its length alone
LONGEST_NAME = 110  # of a label, in pixels
TALLEST_BLOCKS = 270  # with their headings and labels


class Slab(NamedTuple):
    """One piece, or a stretch of pieces that are too many to draw apart."""

    pieces: range
    start: int
    length: int


class CutBlocks:
    """A slab's key is `Key(PART, number)` in the whole, and `Key(number)` where it stands alone.

    With `copied`, only that many runs have arrived, and a slab that is not yet complete is grey.
    """

    def __init__(self, cut: Cut, copied: int | None) -> None:
        self.cut, self.copied = cut, copied
        self.axes = Axes(cut.axis_names, cut.axis)
        self.view = blocks.view_of(cut.whole.shape, cut.axis)
        self.way = self.view.ways.index(cut.axis)
        count = len(cut.pieces)
        edges = (
            range(count + 1)
            if count <= MOST_SLABS
            else (*range(MOST_COLUMNS + 1), count - 1, count)
        )
        self.slabs = [
            Slab(range(first, stop), cut.starts[first], cut.starts[stop] - cut.starts[first])
            for first, stop in pairwise(edges)
        ]
        # The first cut that has elements on both sides, or else the start.
        self.magnified = next((k for k in cut.starts if 0 < k < cut.starts[-1]), 0)
        self.moves: dict[int, list[tuple[Key, Key]]] = {s.pieces[0]: [] for s in self.slabs}

    def draw(self, planes: Canvas | None = None) -> Canvas:
        """The blocks, then the magnified cells or else these `planes`, and then the memory."""
        cut = self.cut
        detail = planes or self._magnifiers()
        memory = runs_panel(cut, theme.piece_colour, lambda run, piece: (self._keys(piece)[1], run))
        tallest = min(TALLEST_BLOCKS, theme.SCREEN - detail.height - memory.height - 26)
        for scale in blocks.SHRINKING:
            whole, pieces, lens, level = self._blocks(scale)
            is_narrow = max(whole.width, pieces.width) <= COLUMN
            if is_narrow and max(whole.height, pieces.height) <= tallest:
                break
        top = max(whole.height, pieces.height) + 12
        draw_lens(whole, lens, top)
        drawing = blocks.side_by_side(*cut.in_order(whole, pieces), level)
        drawing.paste(detail, 0, top)
        self._add_notes_and_play(drawing)
        return drawing.below(memory, 14)

    def _blocks(self, scale: float) -> tuple[Canvas, Canvas, Point, float]:
        """The whole and the pieces; the magnified place in the whole; and the arrow's level."""
        cut, shape, way = self.cut, self.cut.whole.shape, self.way
        sides = blocks.sides_of(self.view, shape, scale)
        thickness = [
            max(THINNEST, sides[way] * slab.length / shape[cut.axis]) if slab.length else 0
            for slab in self.slabs
        ]
        sides = _with_side(sides, way, sum(thickness))
        gap = min(WIDEST_GAP, ALL_GAPS / len(self.slabs)) * (1.5 if way == DEEP else 1)
        depth = sides[DEEP] + (gap * (len(self.slabs) - 1) if way == DEEP else 0)

        whole = blocks.block_heading(
            cut.whole_name, typed_shape(cut.whole), self.view, shape, self.axes
        )
        front = whole.height + blocks.ROOM_ABOVE + blocks.rise_of(depth)
        corner = blocks.room_at_left(self.view, shape, self.axes), front
        self._draw_slabs(whole, corner, sides, thickness, 0)
        blocks.draw_extents(whole, corner, sides, self.view, shape, self.axes)

        apart = Canvas()
        middles = self._draw_slabs(apart, (1, front), sides, thickness, gap)
        detail = self._draw_labels(apart, (1, front), sides, middles)
        pieces = heading(counted(len(cut.pieces), cut.noun), detail, room=COLUMN)
        pieces.paste(apart, max(COLUMN - apart.width, 0) / 2, 0)

        before = sum(
            t for t, s in zip(thickness, self.slabs, strict=True) if s.start < self.magnified
        )
        x, y = moved(corner, way, before)
        lens = x + (0 if way == ACROSS else 9), y + (9 if way == ACROSS else 0)
        return whole, pieces, lens, front + sides[DOWN] / 2 - blocks.rise_of(sides[DEEP]) / 2

    def _draw_slabs(
        self, canvas: Canvas, corner: Point, sides: Sides, thickness: Sequence[float], gap: float
    ) -> list[float]:
        """With no `gap` they make the whole. Returns the middle of each, along the axis."""
        starts = list(accumulate((t + gap for t in thickness[:-1]), initial=0.0))
        placed = list(zip(self.slabs, starts, thickness, strict=True))
        # Each hides a face of the one that is painted before it.
        for slab, start, thick in placed if self.way == ACROSS else reversed(placed):
            if not slab.length:
                continue
            number, lengths = slab.pieces[0], self.view.lengths(self.cut.whole.shape)
            lengths[self.way] = slab.length
            fill = theme.piece_colour(number) if len(slab.pieces) == 1 else theme.SOLID
            is_target = self.cut.joining != bool(gap)
            if is_target and self._is_waiting(self._last_index(slab)):
                fill = theme.SOLID
            key = Key(number) if gap else Key(PART, number)
            place, own = moved(corner, self.way, start), _with_side(sides, self.way, thick)
            blocks.draw_block(canvas, place, own, lengths, fill, key)
        return [start + thick / 2 for _, start, thick in placed]

    def _keys(self, piece: int) -> tuple[Key, Key]:
        """Of the slab that holds this piece: in the source, and in the result."""
        number = max(first for first in self.moves if first <= piece)
        return self.cut.in_order(Key(PART, number), Key(number))

    def _last_index(self, slab: Slab) -> Index:
        last = tuple(length - 1 for length in self.cut.whole.shape)
        return self.cut.shifted(last, slab.start + slab.length - 1 - last[self.cut.axis])

    def _is_waiting(self, index: Index) -> bool:
        if self.copied is None:
            return False
        numbers = self.cut.copy_numbers([index])
        return numbers is not None and numbers[0] >= self.copied

    def _name(self, slab: Slab) -> str:
        count = len(slab.pieces)
        return self.cut.tag(slab.pieces[0]) if count == 1 else f"{count:,} more"

    def _labels(self, widest: float) -> tuple[list[tuple[str, str]], str]:
        """Each slab's name and size, no wider than `widest`; and what the heading adds to them."""
        cut = self.cut
        names = [fitted(self._name(slab), LONGEST_NAME, theme.SMALL, "bold") for slab in self.slabs]
        shapes = [brief(cut.pieces[slab.pieces[0]].shape) for slab in self.slabs]
        fits = max(width_of(shape, theme.SMALL) for shape in shapes) <= widest
        if len(shapes) <= MOST_SHAPES and fits:
            detail = "views of x" if cut.views else type_label(cut.whole.dtype)
            return list(zip(names, shapes, strict=True)), detail
        if len(set(cut.lengths)) == 1:
            return [(name, "") for name in names], f"each {shapes[0]}"
        lengths = [f"n={slab.length:,}" if len(slab.pieces) == 1 else "" for slab in self.slabs]
        pattern = ["n" if axis == cut.axis else str(n) for axis, n in enumerate(cut.whole.shape)]
        return list(zip(names, lengths, strict=True)), f"each ({', '.join(pattern)})"

    def _draw_labels(
        self, canvas: Canvas, corner: Point, sides: Sides, middles: Sequence[float]
    ) -> str:
        """Under the pieces, or to their right, each on a line to its own. Returns the heading's."""
        width, height, depth = sides
        if self.way == ACROSS:
            labels, detail = self._labels(COLUMN / len(middles) - 10)
            ends = [(corner[0] + middle, corner[1] + height) for middle in middles]
            label_below(canvas, labels, ends)
            return detail
        labels, detail = self._labels(LONGEST_NAME + 20)
        # Each line starts on the right side: at its back edge, or else at its lower one.
        start = corner[0] + width, corner[1] + (height if self.way == DEEP else 0)
        start = moved(start, DEEP, depth if self.way == DOWN else 0)
        ends = [moved(start, self.way, middle) for middle in middles]
        step = 1 if self.way == DOWN else -1
        label_beside(canvas, labels[::step], ends[::step])
        return detail

    def _magnifiers(self) -> Canvas:
        """The same few elements in the whole and in the pieces, each under its blocks."""
        cut, whole = self.cut, self.cut.whole
        at = cut.shifted((0,) * whole.ndim, self.magnified)
        across, down, _ = self.view.ways
        down, rows = (down, 3) if self.way == ACROSS else (cut.axis, 4)
        pieces = len(cut.pieces) if self.way == ACROSS else 1
        near = magnifier_on(
            whole.shape, at, across, down, lambda k: [short(whole[k])], rows, pieces
        )

        def cells(is_whole: bool) -> Callable[[Index], Cell]:
            def cell(index: Index) -> Cell:
                piece = cut.owner(index[cut.axis])
                key = Key(WHOLE if is_whole else piece, index)
                if is_whole == cut.joining and self._is_waiting(index):
                    return Cell("", theme.PAPER, theme.RULE, key)
                return Cell(short(whole[index]), theme.piece_colour(piece), key=key)

            return cell

        apart = near.draw(self._own_slices(near), cells(False), self.axes, cut.own_position)
        title = f"{cut.whole_name}{near.subscript}"
        joined = near.draw(title, cells(True), self.axes, height=apart.height)
        left, right = cut.in_order(joined, apart)
        canvas = Canvas().below(left)
        canvas.paste(right, COLUMN + blocks.ARROW_ROOM, 0)
        for index in near.indices():
            piece = cut.owner(index[cut.axis])
            source, target = cut.in_order(Key(WHOLE, index), Key(piece, index))
            canvas.link(source, target)
            canvas.notes[source] = canvas.notes[target] = cut.story(index)
            canvas.links += zip(self._keys(piece), (source, target), strict=True)
            self.moves[max(first for first in self.moves if first <= piece)].append(
                (source, target)
            )
        return canvas

    def _own_slices(self, near: Magnifier) -> str:
        """The magnified elements as slices of their pieces, or else just those pieces' names."""
        cut, slices = self.cut, {}
        span = near.columns if self.way == ACROSS else near.rows
        for piece, owned in groupby(span, cut.owner):
            own = list(map(cut.own_position, owned))
            part = range(own[0], own[-1] + 1)
            view = replace(near, columns=part) if self.way == ACROSS else replace(near, rows=part)
            slices[piece] = cut.tag(piece) + view.subscript
        text = ", ".join(slices.values())
        is_short = width_of(text[:200], theme.SMALL) <= COLUMN - 16
        return text if is_short else f"in {', '.join(map(cut.tag, slices))}"

    def _add_notes_and_play(self, drawing: Canvas) -> None:
        """Link each slab's two places. Play moves one slab at a time, with its magnified cells."""
        cut = self.cut
        for slab in filter(lambda slab: slab.length, self.slabs):
            number = slab.pieces[0]
            source, target = self._keys(number)
            drawing.link(source, target)
            part = f"{cut.whole_name}{cut.slice_text(slab.start, slab.length)}"
            if len(slab.pieces) == 1:
                words = f"{cut.name(number)[:40]}, {brief(cut.pieces[number].shape)}, is {part}"
            else:
                words = f"{len(slab.pieces):,} more {cut.noun}s are {part}"
            drawing.notes[source] = drawing.notes[target] = words
            if not cut.views:
                drawing.steps.append(PlayStep(words, [(source, target), *self.moves[number]]))


def _with_side(sides: Sides, way: int, length: float) -> Sides:
    width, height, depth = (length if k == way else side for k, side in enumerate(sides))
    return width, height, depth
