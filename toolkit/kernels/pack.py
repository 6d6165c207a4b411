"""The CPU kernel that packs 2, 4 and 6-bit values. The first value takes the lowest bits.

Unpacking is packing with the two sides exchanged: the same values, another number of bits apart.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit

from toolkit.kernels.cache import cached
from toolkit.kernels.machine import i64, inlined, words
from toolkit.kernels.pool import spread


@inlined
def respace(word: int, values: int, source_bits: int, target_bits: int) -> int:
    """Move a group's values from one spacing to the other. The CPU and CUDA share this rule."""
    result, mask = i64(0), (1 << min(source_bits, target_bits)) - 1
    for value in range(values):
        result |= ((word >> (value * source_bits)) & mask) << (value * target_bits)
    return result


@inlined
def read_bytes(source: np.ndarray, start: int, count: int) -> int:
    word = i64(0)
    for byte in range(count):
        word |= i64(source[start + byte]) << (8 * byte)
    return word


@inlined
def write_bytes(target: np.ndarray, start: int, count: int, word: int) -> None:
    for byte in range(count):
        target[start + byte] = (word >> (8 * byte)) & 0xFF


@cache
def pack_kernel(values: int, source_bits: int, target_bits: int) -> Callable[..., None]:
    take, give = values * source_bits // 8, values * target_bits // 8

    @cached
    @njit(nogil=True, error_model="numpy")
    def pack(source: np.ndarray, target: np.ndarray) -> None:
        groups = min(len(source) // take, len(target) // give)
        for group in range(groups):
            word = respace(read_bytes(source, group * take, take), values, source_bits, target_bits)
            write_bytes(target, group * give, give, word)
        last = read_bytes(source, groups * take, len(source) - groups * take)  # a short group
        last = respace(last, values, source_bits, target_bits)
        write_bytes(target, groups * give, len(target) - groups * give, last)

    return pack


def run_pack(source: np.ndarray, source_bits: int, target: np.ndarray, target_bits: int) -> None:
    values = 2 if 4 in (source_bits, target_bits) else 4  # the fewest that fill whole bytes
    take, give = values * source_bits // 8, values * target_bits // 8
    pack = pack_kernel(values, source_bits, target_bits)
    before, after = words(source), words(target, writable=True)

    def some_groups(start: int, stop: int) -> None:
        pack(before[start * take : stop * take], after[start * give : stop * give])

    spread(some_groups, -(-len(before) // take), source.nbytes + target.nbytes)
