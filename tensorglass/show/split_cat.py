"""Pictures of split and cat."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas
from tensorglass.scene.grid import Axes
from tensorglass.scene.images import ImageStyle
from tensorglass.scene.labels import typed_shape
from tensorglass.scene.picture import Picture
from tensorglass.show.cut import Cut
from tensorglass.show.cut_cells import CutCells
from tensorglass.show.cut_images import CutImages
from tensorglass.show.tensors import refused
from toolkit.errors import ToolkitError, counted, whole_number
from toolkit.ops import cat as joining
from toolkit.ops import split as splitting
from toolkit.ops.arrays import as_array
from toolkit.ops.axes import layout_letters, resolve_axis


def split(
    x: ArrayLike, parts: int | None = None, *, axis: int | str = 0, layout: str | None = None,
    names: Sequence[str] | None = None, copied: int | None = None, **how: Any,
) -> Picture:  # fmt: skip
    """Draw `tk.split` with these arguments.

    `names` labels the pieces. `copied` stops the kernel after that many runs.
    """
    whole = _before_the_call(as_array("split", x), how)
    try:
        result = splitting.split(x, parts, axis=axis, layout=layout, **how)
    except ToolkitError as error:
        return refused("split", [whole], error, _axes_at_fault(whole, axis, layout))
    pieces, views = [as_array("split", piece) for piece in result], not how.get("copy", True)
    cut = Cut(whole, pieces, *_resolved(whole, axis, layout), names, joining=False, views=views)
    title = f"Split {typed_shape(whole)} on {cut.axis_name}"
    return Picture(title, _drawing(cut, copied), cut.caption, result)


def cat(
    tensors: Sequence[ArrayLike], axis: int | str = 0, *, layout: str | None = None,
    names: Sequence[str] | None = None, copied: int | None = None, **how: Any,
) -> Picture:  # fmt: skip
    """Draw `tk.cat` with these arguments.

    `names` labels the inputs. `copied` stops the kernel after that many runs.
    """
    given = joining.listed(tensors)
    pieces = [_before_the_call(as_array("cat", x, f"input {k}"), how) for k, x in enumerate(given)]
    try:
        result = joining.cat(given, axis, layout=layout, **how)
    except ToolkitError as error:
        return refused("cat", pieces, error, _axes_at_fault(pieces[0], error.axis, layout), names)
    whole = as_array("cat", result)
    cut = Cut(whole, pieces, *_resolved(whole, axis, layout), names, joining=True)
    title = f"Concatenate {counted(len(pieces), 'tensor')} on {cut.axis_name}"
    return Picture(title, _drawing(cut, copied), cut.caption, result)


def _drawing(cut: Cut, copied: int | None) -> Canvas:
    copied = None if copied is None else whole_number("show", "copied", copied, 0)
    style = ImageStyle.of(cut.whole, cut.letters)
    return CutImages(cut, style).draw() if style else CutCells(cut, copied).draw()


def _before_the_call(x: np.ndarray, how: dict[str, Any]) -> np.ndarray:
    return x if how.get("out") is None else x.copy("K")  # `out` may overlap it


def _resolved(x: np.ndarray, axis: Any, layout: str | None) -> tuple[int, str]:
    return resolve_axis("show", axis, layout, x.shape), layout_letters("show", layout, x.shape)


def _axes_at_fault(x: np.ndarray, axis: object, layout: str | None) -> Axes:
    with suppress(ToolkitError):
        number, letters = _resolved(x, axis, layout)
        return Axes(letters, number, theme.ALARM)
    return Axes()
