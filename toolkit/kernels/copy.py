"""The CPU kernels of split and cat.

Seen from one axis, a tensor is rows of bytes. Each piece owns one run in every row:

    whole    a a a b b | a a a b b | a a a b b
    piece a  a a a | a a a | a a a
    piece b  b b | b b | b b

Split and cat are the same copy, in opposite directions.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numba import njit

from toolkit.formats import UNSIGNED
from toolkit.kernels.cache import cached
from toolkit.kernels.instructions import bytes_at, copy_bytes, finish_streaming
from toolkit.kernels.machine import inlined
from toolkit.kernels.pool import spread
from toolkit.kernels.streaming import stream_bytes, worth_streaming

TILE_BYTES = 16 * 1024  # rows taken at once: few enough to stay in the first-level cache
BYTES_WORTH_A_SHUFFLE = 1 << 21  # below this, compiling one would never pay
RUN_WORTH_STREAMING = 1024  # bytes: a shorter run is mostly parts of lines, which cannot stream
ROWS_WORTH_SHARING = 64  # with fewer, threads would get unequal shares, so they take columns

Runs = tuple[np.ndarray, int, int]  # flat bytes, where the first run starts, the step to the next


@cache
def copy_kernel(move: Callable[[Runs, Runs, int, int], None]) -> Callable[..., None]:
    """The loop over rows and pieces, compiled around one way to `move` a piece's runs."""

    @cached
    @njit(nogil=True, error_model="numpy")
    def copy(
        whole: np.ndarray, pieces: np.ndarray, width: int, joining: bool,
        top: int, bottom: int, left: int, right: int,
    ) -> None:  # fmt: skip
        """Copy one rectangle of the whole. `pieces` has each one's address and run, in turn."""
        tile = max(1, TILE_BYTES // width)
        for row in range(top, bottom, tile):
            rows, offset = min(tile, bottom - row), 0
            for k in range(0, len(pieces), 2):
                run = int(pieces[k + 1])
                start, stop = max(offset, left), min(offset + run, right)
                in_whole = whole, row * width + start, width
                in_piece = bytes_at(pieces[k], bottom * run), row * run + start - offset, run
                target, source = (in_whole, in_piece) if joining else (in_piece, in_whole)
                move(target, source, rows, stop - start)
                offset += run

    return copy


@inlined
def copy_runs(target: Runs, source: Runs, rows: int, run: int) -> None:
    """Short runs go by moves of a fixed size, each of which is one load and one store."""
    if run > 128:
        _copy_each(target, source, rows, run, run)
    elif run >= 64:
        _copy_each(target, source, rows, run, 64)
    elif run >= 32:
        _copy_each(target, source, rows, run, 32)
    elif run >= 16:
        _copy_each(target, source, rows, run, 16)
    elif run >= 8:
        _copy_each(target, source, rows, run, 8)
    elif run >= 4:
        _copy_each(target, source, rows, run, 4)
    elif run >= 2:
        _copy_each(target, source, rows, run, 2)
    elif run == 1:
        _copy_each(target, source, rows, 1, 1)


@inlined
def _copy_each(target: Runs, source: Runs, rows: int, run: int, size: int) -> None:
    """A run of up to twice `size` is its first `size` bytes and its last, which may overlap."""
    (into, to, to_step), (out_of, start, step), tail = target, source, run - size
    for _ in range(rows):
        copy_bytes(into, to, out_of, start, size)
        if tail:
            copy_bytes(into, to + tail, out_of, start + tail, size)
        to, start = to + to_step, start + step


@inlined
def stream_runs(target: Runs, source: Runs, rows: int, run: int) -> None:
    (into, to, to_step), (out_of, start, step) = target, source
    for row in range(rows if run > 0 else 0):
        stream_bytes(into, to + row * to_step, out_of, start + row * step, run)
    finish_streaming()


@cache
def shuffle_kernel(lanes: int, joining: bool) -> Callable[..., None]:
    @cached
    @njit(nogil=True)
    def shuffle(
        whole: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray
    ) -> None:
        """2 to 4 pieces whose runs are one word each. A constant stride compiles to shuffles."""
        for row in range(len(a)):
            _exchange(whole, lanes * row, a, row, joining)
            _exchange(whole, lanes * row + 1, b, row, joining)
            if lanes > 2:
                _exchange(whole, lanes * row + 2, c, row, joining)
            if lanes > 3:
                _exchange(whole, lanes * row + 3, d, row, joining)

    return shuffle


@inlined
def _exchange(whole: np.ndarray, at: int, piece: np.ndarray, row: int, joining: bool) -> None:
    if joining:
        whole[at] = piece[row]
    else:
        piece[row] = whole[at]


def run_copy(whole: np.ndarray, pieces: Sequence[np.ndarray], rows: int, joining: bool) -> None:
    """Copy `pieces` into `whole` if `joining`, else out of it. All are contiguous."""
    if (total := whole.nbytes) == 0:
        return
    table: list[int] = []
    for piece in pieces:
        table += piece.ctypes.data, piece.nbytes // rows
    flat, width = bytes_at(whole.ctypes.data, total), total // rows
    if total >= BYTES_WORTH_A_SHUFFLE and _shuffled(flat, table, rows, joining):
        return
    streams = worth_streaming(whole) and width >= RUN_WORTH_STREAMING * len(pieces)
    copy, given = copy_kernel(stream_runs if streams else copy_runs), np.array(table, np.int64)
    if rows >= ROWS_WORTH_SHARING or width <= TILE_BYTES:
        spread(lambda a, b: copy(flat, given, width, joining, a, b, 0, width), rows, 2 * total)
    else:
        spread(lambda a, b: copy(flat, given, width, joining, 0, rows, a, b), width, 2 * total)


def _shuffled(whole: np.ndarray, table: list[int], rows: int, joining: bool) -> bool:
    """Take the vector path, if each row is one aligned word from each of 2 to 4 pieces."""
    addresses, run, lanes = table[::2], table[1], len(table) // 2
    if not 2 <= lanes <= 4 or run not in UNSIGNED or set(table[1::2]) != {run}:
        return False
    if any(address % run for address in (whole.ctypes.data, *addresses)):
        return False
    # The kernel always takes four pieces, and ignores the spare ones.
    planes = [bytes_at(address, rows * run).view(UNSIGNED[run]) for address in (addresses * 2)[:4]]
    shuffle, flat = shuffle_kernel(lanes, joining), whole.view(UNSIGNED[run])

    def some_rows(start: int, stop: int) -> None:
        shuffle(flat[start * lanes : stop * lanes], *[plane[start:stop] for plane in planes])

    spread(some_rows, rows, 2 * whole.nbytes)
    return True


def copy_order(runs: Sequence[int], rows: int) -> list[range]:
    """The stretches of the whole in the order they are copied, found by watching the real loop.

    >>> copy_order([2, 1], rows=2)
    [range(0, 2), range(3, 5), range(2, 3), range(5, 6)]
    """
    seen: list[range] = []

    def watch(target: Runs, source: Runs, rows: int, run: int) -> None:
        _, to, step = target
        seen.extend(range(to + row * step, to + row * step + run) for row in range(rows) if run)

    if width := sum(runs):
        kernel, unused = copy_kernel.__wrapped__(watch), np.empty(rows * max(runs), np.uint8)
        table = [entry for run in runs for entry in (unused.ctypes.data, run)]
        getattr(kernel, "py_func", kernel)(unused, table, width, True, 0, rows, 0, width)
    return seen
