"""Text as measured outlines: what fits is known before it is drawn, and `$` is only a glyph."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path as FilePath
from threading import Lock
from unicodedata import combining

import matplotlib
import numpy as np
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font, LoadFlags
from matplotlib.path import Path

from toolkit.tables import printable

FACES = {"plain": "DejaVuSans", "bold": "DejaVuSans-Bold", "code": "DejaVuSansMono"}
# For the scripts that matplotlib's own font lacks. A browser finds its own.
OTHER_FAMILIES = (
    "Noto Sans CJK JP", "Droid Sans Fallback", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic",
    "Malgun Gothic", "Nirmala UI",
)  # fmt: skip
BASELINE = 0.36  # how far below a line's middle, in font sizes
_POINTS = 100  # the size at which glyphs are loaded
_FIXED_POINT = 65536  # FreeType gives an advance in 16.16 bits
MOST_LETTERS_PER_EM = 4  # no letter is narrower, so a longer text need not be measured
_one_glyph_at_a_time = Lock()  # a font holds the glyph last loaded, and widgets have their thread


@cache
def _installed() -> dict[str, str]:
    """The file of each of OTHER_FAMILIES that is here. A regular weight sorts last, and wins."""
    found = sorted(fontManager.ttflist, key=lambda font: font.weight in (400, "normal"))
    return {font.name: font.fname for font in found if font.name in OTHER_FAMILIES}


def families(text: str, face: str) -> list[str]:
    """The font families that matplotlib needs for this text."""
    own = "DejaVu Sans Mono" if face == "code" else "DejaVu Sans"
    is_enough = all(_font_with(character, face) is _fonts(face)[0] for character in text)
    return [own] if is_enough else [own, *_installed()]


@cache
def _fonts(face: str) -> list[FT2Font]:
    own = FilePath(matplotlib.get_data_path(), "fonts", "ttf", f"{FACES[face]}.ttf")
    fonts = [FT2Font(file) for file in (str(own), *_installed().values())]
    for font in fonts:
        font.set_size(_POINTS, 72)
    return fonts


def _font_with(character: str, face: str) -> FT2Font | None:
    return next((font for font in _fonts(face) if font.get_char_index(ord(character))), None)


@cache
def _glyph(character: str, face: str) -> tuple[np.ndarray, np.ndarray, float]:
    """Its outline's vertices and codes, and its width, at size 1."""
    font = _font_with(character, face)
    if font is None:  # a box, with the room that a browser will need for the real letter
        box_vertices, box_codes, _ = _glyph("□", face)
        return box_vertices, box_codes, 0.0 if combining(character) else 1.0
    with _one_glyph_at_a_time:
        advance = (
            font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / _FIXED_POINT
        )
        vertices, codes = font.get_path()
    return np.reshape(vertices, (-1, 2)) * (1, -1) / _POINTS, np.array(codes), advance / _POINTS


def drawable(text: str, face: str) -> str:
    """The text, with a box for each letter that no font here has."""
    return "".join(c if _font_with(c, face) else "□" for c in text)


@lru_cache(8192)
def width_of(text: str, size: float, face: str = "plain") -> float:
    return size * sum(_glyph(character, face)[2] for character in printable(text))


@lru_cache(1024)
def outline(text: str, face: str) -> Path:
    """One line of size 1, starting on its baseline at the origin, with y downward."""
    vertices, codes, pen = [], [], 0.0
    for character in text:
        points, kinds, advance = _glyph(character, face)
        vertices.append(points + np.array([pen, 0]))
        codes.append(kinds)
        pen += advance
    return Path(np.concatenate(vertices), np.concatenate(codes).astype(Path.code_type))


@lru_cache(8192)
def fitted(text: str, room: float, size: float, face: str = "plain") -> str:
    """The text, with its middle left out if it is wider than `room`."""
    text = printable(text)

    def fits(candidate: str) -> bool:
        return width_of(candidate, size, face) <= room + 0.01  # a sum of widths has its rounding

    most_letters = int(MOST_LETTERS_PER_EM * room / size)
    if len(text) <= most_letters and fits(text):
        return text
    short = ""
    for keep in reversed(range(min(len(text), most_letters))):
        tail = keep // 3
        short = text[: keep - tail] + "…" + text[len(text) - tail :]
        if fits(short):
            break
    return short


def wrapped(text: str, room: float, size: float, face: str = "plain") -> list[str]:
    lines, used = [""], 0.0
    for word in text.split(" "):
        word = fitted(word, room, size, face)
        width = width_of(word + " ", size, face)
        if used and used + width > room:
            lines.append("")
            used = 0
        lines[-1] += word + " "
        used += width
    return [line.rstrip() for line in lines]


def spread(
    middles: Sequence[float], widths: Sequence[float], low: float, high: float
) -> list[float]:
    """The labels' middles, moved no more than keeps them apart and between `low` and `high`.

    >>> spread([10, 12, 50], [10, 10, 10], 0, 52)
    [6.0, 16.0, 47.0]
    """
    groups: list[tuple[float, list[int]]] = []  # the left edge, and the labels that touch there
    for number in range(len(middles)):
        members = [number]
        while True:
            edges = list(accumulate((widths[k] for k in members), initial=0.0))
            wishes = [middles[k] - widths[k] / 2 - edges[place] for place, k in enumerate(members)]
            left = max(low, min(sum(wishes) / len(wishes), high - edges[-1]))
            if not groups or groups[-1][0] + sum(widths[k] for k in groups[-1][1]) <= left:
                break
            members = groups.pop()[1] + members
        groups.append((left, members))
    moved = []
    for left, members in groups:
        for k in members:
            moved.append(left + widths[k] / 2)
            left += widths[k]
    return moved
