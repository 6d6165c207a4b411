"""Which elements of a tensor a picture has room for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import prod
from operator import gt

from tensorglass.scene import theme
from tensorglass.scene.lettering import width_of

Index = tuple[int, ...]

NARROWEST_CELL, WIDEST_CELL = 30, 200
GRID_ROOM = theme.ROOM - 100  # less row numbers and gaps
MOST_CELLS, MOST_LINES, TALLEST = 400, 4, 590


@dataclass(frozen=True)
class Window:
    shown: tuple[Sequence[int], ...]  # on each axis
    cell_width: float

    @property
    def size(self) -> int:
        return prod(map(len, self.shown))

    def indices(self) -> Iterable[Index]:
        return product(*self.shown)

    def along(self, axis: int, positions: Sequence[int]) -> "Window":
        return Window((*self.shown[:axis], positions, *self.shown[axis + 1 :]), self.cell_width)


def window_on(
    shape: Sequence[int],
    labels: Callable[[Index], Iterable[str]],
    axis: int | None = None,
    wanted: Sequence[int] = (),
    tallest: float = TALLEST,
) -> Window:
    """As much as fits with legible `labels`. On `axis`, the `wanted` positions are kept first."""

    def attempt(cell_width: float) -> tuple[Window, float]:
        counts = _counts(shape, cell_width, axis, tallest)
        shown = tuple(
            _positions(length, count, wanted if k == axis else ())
            for k, (length, count) in enumerate(zip(shape, counts, strict=True))
        )
        texts = {text for index in product(*shown) for text in labels(index)}
        widths = [width_of(text, theme.BODY) for text in texts]
        ticks = width_of(str(shape[-1] if shape else 0), theme.SMALL, "bold")
        return Window(shown, cell_width), min(WIDEST_CELL, max([ticks - 4, *widths]) + 8)

    window, needed = attempt(NARROWEST_CELL)
    while needed > window.cell_width:
        window, needed = attempt(needed)
    return Window(window.shown, max(needed, NARROWEST_CELL))


def _counts(shape: Sequence[int], cell_width: float, axis: int | None, tallest: float) -> list[int]:
    across = int(GRID_ROOM // cell_width)
    if len(shape) < 2:
        return [
            min(length, across * MOST_LINES if length <= across * MOST_LINES else across)
            for length in shape
        ]
    counts = [*(min(length, 24) for length in shape[:-1]), min(shape[-1], across)]
    least = [2 if k == axis else 1 for k in range(len(shape))]  # both sides of a cut
    while any(map(gt, counts, least)):
        blocks = prod(counts[:-2])
        lines = -(-blocks // blocks_across(counts, cell_width))
        height = lines * (counts[-2] * theme.CELL_HEIGHT + 50)
        if height <= tallest and prod(counts) <= MOST_CELLS:
            break
        # Blocks give way before rows and columns do, and the axis acted on gives way last.
        weights = [3.0] * (len(shape) - 2) + [1.5, 1.0]
        cost = [
            (n * w / 3 if k == axis else n * w) if n > least[k] else 0
            for k, (n, w) in enumerate(zip(counts, weights, strict=True))
        ]
        counts[cost.index(max(cost))] -= 1
    return counts


def blocks_across(counts: Sequence[int], cell_width: float) -> int:
    """How many matrices stand side by side. In rank 4, one line holds one index of axis 0."""
    fitting = max(1, int(theme.ROOM // max(counts[-1] * cell_width + 40, 100 + 22 * len(counts))))
    return counts[-3] if len(counts) > 3 and 1 < counts[-3] <= fitting else fitting


def _positions(length: int, count: int, wanted: Sequence[int]) -> Sequence[int]:
    if count >= length:
        return range(length)
    ends = [0, length - 1] if count > 2 else []
    return sorted(list(dict.fromkeys(chain(wanted, ends, range(count))))[:count])
