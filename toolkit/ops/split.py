"""Split one tensor into pieces along an axis."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import gcd
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import ArrayLike

from toolkit.errors import brief, counted, flag, refusal
from toolkit.ops.axes import resolve_axis, slices
from toolkit.ops.devices import place
from toolkit.ops.sizes import piece_sizes

MOST_TRIED_IN_PAIRS = 32  # past this, a map of the memory is quicker than trying every pair


def split(
    x: ArrayLike,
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
    if pair := _sharing(outs):
        raise refusal(
            "split",
            f"out[{min(pair)}] and out[{max(pair)}] share memory, so one piece would overwrite "
            "the other.",
            "Give each piece an array of its own.",
        )


def _sharing(outs: Sequence[np.ndarray]) -> tuple[int, int] | None:
    """Two that overlap. Only those whose spans of memory interleave need a closer look."""
    clusters: list[list[int]] = []
    reach = 0
    for (start, stop), k in sorted((byte_bounds(out), k) for k, out in enumerate(outs) if out.size):
        if start >= reach:
            clusters.append([])
        clusters[-1].append(k)
        reach = max(reach, stop)
    for cluster in clusters:
        is_small = len(cluster) <= MOST_TRIED_IN_PAIRS
        pairs = combinations(cluster, 2) if is_small else _suspects(outs, cluster)
        for j, k in pairs:
            if np.shares_memory(outs[j], outs[k]):
                return j, k
    return None


def _suspects(outs: Sequence[np.ndarray], cluster: list[int]) -> Iterator[tuple[int, int]]:
    """Each claims its places on a map of the memory: one pass, and not one for each pair."""
    low, size = byte_bounds(outs[cluster[0]])[0], outs[cluster[0]].itemsize
    unit = gcd(size, *(n for k in cluster for n in (outs[k].ctypes.data - low, *outs[k].strides)))
    taken = np.zeros((max(byte_bounds(outs[k])[1] for k in cluster) - low) // unit, bool)
    for done, k in enumerate(cluster):
        offset, steps = (outs[k].ctypes.data - low) // unit, [n // unit for n in outs[k].strides]
        own = np.ndarray((*outs[k].shape, size // unit), bool, taken, offset, (*steps, 1))
        if own.any():
            yield from ((j, k) for j in cluster[:done])
        own[...] = True
