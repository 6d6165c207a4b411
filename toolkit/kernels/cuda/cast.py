"""The CUDA kernels of a cast."""

from functools import cache

import numpy as np
from numba import cuda

from toolkit.kernels.cuda.driver import WIDEST, Kernel, Tensor, launch, words
from toolkit.kernels.cuda.instructions import load, low_bytes, store
from toolkit.kernels.machine import fit, i64
from toolkit.kernels.routes import Route

ELEMENTS_WORTH_WIDE_WORDS = 1 << 16  # below this, a launch takes longer than its work


@cache
def cast_kernel(route: Route) -> Kernel:
    (first, second, third), (a, b, c) = route.rules, route.codecs

    @cuda.jit
    def cast(source: np.ndarray, target: np.ndarray) -> None:
        for i in range(cuda.grid(1), len(source), cuda.gridsize(1)):
            bits = int(source[i])
            target[i] = fit(third(second(first(bits, a), b), c), target)

    return cast


@cache
def wide_cast_kernel(route: Route, size: int, target_size: int) -> Kernel:
    (first, second, third), (a, b, c) = route.rules, route.codecs
    group = WIDEST // max(size, target_size)

    @cuda.jit
    def wide_cast(source: np.ndarray, target: np.ndarray) -> None:
        """As `cast`, with a group of elements in each word."""
        i = cuda.grid(1)
        while i < len(source):
            low, high = load(source, i)
            new_low, new_high = i64(0), i64(0)
            for k in range(group):
                bits = low_bytes((low if k * size < 8 else high) >> (8 * (k * size % 8)), size)
                bits = low_bytes(third(second(first(bits, a), b), c), target_size)
                bits <<= 8 * (k * target_size % 8)
                new_low |= bits if k * target_size < 8 else 0
                new_high |= 0 if k * target_size < 8 else bits
            store(target, i, (new_low, new_high))
            i += cuda.gridsize(1)

    return wide_cast


def run_cast(source: Tensor, target: Tensor, route: Route) -> None:
    ends = [(x.address, x.dtype.itemsize) for x in (source, target)]
    group, done = WIDEST // max(size for _, size in ends), 0
    is_aligned = not any(address % (group * size) for address, size in ends)
    if is_aligned and source.size >= max(group, ELEMENTS_WORTH_WIDE_WORDS):
        done = source.size // group * group
        arrays = [words(address, done * size, group * size) for address, size in ends]
        kernel = wide_cast_kernel(route, *(size for _, size in ends))
        launch(kernel, done // group, target.stream, *arrays)
    if rest := source.size - done:
        arrays = [words(address + done * size, rest * size, size) for address, size in ends]
        launch(cast_kernel(route), rest, target.stream, *arrays)
