"""The CUDA kernels of a cast."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import cuda

from toolkit.kernels.cuda.conversions import in_hardware
from toolkit.kernels.cuda.driver import (
    JIT_OPTIONS,
    WIDEST,
    Capability,
    Kernel,
    Tensor,
    compute_capability,
    launch,
    words,
)
from toolkit.kernels.cuda.instructions import Word, element_of, load, store, with_element
from toolkit.kernels.machine import fit, i64, inlined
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
def word_cast(
    route: Route, size: int, target_size: int, group: int, capability: Capability
) -> Callable[[Word], Word]:
    """What `cast` does to one element, for a word that holds `group` of them."""
    first, second, third = (
        in_hardware(*each, capability) for each in zip(route.rules, route.codecs, strict=True)
    )
    a, b, c = route.codecs

    @inlined
    def cast_word(word: Word) -> Word:
        result = i64(0), i64(0)
        for k in range(group):
            bits = third(second(first(element_of(word, k, size), a), b), c)
            result = with_element(result, k, target_size, bits)
        return result

    return cast_word


@cache
def wide_cast_kernel(cast_word: Callable[[Word], Word]) -> Kernel:
    @cuda.jit(**JIT_OPTIONS)
    def wide_cast(source: np.ndarray, target: np.ndarray) -> None:
        i = cuda.grid(1)
        while i < len(source):
            store(target, i, cast_word(load(source, i)))
            i += cuda.gridsize(1)

    return wide_cast


def run_cast(source: Tensor, target: Tensor, route: Route) -> None:
    """Between contiguous tensors: whole words first, and then the few elements that are left."""
    ends = [(x.address, x.dtype.itemsize) for x in (source, target)]
    group, done = WIDEST // max(size for _, size in ends), 0
    is_aligned = not any(address % (group * size) for address, size in ends)
    if is_aligned and source.size >= max(group, ELEMENTS_WORTH_WIDE_WORDS):
        done = source.size // group * group
        arrays = [words(address, done * size, group * size) for address, size in ends]
        cast_word = word_cast(
            route,
            source.dtype.itemsize,
            target.dtype.itemsize,
            group,
            compute_capability(target.gpu),
        )
        launch(wide_cast_kernel(cast_word), done // group, target.stream, *arrays)
    if rest := source.size - done:
        arrays = [words(address + done * size, rest * size, size) for address, size in ends]
        launch(cast_kernel(route), rest, target.stream, *arrays)
