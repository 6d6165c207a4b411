"""Pictures of split and cat."""

from contextlib import suppress
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, counted
from toolkit.ops import cat as joining
from toolkit.ops import split as splitting
from toolkit.ops.arrays import as_array
from toolkit.ops.axes import layout_letters, resolve_axis
from toolkit.scene import theme
from toolkit.scene.grid import Axes
from toolkit.scene.labels import typed_shape
from toolkit.scene.picture import Picture
from toolkit.show.cut import Cut
from toolkit.show.cut_panels import draw_cut
from toolkit.show.tensors import refused


def split(
    x: Any, parts: int | None = None, *, axis: int | str = 0, layout: str | None = None,
    copied: int | None = None, **how: Any,
) -> Picture:  # fmt: skip
    """Draw `tk.split` with these arguments. `copied` stops the kernel after that many runs."""
    whole = _unspoiled(as_array("split", x), how)
    try:
        result = splitting.split(x, parts, axis=axis, layout=layout, **how)
    except ToolkitError as error:
        return refused("split", [whole], error, _at_fault(whole, axis, layout))
    pieces = [as_array("split", piece) for piece in result]
    cut = Cut.of(whole, pieces, axis, layout, joining=False, views=not how.get("copy", True))
    title = f"Split {typed_shape(whole)} on {cut.axis_name}"
    return Picture(title, draw_cut(cut, copied), cut.caption, result)


def cat(
    tensors: Any, axis: int | str = 0, *, layout: str | None = None, copied: int | None = None,
    **how: Any,
) -> Picture:  # fmt: skip
    """Draw `tk.cat` with these arguments. `copied` stops the kernel after that many runs."""
    given = joining.listed(tensors)
    pieces = [_unspoiled(as_array("cat", x, f"input {k}"), how) for k, x in enumerate(given)]
    try:
        result = joining.cat(given, axis, layout=layout, **how)
    except ToolkitError as error:
        return refused("cat", pieces, error, _at_fault(pieces[0], error.axis, layout))
    cut = Cut.of(as_array("cat", result), pieces, axis, layout, joining=True, views=False)
    title = f"Concatenate {counted(len(pieces), 'tensor')} on {cut.axis_name}"
    return Picture(title, draw_cut(cut, copied), cut.caption, result)


def _unspoiled(x: np.ndarray, how: dict[str, Any]) -> np.ndarray:
    return x if how.get("out") is None else x.copy()  # `out` may overlap it


def _at_fault(x: np.ndarray, axis: Any, layout: Any) -> Axes:
    with suppress(ToolkitError):
        letters = layout_letters("", layout, x.shape)
        return Axes(letters, resolve_axis("", axis, layout, x.shape), theme.ALARM)
    return Axes()
