"""Tensors that are images, drawn as images."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from toolkit.formats import FLOAT32, STRING, format_of
from toolkit.ops.cast import cast
from toolkit.scene import theme
from toolkit.scene.canvas import Bitmap, Box, Canvas, flow, note

LONGEST_SIDE, SHORTEST_IMAGE, MOST_TILES = 148, 24, 4


@dataclass(frozen=True)
class ImageStyle:
    """One scale and one range of brightness, for a tensor and all of its pieces."""

    letters: str
    zoom: float
    darkest: float
    brightest: float

    @classmethod
    def of(cls, x: np.ndarray, letters: str) -> "ImageStyle | None":
        """A layout with H and W says that `x` is an image. So does uint8 of an image's shape."""
        letters = letters or _guessed_layout(x)
        is_numeric = format_of(x.dtype) not in (None, STRING)
        if not ({"H", "W"} <= set(letters) <= set("NCHW") and is_numeric and x.size):
            return None
        sides = [x.shape[letters.index(letter)] for letter in "HW"]
        if min(sides) < 8 or (max(sides) < SHORTEST_IMAGE and x.size <= 128):
            return None
        sample = cast(x[tuple(slice(None, None, n // 40 + 1) for n in x.shape)], FLOAT32)
        finite = sample[np.isfinite(sample)]
        zoom = min(LONGEST_SIDE / max(sides), 8)
        return cls(letters, zoom, float(finite.min(initial=0)), float(finite.max(initial=0)))

    def draw(self, x: np.ndarray, frame: str = theme.RULE) -> Canvas:
        """Three channels are shown as red, green and blue; any other number, one by one in grey."""
        if x.size == 0:
            return note("empty: no elements")
        letters = "".join(letter for letter in "NC" if letter not in self.letters) + self.letters
        x = x.reshape((1,) * (4 - x.ndim) + x.shape).transpose([letters.index(c) for c in "NCHW"])
        count, channels, height, width = x.shape
        step = max(1, int(1 / self.zoom))
        groups = (
            [slice(3)] if channels == 3 else [[c] * 3 for c in range(min(channels, MOST_TILES))]
        )
        small = cast(x[:MOST_TILES, :MOST_TILES, ::step, ::step], FLOAT32).astype(np.float64)
        levels = (small - self.darkest) / (self.brightest - self.darkest or 1)
        pixels = (np.nan_to_num(levels).clip(0, 1) * 255).astype(np.uint8)
        size = ceil(width * self.zoom), ceil(height * self.zoom)
        tiles = []
        for planes in [image[group] for image in pixels for group in groups][:MOST_TILES]:
            tiles.append(tile := Canvas())
            tile.add(Box(0, 0, size[0] + 8, size[1] + 8, frame))
            tile.add(Bitmap(4, 4, *size, planes.transpose(1, 2, 0)))
        total = count * (1 if channels == 3 else channels)
        rest = f"the first {len(tiles)} of {total:,} images or planes" * (total > len(tiles))
        return flow(tiles, 6).below(note(rest), 4)


def _guessed_layout(x: np.ndarray) -> str:
    if x.dtype != np.uint8:
        return ""
    for letters in ("HW", "HWC", "CHW", "NHWC", "NCHW", "NHW"):
        extents = dict(zip(letters, x.shape, strict=False))
        fits = len(letters) == x.ndim and extents.get("C", 1) in (1, 3, 4)
        if fits and min(extents["H"], extents["W"]) >= SHORTEST_IMAGE:
            return letters
    return ""
