"""Tensors that are images, drawn as images."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import ceil

import numpy as np
from PIL import Image

from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Canvas, Key, flow, note
from tensorglass.scene.labels import FLOAT32_DIGITS, label
from toolkit.formats import FLOAT32, STRING, format_of
from toolkit.ops.cast import cast

MOST_TILES, FRAME, MOST_ZOOM = 4, 4, 16
# A smaller tensor reads better as numbers: one with a thinner side, or with short sides and few
# elements. With no layout to go by, only one with no short side is taken for an image.
THINNEST_SIDE, SHORT_SIDE, FEW_ELEMENTS = 8, 24, 128
DIMMEST_PHOTO = 1 / 8  # of full brightness; anything darker is stretched, or it would look black
OUTLIER_PERCENT = 1  # of a feature map's values at each end, which are drawn as black and white
Levels = tuple[float, float]  # the values drawn as black and as white


@dataclass(frozen=True)
class ImageStyle:
    """How a tensor and its pieces are shown. A photograph has fixed `levels`, and so is true."""

    letters: str
    levels: Levels | None

    @classmethod
    def of(cls, x: np.ndarray, layout: Sequence[str]) -> "ImageStyle | None":
        """A layout with H and W says that `x` is an image. So does uint8 of an image's shape."""
        letters = (layout if isinstance(layout, str) else "") or _guessed_layout(x)
        is_numeric = format_of(x.dtype) not in (None, STRING)
        if not ({"H", "W"} <= set(letters) <= set("NCHW") and is_numeric and x.size):
            return None
        extents = dict(zip(letters, x.shape, strict=True))
        sides = extents["H"], extents["W"]
        if min(sides) < THINNEST_SIDE or (max(sides) < SHORT_SIDE and x.size <= FEW_ELEMENTS):
            return None
        return cls(letters, _photo_levels(x, extents.get("C", 1)))

    def nchw(self, x: np.ndarray) -> np.ndarray:
        """A view with these four axes. One that `x` lacks has length 1."""
        lacking = "".join(letter for letter in "NC" if letter not in self.letters)
        letters = lacking + self.letters
        padded = x.reshape((1,) * len(lacking) + x.shape)
        return padded.transpose([letters.index(letter) for letter in "NCHW"])

    def is_colour(self, x: np.ndarray) -> bool:
        return self.levels is not None and self.nchw(x).shape[1] == 3

    def levels_for(self, planes: np.ndarray) -> Levels:
        """A feature map's plane gets all the contrast, and no outlier takes it away."""
        return self.levels or _range(planes, OUTLIER_PERCENT)

    def draw(
        self,
        x: np.ndarray,
        frame: str = theme.RULE,
        side: float = 148,
        most_tiles: int = MOST_TILES,
    ) -> Canvas:
        """Three channels are shown as red, green and blue; any other number, one by one in grey."""
        if x.size == 0:
            return note("empty: no elements")
        images, depth = self.nchw(x), 3 if self.is_colour(x) else 1
        count, channels, *sides = images.shape
        total = count * channels // depth
        side = min(side, theme.ROOM / min(total, most_tiles) - 2 * FRAME - 6)
        tiles = []
        scope = object()  # keeps these keys apart from those of another tensor on the page
        for n, c in islice(product(range(count), range(0, channels, depth)), most_tiles):
            planes = images[n, c : c + depth]
            levels = self.levels_for(planes)
            key, which = Key(scope, (n, c)), "in colour" if depth == 3 else f"channel {c}"
            panel = tile(planes, levels, zoom_for(sides, side), frame, key)
            panel.notes[key] = f"Image {n}, {which}: black to white is {levels_text(levels)}"
            if self.levels is None:
                panel.below(grey_bar(levels, panel.width), 3)
            tiles.append(panel)
        rest = f"the first {len(tiles)} of {total:,} images or planes" if total > len(tiles) else ""
        return flow(tiles, 6).below(note(rest), 4)


def zoom_for(sides: list[int], width: float) -> float:
    """For planes of these `sides`, height first, to be no wider than `width` nor much taller."""
    return min(width / sides[1], 1.25 * width / sides[0], MOST_ZOOM)


