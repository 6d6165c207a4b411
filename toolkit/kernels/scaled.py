"""The CPU kernels of quantize and dequantize.

A tensor is seen as (outer, length, inner). Each run of `block` along the middle axis has one scale
and one zero point. A few blocks are measured and then converted, while they are still in the cache.
"""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit

from toolkit.kernels.cache import cached
from toolkit.kernels.instructions import LINE, prefetch
from toolkit.kernels.machine import (
    f32,
    fit,
    i32,
    inlined,
    u32,
    u64,
    words,
)
from toolkit.kernels.pool import spread
from toolkit.kernels.rules import Codec, as_codec
from toolkit.kernels.scale_rules import Layout, Limits, Recipe, steps_of

LONGEST_BLOCK = 1 << 15  # elements that stay in the cache between the two looks
TILE = 2048  # elements of short blocks that are taken together
SHORT_BLOCK = 32  # the block formats' own, which get kernels for their length
ELEMENTS_WORTH_A_COMPILE = 1 << 18  # of such a kernel
STRIP = 256  # columns between one request for what lies ahead and the next


@inlined
def as_limits(numbers: np.ndarray | tuple[float, ...]) -> Limits:
    return Limits(f32(numbers[0]), f32(numbers[1]), f32(numbers[2]))


@inlined
def _look_ahead(source: np.ndarray, start: int) -> None:
    for offset in range(0, STRIP * source.itemsize, LINE):
        prefetch(source, (start + 4 * STRIP) * source.itemsize + offset)


