"""Stores for outputs too large for the cache.

An ordinary store first reads the line that it is about to replace. A streaming store does not,
which saves a third of a copy's traffic. Results are staged in a small tile and streamed from there.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit

from toolkit.kernels.cache import cached
from toolkit.kernels.instructions import (
    LINE,
    address_of,
    copy_bytes,
    finish_streaming,
    prefetch,
    stream_line,
)
from toolkit.kernels.machine import inlined
from toolkit.kernels.processor import STREAMS

BYTES_WORTH_STREAMING = 24 << 20  # a smaller output could stay in the cache, for its next reader
STAGED_SOURCE_BYTES = 1024  # a tile: so small that loads and stores overlap
PREFETCH_DISTANCE = 4096  # bytes: a page ahead, where the hardware's own prefetching stops


def worth_streaming(target: np.ndarray) -> bool:
    return STREAMS and target.nbytes >= BYTES_WORTH_STREAMING


@inlined
def stream_bytes(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    """`copy_bytes`, with every whole line streamed."""
    head = min(-address_of(target, to) % LINE, count)
    tail = count - (count - head) % LINE
    copy_bytes(target, to, source, start, head)
    for offset in range(head, tail, LINE):
        stream_line(target, to + offset, source, start + offset)
    copy_bytes(target, to + tail, source, start + tail, count - tail)


@cache
def streamed(kernel: Callable[..., None]) -> Callable[..., None]:
    """A kernel that goes element by element, run a tile at a time with its results streamed."""

    @cached
    @njit(nogil=True, error_model="numpy")
    def stream(source: np.ndarray, target: np.ndarray, table: np.ndarray) -> None:
        stage = np.empty(STAGED_SOURCE_BYTES // source.itemsize, target.dtype)
        start, count = 0, min(-address_of(target, 0) % LINE // target.itemsize, len(source))
        while start < len(source):
            tile = source[start : start + count]
            for offset in range(0, tile.nbytes, LINE):  # so that reads go on during the stores
                prefetch(tile, PREFETCH_DISTANCE + offset)
            kernel(tile, stage, table)
            stream_bytes(target, start * target.itemsize, stage, 0, count * target.itemsize)
            start += count
            count = min(len(stage), len(source) - start)
        finish_streaming()

    return stream
