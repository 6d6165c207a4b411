"""The CPU kernel of a cast."""

from collections.abc import Callable, Iterator
from functools import cache
from math import prod

import numpy as np
from numba import njit

from toolkit.formats import UNSIGNED
from toolkit.kernels.cache import cached
from toolkit.kernels.machine import fit, words
from toolkit.kernels.pool import spread
from toolkit.kernels.routes import Route, Rule
from toolkit.kernels.rules import as_codec
from toolkit.kernels.streaming import streamed, worth_streaming

BLOCK_BYTES = 256 << 10  # of a strided source at a time: it stays in the second-level cache


@cache
def cast_kernel(first: Rule, second: Rule, third: Rule) -> Callable[..., None]:
    @cached
    @njit(nogil=True, forceinline=True)
    def cast(source: np.ndarray, target: np.ndarray, codecs: np.ndarray) -> None:
        a, b, c = as_codec(codecs[0]), as_codec(codecs[1]), as_codec(codecs[2])
        for i in range(len(source)):
            bits = int(source[i])
            target[i] = fit(third(second(first(bits, a), b), c), target)

    return cast


def run_cast(source: np.ndarray, target: np.ndarray, route: Route) -> None:
    """Put every element through the route's rules. `target` is contiguous; `source` need not be."""
    kernel, table = cast_kernel(*route.rules), route.table
    after, traffic = words(target, writable=True), source.nbytes + target.nbytes
    if worth_streaming(target):
        kernel = streamed(kernel)

    if source.flags.c_contiguous and source.flags.aligned and source.dtype.isnative:
        before = words(source)
        spread(lambda a, b: kernel(before[a:b], after[a:b], table), len(after), traffic)
        return

    blocks = list(_blocks(source.view(f"{source.dtype.byteorder}u{source.itemsize}")))

    def some_blocks(first: int, stop: int) -> None:
        for start, block in blocks[first:stop]:
            gathered = block.astype(UNSIGNED[source.itemsize], order="C")
            kernel(words(gathered), after[start : start + block.size], table)

    spread(some_blocks, len(blocks), traffic)


def _blocks(x: np.ndarray, start: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Views that cover `x` in order, each with the flat index at which it starts."""
    if x.nbytes <= BLOCK_BYTES:
        yield start, x
        return
    inner = prod(x.shape[1:])
    rows = BLOCK_BYTES // (inner * x.itemsize)
    for row in range(0, len(x), rows or 1):
        yield from _blocks(x[row : row + rows] if rows else x[row], start + row * inner)
