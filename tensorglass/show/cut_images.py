"""Lays out a whole and its pieces as photographs or planes, from both sides of the cut."""

from itertools import islice, product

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
# How wide a photograph may be, so that its pieces, or its three channels, still fit beside it.
BESIDE_PIECES, BESIDE_CHANNELS = 280, 340
CHANNEL_SHARE = 0.4  # of the photograph's width, for each of those channels
COLOURS = ("red", "green", "blue")


class CutImages:
    """A tile's key is its piece's number, or WHOLE, with its image and channel in the whole."""

    def __init__(self, cut: Cut, style: ImageStyle) -> None:
        self.cut, self.style = cut, style
        self.letter = style.letters[cut.axis]  # of the axis that is cut
        self.images = style.nchw(cut.whole)
        self.depth = 3 if style.is_colour(cut.whole) else 1  # the planes in one tile
        self.separates_colours = self.depth == 3 and self.letter == "C"
        self.places = self._choose_places()
        widest = BESIDE_CHANNELS if self.separates_colours else BESIDE_PIECES
        room = theme.ROOM / len(self.places) - 2 * FRAME - 12
        self.zoom = zoom_for(list(self.images.shape[2:]), min(widest, room))
        if self.letter in "HW" and len(self.places) > 1:
            self.zoom /= 2

    def _choose_places(self) -> list[tuple[int, int]]:
        """The image and the first channel of each tile of the whole."""
        if self.letter in "HW":  # every tile is cut alike, so two are enough
            count, channels = self.images.shape[:2]
            return list(islice(product(range(count), range(0, channels, self.depth)), 2))
        if self.separates_colours:
            return [(0, 0)]
        wanted = sorted(self.cut.wanted[:MOST_TILES])
        return [(k, 0) if self.letter == "N" else (0, k) for k in wanted]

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
        if not self.separates_colours:
            return theme.piece_colour(piece)
        is_one = self.cut.lengths[piece] == 1
        return theme.CHANNELS[self.cut.starts[piece]] if is_one else theme.PIECES[-1]

    def _place_name(self, n: int, c: int, depth: int) -> str:
        named = {"N": n} if len(self.images) > 1 else {}
        named |= {"C": c} if self.images.shape[1] > depth else {}
        return ", ".join(f"{letter}={place}" for letter, place in named.items())

    def _tile(self, planes: np.ndarray, key: Key, zoom: float, frame: str, words: str) -> Canvas:
        n, c = key.at
        levels = self.style.levels_for(self.images[n, c : c + self.depth])
        canvas = tile(planes, levels, zoom, frame, key)
        room = max(canvas.width + 4, 90)
        lines = [words] if words else []
        if self.style.levels is None:
            lines.append(levels_text(levels))
        for line in lines:
            canvas.text(0, canvas.height + 9, line, theme.SMALL, theme.MUTED, room=room)
        name = self.cut.whole_name if key.tensor == WHOLE else self.cut.name(key.tensor)
        canvas.notes[key] = f"{name} {words}: black to white is {levels_text(levels)}"
        return canvas

    def _whole_tile(self, n: int, c: int) -> Canvas:
        cut, frame, words = self.cut, theme.RULE, self._place_name(n, c, self.depth)
        if self.letter in "NC" and not self.separates_colours:
            piece = cut.owner(n if self.letter == "N" else c)
            frame, words = self._colour(piece), f"{words} {cut.tag(piece)}"
        planes, key = self.images[n, c : c + self.depth], Key(WHOLE, (n, c))
        canvas = self._tile(planes, key, self.zoom, frame, words)
        if self.letter in "HW":  # each piece's stretch of the frame takes its colour
            bands = [self._band(piece, Key(piece, (n, c))) for piece in cut.drawn]
            canvas.marks[1:1] = bands  # over the frame, and under the image
        return canvas

    def _band(self, piece: int, key: Key) -> Box:
        height, width = (side * self.zoom + 2 * FRAME for side in self.images.shape[2:])
        start = FRAME + self.cut.starts[piece] * self.zoom
        length = self.cut.lengths[piece] * self.zoom
        if self.letter == "W":
            return Box(start, 0, length, height, self._colour(piece), key=key)
        return Box(0, start, width, length, self._colour(piece), key=key)

    def _piece(self, number: int) -> Canvas | None:
        """Its part of each tile of the whole. None if it has a part in none of them."""
        cut, piece = self.cut, self.cut.pieces[number]
        start, stop = cut.starts[number : number + 2]
        images, depth, zoom, places = self.style.nchw(piece), self.depth, self.zoom, self.places
        is_channel = self.separates_colours and stop - start < 3  # too few to show in colour
        if is_channel:
            depth, zoom, places = 1, zoom * CHANNEL_SHARE, [(0, c) for c in range(start, stop)]
        tiles = []
        for n, c in places if piece.size else ():
            own_n = n - start if self.letter == "N" else n
            own_c = c - start if self.letter == "C" else c
            if not (0 <= own_n < len(images) and 0 <= own_c < images.shape[1]):
                continue
            if is_channel:
                frame, words = theme.CHANNELS[c], f"shown as {COLOURS[c]}"
            else:
                frame, words = self._colour(number), self._place_name(own_n, own_c, depth)
            key = Key(number, (n, c))
            panel = self._tile(images[own_n, own_c : own_c + depth], key, zoom, frame, words)
            panel.link(Key(number), key)
            if self.letter in "NC":
                panel.link(key, Key(WHOLE, (n, 0 if is_channel else c)))
            tiles.append(panel)
        if piece.size and not tiles:
            return None
        body = flow(tiles, 8) if tiles else paragraph("empty", theme.SMALL, theme.MUTED)
        return heading(cut.name(number), brief(piece.shape), is_stacked=True).below(body, 4)
