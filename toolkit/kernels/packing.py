"""Packing of 2, 4 and 6-bit values, a group at a time. The first value takes the lowest bits."""

import numpy as np

from toolkit.kernels.machine import i64

# Replaced when a loop is compiled. Unpacking is packing with the two sides exchanged.
SOURCE_BITS, SOURCE_BYTES, TARGET_BITS, TARGET_BYTES = 8, 2, 4, 1


def group_shape(source_bits: int, target_bits: int, values: int) -> dict[str, int]:
    return {
        "SOURCE_BITS": source_bits,
        "SOURCE_BYTES": values * source_bits // 8,
        "TARGET_BITS": target_bits,
        "TARGET_BYTES": values * target_bits // 8,
    }


def respace(word: int) -> int:
    """Move a group's values from one spacing to the other. The CPU and CUDA share this rule."""
    result, mask = i64(0), (1 << min(SOURCE_BITS, TARGET_BITS)) - 1
    for value in range(8 * SOURCE_BYTES // SOURCE_BITS):
        result |= ((word >> (value * SOURCE_BITS)) & mask) << (value * TARGET_BITS)
    return result


def regroup(source: np.ndarray, target: np.ndarray, group: int, take: int, give: int) -> None:
    word = i64(0)
    for byte in range(take):
        word |= i64(source[group * SOURCE_BYTES + byte]) << (8 * byte)
    word = respace(word)
    for byte in range(give):
        target[group * TARGET_BYTES + byte] = (word >> (8 * byte)) & 0xFF


def regroup_all(source: np.ndarray, target: np.ndarray) -> None:
    groups = min(len(source) // SOURCE_BYTES, len(target) // TARGET_BYTES)
    for group in range(groups):
        regroup(source, target, group, SOURCE_BYTES, TARGET_BYTES)
    rest = len(source) - groups * SOURCE_BYTES, len(target) - groups * TARGET_BYTES
    regroup(source, target, groups, rest[0], rest[1])
