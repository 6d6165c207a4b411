"""Lays out a whole and its pieces as photographs or planes, from both sides of the cut."""

from itertools import product

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, flow, note, paragraph
from tensorglass.scene.grid import heading
from tensorglass.scene.images import FRAME, ImageStyle, levels_text, tile, zoom_for
from tensorglass.scene.labels import typed_shape
from tensorglass.show.cut import Cut
from tensorglass.show.cut_layout import WHOLE, arranged, left_out, runs_panel
from toolkit.errors import brief

MOST_TILES = 6
BESIDE_PIECES, BESIDE_CHANNELS, CHANNEL_SHARE = 280, 340, 0.4  # how wide a photograph is drawn
COLOURS = ("red", "green", "blue")


class CutImages:
    """A tile's key is its piece's number, or WHOLE, with its image and channel in the whole."""

    def __init__(self, cut: Cut, style: ImageStyle) -> None:
        self.cut, self.style, self.letter = cut, style, style.letters[cut.axis]
        self.images = style.nchw(cut.whole)
        self.depth = 3 if style.is_colour(cut.whole) else 1
        self.parts_colours = self.depth == 3 and self.letter == "C"
        count, channels, *sides = self.images.shape
        shown = {"N": range(min(count, 3)), "C": range(0, min(channels, 3), self.depth)}
        if self.letter in "HW":
            self.places = list(product(shown["N"], shown["C"]))[:2]
        elif self.parts_colours:
            self.places = [(0, 0)]
        else:
            wanted = sorted(cut.wanted[:MOST_TILES])
            self.places = [(k, 0) if self.letter == "N" else (0, k) for k in wanted]
        widest = BESIDE_CHANNELS if self.parts_colours else BESIDE_PIECES
        self.zoom = zoom_for(sides, min(widest, theme.ROOM / len(self.places) - 2 * FRAME - 12))
        if self.letter in "HW" and len(self.places) > 1:
            self.zoom /= 2

    def draw(self) -> Canvas:
        cut = self.cut
        whole = heading(cut.whole_name, typed_shape(cut.whole), is_stacked=True)
        whole.below(flow([self._whole_tile(*place) for place in self.places], 8), 4)
        pieces = list(filter(None, map(self._piece, cut.drawn)))
        drawing = arranged(cut, whole, pieces).below(left_out(cut, len(pieces)), 6)
        total = len(self.images) * self.images.shape[1] // self.depth
        remarks = []
        if total > len(self.places):
            kind = "images" if self.depth == 3 else "planes"
            remarks.append(f"A window: {len(self.places)} of {total:,} {kind}.")
        if self.style.levels is None:
            remarks.append("Each plane runs from black to white over the values under it.")
        return drawing.below(note(" ".join(remarks)), 6).below(runs_panel(cut, self._colour))

    def _colour(self, piece: int) -> str:
        """A colour channel is framed in its own colour, since any other would mislead."""
        if not self.parts_colours:
            return theme.piece_colour(piece)
        is_one = self.cut.lengths[piece] == 1
        return theme.CHANNELS[self.cut.starts[piece]] if is_one else theme.PIECES[-1]

    def _place(self, n: int, c: int, depth: int) -> str:
        named = {"N": n} if len(self.images) > 1 else {}
        named |= {"C": c} if self.images.shape[1] > depth else {}
        return ", ".join(f"{letter}={place}" for letter, place in named.items())

    def _tile(self, planes: np.ndarray, key: Key, zoom: float, frame: str, words: str) -> Canvas:
        n, c = key.at
        levels = self.style.levels_for(self.images[n, c : c + self.depth])
        canvas = tile(planes, levels, zoom, frame, key)
        room = max(canvas.width + 4, 90)
        for line in filter(None, [words, "" if self.style.levels else levels_text(levels)]):
            canvas.text(0, canvas.height + 9, line, theme.SMALL, theme.MUTED, room=room)
        name = self.cut.whole_name if key.tensor == WHOLE else self.cut.name(key.tensor)
        canvas.notes[key] = f"{name} {words}: black to white is {levels_text(levels)}"
        return canvas

    def _whole_tile(self, n: int, c: int) -> Canvas:
        cut, frame, words = self.cut, theme.RULE, self._place(n, c, self.depth)
        if self.letter in "NC" and not self.parts_colours:
            piece = cut.owner(n if self.letter == "N" else c)
            frame, words = self._colour(piece), f"{words} {cut.tag(piece)}"
        planes, key = self.images[n, c : c + self.depth], Key(WHOLE, (n, c))
        canvas = self._tile(planes, key, self.zoom, frame, words)
        if self.letter in "HW":  # each piece's stretch of the frame takes its colour
            canvas.marks[1:1] = [self._band(piece, Key(piece, (n, c))) for piece in cut.drawn]
        return canvas

    def _band(self, piece: int, key: Key) -> Box:
        height, width = (side * self.zoom + 2 * FRAME for side in self.images.shape[2:])
        start = FRAME + self.cut.starts[piece] * self.zoom
        length = self.cut.lengths[piece] * self.zoom
        if self.letter == "W":
            return Box(start, 0, length, height, self._colour(piece), key=key)
        return Box(0, start, width, length, self._colour(piece), key=key)

    def _piece(self, number: int) -> Canvas | None:
        cut, piece = self.cut, self.cut.pieces[number]
        start, stop = cut.starts[number : number + 2]
        images, depth, zoom, places = self.style.nchw(piece), self.depth, self.zoom, self.places
        if self.parts_colours and stop - start < 3:
            depth, zoom, places = 1, zoom * CHANNEL_SHARE, [(0, c) for c in range(start, stop)]
        tiles = []
        for n, c in places if piece.size else ():
            own = (n - start if self.letter == "N" else n, c - start if self.letter == "C" else c)
            if min(own) < 0 or own[0] >= len(images) or own[1] >= images.shape[1]:
                continue
            is_channel = depth < self.depth
            frame = theme.CHANNELS[c] if is_channel else self._colour(number)
            words = f"shown as {COLOURS[c]}" if is_channel else self._place(*own, depth)
            key = Key(number, (n, c))
            tiles.append(
                self._tile(images[own[0], own[1] : own[1] + depth], key, zoom, frame, words)
            )
            tiles[-1].link(Key(number), key)
            if self.letter in "NC":
                tiles[-1].link(key, Key(WHOLE, (n, 0 if is_channel else c)))
        if piece.size and not tiles:
            return None
        body = flow(tiles, 8) if tiles else paragraph("empty", theme.SMALL, theme.MUTED)
        return heading(cut.name(number), brief(piece.shape), is_stacked=True).below(body, 4)
