"""Turns a canvas into a matplotlib figure, and a figure into a small PNG."""

import io
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.image import BboxImage
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox, Transform, TransformedBbox
from PIL import Image

from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Canvas, Face, Line, Text, outline_and_rules
from tensorglass.scene.lettering import BASELINE, drawable, families, outline

PIXELS_PER_INCH = 96
POINTS_PER_PIXEL = 72 / PIXELS_PER_INCH
MOST_BYTES = 290_000  # a notebook stores it in base64, which is a third more
DRAWING_COLOURS, PHOTO_COLOURS = 96, 256  # flat fills and the edges of letters need few

_rgba = cache(to_rgba)


class _Shape(NamedTuple):
    path: Path
    fill: str
    edge: str
    weight: float  # of the edge


@lru_cache(256)
def _rounded(width: float, height: float) -> Path:
    r, w, h = theme.corner_radius(width, height), width, height
    corners = [
        (r, 0), (w - r, 0), (w, 0), (w, r), (w, h - r), (w, h), (w - r, h),
        (r, h), (0, h), (0, h - r), (0, r), (0, 0), (r, 0), (r, 0),
    ]  # fmt: skip
    return Path(
        corners, [Path.MOVETO, *[Path.LINETO, Path.CURVE3, Path.CURVE3] * 4, Path.CLOSEPOLY]
    )


def figure_of(canvas: Canvas, *, live_text: bool) -> Figure:
    """Without `live_text`, letters are outlines in one collection, which is much faster."""
    inches = canvas.width / PIXELS_PER_INCH, canvas.height / PIXELS_PER_INCH
    # Not through pyplot, which would keep every figure alive.
    figure = Figure(inches, PIXELS_PER_INCH * theme.SHARPNESS, facecolor=theme.PAPER)
    figure.set_layout_engine("none")
    to_unit = Affine2D().scale(1 / canvas.width, -1 / canvas.height).translate(0, 1)
    pixels = to_unit + figure.transFigure
    shapes: list[_Shape] = []
    for mark in canvas.marks:
        if isinstance(mark, Bitmap):  # it covers the shapes before it, and no later one
            _add_shapes(figure, shapes, pixels)
            shapes = []
            _add_bitmap(figure, mark, pixels)
        elif isinstance(mark, Text) and live_text:
            _add_text(figure, mark, pixels)
        elif isinstance(mark, Face):
            shapes += _face_shapes(mark)
        else:
            shapes.append(_shape(mark))
    _add_shapes(figure, shapes, pixels)
    return figure


def _add_shapes(figure: Figure, shapes: list[_Shape], pixels: Transform) -> None:
    collection = PathCollection(
        [shape.path for shape in shapes],
        facecolors=[_rgba(shape.fill) for shape in shapes],
        edgecolors=[_rgba(shape.edge) for shape in shapes],
        linewidths=[shape.weight * POINTS_PER_PIXEL for shape in shapes],
    )
    collection.set(transform=pixels, snap=False, zorder=1, joinstyle="round")
    figure.add_artist(collection)


def _shape(mark: Box | Line | Text) -> _Shape:
    origin = np.array([mark.x, mark.y])
    if isinstance(mark, Line):
        return _Shape(Path(mark.offsets + origin), "none", mark.colour, mark.weight)
    if isinstance(mark, Box):
        box = _rounded(mark.width, mark.height)
        weight = 0 if mark.edge == "none" else theme.BOX_EDGE
        return _Shape(Path(box.vertices + origin, box.codes), mark.fill, mark.edge, weight)
    letters = outline(mark.text, mark.face)
    origin[1] += BASELINE * mark.size
    path = Path(np.multiply(letters.vertices, mark.size) + origin, letters.codes)
    return _Shape(path, mark.colour, "none", 0)


def _face_shapes(mark: Face) -> list[_Shape]:
    origin = np.array([mark.x, mark.y])
    corners, rules = outline_and_rules(mark.sides, mark.cells)
    edge = Path(np.array([*corners, corners[0]]) + origin, closed=True)
    lines = [_Shape(Path(origin + ends), "none", theme.PAPER, theme.FACE_RULE) for ends in rules]
    return [_Shape(edge, mark.fill, theme.PAPER, theme.BOX_EDGE), *lines]


def _add_bitmap(figure: Figure, mark: Bitmap, pixels: Transform) -> None:
    bounds = Bbox.from_bounds(mark.x, mark.y, mark.width, mark.height)
    image = BboxImage(TransformedBbox(bounds, pixels), interpolation="auto", origin="upper")
    image.set(data=mark.pixels, zorder=1)
    figure.add_artist(image)


def _add_text(figure: Figure, mark: Text, pixels: Transform) -> None:
    text = drawable(mark.text, mark.face)
    font = FontProperties(
        family=families(text, mark.face),
        weight="bold" if mark.face == "bold" else "normal",
        size=mark.size * POINTS_PER_PIXEL,
    )
    figure.text(
        mark.x, mark.y + BASELINE * mark.size, text,
        transform=pixels, color=mark.colour, font=font, parse_math=False, usetex=False,
    )  # fmt: skip


def image_of(canvas: Canvas) -> Image.Image:
    surface = FigureCanvasAgg(figure_of(canvas, live_text=False))
    surface.draw()
    return Image.fromarray(np.asarray(surface.buffer_rgba())).convert("RGB")


def png_of(canvas: Canvas, most_bytes: int = MOST_BYTES) -> bytes:
    has_photo = any(isinstance(mark, Bitmap) for mark in canvas.marks)
    return packed(image_of(canvas), most_bytes, has_photo)


def packed(image: Image.Image, most_bytes: int, has_photo: bool) -> bytes:
    """A PNG with a palette, for a third of the bytes. A photograph gets a full and fitted one."""
    palette = None
    if has_photo:
        sample = image.resize((image.width // 4, image.height // 4), Image.Resampling.NEAREST)
        palette = sample.quantize(PHOTO_COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    while True:
        indexed = image.quantize(
            DRAWING_COLOURS, Image.Quantize.FASTOCTREE, palette=palette, dither=Image.Dither.NONE
        )
        colours = np.array(indexed.getpalette(), np.uint8).reshape(-1, 3)
        colours[np.asarray(indexed)[0, 0]] = 255  # the paper, which its neighbours would tint
        indexed.putpalette(colours.tobytes())
        stream = io.BytesIO()
        indexed.save(stream, "png")
        if stream.tell() <= most_bytes:
            return stream.getvalue()
        # Bytes go with the area. A little more, so that one further try is usually enough.
        shrink = 0.95 * (most_bytes / stream.tell()) ** 0.5
        image = image.resize((int(image.width * shrink), int(image.height * shrink)))


def file_of(figure: Figure, kind: str) -> bytes:
    """A PDF holds bitmaps without loss, so it gets fewer of their pixels if it grows too large."""
    for share in (1, 0.6, 0.35):
        stream = io.BytesIO()
        figure.savefig(stream, format=kind, dpi=share * figure.dpi, facecolor=theme.PAPER)
        if kind != "pdf" or stream.tell() <= MOST_BYTES * 4 / 3:
            break
    return stream.getvalue()
