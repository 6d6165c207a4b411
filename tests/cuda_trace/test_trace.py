import threading

import numba
import numpy as np
import pytest
from numba import cuda

import toolkit as tk
from tensorglass.cuda_trace import second_process
from tensorglass.cuda_trace.drawing import Panel
from tensorglass.scene.canvas import Box, Key
from tests.cuda_trace.kernel_table import SOUND, UNSOUND, X, kernel_of
from tests.show.readable import assert_readable
from toolkit.formats import FORMATS
from toolkit.kernels.cuda.cast import cast_kernel
from toolkit.kernels.routes import route


def arrays(count=10):
    return np.arange(count, dtype=np.float32), np.zeros(count, np.float32)


def kinds(trace):
    assert_readable(trace)
    return {fault.kind for fault in trace.faults}


right = kernel_of("for k in range(i, x.size, cuda.gridsize(1)): out[k] = doubled(x, k)")
copy = kernel_of("out[i] = x[i]")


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
     ((right, 0, 1, *arrays()), "1 or more"), (("k", 1, 1), "Pass a @cuda.jit"), ((right, 1, 1, [1], [0]), "NumPy array"),
     ((right, 1, (1, 1, 65), *arrays()), "third axis"), ((right, 1, 1, np.array(["a"]), X), "own numbers")],
)  # fmt: skip
def test_refusals(arguments, message):
    with pytest.raises(tk.ToolkitError, match=message):
        tk.trace(*arguments)


def test_small_integers_widen_and_views_are_followed():
    @cuda.jit
    def widen(codes, out):
        out.view(np.uint32)[0, cuda.grid(1)] = codes[0][cuda.grid(1)] << 16

    out = np.zeros((1, 2), np.float32)
    trace = tk.trace(widen, 1, 2, (np.uint16([0x3F80, 0x4000]),), out)
    assert (
        kinds(trace) == set() and out.tolist() == [[1, 2]] and trace.traffic[0].array == "codes[0]"
    )


@pytest.mark.parametrize("decorator", ["", "@njit", "@cuda.jit(device=True)"])
def test_only_a_kernel_decorator_will_do(decorator):
    assert kinds(tk.trace(kernel_of("out[i] = x[i]", decorator), 1, 10, *arrays())) == {
        "not a kernel"
    }


def test_overlapping_views_race_and_views_that_interleave_do_not():
    x = np.arange(20, dtype=np.float32)
    assert "out[0] and x[1] are the same memory" in repr(tk.trace(copy, 1, 10, x[:10], x[1:11]))
    x = np.arange(20, dtype=np.float32)
    assert kinds(tk.trace(copy, 1, 10, x[::2], x[1::2])) == set() and (x[1::2] == x[::2]).all()
    tk.trace(kernel_of("out[i] = 7\nx[i] += 1"), 1, 10, x[:10], x[:10])
    assert (x[:10] == 8).all()


def test_names_imported_from_numba_cuda():
    if not hasattr(cuda, "grid"):
        pytest.skip("the simulator has no such names to import")
    from numba.cuda import grid, gridsize, shfl_sync, syncthreads, threadIdx

    @cuda.jit
    def kernel(x, out):
        syncthreads()
        out[grid(1)] = shfl_sync(-1, x[gridsize(1) - 1 - grid(1)], 0)

    @cuda.jit
    def refused(x):
        x[threadIdx.x] = 0

    x, out = arrays()
    assert kinds(tk.trace(kernel, 1, 10, x, out)) == set() and (out == 9).all()
    assert "Write cuda.threadIdx" in repr(tk.trace(refused, 1, 10, x))


def test_dynamic_shared_memory_is_measured_or_held_to_the_launch():
    kernel = kernel_of(SOUND["dynamic shared"][0])
    assert "uses 256 bytes" in tk.trace(kernel, 2, 32, *arrays(64)).caption
    assert kinds(tk.trace(kernel, 2, 32, *arrays(64), shared_bytes=256)) == set()
    assert kinds(tk.trace(kernel, 2, 32, *arrays(64), shared_bytes=252)) == {"out of bounds"}
    assert kinds(tk.trace(kernel, 2, 32, *arrays(64), shared_bytes=50_000)) == {
        "too much shared memory"
    }


