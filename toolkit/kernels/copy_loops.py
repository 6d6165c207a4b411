"""The CPU loops of split and cat.

Seen from one axis, a tensor is rows of bytes. Each piece owns one run in every row:

    whole    a a a b b | a a a b b | a a a b b
    piece a  a a a | a a a | a a a
    piece b  b b | b b | b b

Split and cat are the same copy, in opposite directions.
"""

import ctypes

import numpy as np

TILE_BYTES = 16 * 1024  # rows taken at once: few enough to stay in the first-level cache


LANES = 2  # replaced when a loop is compiled


def copy_bytes(to: int, source: int, count: int) -> None:
    """memcpy. Compiled with a constant count, it is one load and one store."""
    ctypes.memmove(int(to), int(source), int(count))


def copy_short_runs(
    to: int, to_step: int, source: int, source_step: int, rows: int, run: int, width: int
) -> None:
    """Copy runs of `width` to `2 * width` bytes with fixed-size moves, which may overlap."""
    tail = run - width
    if tail == 0:
        for row in range(rows):
            copy_bytes(to + row * to_step, source + row * source_step, width)
    else:
        for row in range(rows):
            copy_bytes(to + row * to_step, source + row * source_step, width)
            copy_bytes(to + row * to_step + tail, source + row * source_step + tail, width)


def copy_runs(to: int, to_step: int, source: int, source_step: int, rows: int, run: int) -> None:
    if run > 128:
        for row in range(rows):
            copy_bytes(to + row * to_step, source + row * source_step, run)
    elif run >= 64:
        copy_short_runs(to, to_step, source, source_step, rows, run, 64)
    elif run >= 32:
        copy_short_runs(to, to_step, source, source_step, rows, run, 32)
    elif run >= 16:
        copy_short_runs(to, to_step, source, source_step, rows, run, 16)
    elif run >= 8:
        copy_short_runs(to, to_step, source, source_step, rows, run, 8)
    elif run >= 4:
        copy_short_runs(to, to_step, source, source_step, rows, run, 4)
    elif run >= 2:
        copy_short_runs(to, to_step, source, source_step, rows, run, 2)
    elif run == 1:
        copy_short_runs(to, to_step, source, source_step, rows, 1, 1)


def copy_block(
    whole: int,
    row_bytes: int,
    table: np.ndarray,
    joining: int,
    first_row: int,
    stop_row: int,
    first_byte: int,
    stop_byte: int,
) -> None:
    """Copy one rectangle of the whole. `table` holds each piece's address and run, in turn."""
    tile = max(1, TILE_BYTES // row_bytes)
    for row in range(first_row, stop_row, tile):
        rows = min(tile, stop_row - row)
        offset = 0
        for entry in range(0, len(table), 2):
            run = table[entry + 1]
            start, stop = max(offset, first_byte), min(offset + run, stop_byte)
            in_whole = whole + row * row_bytes + start
            in_piece = table[entry] + row * run + start - offset
            to, to_step = (in_whole, row_bytes) if joining else (in_piece, run)
            source, source_step = (in_piece, run) if joining else (in_whole, row_bytes)
            copy_runs(to, to_step, source, source_step, rows, stop - start)
            offset += run


def interleave(
    whole: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray
) -> None:
    """Join 2 to 4 pieces whose runs are one word each. A constant stride compiles to shuffles."""
    for row in range(len(a)):
        whole[LANES * row] = a[row]
        whole[LANES * row + 1] = b[row]
        if LANES > 2:
            whole[LANES * row + 2] = c[row]
        if LANES > 3:
            whole[LANES * row + 3] = d[row]


def deinterleave(
    whole: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray
) -> None:
    for row in range(len(a)):
        a[row] = whole[LANES * row]
        b[row] = whole[LANES * row + 1]
        if LANES > 2:
            c[row] = whole[LANES * row + 2]
        if LANES > 3:
            d[row] = whole[LANES * row + 3]
