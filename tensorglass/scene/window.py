"""Which elements of a tensor a picture has room for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from math import ceil, prod

from tensorglass.scene import theme
from tensorglass.scene.lettering import width_of

Index = tuple[int, ...]

MOST_AS_CELLS = 64  # a larger tensor is a wall of digits, and is drawn as a block instead
NARROWEST_CELL, WIDEST_CELL = 30, 200
GRID_ROOM = theme.ROOM - 100  # less row numbers and gaps
# A grid fits on one screen. MOST_LINES is for a vector, and MOST_ROWS for any axis but the last.
MOST_CELLS, MOST_LINES, MOST_ROWS, TALLEST = 400, 4, 24, 590
BLOCK_MARGINS = 50  # the height of a matrix's title, column numbers and brackets
# When a grid is too large, blocks give way before rows, and rows before columns. The axis that is
# acted on gives way last.
BLOCK_COST, ROW_COST, COLUMN_COST, MARKED_DISCOUNT = 3.0, 1.5, 1.0, 3


@dataclass(frozen=True)
class Window:
    """The positions that are drawn on each axis. Every combination of them is a cell."""

    shown: tuple[Sequence[int], ...]
    cell_width: float
    hidden: tuple[int, ...] = ()  # axes of length 1, which take no room

    @property
    def laid_out(self) -> list[int]:
        """The other axes. The last runs across, the one before it down; the rest pick blocks."""
        return [axis for axis in range(len(self.shown)) if axis not in self.hidden]

    @property
    def size(self) -> int:
        return prod(map(len, self.shown))

    def indices(self) -> Iterable[Index]:
        return product(*self.shown)

    def along(self, axis: int, positions: Sequence[int]) -> "Window":
        """The same, with other positions on one axis."""
        return replace(self, shown=(*self.shown[:axis], positions, *self.shown[axis + 1 :]))


def window_on(
    shape: Sequence[int],
    labels: Callable[[Index], Iterable[str]],
    axis: int | None = None,
    wanted: Sequence[int] = (),
    tallest: float = TALLEST,
) -> Window:
    """As much as fits with legible `labels`. On `axis`, the `wanted` positions are kept first."""
    # A matrix stays one, since a row and a column are worth telling apart.
    ones = [k for k, length in enumerate(shape) if length == 1]
    hidden = tuple(ones[: max(len(shape) - 2, 0)])
    kept = [k for k in range(len(shape)) if k not in hidden]
    lengths, marked = [shape[k] for k in kept], kept.index(axis) if axis in kept else None

    def attempt(cell_width: float) -> tuple[Window, float]:
        """The window for cells of this width, and the width that its labels need."""
        counts = dict(zip(kept, _counts(lengths, cell_width, marked, tallest), strict=True))
        shown = tuple(
            _positions(length, counts.get(k, 1), wanted if k == axis else ())
            for k, length in enumerate(shape)
        )
        texts = {text for index in product(*shown) for text in labels(index)}
        widths = [width_of(text, theme.BODY) for text in texts]
        ticks = width_of(str(lengths[-1] if lengths else 0), theme.SMALL, "bold")
        return Window(shown, cell_width), min(WIDEST_CELL, max([ticks - 4, *widths]) + 8)

    # Wider cells change which elements are shown, and so which labels must fit.
    window, needed = attempt(NARROWEST_CELL)
    while needed > window.cell_width:
        window, needed = attempt(needed)
    return Window(window.shown, max(needed, NARROWEST_CELL), hidden)


def _counts(shape: Sequence[int], cell_width: float, axis: int | None, tallest: float) -> list[int]:
    """How many positions to show on each axis: all at first, then one fewer until they fit."""
    across = int(GRID_ROOM // cell_width)
    if len(shape) < 2:  # a vector is shown whole, or else as one line
        return [length if length <= across * MOST_LINES else across for length in shape]

    counts = [*(min(length, MOST_ROWS) for length in shape[:-1]), min(shape[-1], across)]
    weights = [BLOCK_COST] * (len(shape) - 2) + [ROW_COST, COLUMN_COST]
    least = [2 if k == axis else 1 for k in range(len(shape))]  # both sides of a cut

    def cost(k: int) -> float:
        full = counts[k] * weights[k]
        return full / MARKED_DISCOUNT if k == axis else full

    while reducible := [k for k in range(len(shape)) if counts[k] > least[k]]:
        lines = ceil(prod(counts[:-2]) / blocks_across(counts, cell_width))
        height = lines * (counts[-2] * theme.CELL_HEIGHT + BLOCK_MARGINS)
        if height <= tallest and prod(counts) <= MOST_CELLS:
            break
        counts[max(reducible, key=cost)] -= 1
    return counts


def blocks_across(counts: Sequence[int], cell_width: float) -> int:
    """How many matrices stand side by side. In rank 4, one line holds one index of axis 0."""
    cells_width, title_width = counts[-1] * cell_width + 40, 100 + 22 * len(counts)
    fitting = max(1, int(theme.ROOM // max(cells_width, title_width)))
    return counts[-3] if len(counts) > 3 and 1 < counts[-3] <= fitting else fitting


def _positions(length: int, count: int, wanted: Sequence[int]) -> Sequence[int]:
    """Choose `count` of them: those `wanted`, then the two ends, then from the start."""
    if count >= length:
        return range(length)
    ends = [0, length - 1] if count > 2 else []
    by_priority = list(dict.fromkeys(chain(wanted, ends, range(count))))
    return sorted(by_priority[:count])
