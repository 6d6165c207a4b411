import threading

import numba
import numpy as np
import pytest
from numba import cuda

import toolkit as tk
from tests.show.test_pictures import assert_readable


def arrays(count=10):
    return np.arange(count, dtype=np.float32), np.zeros(count, np.float32)


def kinds(trace):
    assert_readable(trace)
    return {fault.kind for fault in trace.faults}


@cuda.jit(device=True)
def doubled(x, i):
    return numba.float32(2) * x[i]


@cuda.jit
def right(x, out):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        out[i] = doubled(x, i)


@cuda.jit
def unguarded(x, out):
    out[cuda.grid(1)] = x[cuda.grid(1)]


@cuda.jit
def shifted(x, out):
    if (i := numba.cuda.grid(1)) < len(x):
        out[i] = x[i - 1]


@cuda.jit
def one_each(x, out):
    out[cuda.threadIdx.x] = x[cuda.threadIdx.x]


@cuda.jit
def in_place(x, out):
    if (i := cuda.grid(1)) < len(x) - 1:
        x[i] = x[i + 1]
    if i < len(x):
        out[i] = 0


@cuda.jit
def endless(x, out):
    i = cuda.grid(1)
    cuda.syncthreads()
    while i < 1:
        out[i] = x[i]
    cuda.syncthreads()


@cuda.jit
def halved(x, out):
    out[cuda.grid(1) / 2] = 0


@cuda.jit
def unset(x, out):
    tile = cuda.shared.array(4, np.float32)
    if (i := cuda.grid(1)) < len(x):
        out[i] = tile[0] + x[i]


@pytest.mark.parametrize(
    ("kernel", "found", "words"),
    [
        (unguarded, {"out of bounds"}, "thread 10 writes out[10]"),
        (shifted, {"negative index"}, "x[-1]"),
        (one_each, {"write race", "never written"}, "Threads 0 and 4 both write out[0]"),
        (in_place, {"read race"}, "Thread 0 reads x[1] and thread 1 writes it"),
        (endless, {"endless loop"}, "Thread 0 was stopped"),
        (halved, {"error"}, "Divide with //"),
        (unset, {"unset read"}, "rubbish"),
    ],
)
def test_planted_faults(kernel, found, words):
    before = threading.active_count()
    trace = tk.trace(kernel, 3, 4, *arrays())
    assert kinds(trace) == found and words in repr(trace)
    assert threading.active_count() <= before


@pytest.mark.parametrize(("grid", "block"), [(1, 1), (3, 4), (2, 64)])
def test_a_right_kernel_is_left_in_peace(grid, block):
    x, out = arrays()
    assert kinds(tk.trace(right, grid, block, x, out)) == set() and np.array_equal(out, 2 * x)


def test_a_reduction_with_barriers_and_atomics_is_quiet():
    @cuda.jit
    def total(x, out):
        tile, i, step = cuda.shared.array(8, numba.float32), cuda.threadIdx.x, 4
        tile[i] = x[cuda.blockIdx.x][i]
        while step:
            cuda.syncthreads()
            if i < step:
                tile[i] += tile[i + step]
            step //= 2
        if i == 0:
            cuda.atomic.add(out, 0, tile[0])

    out = np.zeros(1, np.float32)
    assert kinds(tk.trace(total, 3, 8, np.ones((3, 8), np.float32), out)) == set() and out[0] == 24


@pytest.mark.parametrize(("step", "transactions"), [(1, 4), (2, 8), (8, 32), (0, 1)])
def test_transactions_per_warp(step, transactions):
    @cuda.jit
    def gather(x, out):
        out[cuda.grid(1)] = x[cuda.grid(1) * step]

    read, write = tk.trace(gather, 1, 64, arrays(512)[0], arrays(64)[1]).traffic
    assert (read.requests, read.transactions, write.transactions) == (2, 2 * transactions, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((right, 10**6, 32, *arrays()), "too many threads"), ((right, 1, 1), "kernel, grid, block, x, out"),
     ((right, 0, 1, *arrays()), "1 or more"), (("k", 1, 1), "Pass a @cuda.jit"), ((right, 1, 1, [1], [0]), "NumPy array")],
)  # fmt: skip
def test_refusals(arguments, message):
    with pytest.raises(tk.ToolkitError, match=message):
        tk.trace(*arguments)


def test_small_integers_widen_and_views_are_followed():
    @cuda.jit
    def widen(codes, out):
        out.view(np.uint32).ravel()[cuda.grid(1)] = codes[0][cuda.grid(1)] << 16

    out = np.zeros((1, 2), np.float32)
    trace = tk.trace(widen, 1, 2, (np.uint16([0x3F80, 0x4000]),), out)
    assert (
        kinds(trace) == set() and out.tolist() == [[1, 2]] and trace.traffic[0].array == "codes[0]"
    )


def test_adding_to_shared_memory_that_was_never_set():
    @cuda.jit
    def add(x):
        cuda.shared.array(4, np.float32)[cuda.grid(1)] += x[cuda.grid(1)]

    assert kinds(tk.trace(add, 1, 4, arrays()[0])) == {"unset read"}
