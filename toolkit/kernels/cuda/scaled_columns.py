"""The CUDA kernels that quantise columns: elements that share a scale lie a row apart.

Neighbouring threads take neighbouring words of a row. Each goes on down its own few columns, and
keeps their ranges, or their scales, in registers.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba import cuda

from toolkit.kernels.cuda.driver import JIT_OPTIONS, Kernel
from toolkit.kernels.cuda.instructions import store, with_element
from toolkit.kernels.cuda.scaled_steps import Scheme, word_steps
from toolkit.kernels.cuda.strides import Divisor, Walk, divided
from toolkit.kernels.machine import i32, i64, inlined, u32


class Columns(NamedTuple):
    """Tables of `length` rows, cut into bands of `block` rows. A task is one thread's."""

    length: int
    block: int
    width: Divisor  # words in a row
    per_band: Divisor  # threads, which take turns down the same columns
    per_table: Divisor  # bands


@inlined
def _locate(task: int, columns: Columns) -> tuple[int, int, int, int]:
    """Which word's worth of scales is the task's, and its words as a start, stop and step."""
    width, length = columns.width[0], columns.length
    rest, column = divided(task, columns.width)
    band, turn = divided(rest, columns.per_band)
    table, place = divided(band, columns.per_table)
    top = table * length + place * columns.block
    bottom = min(top + columns.block, (table + 1) * length)
    start = (top + turn) * width + column
    return band * width + column, start, bottom * width, columns.per_band[0] * width


@cache
def measure_columns_kernel(scheme: Scheme) -> Kernel:
    """Each thread finds the ranges of its part of a few columns, and adds them to the totals."""
    steps, group, has_zeros = word_steps(scheme), scheme.group, scheme.recipe.has_zeros
    read, measure = steps.read_word, steps.measure

    @cuda.jit(**JIT_OPTIONS)
    def measure_columns(
        source: np.ndarray, walk: Walk, lows: np.ndarray, highs: np.ndarray,
        tasks: int, columns: Columns,
    ) -> None:  # fmt: skip
        low, high = cuda.local.array(group, np.uint32), cuda.local.array(group, np.int32)
        task = i64(cuda.grid(1))
        while task < tasks:
            at, i, stop, step = _locate(task, columns)
            for k in range(group):
                low[k], high[k] = 0, 0
            while i < stop:
                word, i = read(source, i, walk), i + step
                for k in range(group):
                    low[k], high[k] = measure((u32(low[k]), i32(high[k])), word, k)
            for k in range(group):
                cuda.atomic.max(highs, at * group + k, u32(high[k]))
                if has_zeros:
                    cuda.atomic.max(lows, at * group + k, low[k])
            task += cuda.gridsize(1)

    return measure_columns


@cache
def columns_kernel(scheme: Scheme) -> Kernel:
    """Converts, with scales that are already stored."""
    steps, group, target_size = word_steps(scheme), scheme.group, scheme.target_size
    read, convert = steps.read_word, steps.convert
    limits_in, stored_scale = steps.limits_in, steps.stored_scale

    @cuda.jit(**JIT_OPTIONS)
    def scale_columns(
        source: np.ndarray, walk: Walk, target: np.ndarray, scales: np.ndarray, zeros: np.ndarray,
        global_scale: np.ndarray, not_finite: np.ndarray, tasks: int, columns: Columns,
    ) -> None:  # fmt: skip
        stored = scales, zeros, global_scale, not_finite
        scale, zero = cuda.local.array(group, np.float32), cuda.local.array(group, np.float32)
        limits, task = limits_in(stored), i64(cuda.grid(1))
        while task < tasks:
            at, i, stop, step = _locate(task, columns)
            for k in range(group):
                scale[k], zero[k] = stored_scale(stored, at * group + k)
            while i < stop:
                word, result = read(source, i, walk), (i64(0), i64(0))
                for k in range(group):
                    bits = convert(word, k, scale[k], zero[k], limits)
                    result = with_element(result, k, target_size, bits)
                store(target, i, result)
                i += step
            task += cuda.gridsize(1)

    return scale_columns
