"""The picture of a wrong answer: what was given and expected, above what came."""

from collections.abc import Sequence

import numpy as np

from tensorglass.explaining.closeness import differences
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow, note
from tensorglass.scene.grid import Cell, grid, heading
from tensorglass.scene.labels import label, typed_shape
from tensorglass.scene.picture import Picture
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import Index, window_on

MOST_ARRAYS = 5
LABEL_WIDTH = 7  # characters: a generated value such as -0.1234 fits whole


def expected_and_got(
    caption: str,
    given: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    got: Sequence[np.ndarray],
    names: tuple[str, str] = ("expected", "got"),
    labels: Sequence[str] = (),
) -> Picture:
    """`labels` names the arrays of each side, as a kernel's arguments have names."""
    drawing = Canvas()
    if given:
        drawing.below(_row("given", given), 12)
    drawing.below(_row(names[0], expected, labels), 12)
    drawing.below(_row(names[1], got, labels, expected), 12)
    return Picture(f"{names[0].capitalize()} and {names[1]}", drawing, caption)


def given_alone(caption: str, given: Sequence[np.ndarray]) -> Picture:
    return Picture("The input on which it failed", _row("given", given), caption)


def _row(
    name: str,
    arrays: Sequence[np.ndarray],
    labels: Sequence[str] = (),
    expected: Sequence[np.ndarray] = (),
) -> Canvas:
    panels = [
        _panel(x, expected[k] if k < len(expected) else None, labels[k] if k < len(labels) else "")
        for k, x in enumerate(arrays[:MOST_ARRAYS])
    ]
    return heading(name, "").below(flow(panels) if panels else note("no array"), 2)


def _panel(x: np.ndarray, expected: np.ndarray | None, name: str) -> Canvas:
    is_comparable = expected is not None and (expected.shape, expected.dtype) == (x.shape, x.dtype)
    wrong = differences(x, expected) if expected is not None and is_comparable else None

    def cell(index: Index) -> Cell:
        if wrong is not None and wrong[index]:
            return Cell(f"✗ {label(x[index], LABEL_WIDTH)}", theme.ALARM_FILL)
        return Cell(label(x[index], LABEL_WIDTH))

    window = window_on(x.shape, lambda index: [cell(index).label], tallest=190)
    title = note(f"{name} {typed_shape(x)}".strip())
    return title.below(grid(window, cell), 2).below(window_note(window, x.size), 2)
