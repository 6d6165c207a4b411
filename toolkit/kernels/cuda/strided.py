"""The CUDA kernels that copy, or cast, between tensors with any strides, in one pass."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod

import numpy as np
from numba import cuda, from_dtype

from toolkit.formats import UNSIGNED
from toolkit.kernels.cuda.cast import word_cast
from toolkit.kernels.cuda.driver import (
    BLOCK,
    IS_SIMULATED,
    JIT_OPTIONS,
    Kernel,
    Tensor,
    compute_capability,
    elements,
    launch,
)
from toolkit.kernels.cuda.instructions import Word, load, natural, store
from toolkit.kernels.cuda.strides import (
    Walk,
    axes_of,
    divided,
    divisor,
    in_words,
    merged,
    places,
    walk_of,
    widest_group,
)
from toolkit.kernels.machine import fit, i64, inlined
from toolkit.kernels.routes import Route

# A square tile's side, and a narrow tile's. With its padding, each fits 48 KB of shared memory.
SIDE, SHORTEST_SIDE = (16, 4) if IS_SIMULATED else (64, 4)
SECTOR = 32  # bytes that memory gives at a time


@inlined
def _as_it_is(word: Word) -> Word:
    return word


@cache
def strided_kernel(convert: Callable[[Word], Word]) -> Kernel:
    @cuda.jit(**JIT_OPTIONS)
    def strided(source: np.ndarray, target: np.ndarray, walk: Walk, count: int) -> None:
        i = i64(cuda.grid(1))
        while i < count:
            at, to = places(i, walk)
            store(target, to, convert(load(source, at)))
            i += cuda.gridsize(1)

    return strided


@cache
def tile_kernel(convert: Callable[[Word], Word], size: int, height: int) -> Kernel:
    """For a source that is contiguous down its columns, and a target that is along its rows."""
    width, word_type = SIDE * SIDE // height, from_dtype(np.dtype(UNSIGNED[size]))
    padded = width, height + 1  # so that a row of the target lies in different banks

    @cuda.jit(**JIT_OPTIONS)
    def transpose(
        source: np.ndarray, target: np.ndarray, walk: Walk, count: int,
        down: Sequence[int], across: Sequence[int],
    ) -> None:  # fmt: skip
        """`down` and `across` each hold a Divisor of their tiles, and then an Axis."""
        tile = cuda.shared.array(padded, word_type)
        number = i64(cuda.blockIdx.x)
        while number < count:
            rest, left = divided(number, across)
            rest, top = divided(rest, down)
            left, top = left * width, top * height
            at, to = places(rest, walk)
            at, to = at + top * down[4] + left * across[4], to + top * down[5] + left * across[5]
            rows, columns = down[3] - top, across[3] - left
            for turn in range(width * height // BLOCK):
                column, row = divmod(natural(turn * BLOCK + cuda.threadIdx.x), height)
                if row < rows and column < columns:
                    word = load(source, at + row * down[4] + column * across[4])
                    tile[column, row] = fit(convert(word)[0], tile)
            cuda.syncthreads()
            for turn in range(width * height // BLOCK):
                row, column = divmod(natural(turn * BLOCK + cuda.threadIdx.x), width)
                if row < rows and column < columns:
                    word = i64(tile[column, row]), i64(0)
                    store(target, to + row * down[5] + column * across[5], word)
            cuda.syncthreads()
            number += cuda.gridDim.x

    return transpose


def run_strided(source: Tensor, target: Tensor, route: Route | None = None) -> None:
    """Between aligned tensors of one shape, whose elements are 1, 2, 4 or 8 bytes."""
    if not source.size:
        return
    axes = merged(sorted(axes_of(source, target), key=lambda axis: abs(axis.target)))
    group = widest_group(source, target, axes)
    size, target_size = source.dtype.itemsize, target.dtype.itemsize
    convert: Callable[[Word], Word] = _as_it_is
    if route is not None:
        convert = word_cast(route, size, target_size, group, compute_capability(target.gpu))
    arrays, axes = (elements(source, group), elements(target, group)), in_words(axes, group)

    across, *others = axes
    down = min((axis for axis in axes if axis.source), key=lambda a: abs(a.source), default=across)
    is_transposed = down is not across and across.source != 0
    is_narrow = group * target_size <= 8 and abs(down.source) * group * size < SECTOR
    if is_transposed and is_narrow:
        height = _tile_height(down.extent, across.extent)
        tiles_down, tiles_across = -(-down.extent // height), -(-across.extent * height // SIDE**2)
        others = merged([axis for axis in others if axis is not down])
        count = tiles_down * tiles_across * prod(axis.extent for axis in others)
        sides = (*divisor(tiles_down), *down), (*divisor(tiles_across), *across)
        kernel = tile_kernel(convert, group * target_size, height)
        walk = walk_of(source, target, others, group)
        launch(kernel, count * BLOCK, target.stream, *arrays, walk, count, *sides)
    else:
        count, walk = source.size // group, walk_of(source, target, axes, group)
        launch(strided_kernel(convert), count, target.stream, *arrays, walk, count)


def _tile_height(rows: int, columns: int) -> int:
    """A tile is square, unless the tensor is thin one way, as an image is in its three channels."""
    side = 1 << (min(rows, columns) - 1).bit_length()
    side = max(SHORTEST_SIDE, min(side, SIDE))
    return side if rows <= columns else SIDE * SIDE // side
