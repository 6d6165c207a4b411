"""Labels that stand clear of a drawing and of each other, each on a line to what it names.

A label is a name and a size, and its line starts at its point in `ends`.
"""

from collections.abc import Sequence

from tensorglass.scene import theme
from tensorglass.scene.blocks import COLUMN
from tensorglass.scene.canvas import Canvas, Point
from tensorglass.scene.lettering import spread, width_of

LINE = 16  # pixels
MOST_STACKED = 4  # more labels have one line each
MOST_MOVED = 8  # more lines than this make a tangle
UNDER_HEADING = 26


def label_below(canvas: Canvas, labels: Sequence[tuple[str, str]], ends: Sequence[Point]) -> None:
    """From left to right."""
    widths = [
        max(width_of(name, theme.SMALL, "bold"), width_of(size, theme.SMALL)) + 8
        for name, size in labels
    ]
    for k, middle in _placed([x for x, _ in ends], widths, -4, COLUMN).items():
        (x, y), (name, size) = ends[k], labels[k]
        canvas.line([(x, y + 3), (x, y + 6), (middle, y + 13)], theme.MUTED, 1)
        canvas.text(middle, y + 22, name, theme.SMALL, face="bold", align=0.5)
        if size:
            canvas.text(middle, y + 22 + LINE, size, theme.SMALL, theme.MUTED, align=0.5)


def label_beside(canvas: Canvas, labels: Sequence[tuple[str, str]], ends: Sequence[Point]) -> None:
    """From the top down, to the right of all that is on the canvas."""
    is_stacked = len(labels) <= MOST_STACKED
    heights = [2 * LINE + 4 if is_stacked else LINE] * len(labels)
    left = canvas.width + 16
    for k, middle in _placed([y for _, y in ends], heights, UNDER_HEADING, theme.SCREEN).items():
        (x, y), (name, size) = ends[k], labels[k]
        canvas.line([(x + 4, y), (left - 12, y), (left - 4, middle)], theme.MUTED, 1)
        if is_stacked:
            canvas.text(left, middle - LINE / 2, name, theme.SMALL, face="bold")
            canvas.text(left, middle + LINE / 2, size, theme.SMALL, theme.MUTED)
        else:
            right = canvas.text(left, middle, name, theme.SMALL, face="bold")
            canvas.text(right + 6, middle, size, theme.SMALL, theme.MUTED, room=COLUMN / 4)


def _placed(
    wishes: Sequence[float], sizes: Sequence[float], low: float, high: float
) -> dict[int, float]:
    """Where each label goes. Of too many: the first, the last, and those with room of their own."""
    kept = list(range(len(wishes)))
    if len(kept) > MOST_MOVED or sum(sizes) > high - low:

        def are_apart(first: int, second: int) -> bool:
            return wishes[second] - wishes[first] >= (sizes[first] + sizes[second]) / 2

        kept, last = [0], kept[-1]
        for k in range(1, last):
            if are_apart(kept[-1], k) and are_apart(k, last):
                kept.append(k)
        kept.append(last)
        while sum(sizes[k] for k in kept) > high - low and len(kept) > 2:
            kept.pop(-2)
    middles = spread([wishes[k] for k in kept], [sizes[k] for k in kept], low, high)
    return dict(zip(kept, middles, strict=True))
