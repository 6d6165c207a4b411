"""Turns a canvas into SVG. Marks with a key are grouped, for live.js to light and to move."""

import base64
import io
from collections.abc import Hashable, Mapping
from functools import lru_cache
from html import escape
from itertools import pairwise

import numpy as np
from PIL import Image

from tensorglass.scene import theme
from tensorglass.scene.canvas import (
    Bitmap,
    Box,
    Canvas,
    Face,
    Line,
    Mark,
    Point,
    Text,
    outline_and_rules,
)
from tensorglass.scene.lettering import BASELINE, width_of
from toolkit.tables import printable

# Verdana has almost the widths of DejaVu, by which the layout was measured.
SANS, MONO = "DejaVu Sans,Verdana,sans-serif", "DejaVu Sans Mono,Menlo,Consolas,monospace"
FACES = {"plain": "", "bold": ' font-weight="bold"', "code": f' font-family="{MONO}"'}
BITMAP_BYTES = 130_000  # for all the bitmaps of one picture
LEAST_BITMAP_BYTES = 1000  # a JPEG's headers alone take most of this
MOST_EXACT_PIXELS = 128 * 128  # up to here a bitmap is data, whose every pixel may matter


def svg_of(canvas: Canvas, label: str, numbers: Mapping[Hashable, int], extra: str = "") -> str:
    """`numbers` has a number for each key that is to react. `extra` is further attributes."""
    area = sum(mark.width * mark.height for mark in canvas.marks if isinstance(mark, Bitmap))
    parts: list[str] = []
    grouped: int | None = None
    for mark in canvas.marks:
        number = numbers.get(mark.key)
        # A box begins a group, and what follows it with the same key is its label.
        if number != grouped or isinstance(mark, Box):
            if grouped is not None:
                parts.append("</g>")
            if number is not None:
                parts.append(f'<g data-key="{number}">')
            grouped = number
        parts.append(_element(mark, area))
    if grouped is not None:
        parts.append("</g>")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {canvas.width:.0f} '
        f'{canvas.height:.0f}" role="group" aria-label="{escape(printable(label))}" '
        f'font-family="{SANS}" font-size="{theme.BODY}" fill="{theme.INK}" text-anchor="middle" '
        f'stroke-width="{theme.BOX_EDGE}" {extra}>{"".join(parts)}</svg>'
    )


def _element(mark: Mark, bitmap_area: float) -> str:
    """One tag. The bitmaps share their bytes by area, and have `bitmap_area` in all."""
    if isinstance(mark, Text):
        shift, rest = _text(mark.text, mark.size, mark.colour, mark.face, mark.align)
        return f'<text x="{mark.x + shift:.4g}" y="{mark.y + BASELINE * mark.size:.0f}"{rest}'
    if isinstance(mark, Box):
        rest = _box(mark.width, mark.height, mark.fill, mark.edge)
        return f'<rect x="{mark.x:.4g}" y="{mark.y:.5g}"{rest}'
    if isinstance(mark, Line):
        points = " ".join(f"{mark.x + x:.1f},{mark.y + y:.1f}" for x, y in mark.offsets.tolist())
        return (
            f'<polyline points="{points}" fill="none" stroke="{mark.colour}" '
            f'stroke-width="{mark.weight}"/>'
        )
    if isinstance(mark, Face):
        start = f'<path d="M{mark.x:.1f} {mark.y:.1f}'
        return "".join(start + rest for rest in _face(mark.sides, mark.cells, mark.fill))
    most_bytes = BITMAP_BYTES * mark.width * mark.height / bitmap_area
    if mark.dark_pixels is None:
        return _image(mark, mark.pixels, most_bytes)
    # The dark one lies on top, unseen until the style sheet says that the page is dark.
    dark = _image(mark, mark.dark_pixels, most_bytes / 2, ' class="tg-dark" opacity="0"')
    return _image(mark, mark.pixels, most_bytes / 2) + dark


def _image(mark: Bitmap, pixels: np.ndarray, most_bytes: float, extra: str = "") -> str:
    if 2 * len(pixels) <= mark.height:
        extra += ' style="image-rendering:pixelated"'
    return (
        f'<image x="{mark.x:.1f}" y="{mark.y:.1f}" width="{mark.width:.1f}" '
        f'height="{mark.height:.1f}" preserveAspectRatio="none"{extra} '
        f'href="{_encoded(pixels, most_bytes)}"/>'
    )


@lru_cache(1024)
def _face(sides: tuple[Point, Point], cells: tuple[int, int], fill: str) -> list[str]:
    """What follows the place in the tag of the face, and in that of its rules if it has any."""

    def step(start: Point, stop: Point) -> str:
        return f"{stop[0] - start[0]:.2f} {stop[1] - start[1]:.2f}"

    corners, rules = outline_and_rules(sides, cells)
    edges = "".join(f"l{step(*edge)}" for edge in pairwise(corners))
    tags = [f'{edges}z" fill="{fill}" stroke="{theme.PAPER}" stroke-linejoin="round"/>']
    lines, pen = "", corners[0]
    for start, stop in rules:
        lines += f"m{step(pen, start)}l{step(start, stop)}"
        pen = stop
    if lines:
        tags.append(f'{lines}" stroke="{theme.PAPER}" stroke-width="{theme.FACE_RULE}"/>')
    return tags


@lru_cache(4096)
def _text(text: str, size: float, colour: str, face: str, align: float) -> tuple[float, str]:
    """How far its anchor is from its left end, and all of its tag that follows the place."""
    if align == 0.5:
        share, anchor = 0.5, ""  # as the whole SVG has it
    elif align == 1:
        share, anchor = 1, ' text-anchor="end"'
    else:
        share, anchor = 0, ' text-anchor="start"'
    sized = "" if size == theme.BODY else f' font-size="{size:.3g}"'
    filled = "" if colour == theme.INK else f' fill="{colour}"'
    rest = f"{anchor}{sized}{filled}{FACES[face]}>{escape(text, quote=False)}</text>"
    return share * width_of(text, size, face), rest


@lru_cache(1024)
def _box(width: float, height: float, fill: str, edge: str) -> str:
    width, height = max(width, 0), max(height, 0)
    stroke = "" if edge == "none" else f' stroke="{edge}"'
    corner = theme.corner_radius(width, height)
    return f' width="{width:.4g}" height="{height:.4g}" rx="{corner:.2g}" fill="{fill}"{stroke}/>'


def _encoded(pixels: np.ndarray, most_bytes: float) -> str:
    """Exact if it is small, and otherwise as good a JPEG as there is room for."""
    image = Image.fromarray(pixels)
    kind = "png" if image.width * image.height <= MOST_EXACT_PIXELS else "jpeg"
    while True:
        stream = io.BytesIO()
        image.save(stream, kind, quality=85)
        if stream.tell() <= max(most_bytes, LEAST_BITMAP_BYTES):
            return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
        if kind == "jpeg":
            image = image.resize((image.width * 4 // 5 or 1, image.height * 4 // 5 or 1))
        kind = "jpeg"
