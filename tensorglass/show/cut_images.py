"""Lays out a whole and its pieces as photographs or planes, from both sides of the cut."""

from itertools import islice, product

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, fits_under, flow, paragraph
from tensorglass.scene.grid import heading
from tensorglass.scene.images import FRAME, ImageStyle, grey_bar, levels_text, tile, zoom_for
from tensorglass.scene.labels import typed_shape
from tensorglass.scene.magnifier import framed
from tensorglass.show.cut import Cut
from tensorglass.show.cut_layout import PART, WHOLE, arranged, left_out, runs_panel
from toolkit.errors import brief, counted

MOST_TILES = 6
# How wide a photograph may be, so that its pieces, or its three channels, still fit beside it.
BESIDE_PIECES, BESIDE_CHANNELS = 280, 340
CHANNEL_SHARE = 0.4  # of the photograph's width, for each of those channels
SHARES_TRIED = (1, 0.75, 0.55)  # of those widths, until the picture fits one screen
TALLEST_FRAMED = 110  # a tile under the blocks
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
        room = theme.ROOM / len(self.places) - 2 * FRAME - 11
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

    def draw(self) -> Canvas | None:
        """Source beside result. None where blocks over `planes` say more, or this would not fit."""
        if self.style.levels is None and self.letter in "NC":
            return None  # a few planes would not show how many each piece has
        for share in SHARES_TRIED:
            drawing, stored = self._tiles(self.zoom * share), runs_panel(self.cut, self._colour)
            if fits_under(drawing, stored):
                return drawing.below(stored)
        return None

    def planes(self) -> Canvas:
        """The whole's tiles alone, in a frame, to stand under the blocks."""
        cut = self.cut
        zoom = min(self.zoom, TALLEST_FRAMED / self.images.shape[2])
        tiles = flow([self._whole_tile(*place, zoom) for place in self.places], 8)
        for n, c in self.places if self.letter in "NC" and not self.separates_colours else ():
            piece = cut.owner(n if self.letter == "N" else c)
            tiles.link(cut.in_order(Key(PART, piece), Key(piece))[1], Key(WHOLE, (n, c)))
        return framed(f"{self._count()} of {cut.whole_name}", tiles, theme.ROOM)

    def _count(self) -> str:
        total = len(self.images) * self.images.shape[1] // self.depth
        kind = "image" if self.depth == 3 else "plane"
        return f"{len(self.places)} of the {counted(total, kind)}" if total > 1 else f"the {kind}"

    def _tiles(self, zoom: float) -> Canvas:
        cut = self.cut
        detail = typed_shape(cut.whole)
        if len(self.images) * self.images.shape[1] > self.depth * len(self.places):
            detail += f", {self._count()}"
        whole = heading(cut.whole_name, detail, is_stacked=True)
        whole.below(flow([self._whole_tile(*place, zoom) for place in self.places], 8), 4)
        pieces = [panel for number in cut.drawn if (panel := self._piece(number, zoom))]
        return arranged(cut, whole, pieces).below(left_out(cut, len(pieces)), 6)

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
        width = canvas.width
        if self.style.levels is None:
            canvas.below(grey_bar(levels, width), 3)
        if words:
            canvas.text(FRAME - 1, canvas.height + 8, words, theme.SMALL, room=max(width, 104))
        name = self.cut.whole_name if key.tensor == WHOLE else self.cut.name(key.tensor)
        canvas.notes[key] = f"{name} {words}: black to white is {levels_text(levels)}"
        return canvas

    def _whole_tile(self, n: int, c: int, zoom: float) -> Canvas:
        cut, frame, words = self.cut, theme.RULE, self._place_name(n, c, self.depth)
        if self.letter in "NC" and not self.separates_colours:
            piece = cut.owner(n if self.letter == "N" else c)
            frame, words = self._colour(piece), f"{words} {cut.tag(piece)}"
        planes, key = self.images[n, c : c + self.depth], Key(WHOLE, (n, c))
        canvas = self._tile(planes, key, zoom, frame, words)
        if self.letter in "HW":  # each piece's stretch of the frame takes its colour
            bands = [self._band(piece, Key(piece, (n, c)), zoom) for piece in cut.drawn]
            canvas.marks[1:1] = bands  # over the frame, and under the image
        return canvas

    def _band(self, piece: int, key: Key, zoom: float) -> Box:
        height, width = (side * zoom + 2 * FRAME for side in self.images.shape[2:])
        start = FRAME + self.cut.starts[piece] * zoom
        length = self.cut.lengths[piece] * zoom
        if self.letter == "W":
            return Box(start, 0, length, height, self._colour(piece), key=key)
        return Box(0, start, width, length, self._colour(piece), key=key)

    def _piece(self, number: int, zoom: float) -> Canvas | None:
        """Its part of each tile of the whole. None if it has a part in none of them."""
        cut, piece = self.cut, self.cut.pieces[number]
        start, stop = cut.starts[number : number + 2]
        images, depth, places = self.style.nchw(piece), self.depth, self.places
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
