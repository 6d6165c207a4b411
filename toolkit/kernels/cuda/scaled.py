"""Chooses and launches the CUDA kernels of quantize and dequantize.

Where one team of threads can take all that shares a scale, one kernel measures, chooses and
converts. Otherwise those are three launches, and the ranges pass between them in device memory.
"""

from functools import cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from toolkit.kernels.cuda import driver
from toolkit.kernels.cuda.driver import (
    BLOCK,
    JIT_OPTIONS,
    LARGEST_BLOCK,
    WARP,
    WIDEST,
    Kernel,
    Tensor,
    elements,
    launch,
)
from toolkit.kernels.cuda.scaled_columns import Columns, columns_kernel, measure_columns_kernel
from toolkit.kernels.cuda.scaled_runs import Runs, Team, measure_runs_kernel, runs_kernel
from toolkit.kernels.cuda.scaled_steps import UNUSED, Scheme, Stored, word_steps
from toolkit.kernels.cuda.strides import axes_of, divisor, in_words, walk_of, widest_group
from toolkit.kernels.machine import i32, u32
from toolkit.kernels.scale_rules import Layout

# A thread's share of a long run: enough loads at once to hide their delay, in few registers.
# In the simulator it is more, since each barrier takes milliseconds there.
WORDS_FOR_A_THREAD, MOST_WORDS_FOR_A_THREAD = (32, 32) if driver.IS_SIMULATED else (4, 8)
# A thread's share of a column: enough that loading its scales is a small part of its work.
ROWS_FOR_A_THREAD = 64
# Each of a word's columns takes registers, and the compiler unrolls only so many.
MOST_COLUMNS_FOR_A_THREAD = 4


class Scales(NamedTuple):
    """As they are stored. `zeros` and `global_scale` are None where there are none."""

    scales: Tensor
    zeros: Tensor | None
    global_scale: Tensor | None


@cache
def choose_kernel(scheme: Scheme) -> Kernel:
    steps = word_steps(scheme)
    limits_in, choose, keep_scale = steps.limits_in, steps.choose, steps.keep_scale

    @cuda.jit(**JIT_OPTIONS)
    def choose_scales(lows: np.ndarray, highs: np.ndarray, stored: Stored) -> None:
        for at in range(cuda.grid(1), len(highs), cuda.gridsize(1)):
            scale, zero = choose((u32(lows[at]), i32(highs[at])), limits_in(stored))
            keep_scale(stored, at, scale, zero)

    return choose_scales


class Plan:
    """How the threads share out one tensor. `packed` is contiguous, and has the source's shape."""

    def __init__(self, source: Tensor, packed: Tensor, layout: Layout, scale_count: int) -> None:
        length, inner, block = layout
        most = WIDEST // max(source.dtype.itemsize, packed.dtype.itemsize)
        self._stream, self._is_strided = packed.stream, not source.is_plain
        if self._is_strided:
            most = widest_group(source, packed, axes_of(source, packed))
        most = gcd(most, source.address // source.dtype.itemsize)
        if inner == 1:
            self._group = gcd(most, length, block)
            self._plan_runs(source.size // length, length, block, scale_count)
        else:
            self._group = gcd(most, inner, MOST_COLUMNS_FOR_A_THREAD)
            self._plan_columns(source.size // (length * inner), length, inner, block)
        walk = UNUSED
        if self._is_strided:
            axes = in_words(axes_of(source, packed), self._group)
            walk = walk_of(source, packed, axes, self._group)
        self._source = elements(source, self._group), walk

    def _plan_runs(self, rows: int, length: int, block: int, scale_count: int) -> None:
        """Choose the teams: the smallest that can hold a run, or else several for each run."""
        length, block = length // self._group, block // self._group
        per_row, per_run = -(-length // block), 1
        if block <= WARP:
            size = _power_of_two(block)
        elif block <= LARGEST_BLOCK * MOST_WORDS_FOR_A_THREAD:
            size = max(WARP, min(_power_of_two(block) // WORDS_FOR_A_THREAD, LARGEST_BLOCK))
        else:
            size, per_run = BLOCK, -(-block // (BLOCK * WORDS_FOR_A_THREAD))
        tasks, turns = rows * per_row * per_run, _power_of_two(-(-block // (size * per_run)))
        self.is_one_pass = tasks == scale_count
        is_regular = self.is_one_pass and length % block == 0 and block == size * turns
        self._team: Team | None = Team(size, turns, is_regular)
        self._tasks, self._shape = tasks, UNUSED
        if not is_regular:
            self._shape = Runs(length, block, *map(divisor, (per_row, per_run, scale_count)))
        self._threads, self._block = tasks * size, size if size > WARP else BLOCK

    def _plan_columns(self, tables: int, length: int, inner: int, block: int) -> None:
        width = inner // self._group
        per_band, per_table = -(-block // ROWS_FOR_A_THREAD), -(-length // block)
        tasks = tables * per_table * per_band * width
        self.is_one_pass, self._team, self._tasks = False, None, tasks
        self._shape = Columns(length, block, *map(divisor, (width, per_band, per_table)))
        self._threads, self._block = tasks, BLOCK

    def measure(self, scheme: Scheme, ranges: Tensor) -> None:
        """Widen `ranges`, which is uint32: a row of highs, after one of lows if there are zeros."""
        scheme = scheme._replace(group=self._group, is_strided=self._is_strided)
        if self._team is None:
            kernel = measure_columns_kernel(scheme)
        else:
            kernel = measure_runs_kernel(scheme, self._team)
        self._launch(kernel, *_lows_and_highs(ranges))

    def convert(self, scheme: Scheme, target: Tensor, scales: Scales, flag: Any = UNUSED) -> None:
        """Fill `target`. If the plan `is_one_pass`, the scheme may choose the scales on the way."""
        scheme = scheme._replace(group=self._group, is_strided=self._is_strided)
        kernel = runs_kernel(scheme, self._team) if self._team else columns_kernel(scheme)
        self._launch(kernel, elements(target, self._group), *_stored(scales, flag))

    def _launch(self, kernel: Kernel, *arrays: object) -> None:
        arguments = *self._source, *arrays, self._tasks, self._shape
        launch(kernel, self._threads, self._stream, *arguments, block=self._block)


def run_choose(scheme: Scheme, ranges: Tensor, scales: Scales, flag: Any) -> None:
    """Make each scale from its range. Raise `flag` if a range holds NaN or infinity."""
    arguments = *_lows_and_highs(ranges), _stored(scales, flag)
    launch(choose_kernel(scheme), scales.scales.size, ranges.stream, *arguments)


def _lows_and_highs(ranges: Tensor) -> tuple[Any, Any]:
    """With no zero points one row stands for both: a high is positive, and so is no low at all."""
    row = ranges.nbytes // ranges.shape[0]
    last = ranges.address + ranges.nbytes - row
    return driver.words(ranges.address, row, 4), driver.words(last, row, 4)


def _stored(scales: Scales, flag: Any) -> Stored:
    zeros, global_scale = (UNUSED if x is None else elements(x) for x in scales[1:])
    return elements(scales.scales), zeros, global_scale, flag


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
