"""One cast, described: each element before and after, and its fate."""

from dataclasses import dataclass

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, legend
from tensorglass.scene.grid import Cell
from tensorglass.scene.labels import (
    FLOAT64_DIGITS,
    digits_apart,
    exact,
    label,
    short_digits,
    subscript,
)
from tensorglass.scene.window import Index
from tensorglass.show.number_line import number_in, rounds_to_nearest
from toolkit.formats import FORMATS, STRING, Format
from toolkit.ops.report import FATES, CastReport

MEANINGS = {
    "exact": "unchanged",
    "rounded": "moved to a neighbour",
    "overflowed": "too large: now infinity or NaN",
    "saturated": "clamped to the limit",
    "flushed": "too small: now zero",
    "wrapped": "high bits dropped",
    "undefined": "ONNX leaves it open",
}
# With these fates a value may land anywhere. If that is on a neighbour, it is by chance.
UNRELATED = ("wrapped", "undefined")


def meaning(fate: str, target: Format) -> str:
    truncates = fate == "rounded" and target.is_integer and not rounds_to_nearest(target)
    return "toward zero: the fraction is cut off" if truncates else MEANINGS[fate]


@dataclass(frozen=True)
class Conversion:
    before: np.ndarray
    after: np.ndarray
    report: CastReport
    name: str = "x"

    @property
    def source(self) -> Format:
        return FORMATS[self.report.source]

    @property
    def target(self) -> Format:
        return FORMATS[self.report.target]

    @property
    def has_text(self) -> bool:
        return STRING in (self.source, self.target)

    def fate(self, index: Index) -> str:
        return FATES[self.report.fates[index]]

    def numbers(self, index: Index) -> tuple[int | float, int | float]:
        return number_in(np.asarray(self.before[index])), number_in(np.asarray(self.after[index]))

    def cells(self, index: Index, digits: int | None = None) -> tuple[Cell, Cell]:
        """Before and after, with more `digits` if it takes more to show that the value changed.

        With none given, it starts from as few as suit a small cell.
        """
        fate, old, new = self.fate(index), self.before[index], self.after[index]
        digits = digits or max(short_digits(old), 3)
        if self.has_text:
            digits = FLOAT64_DIGITS
        elif fate != "exact":
            digits = digits_apart(float(old), float(new), digits)
        sign, colour = theme.FATES[fate]
        return (
            Cell(label(old, digits), key=Key("before", index)),
            Cell(f"{sign} {label(new, digits)}", colour, key=Key("after", index)),
        )

    def story(self, index: Index) -> str:
        fate = self.fate(index)
        change = f"was {exact(self.before[index])} and is {exact(self.after[index])}"
        return f"{self.name}{subscript(index)} {change}: {fate}, {meaning(fate, self.target)}"

    def legend(self) -> Canvas:
        return legend(
            (*theme.FATES[fate], f"{count:,} {fate} ({meaning(fate, self.target)})")
            for fate, count in self.report.counts.items()
            if count
        )
