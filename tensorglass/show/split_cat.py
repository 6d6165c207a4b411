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
from tensorglass.scene.labels import names_of_axes, short_name, typed_shape
from tensorglass.scene.picture import Picture
from tensorglass.scene.window import MOST_AS_CELLS
from tensorglass.show.cut import Cut
from tensorglass.show.cut_blocks import CutBlocks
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
    names: Sequence[str] | None = None, axis_names: str | Sequence[str] | None = None,
    name: str = "x", copied: int | None = None, **how: Any,
) -> Picture:  # fmt: skip
    """Draw `tk.split` with these arguments.

    `names` labels the pieces, `name` the whole, and `axis_names` the axes, as in "tokens dim".
    `copied` stops the kernel after that many runs.
    """
    whole = _before_the_call(as_array("split", x), how)
    try:
        result = splitting.split(x, parts, axis=axis, layout=layout, **how)
    except ToolkitError as error:
        return refused("split", [whole], error, _axes_at_fault(whole, axis, layout, axis_names))
    pieces, views = [as_array("split", piece) for piece in result], not how.get("copy", True)
    place = _resolved("show.split", whole, axis, layout, axis_names)
    cut = Cut(whole, pieces, *place, names, short_name(name), joining=False, views=views)
    title = f"Split {typed_shape(whole)} on {cut.axis_name}"
    return Picture(title, _drawing(cut, layout, copied), cut.caption, result, is_drawing_first=True)


def cat(
    tensors: Sequence[ArrayLike], axis: int | str = 0, *, layout: str | None = None,
    names: Sequence[str] | None = None, axis_names: str | Sequence[str] | None = None,
    name: str = "result", copied: int | None = None, **how: Any,
) -> Picture:  # fmt: skip
    """Draw `tk.cat` with these arguments.

    `names` labels the inputs, `name` the whole, and `axis_names` the axes, as in "tokens dim".
    `copied` stops the kernel after that many runs.
    """
    given = joining.listed(tensors)
    pieces = [_before_the_call(as_array("cat", x, f"input {k}"), how) for k, x in enumerate(given)]
    try:
        result = joining.cat(given, axis, layout=layout, **how)
    except ToolkitError as error:
        axes = _axes_at_fault(pieces[0], error.axis, layout, axis_names)
        return refused("cat", pieces, error, axes, names)
    whole = as_array("cat", result)
    place = _resolved("show.cat", whole, axis, layout, axis_names)
    cut = Cut(whole, pieces, *place, names, short_name(name), joining=True)
    title = f"Concatenate {counted(len(pieces), 'tensor')} on {cut.axis_name}"
    return Picture(title, _drawing(cut, layout, copied), cut.caption, result, is_drawing_first=True)


def _drawing(cut: Cut, layout: str | None, copied: int | None) -> Canvas:
    """Images or cells where they fit one screen, and otherwise blocks, which always do."""
    copied = None if copied is None else whole_number("show", "copied", copied, 0)
    if style := ImageStyle.of(cut.whole, layout_letters("show", layout, cut.whole.shape)):
        images = CutImages(cut, style)
        return images.draw() or CutBlocks(cut, copied).draw(images.planes())
    cells = CutCells(cut, copied).draw() if cut.whole.size <= MOST_AS_CELLS else None
    return cells or CutBlocks(cut, copied).draw()


def _before_the_call(x: np.ndarray, how: dict[str, Any]) -> np.ndarray:
    return x if how.get("out") is None else x.copy("K")  # `out` may overlap it


def _resolved(
    call: str, x: np.ndarray, axis: Any, layout: str | None, axis_names: object
) -> tuple[int, Sequence[str]]:
    """The axis's number, and the name of each axis."""
    letters = layout_letters(call, layout, x.shape)
    return resolve_axis(call, axis, layout, x.shape), names_of_axes(
        call, axis_names, letters, x.ndim
    )


def _axes_at_fault(x: np.ndarray, axis: object, layout: str | None, axis_names: object) -> Axes:
    with suppress(ToolkitError):
        number, names = _resolved("show", x, axis, layout, axis_names)
        return Axes(names, number, theme.ALARM)
    return Axes()
