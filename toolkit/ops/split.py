"""Split one tensor into pieces along an axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from toolkit.errors import brief, counted, flag, refusal
from toolkit.ops.axes import resolve_axis, slices
from toolkit.ops.devices import place
from toolkit.ops.sizes import piece_sizes


def split(
    x: Any,
    parts: int | None = None,
    *,
    sizes: Sequence[int] | None = None,
    at: Sequence[int] | int | None = None,
    every: int | None = None,
    axis: int | str = 0,
    rule: str = "onnx",
    layout: str | None = None,
    copy: bool = True,
    out: Sequence[Any] | None = None,
    device: str | None = None,
) -> tuple[Any, ...]:
    """Cut `x` along `axis`, and return a tuple of pieces.

    Say how with exactly one of `parts` (a count), `sizes` (each piece's length), `at` (cut
    positions) and `every` (one length; the last piece may be shorter). Where `parts` does not
    divide the axis, `rule` decides: "onnx", "balanced" (NumPy's `array_split`), "chunk" (torch)
    or "equal" (refuse).

    With `layout="NHWC"`, `axis` may be a letter. Pieces are fresh arrays, or views of `x` if
    `copy=False`, or the arrays in `out`, one for each piece.

    >>> [piece.tolist() for piece in split(range(7), 3)]
    [[0, 1, 2], [3, 4, 5], [6]]
    >>> [piece.tolist() for piece in split(range(7), 3, rule="balanced")]
    [[0, 1, 2], [3, 4], [5, 6]]
    """
    site, (whole,) = place("split", [x], device)
    shape = whole.shape
    axis = resolve_axis("split", axis, layout, shape)
    lengths = piece_sizes(shape[axis], axis, parts, sizes, at, every, rule)
    if not flag("split", "copy", copy):
        if out is not None:
            raise refusal("split", "copy=False gives views, and out= takes copies.", "Drop one.")
        return tuple(site.view(whole, index) for index in slices(axis, lengths))

    before, after = shape[:axis], shape[axis + 1 :]
    if out is not None and (not isinstance(out, list | tuple) or len(out) != len(lengths)):
        given = f"holds {len(out)}" if isinstance(out, list | tuple) else "is not a list"
        raise refusal(
            "split",
            f"there will be {counted(len(lengths), 'piece')}, of lengths {brief(lengths)}, but "
            f"out {given}.",
            "Pass a list with one array for each piece.",
        )
    shapes = [(*before, length, *after) for length in lengths]
    pieces = site.targets(shapes, whole.dtype, out, [whole])
    if out is not None:
        _refuse_shared_memory(site.footprints())
    site.copy(whole, pieces, axis, joining=False)
    return site.finish(pieces)


def _refuse_shared_memory(outs: Sequence[np.ndarray]) -> None:
    reaching: list[tuple[int, int]] = []
    for (start, stop), k in sorted((byte_bounds(out), k) for k, out in enumerate(outs) if out.size):
        reaching = [(end, other) for end, other in reaching if end > start]
        for _, other in reaching:
            if np.shares_memory(outs[other], outs[k]):
                raise refusal(
                    "split",
                    f"out[{min(k, other)}] and out[{max(k, other)}] share memory, so one piece "
                    "would overwrite the other.",
                    "Give each piece an array of its own.",
                )
        reaching.append((stop, k))
