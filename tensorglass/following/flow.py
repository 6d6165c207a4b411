"""`tk.follow`: each tensor that a function names, beside its line, coloured by where it began."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorglass.following.cautions import warnings_about
from tensorglass.following.factors import factors_of
from tensorglass.following.flow_colours import Bands
from tensorglass.following.flow_rows import Row, markup_of, rows_of, still_of
from tensorglass.following.flow_sheet import sheet, shown_steps
from tensorglass.following.flow_words import summary
from tensorglass.following.given_names import read_names
from tensorglass.following.naming import Naming
from tensorglass.following.reading import Reading
from tensorglass.following.runs import Followed
from tensorglass.scene.hues import MOST_BANDS
from tensorglass.scene.picture import Picture
from toolkit.errors import known_names, refusal, whole_number

# A flow with more tensors than this, or that would be taller, is folded to one row a step.
MOST_UNFOLDED, TALLEST_UNFOLDED = 12, 900


def follow(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    colour_by: int | str | None = None,
    **keywords: Any,
) -> "Flow":
    """Run `function(*inputs, **keywords)`, and draw where the elements of its tensors go.

    It takes NumPy and torch code, or a torch module, unchanged. It runs it several times, on
    copies and on random values, and puts back what it changes. `colour_by` is an axis.
    Call `.name_axes(x="batch tokens dim")` on the picture to read it in your own words.

    >>> import numpy as np
    >>> def swap(x):
    ...     left, right = np.split(x, 2, axis=1)
    ...     return np.concatenate([right, left], axis=1)
    >>> flow = follow(swap, np.zeros((2, 4)))
    >>> flow.steps
    [left: (2, 2) float64 view, right: (2, 2) float64 view, result: (2, 4) float64 copy]
    >>> flow.source("result", (1, 0))
    ('x', (1, 2))
    """
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    bands = None if colour_by is None else Bands(colour_by, None)
    return Flow(f"Following {name}", Followed(function, inputs, keywords), {}, bands)


class Flow(Picture):
    """The picture, with `result`, `inputs`, `steps`, `warnings` and `source`.

    `error` is what the function raised. Each warning is a string, with a `kind` and a `step`.
    """

    def __init__(
        self, title: str, found: Followed, names: Mapping[str, object], bands: Bands | None
    ) -> None:
        found = found.copy()
        self._found, self._names, self._bands = found, names, bands
        self.inputs, self.steps, self.source = found.inputs, found.steps, found.source
        given = read_names(names, [*found.inputs, *found.steps])
        naming = Naming(found.inputs, found.steps, given)
        if bands:
            _check_bands(bands, naming)
        self.warnings = warnings_about(found.steps, naming)

        reading = Reading(found, naming, self.warnings, bands)
        steps = shown_steps(reading)
        self._rows: list[Row] = []
        drawing = sheet(reading, steps) if len(found.inputs + steps) <= MOST_UNFOLDED else None
        if drawing is None or drawing.height > TALLEST_UNFOLDED:
            self._rows = rows_of(reading, steps)
            drawing = still_of(self._rows)
        super().__init__(title, drawing, " ".join(summary(reading)), found.result)
        self.error = found.error  # type: ignore[assignment]

    def name_axes(self, /, **names: str | int) -> "Flow":
        """The same steps, with the axes of inputs or of later tensors named as einops would.

        A number is the length of a named axis. Any new axis of that length takes the name.

        >>> import numpy as np
        >>> flow = follow(lambda x: x.swapaxes(0, 1).reshape(3, 8), np.zeros((2, 3, 4)))
        >>> flow.name_axes(x="heads tokens dim").steps[0].pattern
        'heads tokens dim -> tokens (heads dim)'
        """
        return Flow(self.title, self._found, {**self._names, **names}, self._bands)

    def colour_by(self, axis: int | str, parts: int | None = None) -> "Flow":
        """The same steps, coloured by position on `axis`, in `parts` bands such as the heads."""
        return Flow(self.title, self._found, self._names, Bands(axis, parts))

    def markup(self, still: str = "") -> str:
        if self._rows:
            return markup_of(self.title, self.caption, self._rows, still)
        return super().markup(still)


def _check_bands(bands: Bands, naming: Naming) -> None:
    axis, parts = bands
    if isinstance(axis, str):
        names = {f.name: f for layout in naming.layouts.values() for f in factors_of(layout)}
        known_names("follow", "axis name", [axis], names)
    else:
        rank = max(map(len, naming.layouts.values()))
        if not -rank <= whole_number("follow", "colour_by", axis) < rank:
            raise refusal("follow", f"there is no axis {axis}.", f"Choose one below {rank}.")
    if parts is not None and whole_number("follow", "parts", parts, least=1) > MOST_BANDS:
        raise refusal("follow", f"there are {MOST_BANDS} colours.", "Ask for fewer parts.")
