"""The CUDA kernels of split and cat: one launch, however many pieces there are."""

from collections.abc import Sequence
from functools import cache
from math import gcd
from typing import Any

import numpy as np
from numba import cuda

from toolkit.kernels.cuda import driver
from toolkit.kernels.cuda.driver import BLOCK, JIT_OPTIONS, WIDEST, Kernel, Tensor, launch, words
from toolkit.kernels.cuda.instructions import (
    Word,
    load,
    load_from,
    low_bytes,
    natural,
    store,
    store_to,
)
from toolkit.kernels.cuda.strides import Divisor, divided, divisor
from toolkit.kernels.machine import i64, inlined, u64

FEW = 4  # so many pieces are described in the launch itself, with no upload
Planes = tuple[int, ...]  # the addresses of up to four pieces


@inlined
def load_staged(staged: np.ndarray, k: int) -> Word:
    """Shared memory is not promised to be aligned to 16 bytes, so a word's halves go apart."""
    return i64(staged[0, k]), i64(staged[1, k])


@inlined
def store_staged(staged: np.ndarray, k: int, word: Word) -> None:
    staged[0, k], staged[1, k] = u64(word[0]), u64(word[1])


@cache
def copy_kernel(joining: bool) -> Kernel:
    """A thread for each word of the whole, which looks up the piece that the word belongs to."""

    @cuda.jit(**JIT_OPTIONS)
    def copy(whole: np.ndarray, width: Divisor, table: Sequence[int]) -> None:
        """`table` has each piece's start within a row and its address, and then the row's end."""
        i = i64(cuda.grid(1))
        while i < len(whole):
            row, column = divided(i, width)
            k, beyond = 0, len(table) // 2  # a binary search for the piece that has this column
            while beyond - k > 1:
                middle = (k + beyond) >> 1
                k, beyond = (middle, beyond) if i64(table[2 * middle]) <= column else (k, middle)
            start, piece, stop = i64(table[2 * k]), i64(table[2 * k + 1]), i64(table[2 * beyond])
            place = row * (stop - start) + column - start
            if joining:
                store(whole, i, load_from(piece, whole, place))
            else:
                store_to(piece, whole, place, load(whole, i))
            i += cuda.gridsize(1)

    return copy


@cache
def shuffle_kernel(lanes: int, size: int, joining: bool) -> Kernel:
    """For `lanes` pieces whose rows are `size` bytes each, such as the planes of an RGB image."""
    across = lanes if joining else WIDEST // size
    down, staged_shape = lanes * WIDEST // size // across, (2, BLOCK * lanes)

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
    def take(whole: np.ndarray, staged: np.ndarray, planes: Planes, i: int, lane: int) -> Word:
        if lane >= lanes:
            return i64(0), i64(0)
        if joining:
            return load_from(planes[lane], whole, i)
        return load_staged(staged, natural(cuda.threadIdx.x * lanes + lane))

    @inlined
    def give(
        whole: np.ndarray,
        staged: np.ndarray,
        planes: Planes,
        i: int,
        lane: int,
        halves: tuple[int, ...],
    ) -> None:
        if lane < lanes:
            word = transposed(halves, 2 * lane), transposed(halves, 2 * lane + 1)
            if joining:
                store_staged(staged, natural(cuda.threadIdx.x * lanes + lane), word)
            else:
                store_to(planes[lane], whole, i, word)

    @inlined
    def exchange(whole: np.ndarray, first: int, staged: np.ndarray) -> None:
        """Between shared memory and the whole, with neighbouring threads at neighbouring words."""
        for turn in range(lanes):
            k = natural(turn * BLOCK + cuda.threadIdx.x)
            if first + k < len(whole):
                if joining:
                    store(whole, first + k, load_staged(staged, k))
                else:
                    store_staged(staged, k, load(whole, first + k))

    @cuda.jit(**JIT_OPTIONS)
    def shuffle(whole: np.ndarray, planes: Planes) -> None:
        """A thread transposes a word of each piece in its registers.

        Its words of the whole lie side by side, and a warp that took them so would touch each
        sector twice. So they pass through shared memory.
        """
        staged = cuda.shared.array(staged_shape, np.uint64)
        first = i64(cuda.blockIdx.x) * BLOCK
        while first * lanes < len(whole):
            if not joining:
                exchange(whole, first * lanes, staged)
            cuda.syncthreads()
            i = first + cuda.threadIdx.x
            if i * lanes < len(whole):
                # Written out, because as a loop this is not unrolled and the shifts stay variable.
                halves = take(whole, staged, planes, i, 0) + take(whole, staged, planes, i, 1)
                both = (
                    halves + take(whole, staged, planes, i, 2) + take(whole, staged, planes, i, 3)
                )
                give(whole, staged, planes, i, 0, both)
                give(whole, staged, planes, i, 1, both)
                give(whole, staged, planes, i, 2, both)
                give(whole, staged, planes, i, 3, both)
            cuda.syncthreads()
            if joining:
                exchange(whole, first * lanes, staged)
            first += cuda.gridsize(1)

    return shuffle


def run_copy(whole: Tensor, pieces: Sequence[Tensor], rows: int, joining: bool) -> None:
    """Between contiguous tensors, in the widest words that their addresses and runs allow."""
    if not whole.nbytes:
        return
    addresses = [piece.address for piece in pieces if piece.size]
    runs = [piece.nbytes // rows for piece in pieces if piece.size]
    alignment = gcd(WIDEST, whole.address, *addresses)
    width, lanes = gcd(alignment, *runs), len(runs)
    is_planar = 2 <= lanes <= 4 and set(runs) == {width} and rows * width % WIDEST == 0
    if is_planar and width < WIDEST and alignment == WIDEST:
        flat, planes = words(whole.address, whole.nbytes, WIDEST), (*addresses, 0, 0)[:4]
        kernel = shuffle_kernel(lanes, width, joining)
        launch(kernel, rows * width // WIDEST, whole.stream, flat, planes)
        return
    numbers = [0]
    for address, run in zip(addresses, runs, strict=True):
        numbers += [address, numbers[-1] + run // width]
    table: Any = tuple(numbers)
    if lanes > FEW:
        memory = whole.scratch((len(numbers),), np.dtype(np.int64))
        driver.send(numbers, memory)
        table = words(memory.address, memory.nbytes, 8)
    flat, row = words(whole.address, whole.nbytes, width), divisor(numbers[-1])
    launch(copy_kernel(joining), whole.nbytes // width, whole.stream, flat, row, table)
