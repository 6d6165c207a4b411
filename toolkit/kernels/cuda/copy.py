"""The CUDA kernels of split and cat: one launch, however many pieces there are."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain
from math import gcd
from typing import Any

import numpy as np
from numba import cuda

from toolkit.kernels.cuda import driver
from toolkit.kernels.cuda.driver import WIDEST, Kernel, Tensor, launch, words
from toolkit.kernels.cuda.instructions import Word, load, load_from, low_bytes, store, store_to
from toolkit.kernels.machine import i64, inlined

FEW = 4  # so many pieces are described in the launch itself, with no upload


@inlined
def _exchange(whole: np.ndarray, at: int, piece: int, place: int, joining: bool) -> None:
    if joining:
        store(whole, at, load_from(piece, whole, place))
    else:
        store_to(piece, whole, place, load(whole, at))


@cache
def copy_kernel(joining: bool) -> Kernel:
    @cuda.jit
    def copy(whole: np.ndarray, table: Sequence[int]) -> None:
        """`table` has each piece's start within a row and its address, and then the row's end."""
        width = table[-1]
        row, column = divmod(i64(cuda.grid(1)), width)
        more_rows, more_columns = divmod(i64(cuda.gridsize(1)), width)  # no division in the loop
        while row * width + column < len(whole):
            k, beyond = 0, len(table) // 2
            while beyond - k > 1:
                middle = (k + beyond) >> 1
                k, beyond = (middle, beyond) if table[2 * middle] <= column else (k, middle)
            start, piece = table[2 * k], table[2 * k + 1]
            place = row * (table[2 * beyond] - start) + column - start
            _exchange(whole, row * width + column, piece, place, joining)
            row, column = row + more_rows, column + more_columns
            if column >= width:
                row, column = row + 1, column - width

    return copy


@cache
def shuffle_kernel(lanes: int, size: int, joining: bool) -> Kernel:
    across = lanes if joining else WIDEST // size
    down = lanes * WIDEST // size // across

    @inlined
    def transposed(halves: tuple[int, ...], number: int) -> int:
        """Eight bytes of a small matrix of elements, after it is transposed."""
        result = i64(0)
        for k in range(8 // size):
            element = number * (8 // size) + k
            byte = (element % across * down + element // across) * size
            result |= low_bytes(halves[byte // 8] >> (8 * (byte % 8)), size) << (8 * size * k)
        return result

    @inlined
    def take(whole: np.ndarray, planes: tuple[int, ...], i: int, lane: int) -> Word:
        if lane >= lanes:
            return i64(0), i64(0)
        return load_from(planes[lane], whole, i) if joining else load(whole, i * lanes + lane)

    @inlined
    def give(
        whole: np.ndarray, planes: tuple[int, ...], i: int, lane: int, halves: tuple[int, ...]
    ) -> None:
        if lane < lanes:
            word = transposed(halves, 2 * lane), transposed(halves, 2 * lane + 1)
            if joining:
                store(whole, i * lanes + lane, word)
            else:
                store_to(planes[lane], whole, i, word)

    @cuda.jit
    def shuffle(whole: np.ndarray, planes: tuple[int, ...]) -> None:
        """2 to 4 pieces with one element in each row: wide accesses, transposed in registers."""
        i = i64(cuda.grid(1))
        while i * lanes < len(whole):
            # Written out, because as a loop this is not unrolled and the shifts stay variable.
            halves = take(whole, planes, i, 0) + take(whole, planes, i, 1)
            both = halves + take(whole, planes, i, 2) + take(whole, planes, i, 3)
            give(whole, planes, i, 0, both)
            give(whole, planes, i, 1, both)
            give(whole, planes, i, 2, both)
            give(whole, planes, i, 3, both)
            i += cuda.gridsize(1)

    return shuffle


@cache
def restride_kernel(packing: bool) -> Kernel:
    @cuda.jit
    def restride(packed: np.ndarray, address: int, axes: tuple[tuple[int, int], ...]) -> None:
        """To or from a strided tensor. `axes` has its extents and strides, the last first."""
        for i in range(cuda.grid(1), len(packed), cuda.gridsize(1)):
            rest, offset = i, 0
            for extent, stride in axes:
                rest, offset = rest // extent, offset + rest % extent * stride
            _exchange(packed, i, address + offset, 0, packing)

    return restride


def run_copy(whole: Tensor, pieces: Sequence[Tensor], rows: int, joining: bool) -> None:
    if not whole.nbytes:
        return
    addresses = [piece.address for piece in pieces if piece.size]
    runs = [piece.nbytes // rows for piece in pieces if piece.size]
    alignment = gcd(WIDEST, whole.address, *addresses)
    width, lanes = gcd(alignment, *runs), len(runs)
    is_planar = 2 <= lanes <= 4 and set(runs) == {width} and rows * width % WIDEST == 0
    if is_planar and width < alignment == WIDEST:
        flat, planes = words(whole.address, whole.nbytes, WIDEST), tuple((addresses * 2)[:4])
        kernel = shuffle_kernel(lanes, width, joining)
        launch(kernel, rows * width // WIDEST, whole.stream, flat, planes)
        return
    starts = accumulate([run // width for run in runs], initial=0)
    table: Any = tuple(chain(*zip(starts, [*addresses, 0], strict=True)))[:-1]
    if lanes > FEW:  # freeing it waits for the kernel
        host = np.array(table, np.int64)
        table = driver.empty(host.shape, host.dtype, whole.stream)
        driver.transfer(driver.interface(table)["data"][0], host, whole.stream, to_host=False)
    flat = words(whole.address, whole.nbytes, width)
    launch(copy_kernel(joining), whole.nbytes // width, whole.stream, flat, table)


def run_restride(packed: Tensor, strided: Tensor, *, packing: bool) -> None:
    """Copy `strided` into the contiguous `packed`, or back."""
    if not packed.nbytes:
        return
    size = packed.dtype.itemsize
    width = gcd(WIDEST, size, strided.address, *strided.strides)
    axes = [*zip(strided.shape, strided.strides, strict=True), (size // width, width)]
    moving = tuple(axis for axis in reversed(axes) if axis[0] > 1) or ((1, 0),)
    flat = words(packed.address, packed.nbytes, width)
    launch(restride_kernel(packing), len(flat), packed.stream, flat, strided.address, moving)