@cache
def block_format_kernel(
    recipe: Recipe, codecs: tuple[Codec, ...], size: int
) -> Callable[..., None]:
    """For whole blocks of `size` that choose their own scales, as in MX and NVFP4.

    A block is so short that its bookkeeping would cost as much as its elements. So here the size
    and the formats are compiled in.
    """
    (measure, choose, convert), (a, b, c) = steps_of(recipe), codecs

    @cached
    @njit(nogil=True, error_model="numpy")
    def scale_blocks(
        source: np.ndarray, target: np.ndarray, scales: np.ndarray, _: np.ndarray,
        numbers: np.ndarray, __: np.ndarray, layout: Layout, first: int, stop: int,
    ) -> None:  # fmt: skip
        """A tile at a time, so that it is still in the cache: measure, choose, and convert."""
        limits, high = as_limits(numbers), np.empty(TILE // size, np.int32)
        for base in range(first, stop, len(high)):
            count = min(len(high), stop - base)
            for k in range(count):
                found = u32(0), i32(0)
                for i in range(min(layout[2], size)):  # not constant, so it is vectorised
                    found = measure(found[0], found[1], source[u64((base + k) * size + i)], a)
                high[k] = found[1]
            for k in range(count):
                scales[u64(base + k)] = choose(0, high[k], limits, c)[0]
            for k in range(base, base + count):
                for offset in range(0, size * source.itemsize, LINE):
                    prefetch(source, (k * size + TILE) * source.itemsize + offset)
                scale = scales[u64(k)]
                for i in range(size):
                    at = u64(k * size + i)
                    target[at] = fit(convert(source[at], scale, f32(0), limits, a, b), target)

    return scale_blocks


@cache
def runs_kernel(recipe: Recipe, longest: int) -> Callable[..., None]:
    """Told that blocks are at most `longest`, the compiler picks vectors to suit."""
    (measure, choose, convert), has_zeros = steps_of(recipe), recipe.has_zeros
    chooses, converts = recipe.choose is not None, recipe.apply is not None

    @cached
    @njit(nogil=True, error_model="numpy")
    def scale_runs(
        source: np.ndarray, target: np.ndarray, scales: np.ndarray, zeros: np.ndarray,
        numbers: np.ndarray, codecs: np.ndarray, layout: Layout, first: int, stop: int,
    ) -> None:  # fmt: skip
        """For blocks whose elements lie side by side."""
        a, b, c = as_codec(codecs[0]), as_codec(codecs[1]), as_codec(codecs[2])
        limits, (length, _, block) = as_limits(numbers), layout
        blocks, together = -(-length // block), max(1, TILE // block)
        low, high = np.empty(together, np.uint32), np.empty(together, np.int32)
        starts = np.empty(together + 1, np.int64)
        row, along = first // blocks * length, first % blocks * block
        for base in range(first, stop, together):
            count = min(together, stop - base)
            for k in range(count):
                starts[k], along = row + along, along + block
                row, along = (row + length, 0) if along >= length else (row, along)
            starts[count] = row + along
            if chooses:
                for k in range(count):
                    start, found = starts[k], (u32(0), i32(0))
                    for i in range(min(starts[k + 1] - start, longest)):
                        found = measure(found[0], found[1], source[u64(start + i)], a)
                    low[k], high[k] = found
                for k in range(count):
                    scales[u64(base + k)], zero = choose(low[k], high[k], limits, c)
                    if has_zeros:
                        zeros[u64(base + k)] = zero
            if converts:
                for k in range(count):
                    start, own = starts[k], u64(base + k)
                    scale, zero = scales[own], zeros[own] if has_zeros else f32(0)
                    for line in range(2):  # of the next tile, which arithmetic would leave waiting
                        prefetch(source, (start + TILE) * source.itemsize + line * LINE)
                    for i in range(min(starts[k + 1] - start, longest)):
                        at = u64(start + i)
                        target[at] = fit(convert(source[at], scale, zero, limits, a, b), target)

    return scale_runs


@cache
def columns_kernel(recipe: Recipe) -> Callable[..., None]:
    """The twin of `runs_kernel`, for scales along any axis but the last."""
    (measure, choose, convert), has_zeros = steps_of(recipe), recipe.has_zeros
    chooses, converts = recipe.choose is not None, recipe.apply is not None

    @cached
    @njit(nogil=True, error_model="numpy")
    def scale_columns(
        source: np.ndarray, target: np.ndarray, scales: np.ndarray, zeros: np.ndarray,
        numbers: np.ndarray, codecs: np.ndarray, layout: Layout, first: int, stop: int,
    ) -> None:  # fmt: skip
        """For blocks that run down the columns: `inner` of them at once, a row at a time."""
        a, b, c = as_codec(codecs[0]), as_codec(codecs[1]), as_codec(codecs[2])
        limits, (length, inner, block) = as_limits(numbers), layout
        blocks = -(-length // block)
        low, high = np.empty(inner, np.uint32), np.empty(inner, np.int32)
        for k in range(first, stop):
            top = k // blocks * length + k % blocks * block
            rows = range(top, min(top + block, (k // blocks + 1) * length))
            if chooses:
                low[:], high[:] = 0, 0
                for row in rows:
                    for left in range(0, inner, STRIP):
                        _look_ahead(source, row * inner + left)
                        for i in range(u64(left), u64(min(left + STRIP, inner))):
                            found = measure(low[i], high[i], source[u64(row * inner) + i], a)
                            high[i] = found[1]
                            if has_zeros:
                                low[i] = found[0]
                for i in range(inner):
                    scales[u64(k * inner + i)], zero = choose(low[i], high[i], limits, c)
                    if has_zeros:
                        zeros[u64(k * inner + i)] = zero
            if converts:
                for row in rows:
                    for left in range(0, inner, STRIP):
                        _look_ahead(source, row * inner + left)
                        for i in range(u64(left), u64(min(left + STRIP, inner))):
                            at, own = u64(row * inner) + i, u64(k * inner) + i
                            scale, zero = scales[own], zeros[own] if has_zeros else f32(0)
                            target[at] = fit(convert(source[at], scale, zero, limits, a, b), target)

    return scale_columns


def run_scaled(
    source: np.ndarray, target: np.ndarray, scales: np.ndarray, zeros: np.ndarray,
    recipe: Recipe, limits: Limits, codecs: tuple[Codec, ...], layout: Layout,
) -> None:  # fmt: skip
    """`scales` and `zeros` are flat float32, which the recipe reads or fills."""
    length, inner, block = layout
    is_short = block <= SHORT_BLOCK and source.size >= ELEMENTS_WORTH_A_COMPILE
    are_whole = block in (16, 32) and length % block == 0
    if inner > 1:
        kernel = columns_kernel(recipe)
    elif is_short and are_whole and recipe.choose and recipe.apply and not recipe.has_zeros:
        kernel = block_format_kernel(recipe, codecs, block)
    else:
        kernel = runs_kernel(recipe, SHORT_BLOCK if is_short else sys.maxsize)
    arrays = words(source), words(target, writable=True), scales, zeros
    numbers = np.array(limits, np.float32), np.array(codecs, np.int32), layout
    traffic = source.nbytes + target.nbytes
    spread(lambda a, b: kernel(*arrays, *numbers, a, b), len(scales) // inner, traffic)