def grey_bar(levels: Levels, width: float) -> Canvas:
    """The colour bar of a plane that is `width` wide."""
    canvas, words = Canvas(), levels_text(levels)
    ramp = np.linspace(0, 255, 32).astype(np.uint8).repeat(3).reshape(1, -1, 3)
    canvas.add(Box(FRAME - 1, 0, width - 2 * FRAME + 2, 7, theme.RULE))
    canvas.add(Bitmap(FRAME, 1, width - 2 * FRAME, 5, ramp))
    canvas.text(FRAME - 1, 17, words, theme.SMALL, theme.MUTED, room=max(width, 104))
    return canvas


def levels_text(levels: Levels) -> str:
    """With as few digits as tell the two apart."""
    fewest = 2 if max(map(abs, levels)) < 100 else 3  # so that 255 is not written as 260
    for digits in range(fewest, FLOAT32_DIGITS):
        low, high = (label(float(f"{level:.{digits}g}"), digits) for level in levels)
        if low != high:
            break
    return f"{low} to {high}"


def tile(
    planes: np.ndarray, levels: Levels, zoom: float, frame: str, key: Hashable = None
) -> Canvas:
    """One plane in grey, or three in colour, in a frame."""
    height, width = (ceil(side * zoom) for side in planes.shape[1:])
    # Skip pixels, but keep two for each that is stored, so that they can still be blended.
    step = max(1, int(0.5 / (zoom * theme.SHARPNESS)))
    values = cast(planes[:, ::step, ::step], FLOAT32).astype(np.float64)
    shares = (values - levels[0]) / (levels[1] - levels[0] or 1)
    brightness = (np.nan_to_num(shares).clip(0, 1) * 255).round().astype(np.uint8)
    rgb = brightness if len(planes) == 3 else brightness.repeat(3, axis=0)
    image = Image.fromarray(np.ascontiguousarray(rgb.transpose(1, 2, 0)))
    image.thumbnail((ceil(width * theme.SHARPNESS), ceil(height * theme.SHARPNESS)))
    canvas = Canvas()
    canvas.add(Box(0, 0, width + 2 * FRAME, height + 2 * FRAME, frame, key=key))
    canvas.add(Bitmap(FRAME, FRAME, width, height, np.asarray(image), key))
    return canvas


def _range(x: np.ndarray, percent: float = 0) -> Levels:
    """Of a sample of the finite values, less that `percent` at each end if any range is left."""
    most = 128 if x.size < 1 << 22 else 32  # on each axis; a huge tensor has more long axes
    sample = cast(x[tuple(slice(None, None, n // most + 1) for n in x.shape)], FLOAT32)
    finite = sample[np.isfinite(sample)].astype(np.float64)
    if finite.size == 0:
        return 0, 1
    if percent:
        low, high = np.percentile(finite, [percent, 100 - percent]).tolist()
        if low < high:
            return low, high
    return float(finite.min()), float(finite.max())


def _photo_levels(x: np.ndarray, channels: int) -> Levels | None:
    """A photograph's values run to 255 or to 1, unless it was normalised. None if `x` is none."""
    low, high = _range(x)
    may_be_bytes = channels == 3 or (x.dtype == np.uint8 and channels <= 4)
    if may_be_bytes and low >= 0 and DIMMEST_PHOTO * 256 <= high < 256:
        return 0, 255
    if channels != 3:
        return None
    if low >= 0 and DIMMEST_PHOTO <= high <= 1:
        return 0, 1
    return low, high


def _guessed_layout(x: np.ndarray) -> str:
    if x.dtype != np.uint8:
        return ""
    for letters in ("HW", "HWC", "CHW", "NHWC", "NCHW", "NHW"):
        extents = dict(zip(letters, x.shape, strict=False))
        fits = len(letters) == x.ndim and extents.get("C", 1) in (1, 3, 4)
        if fits and min(extents["H"], extents["W"]) >= SHORT_SIDE:
            return letters
    return ""
