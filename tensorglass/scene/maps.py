"""Maps: a pixel for each element, in colours that follow the page's theme."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from PIL import Image

from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Canvas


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


def _rgb(colours: Sequence[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
