"""Maps: a pixel for each element, in colours that follow the page's theme, and their colour bar."""

from collections.abc import Hashable, Sequence
from math import ceil

import numpy as np
from PIL import Image

from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Canvas
from tensorglass.scene.labels import label

# From nothing to the most. On either page, more stands out more from the paper.
HEAT = ("#ffffff", "#f0a860", "#7a1410")
DARK_HEAT = ("#111111", "#b5501c", "#ffe9b8")
BAR_HEIGHT, BAR_STEPS = 8, 64


def fill_map(chosen: np.ndarray, fills: Sequence[str], width: float, height: float) -> Canvas:
    """A matrix whose elements each pick one of `fills`. Those that share a pixel blend."""
    rows, columns = chosen.shape
    size = min(columns, ceil(width)), min(rows, ceil(height))

    def pixels(colours: Sequence[str]) -> np.ndarray:
        image = Image.fromarray(_rgb(colours).take(chosen, axis=0))
        return np.asarray(image.resize(size, Image.Resampling.BOX))

    canvas, dark = Canvas(), [theme.DARK[fill] for fill in fills]
    canvas.add(Bitmap(0, 0, width, height, pixels(fills), dark_pixels=pixels(dark)))
    return canvas


def heat_map(values: np.ndarray, width: int, height: int, key: Hashable = None) -> Canvas:
    """A matrix of sizes over its colour bar. A pixel shows the largest of its elements."""
    for axis, most in enumerate((height, width)):
        starts = np.arange(0, values.shape[axis], ceil(values.shape[axis] / most))
        values = np.maximum.reduceat(values, starts, axis)
    top = float(values.max())
    shares = np.sqrt(values / (top or 1))  # so that one outlier does not leave the rest blank
    # Whole pixels, since a browser would blur the edges of the blocks.
    shares = shares.repeat(ceil(height / len(shares)), 0).repeat(ceil(width / shares.shape[1]), 1)
    bar = _framed(np.linspace(0, 1, BAR_STEPS)[None], width, BAR_HEIGHT, None)
    for share in (0, 0.5, 1) if top else (0,):
        x, tick = share * (width + 2), label(top * share**2)
        bar.text(x, BAR_HEIGHT + 12, tick, theme.SMALL, theme.MUTED, align=share)
    return _framed(shares, width, height, key).below(bar, 5)


def _framed(shares: np.ndarray, width: float, height: float, key: Hashable) -> Canvas:
    def pixels(colours: Sequence[str]) -> np.ndarray:
        channels = [np.interp(shares, [0, 0.5, 1], channel) for channel in _rgb(colours).T]
        return np.stack(channels, -1).astype(np.uint8)

    canvas = Canvas()
    canvas.add(Box(0, 0, width + 2, height + 2, theme.RULE, key=key))
    canvas.add(Bitmap(1, 1, width, height, pixels(HEAT), key, pixels(DARK_HEAT)))
    return canvas


def _rgb(colours: Sequence[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
