"""The CUDA kernels that quantise runs: elements that lie side by side and share a scale.

A team of neighbouring threads takes each run, a word at a time, and shares the run's range. For a
block of 32 float32 a team is 8 threads of one warp. For a long row it is a whole thread block.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import cuda

from toolkit.kernels.cuda.driver import JIT_OPTIONS, WARP, Kernel
from toolkit.kernels.cuda.instructions import natural, store
from toolkit.kernels.cuda.scaled_steps import Range, Scheme, word_steps
from toolkit.kernels.cuda.strides import Divisor, Walk, divided
from toolkit.kernels.machine import i32, i64, inlined, u32

EVERY_LANE = 0xFFFF_FFFF


class Runs(NamedTuple):
    """Rows of `length` words, cut into runs of `block`. A task is one team's part of one run."""

    length: int
    block: int
    per_row: Divisor  # runs
    per_run: Divisor  # tasks, which take turns through a run that is too long for one team
    scales: Divisor  # how many there are: after so many runs, they repeat


class Team(NamedTuple):
    size: int  # a power of two: part of a warp, or else a whole thread block
    turns: int  # words that each thread takes
    is_regular: bool  # every run has just those words, and a scale of its own


@cache
def team_steps(team: Team, has_zeros: bool) -> tuple[Callable, Callable]:
    """How a team finds its words, and how it shares their range."""
    size, turns, is_regular = team
    warps = max(1, size // WARP)

    @inlined
    def locate(task: int, tasks: int, runs: Runs) -> tuple[int, int, int, int]:
        """The task's scale, and this thread's words: the first, the step, and their reach."""
        lane = natural(cuda.threadIdx.x) % size
        if is_regular:
            at, start, step, reach = task, task * size * turns + lane, size, size * turns
        else:
            run, share = divided(task, runs.per_run)
            row, place = divided(run, runs.per_row)
            first = row * runs.length + place * runs.block
            stop = min(first + runs.block, (row + 1) * runs.length)
            at, start = divided(run, runs.scales)[1], first + share * size + lane
            step, reach = runs.per_run[0] * size, stop - start
        return at, start, step, reach if task < tasks else 0

    @inlined
    def largest(mine: int) -> int:
        """Every thread of the team must call this together. Each gets the largest number of all."""
        value, distance = u32(mine), min(size, WARP) // 2
        while distance:
            value = max(value, u32(cuda.shfl_xor_sync(EVERY_LANE, i32(value), distance)))
            distance //= 2
        if warps > 1:
            of_each_warp = cuda.shared.array(warps, np.uint32)
            own_warp, lane = divmod(natural(cuda.threadIdx.x), WARP)
            if lane == 0:
                of_each_warp[own_warp] = value
            cuda.syncthreads()
            for warp in range(warps):
                value = max(value, u32(of_each_warp[warp]))
            cuda.syncthreads()  # before the next call writes there
        return value

    @inlined
    def shared(found: Range) -> Range:
        return largest(found[0]) if has_zeros else u32(0), i32(largest(found[1]))

    return locate, shared


@inlined
def _tasks_of_team(size: int, tasks: int) -> tuple[int, int, int]:
    """This team's first task, where it stops, and its step.

    All the teams of a thread block stop together, since a shuffle needs the whole warp.
    """
    stop = tasks + natural(cuda.threadIdx.x) // size
    return natural(cuda.grid(1)) // size, stop, natural(cuda.gridsize(1)) // size


@cache
def runs_kernel(scheme: Scheme, team: Team) -> Kernel:
    """Each thread keeps its words in registers while the scale is made, so they are read once."""
    read, _, measure, limits_in, choose, keep_scale, stored_scale, _, convert = word_steps(scheme)
    locate, shared = team_steps(team, scheme.recipe.has_zeros)
    size, turns, chooses = team.size, team.turns, scheme.recipe.choose is not None

    @cuda.jit(**JIT_OPTIONS)
    def scale_runs(
        source: np.ndarray, walk: Walk, target: np.ndarray, scales: np.ndarray, zeros: np.ndarray,
        global_scale: np.ndarray, not_finite: np.ndarray, tasks: int, runs: Runs,
    ) -> None:  # fmt: skip
        """Each team holds one run in registers, agrees on its scale, and converts it."""
        stored = scales, zeros, global_scale, not_finite
        held, limits = cuda.local.array((turns, 2), np.int64), limits_in(stored)
        task, stop, teams = _tasks_of_team(size, tasks)
        while task < stop:
            at, start, step, reach = locate(task, tasks, runs)
            for k in range(turns):
                word = i64(0), i64(0)
                if k * step < reach:
                    word = read(source, start + k * step, walk)
                held[k, 0], held[k, 1] = word

            if chooses:
                found = u32(0), i32(0)
                for k in range(turns):
                    if k * step < reach:
                        found = measure(found, (i64(held[k, 0]), i64(held[k, 1])))
                scale, zero = choose(shared(found), limits)
                if reach > 0 and natural(cuda.threadIdx.x) % size == 0:
                    keep_scale(stored, at, scale, zero)
            else:
                scale, zero = stored_scale(stored, at if reach > 0 else 0)

            for k in range(turns):
                if k * step < reach:
                    i = start + k * step
                    store(
                        target, i, convert((i64(held[k, 0]), i64(held[k, 1])), scale, zero, limits)
                    )
            task += teams

    return scale_runs


@cache
def measure_runs_kernel(scheme: Scheme, team: Team) -> Kernel:
    """For a scale that several teams share. Each adds what it saw to `highs` and `lows`."""
    steps, has_zeros, size = word_steps(scheme), scheme.recipe.has_zeros, team.size
    read, measure, turns = steps.read_word, steps.measure_word, team.turns
    locate, shared = team_steps(team, has_zeros)

    @cuda.jit(**JIT_OPTIONS)
    def measure_runs(
        source: np.ndarray, walk: Walk, lows: np.ndarray, highs: np.ndarray, tasks: int, runs: Runs
    ) -> None:
        task, stop, teams = _tasks_of_team(size, tasks)
        while task < stop:
            at, start, step, reach = locate(task, tasks, runs)
            found = u32(0), i32(0)
            for k in range(turns):
                if k * step < reach:
                    found = measure(found, read(source, start + k * step, walk))
            low, high = shared(found)
            if reach > 0 and natural(cuda.threadIdx.x) % size == 0:
                cuda.atomic.max(highs, at, u32(high))
                if has_zeros:
                    cuda.atomic.max(lows, at, low)
            task += teams

    return measure_runs
