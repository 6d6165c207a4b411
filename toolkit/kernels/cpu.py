"""Runs the kernels on the CPU. Every array given here is contiguous, aligned and native."""

from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from toolkit.formats import UNSIGNED
from toolkit.kernels import copy_loops, packing, streaming
from toolkit.kernels.lazy import compiled
from toolkit.kernels.pool import spread
from toolkit.kernels.routes import Step, follow, linked
from toolkit.kernels.rules import Codec

BYTES_WORTH_A_SHUFFLE_KERNEL = 1 << 21  # below this, compiling one would never pay


def cast_all(
    source: np.ndarray, target: np.ndarray, first: Codec, second: Codec, third: Codec
) -> None:
    for index in range(len(source)):
        target[index] = follow(source[index], first, second, third)


@cache
def _cast_loop(
    steps: tuple[Step, ...], size: int, target_size: int, streams: bool
) -> tuple[Callable[..., Any], list[Codec]]:
    names, codecs = linked(steps)
    loop = streaming.cast_all if streams else cast_all
    return compiled(loop, f"u{size} u{target_size}:out codec codec codec", **names), codecs


def _words(array: np.ndarray, size: int) -> np.ndarray:
    return array.ravel().view(UNSIGNED[size])


def convert(source: np.ndarray, target: np.ndarray, steps: tuple[Step, ...]) -> None:
    """Put every element through the steps of a route."""
    streams = target.nbytes >= streaming.BYTES_WORTH_STREAMING
    loop, codecs = _cast_loop(steps, source.itemsize, target.itemsize, streams)
    before, after = _words(source, source.itemsize), _words(target, target.itemsize)

    def some_elements(start: int, stop: int) -> None:
        loop(before[start:stop], after[start:stop], *codecs)

    spread(some_elements, len(before), source.nbytes + target.nbytes)


def copy_pieces(whole: np.ndarray, pieces: Sequence[np.ndarray], rows: int, joining: bool) -> None:
    """Copy `pieces` into `whole` if `joining`, else out of it. Each is `rows` equal runs."""
    total = whole.nbytes
    if total == 0:
        return
    row_bytes = total // rows
    if total >= BYTES_WORTH_A_SHUFFLE_KERNEL and _shuffle(whole, pieces, rows, joining):
        return
    entries: list[int] = []
    for piece in pieces:
        entries += (piece.ctypes.data, piece.nbytes // rows)
    table = np.array(entries, np.int64)
    address = whole.ctypes.data
    loops = streaming if total >= streaming.BYTES_WORTH_STREAMING else copy_loops
    loop = compiled(loops.copy_block, "int int i8 int int int int int")

    def some_rows(start: int, stop: int) -> None:
        loop(address, row_bytes, table, int(joining), start, stop, 0, row_bytes)

    def part_of_each_row(start: int, stop: int) -> None:
        loop(address, row_bytes, table, int(joining), 0, rows, start, stop)

    if rows >= 64 or row_bytes <= copy_loops.TILE_BYTES:
        spread(some_rows, rows, 2 * total)
    else:
        spread(part_of_each_row, row_bytes, 2 * total)


def copy_order(runs: Sequence[int], rows: int) -> list[range]:
    """The stretches of the whole in the order they are copied, found by watching the real loop.

    >>> copy_order([2, 1], rows=2)
    [range(0, 2), range(3, 5), range(2, 3), range(5, 6)]
    """
    seen: list[range] = []

    def watch(to: int, step: int, _source: int, _step: int, rows: int, run: int) -> None:
        seen.extend(range(to + row * step, to + row * step + run) for row in range(rows) if run)

    loop = FunctionType(copy_loops.copy_block.__code__, vars(copy_loops) | {"copy_runs": watch})
    if width := sum(runs):
        loop(0, width, [entry for run in runs for entry in (0, run)], 1, 0, rows, 0, width)
    return seen


def _shuffle(whole: np.ndarray, pieces: Sequence[np.ndarray], rows: int, joining: bool) -> bool:
    """Take the vector path, if each row is one word from each of 2 to 4 pieces."""
    lanes, run = len(pieces), pieces[0].nbytes // rows
    if not 2 <= lanes <= 4 or run not in UNSIGNED or any(p.nbytes != rows * run for p in pieces):
        return False
    words, *planes = arrays = [_words(array, run) for array in (whole, *pieces)]
    if not all(array.flags.aligned for array in arrays):
        return False
    planes += planes[: 4 - lanes]  # the loop always takes four, and ignores the spare ones
    if joining:
        loop = compiled(copy_loops.interleave, f"u{run}:out" + f" u{run}" * 4, LANES=lanes)
    else:
        loop = compiled(copy_loops.deinterleave, f"u{run}" + f" u{run}:out" * 4, LANES=lanes)

    def some_rows(start: int, stop: int) -> None:
        loop(words[start * lanes : stop * lanes], *[plane[start:stop] for plane in planes])

    spread(some_rows, rows, 2 * whole.nbytes)
    return True


def regroup(source: np.ndarray, source_bits: int, target: np.ndarray, target_bits: int) -> None:
    """Pack or unpack: the same values, another number of bits apart."""
    shape = packing.group_shape(
        source_bits, target_bits, 2 if 4 in (source_bits, target_bits) else 4
    )
    loop = compiled(packing.regroup_all, "u1 u1:out", **shape)
    before, after = _words(source, 1), _words(target, 1)
    take, give = shape["SOURCE_BYTES"], shape["TARGET_BYTES"]

    def some_groups(start: int, stop: int) -> None:
        loop(before[start * take : stop * take], after[start * give : stop * give])

    spread(some_groups, -(-len(before) // take), source.nbytes + target.nbytes)
