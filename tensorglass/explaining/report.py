"""What `tk.explain` returns."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import over_tolerance
from tensorglass.explaining.orders import Order, runs_of
from tensorglass.explaining.rounding import Rounding
from toolkit.formats import Format
from toolkit.on_demand import imported

Kind = Literal["same", "moved", "cast", "bitcast", "scaled", "rounded"]

FEW_INDICES = 1 / 3  # of an axis, such as one colour of three
MOST_STRETCHES = 8  # indices in more separate stretches than this are scattered, not a place
LONGEST_FIX = 400  # characters. A factor for each of 4,096 channels is code to run, not to read


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """`code` is an expression in `got`, `np` and `tk` that undoes every cause but rounding."""

    expected: NDArray[Any]
    got: NDArray[Any]
    kinds: tuple[Kind, ...] = ()  # a move, then a scale, then a cast or rounding
    what: str = ""  # a clause about got, with no capital and no full stop
    code: str | None = None
    noise: float = np.inf  # the relative RMS error that is left. Infinite if it cannot be measured
    through: Format | None = None  # the type of a cast
    order: Order | None = None  # of a move that was traced
    rounding: Rounding | None = None
    tolerance: float | None = None  # as given

    @property
    def kind(self) -> Kind | None:
        return self.kinds[0] if self.kinds else None

    @cached_property
    def where(self) -> dict[int, list[int]]:
        """Each axis on which all the differences lie at a few indices, with those indices."""
        if self.expected.shape != self.got.shape or self.kind == "same":
            return {}
        wrong, found = over_tolerance(self.expected, self.got, self.tolerance), {}
        for axis, length in enumerate(wrong.shape):
            others = tuple(k for k in range(wrong.ndim) if k != axis)
            indices = np.flatnonzero(wrong.any(others))
            is_few = 0 < len(indices) < length and len(indices) <= max(1, FEW_INDICES * length)
            if is_few and len(runs_of(indices)) <= MOST_STRETCHES:
                found[axis] = indices.tolist()
        return found

    def __str__(self) -> str:
        return f"{self.what[0].upper()}{self.what[1:]}."

    def __repr__(self) -> str:
        return f"{self} To fix it: {fix}" if (fix := self.fix_for("got")) else str(self)

    @cached_property
    def picture(self) -> Any:
        return imported("tensorglass.explaining.picture").picture_of(self)

    def _repr_html_(self) -> str:
        return self.picture._repr_html_()

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return self.picture._repr_png_()

    def code_for(self, name: str) -> str | None:
        """The code, with `name` in place of `got`."""
        return self.code and re.sub(r"\bgot\b", lambda _: name, self.code)

    def fix_for(self, name: str) -> str | None:
        """The same for a reader: None if it changes nothing, and no code that is too long."""
        if self.code in (None, "got"):
            return None
        code = self.code_for(name) or ""
        return code if len(code) <= LONGEST_FIX else "the expression in the explanation's .code"
