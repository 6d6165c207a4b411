"""Text as measured outlines: what fits is known before it is drawn, and `$` is only a glyph."""

from functools import cache, lru_cache
from pathlib import Path as FilePath

import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font, LoadFlags
from matplotlib.path import Path

from toolkit.tables import printable

FACES = {"plain": "DejaVuSans", "bold": "DejaVuSans-Bold", "code": "DejaVuSansMono"}
_POINTS = 100


def font_file(face: str) -> FilePath:
    return FilePath(matplotlib.get_data_path(), "fonts", "ttf", f"{FACES[face]}.ttf")


@cache
def _font(face: str) -> FT2Font:
    font = FT2Font(str(font_file(face)))
    font.set_size(_POINTS, 72)
    return font


@cache
def _glyph(character: str, face: str) -> tuple[np.ndarray, np.ndarray, float]:
    font = _font(face)
    advance = font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 65536
    vertices, codes = font.get_path()
    return np.reshape(vertices, (-1, 2)) * (1, -1) / _POINTS, np.array(codes), advance / _POINTS


def drawable(text: str, face: str) -> str:
    """The text, with what the font lacks spelled as an escape rather than drawn as a blank."""
    text = printable(text)
    if text.isascii():
        return text
    return "".join(c if _font(face).get_char_index(ord(c)) else ascii(c)[1:-1] for c in text)


@lru_cache(4096)
def width_of(text: str, size: float, face: str = "plain") -> float:
    return size * sum(_glyph(character, face)[2] for character in drawable(text, face))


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


def fitted(text: str, room: float, size: float, face: str = "plain") -> str:
    """The text, with its middle left out if it is wider than `room`."""
    keep = min(len(text), int(4 * room / size))
    short = text if keep == len(text) else None
    while keep > 0 and (short is None or width_of(short, size, face) > room + 0.01):
        keep -= 1
        short = text[: keep - keep // 3] + "…" + text[len(text) - keep // 3 :]
    return short or ""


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
