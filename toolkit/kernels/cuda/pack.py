"""The CUDA kernel that packs and unpacks. A thread takes eight values, which fill whole bytes."""

from functools import cache
from math import gcd

import numpy as np
from numba import cuda

from toolkit.kernels.cuda.driver import JIT_OPTIONS, Kernel, Tensor, launch, words
from toolkit.kernels.machine import fit, i64
from toolkit.kernels.pack import respace


@cache
def pack_kernel(source_bits: int, size: int, target_bits: int, target_size: int) -> Kernel:
    take, give = source_bits // size, target_bits // target_size

    @cuda.jit(**JIT_OPTIONS)
    def pack(source: np.ndarray, target: np.ndarray) -> None:
        group = cuda.grid(1)
        while group * take < len(source):
            word = i64(0)
            for k in range(take):
                if group * take + k < len(source):
                    word |= i64(source[group * take + k]) << (8 * size * k)
            word = respace(word, 8, source_bits, target_bits)
            for k in range(give):
                if group * give + k < len(target):
                    target[group * give + k] = fit(word >> (8 * target_size * k), target)
            group += cuda.gridsize(1)

    return pack


def run_pack(source: Tensor, source_bits: int, target: Tensor, target_bits: int) -> None:
    if not source.nbytes:
        return
    size = gcd(8, source_bits, source.address, source.nbytes)
    target_size = gcd(8, target_bits, target.address, target.nbytes)
    launch(
        pack_kernel(source_bits, size, target_bits, target_size),
        -(-source.nbytes // source_bits),
        target.stream,
        words(source.address, source.nbytes, size),
        words(target.address, target.nbytes, target_size),
    )
