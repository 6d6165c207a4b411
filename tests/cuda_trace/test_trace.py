import runpy
import threading

import numba
import numpy as np
import pytest
from numba import cuda

import toolkit as tk
from tensorglass.course.judging import judge
from tensorglass.course.source import Exercise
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


def test_a_warps_accesses_are_grouped_by_the_loops_turn():
    body = "a = 0.0\nfor k in range(32):\n    if k >= i: a += x[k, i]\nout[i] = a"
    read, _ = tk.trace(kernel_of(body), 1, 32, np.ones((32, 32), "f4"), arrays(32)[1]).traffic
    assert (read.requests, read.transactions) == (32, 80)


@pytest.mark.parametrize(
    ("body", "launch", "is_fault"),
    [
        ("if 0 < i < 39: out[i] = x[i - 1]", (5, 8), False),
        ("if i < 40 and x[i] % 2: out[i] = x[i]", (5, 8), False),
        ("for k in range(i + 1, 40, cuda.gridsize(1)): out[k] = x[k]", (1, 2), False),
        ("out[i] = x[i + 1]", (3, 13), False),  # a fortieth thread would read out of bounds
        ("if i < 40: out[i] = x[i]", (2, 8), True),
        ("out[i] = x[i]", (1, 39), True),
        ("if 0 < i < 39: out[i] = x[i]", (2, 8), True),
        ("if i < 40 and x[i] > 37: out[i] = x[i]", (1, 2), True),
        ("k = cuda.threadIdx.x\nif k < 40: out[k] = x[k]", (1, 8), True),
        ("c, r = cuda.grid(2)\nif c < 8 and r < 5: out[8 * r + c] = x[c]", (1, 8), True),
    ],
)
def test_unwritten_elements_are_a_fault_only_if_more_threads_write_them(body, launch, is_fault):
    x, out = arrays(40)
    trace = tk.trace(kernel_of(body), *launch, x, out)
    (found,) = trace.faults if is_fault else trace.notes
    assert (found.kind, found.array) == ("never written", "out") and found.message in repr(trace)
    assert len(trace.faults) + len(trace.notes) == 1
    assert not out[sorted(found.elements)].any()  # the larger launch left nothing behind


def test_an_exercise_refuses_a_skipped_element_even_if_its_old_value_is_right():
    solution = "@cuda.jit\ndef f(x, out):\n    i = cuda.grid(1)\n    if i > 0: out[i] = x[i] - 1"
    task = Exercise("f", "write", "", solution, cases="[(1, 4, np.arange(4.0), np.zeros(4))]")
    assert judge(task, kernel_of("if i > 0: out[i] = x[i] - 1"))
    assert judge(task, kernel_of("if i > 1: out[i] = x[i] - 1")).kind == "never written"


def test_a_guard_that_is_off_by_one_is_not_called_absent():
    verdict = tk.check("widen", kernel_of("if i <= len(x): out[i] = x[i] / 16"))
    assert "off by one" in verdict.mistake and "no guard" not in verdict.message


def test_threads_go_on_past_a_barrier_that_ended_threads_missed():
    body = "t = cuda.shared.array(16, float32)\nif i >= 10: return\nt[i] = x[i]\nwait()\nout[i] = t[9 - i]"
    x, out = arrays()
    trace = tk.trace(kernel_of(body), 1, 16, x, out)
    assert kinds(trace) == {"divergent barrier"} and "hang" not in repr(trace)
    assert np.array_equal(out, x[::-1])


@pytest.mark.parametrize(
    ("shape", "dtype", "index", "ways", "cure"),
    [
        ((32, 32), "float32", "i, 0", 32, "(32, 33)"),
        ((32, 33), "float32", "i, 0", 1, ""),
        ((32, 34), "float32", "i, 0", 2, "(32, 35)"),
        ((32, 32), "float32", "0, i", 1, ""),
        ((32, 32), "float32", "3, 3", 1, ""),  # one word goes to all
        ((32, 32), "float64", "0, i", 1, ""),  # a half warp at a time
        ((32, 32), "float64", "i, 0", 16, "(32, 33)"),
        ((32, 128), "uint8", "0, i", 1, ""),  # four lanes share each word
        ((32, 128), "uint8", "i, 0", 32, "(32, 132)"),
        (128, "float32", "4 * i", 4, "neighbouring elements"),
    ],
)
def test_bank_conflicts_are_counted_and_are_notes(shape, dtype, index, ways, cure):
    body = f"""t = cuda.shared.array({shape}, np.{dtype}); i = cuda.threadIdx.x
if i == 0: t[:] = 1
wait()
out[cuda.grid(1)] = t[{index}] + x[0]"""
    trace = tk.trace(kernel_of(body), 2, 32, *arrays(64))
    read, write = trace.banks
    assert kinds(trace) == set() and (read.requests, read.ways, write.ways) == (2, ways, 1)
    assert read.passes == ways * read.fewest and Key("bank", 0) in trace.drawing.notes
    assert [(note.kind, note.line, cure in note) for note in trace.notes] == (
        [("bank conflict", 7, True)] if cure else []
    )


def test_a_kernel_in_a_script_is_not_taken_for_a_device_function(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text("from numba import cuda\n@cuda.jit\ndef kernel(out):\n    return out\n")
    monkeypatch.chdir(tmp_path)
    (fault,) = tk.trace(runpy.run_path(str(script))["kernel"], 1, 1, X).faults
    assert "refuses line 4 (`return out`)" in fault.message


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
