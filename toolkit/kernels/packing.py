"""Packing of 2, 4 and 6-bit values, one group at a time. The CPU and CUDA share these.

A group is the fewest values that fill whole bytes. The first value takes the lowest bits.
"""

from math import lcm

import numpy as np

from toolkit.kernels.machine import i32

# Replaced when a loop is compiled. Unpacking is packing with the two sides exchanged.
SOURCE_BITS, SOURCE_COUNT, TARGET_BITS, TARGET_COUNT = 4, 2, 8, 1


def group_shape(source_bits: int, target_bits: int) -> dict[str, int]:
    group_bits = lcm(source_bits, target_bits)
    return {
        "SOURCE_BITS": source_bits,
        "SOURCE_COUNT": group_bits // source_bits,
        "TARGET_BITS": target_bits,
        "TARGET_COUNT": group_bits // target_bits,
    }


def regroup(
    source: np.ndarray, first: int, count: int, bits: int,
    target: np.ndarray, target_first: int, target_count: int, target_bits: int,
) -> None:  # fmt: skip
    """Lay `count` fields of `bits` bits end to end, and cut them into fields of `target_bits`."""
    word = i32(0)
    for field in range(count):
        word = i32(word | ((i32(source[first + field]) & ((1 << bits) - 1)) << (field * bits)))
    for field in range(target_count):
        target[target_first + field] = i32(word >> (field * target_bits)) & ((1 << target_bits) - 1)


def regroup_all(source: np.ndarray, target: np.ndarray) -> None:
    groups = min(len(source) // SOURCE_COUNT, len(target) // TARGET_COUNT)
    for group in range(groups):
        regroup(
            source, group * SOURCE_COUNT, SOURCE_COUNT, SOURCE_BITS,
            target, group * TARGET_COUNT, TARGET_COUNT, TARGET_BITS,
        )  # fmt: skip
    first, target_first = groups * SOURCE_COUNT, groups * TARGET_COUNT
    regroup(
        source, first, len(source) - first, SOURCE_BITS,
        target, target_first, len(target) - target_first, TARGET_BITS,
    )  # fmt: skip
