"""Join tensors along an axis: the inverse of split."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import type_name
from toolkit.ops.arrays import native
from toolkit.ops.axes import resolve_axis
from toolkit.ops.devices import place


def cat(
    tensors: Iterable[ArrayLike],
    axis: int | str = 0,
    *,
    layout: str | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """Join `tensors` along `axis`. They must share one dtype, and every other extent.

    Nothing is promoted, because promotion can change values: cast first.

    >>> cat([[[1], [2]], [[3, 4], [5, 6]]], axis=1).tolist()
    [[1, 3, 4], [2, 5, 6]]
    """
    site, pieces = place("cat", listed(tensors), device)
    first = pieces[0].shape
    axis = resolve_axis("cat", axis, layout, first)
    before, after = first[:axis], first[axis + 1 :]
    lengths = []
    for number, piece in enumerate(pieces):
        shape = piece.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise _mismatch(number, shape, first, axis)
        lengths.append(shape[axis])
    dtype = _shared_dtype(pieces)

    (whole,) = site.targets(
        [(*before, sum(lengths), *after)], dtype, None if out is None else [out], pieces
    )
    site.copy(whole, pieces, axis, joining=True)
    return site.finish([whole])[0]


def listed(tensors: Any) -> Sequence[Any]:
    if not isinstance(tensors, list | tuple):
        is_tensor = hasattr(tensors, "shape")
        if (
            is_tensor
            or isinstance(tensors, str | bytes | Mapping | set)
            or not np.iterable(tensors)
        ):
            found = "one tensor" if is_tensor else brief(tensors)
            raise refusal(
                "cat", f"expected a list of tensors, but got {found}.", "Write cat([a, b])."
            )
        tensors = list(tensors)
    if not tensors:
        raise refusal("cat", "the list is empty.", "Pass one tensor or more.")
    return tensors


def _mismatch(
    number: int, shape: tuple[int, ...], first: tuple[int, ...], axis: int
) -> ToolkitError:
    facts = f"input {number} has shape {shape} but input 0 has {first}."
    if len(shape) != len(first):
        return refusal(
            "cat",
            f"{facts} Their ranks are {len(shape)} and {len(first)}.",
            "Reshape one to match.",
        )
    differing = [k for k in range(len(first)) if shape[k] != first[k]]
    culprit = next(k for k in differing if k != axis)
    other_way = f", or join on axis {culprit}" if len(differing) == 1 else ""
    return refusal(
        "cat",
        f"{facts} They differ on axis {culprit}, and only axis {axis} may differ.",
        f"Pad or crop one of them{other_way}.",
        axis=culprit,
    )


def _shared_dtype(pieces: Sequence[Any]) -> np.dtype:
    """The one type of all the pieces. Only text may differ, and only in its width."""
    dtype = native(pieces[0].dtype)
    for number, piece in enumerate(pieces):
        other = native(piece.dtype)
        if other == dtype:
            continue
        if other.kind == dtype.kind and dtype.kind in "US":  # a width is storage, not a type
            dtype = max(dtype, other, key=lambda text: text.itemsize)
            continue
        names = type_name(other), type_name(dtype)
        if other.kind in "USTO" and dtype.kind in "USTO":
            fix = "Store their text alike, with tk.cast(x, 'string') on each."
        else:
            fix = f"Cast one first: tk.cast(x, '{names[1]}') or tk.cast(x, '{names[0]}')."
        raise refusal(
            "cat",
            f"input {number} is {other} but input 0 is {pieces[0].dtype}, and cat never promotes, "
            "because that can change values.",
            fix,
        )
    return dtype