def test_arithmetic_has_the_widths_of_compiled_code():
    """Numba's compiler for the CPU is the judge: it types these as it does for a GPU."""
    sums = """a, b, f = x[i], x[i + 1], np.float32(x[i]) / np.float32(7)
for k, v in enumerate(({})): out[i, k] = v"""
    terms = ["a + b", "a - b", "a - b < 0", "a * 2**62 * 3", "-a", "~a", "a << 40", "np.int8(a) >> 1", "np.uint8(a + 200)",
             "a // -7", "a % -7", "f * 0.1", "f * f", "f + a", "f // 0.3", "int(-f)", "round(f)", "a**9", "abs(a - b)", "min(a, f)"]  # fmt: skip
    body = sums.format(", ".join(f"np.float64({term})" for term in terms))
    x, ours, theirs = np.uint8([3, 250, 128, 0, 77]), np.zeros((4, 20)), np.zeros((4, 20))
    assert not tk.trace(kernel_of(body), 1, 4, x, ours).faults
    scope = {"np": np}
    exec("def host(x, out, i):\n    " + body.replace("\n", "\n    "), scope)
    host = numba.njit(scope["host"])
    for i in range(4):
        host(x, theirs, i)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "bfloat16"), ("float64", "float8_e4m3fn"), ("float16", "int8")],
)
def test_the_packages_own_cast_kernel(source, target):
    x = np.array([0.1, -0.0, -2.5, 464, 470, 1e-3, np.inf, np.nan], source)
    expected = tk.cast(x, target)
    out = np.zeros(8, f"u{expected.itemsize}")
    kernel = cast_kernel(route(FORMATS[source], FORMATS[target]))
    assert not tk.trace(kernel, 1, 3, x.view(f"u{x.itemsize}"), out).faults
    assert out.tobytes() == expected.tobytes()


def test_what_cannot_reach_the_second_python_is_refused():
    kernel = kernel_of("out[i] = ALL")
    kernel.py_func.__globals__["ALL"] = threading.Lock()
    with pytest.raises(tk.ToolkitError, match="NUMBA_ENABLE_CUDASIM"):
        second_process.launched(kernel.py_func, (1,), (1,), {}, None)


def test_a_changed_global_is_seen_and_print_prints(capsys):
    kernel = kernel_of("out[i] = x[i]\nprint(i, ALL)")
    for kernel.py_func.__globals__["ALL"] in (1, 2):
        tk.trace(kernel, 1, 1, *arrays(1))
    assert capsys.readouterr().out == "0 1\n0 2\n"


def test_the_picture_has_cells_past_the_edge_links_and_steps():
    trace = tk.trace(copy, 3, 4, *arrays())
    drawing, thread = trace.drawing, Key("thread", 11)
    read, written = (Key(Panel(*panel), (11,)) for panel in (("x", "read"), ("out", "write")))
    boxes = {mark.key: mark for mark in drawing.marks if isinstance(mark, Box)}
    assert (
        boxes[written].x > boxes[Key(written.tensor, (9,))].x
        and "past the edge" in drawing.notes[written]
    )
    assert [link for link in drawing.links if thread in link] == [(read, thread), (thread, written)]
    assert len(drawing.steps) == 6 and (thread, written) in drawing.steps[-1].moves
    assert kinds(trace) == {"out of bounds"} and "<svg" in trace._repr_html_()


@pytest.mark.parametrize(
    "name", ["row past the end", "local past the end", "race through a view", "barrier under if"]
)
def test_odd_launches_can_be_read(name):
    body, found, _ = UNSOUND[name]
    assert kinds(tk.trace(kernel_of(body), 2, 32, *arrays(64))) == found


@pytest.mark.parametrize("shape", [(0, 3), (3, 3), (40, 50), (3, 1, 9)])
def test_far_past_every_edge(shape):
    kernel = kernel_of(f"x[{', '.join(['(i - 3) * 10**9'] * len(shape))}] = 1", parameters="x")
    assert "out of bounds" in kinds(tk.trace(kernel, 1, 8, np.zeros(shape)))
