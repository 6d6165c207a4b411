"""Loops for outputs too large for the cache.

An ordinary store first reads the line that it is about to replace. A streaming store does not,
which saves a third of a copy's traffic. Results are staged in a small tile and streamed from there.
"""

import numpy as np

from toolkit.kernels.copy_loops import TILE_BYTES, copy_bytes, copy_runs
from toolkit.kernels.machine import i64
from toolkit.kernels.routes import follow
from toolkit.kernels.rules import Codec

BYTES_WORTH_STREAMING = 24 << 20
LINE, STAGED_SOURCE_BYTES, PREFETCH_DISTANCE = 64, 1024, 4096


def stream_line(to: int, source: int) -> None:
    """Copy one aligned cache line. Compiled, the store goes around the cache."""
    copy_bytes(to, source, LINE)


def prefetch(address: int) -> None:
    """Compiled, a hint to start loading this line. Any address is safe."""


def finish_streaming() -> None:
    """Compiled, a fence: after it, other threads see what was streamed."""


def stream_bytes(to: int, source: int, count: int) -> None:
    head = min(-to % LINE, count)
    tail = count - (count - head) % LINE
    copy_bytes(to, source, head)
    for offset in range(head, tail, LINE):
        stream_line(to + offset, source + offset)
    copy_bytes(to + tail, source + tail, count - tail)


def cast_all(
    source: np.ndarray, target: np.ndarray, first: Codec, second: Codec, third: Codec
) -> None:
    tile = STAGED_SOURCE_BYTES // source.itemsize
    stage, address = np.empty(tile, target.dtype), i64(target.ctypes.data)
    start, count = 0, min(-address % LINE // target.itemsize, len(source))
    while start < len(source):
        values = source[start : start + count]
        ahead = i64(values.ctypes.data) + PREFETCH_DISTANCE  # so reads go on during the stores
        for offset in range(0, count * source.itemsize, LINE):
            prefetch(ahead + offset)
        for index in range(count):
            stage[index] = follow(values[index], first, second, third)
        stream_bytes(
            address + start * target.itemsize, i64(stage.ctypes.data), count * target.itemsize
        )
        start += count
        count = min(tile, len(source) - start)
    finish_streaming()


def copy_block(
    whole: int, row_bytes: int, table: np.ndarray, joining: int,
    first_row: int, stop_row: int, first_byte: int, stop_byte: int,
) -> None:  # fmt: skip
    """As `copy_loops.copy_block`. Rows that are shorter than a tile must be given whole."""
    memory, tile = np.empty(TILE_BYTES, np.uint8), max(1, TILE_BYTES // row_bytes)
    stage = i64(memory.ctypes.data)
    for row in range(first_row, stop_row, tile):
        rows, offset = min(tile, stop_row - row), 0
        for entry in range(0, len(table), 2):
            run = table[entry + 1]
            start, stop = max(offset, first_byte), min(offset + run, stop_byte)
            in_whole = whole + row * row_bytes + start
            in_piece = table[entry] + row * run + start - offset
            if tile == 1 and stop > start:
                to, source = (in_whole, in_piece) if joining else (in_piece, in_whole)
                stream_bytes(to, source, stop - start)
            elif tile > 1 and joining:
                copy_runs(stage + offset, row_bytes, in_piece, run, rows, run)
            elif tile > 1:
                copy_runs(stage, run, in_whole, row_bytes, rows, run)
                stream_bytes(in_piece, stage, rows * run)
            offset += run
        if tile > 1 and joining:
            stream_bytes(whole + row * row_bytes, stage, rows * row_bytes)
    finish_streaming()
    memory[0] = 0  # keeps the tile alive until here: the loop holds only its address
