"""A small drawing of one tensor as it is, for a picture that holds several."""

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, note
from tensorglass.scene.grid import Axes, Cell, grid
from tensorglass.scene.images import ImageStyle
from tensorglass.scene.labels import exact, label, subscript
from tensorglass.scene.window import Window, window_on


def window_note(window: Window, size: int) -> Canvas:
    """Says that some of a tensor's `size` elements are left out. It is empty if none is."""
    text = f"A window: {window.size:,} of {size:,} elements. The indices say which."
    return note(text if window.size < size else "")


def plain_grid(x: np.ndarray, axes: Axes, fill: str = theme.PLAIN, digits: int = 3) -> Canvas:
    """A small drawing of one tensor, for a page that holds several."""
    if style := ImageStyle.of(x, axes.letters):
        return style.draw(x, fill)
    window = window_on(x.shape, lambda index: [label(x[index], digits)], axes.marked, tallest=230)
    scope = object()  # keeps these keys apart from those of another tensor on the page
    cells = grid(window, lambda at: Cell(label(x[at], digits), fill, key=Key(scope, at)), axes)
    cells.notes = {Key(scope, at): f"{subscript(at)} is {exact(x[at])}" for at in window.indices()}
    return cells.below(window_note(window, x.size), 4)
