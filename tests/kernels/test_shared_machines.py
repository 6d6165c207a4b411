"""Threads, forks, interrupts, cold caches and read-only installs."""

import _thread
import dataclasses
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import toolkit as tk
from tests.conftest import has_cuda
from tests.tensors import random_bits, same_bits
from toolkit.kernels import cache, pool

X = np.random.default_rng(0).standard_normal((1000, 3000), np.float32)
WORK = (
    "import toolkit as tk; print(tk.cat(tk.split(tk.cast([0.3, 470], 'e4m3'), 2)[::-1]).tolist())"
)
ANSWER = "[448.0, 0.3125]\n"


def python(code, cwd=None, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", code],
        stdout=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
    )


def test_several_python_threads_at_once():
    def work(k):
        return tk.cat(tk.split(tk.cast(X + k, "float16"), 3, axis=1), 1)

    with ThreadPoolExecutor(8) as callers:
        for k, got in enumerate(callers.map(work, range(16))):
            assert same_bits(got, (X + k).astype(np.float16))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_after_fork():
    code = """
import multiprocessing, numpy as np, toolkit as tk
def work(k): return float(tk.cast(np.full(4_000_000, k, 'f4'), 'f16' if k else 'int8').sum(dtype='f8'))
work(1)
with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(work, [0, 1, 2]))"""
    assert python(code).communicate(timeout=120)[0] == "[0.0, 4000000.0, 8000000.0]\n"


def test_thread_use_follows_the_variable_and_the_affinity(monkeypatch):
    def threads_used():
        seen = set()
        pool.spread(lambda *_: time.sleep(0.01) or seen.add(threading.get_ident()), 64, 1 << 30)
        return len(seen)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    for asked, used in (("1", 1), ("64", 2), ("many", 2)):
        monkeypatch.setenv("NUMBA_NUM_THREADS", asked)
        assert threads_used() == used
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1})
    assert threads_used() == 1


def test_after_an_interrupt_no_thread_works_on_and_the_next_call_is_right():
    running = []

    def work(start, _):
        running.append(start)
        try:
            if start == 0:
                _thread.interrupt_main()
            time.sleep(0.02)
        finally:
            running.remove(start)

    with pytest.raises(KeyboardInterrupt):
        pool.spread(work, 64, 1 << 30)
    assert not running and same_bits(tk.cast(X, "float16"), X.astype(np.float16))


@pytest.mark.parametrize("module", ["numba.core.types", "numba.np.arraymath", "matplotlib.colors"])
def test_an_interrupt_while_a_library_loads_breaks_nothing(module):
    code = f"""
import signal, sys, toolkit as tk
signal.signal(signal.SIGINT, signal.default_int_handler)
waiting = [{module!r}]
sys.addaudithook(lambda e, a: e == 'import' and a[0] in waiting and waiting.pop() and signal.raise_signal(signal.SIGINT))
try: tk.show.split([1, 2], 2)
except KeyboardInterrupt: print('stopped', tk.show.split([1, 2], 2).png[1:4])"""
    assert python(code).communicate()[0] == "stopped b'PNG'\n"


@pytest.mark.parametrize(
    ("source", "to"), [("float64", "float8_e4m3fn"), ("uint8", "float64"), ("int64", "bfloat16")]
)
@pytest.mark.parametrize("skew", [0, 1])
def test_a_streamed_cast_needs_no_extra_memory_and_equals_a_small_one(source, to, skew):
    x = random_bits((26_000_003 // np.dtype(to).itemsize,), source)
    out = np.empty(x.size + skew, to)[skew:]
    tk.cast(x, to, out=out)
    tracemalloc.start()
    tk.cast(x, to, out=out)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert extra < 0.05 * out.nbytes
    assert same_bits(out, np.concatenate([tk.cast(part, to) for part in np.array_split(x, 9)]))


def test_the_float16_instruction_gives_the_general_rules_bits():
    code = "import numpy as np, toolkit as tk, zlib; print(zlib.crc32(tk.cast(np.arange(0, 2**32, 1021).astype('u4').view('f4'), 'f16')))"
    usual, generic = python(code), python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert int(usual.communicate()[0]) == int(generic.communicate()[0])


@pytest.mark.heavy
def test_more_than_two_to_the_31_elements():
    x = np.zeros(2**31 + 6, np.uint8)
    x[-3:] = 1, 2, 255
    assert tk.cast(x, "int8")[-4:].tolist() == [0, 1, 2, -1]
    for shape, sizes in (((2, -1), [5, 2**30 - 2]), ((-1, 2), [1, 1])):
        pieces = tk.split(x.reshape(shape), sizes=sizes, axis=1)
        assert pieces[1][-1, -1] == 255 and np.array_equal(
            tk.cat(pieces, 1).ravel()[-(2**20) :], x[-(2**20) :]
        )


@pytest.mark.heavy
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_twenty_processes_on_one_cold_cache(tmp_path):
    """They fork once Numba is loaded, which saves time, and makes them compile all at once."""
    code = f"""
import multiprocessing, numba, toolkit.kernels.cast, toolkit.kernels.copy
numba.njit(lambda: 0)()
students = [multiprocessing.get_context('fork').Process(target=exec, args=({WORK!r}, {{}})) for _ in range(20)]
for student in students: student.start()
for student in students: student.join()"""
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONUNBUFFERED": ""}  # whole lines
    assert python(code, **environment).communicate()[0] == ANSWER * 20
    assert python(WORK, **environment).communicate()[0] == ANSWER
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


@pytest.mark.parametrize(
    ("edited", "recompiles"),
    [("rules", True), ("machine", True), ("instructions", True), ("copy", False), ("cuda.cast", False)],
)  # fmt: skip
def test_an_edit_recompiles_only_the_kernels_that_use_it(edited, recompiles, monkeypatch):
    digest, name = cache._source_digest.__wrapped__, f"toolkit.kernels.{edited}"
    before = digest("toolkit.kernels.cast")
    monkeypatch.setitem(cache._SOURCES, name, cache._SOURCES[name] + b"# an edit")
    assert (digest("toolkit.kernels.cast") != before) == recompiles


@pytest.mark.slow
def test_a_damaged_cache_is_compiled_again(tmp_path):
    code = "import toolkit as tk; print(tk.cast([1], 'int8'), tk.cast([2], 'float64'))"
    code += "; from toolkit.kernels.cast import cast_kernel as k; from toolkit.kernels import rules as r"
    code += "; print(k(r.keep_low_bits, r.unchanged, r.unchanged).stats.cache_hits.total())"
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0] == "[1] [2.]\n0\n"
    indices, data = (sorted(tmp_path.rglob(pattern)) for pattern in ("*.nbi", "*.nbc"))
    indices[0].write_bytes(b"")
    data[1].write_bytes(data[1].read_bytes()[: data[1].stat().st_size // 2])
    for hits in (0, 1):
        assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0] == f"[1] [2.]\n{hits}\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.parametrize("pause", [0.02, 0.5])
@pytest.mark.slow
def test_a_fork_while_another_thread_makes_the_first_cast(pause, tmp_path):
    code = f"""
import os, threading, time, toolkit as tk
first = threading.Thread(target=lambda: tk.cast([1], 'int8'))
first.start(); time.sleep({pause})
if os.fork() == 0: os._exit(int(tk.cast([7], 'int8')[0]))
first.join(); print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).communicate(timeout=60)[0] == "7\n"


def test_with_the_compiler_off_every_kernel_runs_as_python_and_gives_the_same_bits(tmp_path):
    code = """
import sys, warnings, zlib, numpy as np, toolkit as tk
from tests.exact import NUMERIC
from tests.tensors import random_bits
from toolkit.kernels import cast, copy, streaming
warnings.simplefilter('error')
results = [tk.cast(random_bits((12,), a), b) for a, b in [*zip(NUMERIC, NUMERIC[::-1]), *(('float64', b) for b in NUMERIC)]]
for name in ('float64', 'float32', 'int64', 'uint64'):
    text = tk.cast(random_bits((40,), name), 'string')
    results += [text.astype('S'), tk.cast(text, name)]
results += [tk.cast(['-9223372036854775808', ' 1e3', '-2.5'], 'int64'), tk.cast(['TRUE', '-inf', '0'], 'bool')]
results += [tk.unpack(tk.pack(random_bits((9,), t)), t, 9) for t in ('int2', 'int4', 'float6_e2m3fn')]
x = random_bits((6, 600), 'float32')
results += [*tk.split(x, at=[1, 4, 30], axis=1), tk.cat([x, x], 1)]
streaming.STREAMS, streaming.BYTES_WORTH_STREAMING, copy.BYTES_WORTH_A_SHUFFLE = True, 1, 1
results += [tk.cast(x, 'bf16'), tk.cat([x, x], 1), *tk.split(x.reshape(-1, 3), 3, axis=1)]
print([zlib.crc32(x.tobytes()) for x in results])"""
    root = Path(__file__).parents[2]
    compiled, plain = python(code, root), python(code, root, NUMBA_DISABLE_JIT="1")
    assert plain.communicate()[0] == compiled.communicate()[0] != ""


def test_a_format_is_the_same_row_after_pickling():
    row = pickle.loads(pickle.dumps(tk.formats.FORMATS["bfloat16"]))
    assert row is tk.formats.FORMATS["bfloat16"]
    assert tk.cast([1.5], row) == tk.cast([1.5], dataclasses.replace(row)) == 1.5


@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        lambda x: x[::-1, ::2],
        lambda x: x[:, 1:].view(">f4"),
        lambda x: x.ravel()[::2],
    ],
)
def test_strided_input_is_not_copied_first(view):
    x = view(X)
    narrow, pieces = tk.cast(x, "float16"), tk.split(x, 2, axis=-1)
    joined = np.empty(x.shape, np.float32)
    tracemalloc.start()
    tk.cast(x, "float16", out=narrow)
    tk.split(x, 2, axis=-1, out=pieces)
    tk.cat([x[:7], x[7:]], out=joined)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert extra < 0.1 * x.nbytes + pool.thread_count() * 2**18
    assert same_bits(joined, x.astype(np.float32)) and same_bits(np.concatenate(pieces, -1), joined)
    assert same_bits(narrow, tk.cast(joined, "float16"))


@pytest.mark.slow
def test_a_shared_cache_that_cannot_be_written_is_still_read(tmp_path):
    shared, own = tmp_path / "shared", tmp_path / "own"
    places = {"NUMBA_CACHE_DIR": str(shared), "HOME": str(own), "XDG_CACHE_HOME": str(own)}
    assert python(WORK, **places).communicate(timeout=120)[0] == ANSWER
    # Permissions do not bind root, so the student is refused where Numba tries a folder.
    student = f"""
import tempfile
plain = tempfile.TemporaryFile
def only_at_home(dir): return plain(dir=dir if dir.startswith({str(own)!r}) else dir + "/absent")
tempfile.TemporaryFile = only_at_home
{WORK}
tk.pack(tk.bitcast([True], 'uint8').view(tk.formats.FORMATS['uint4'].dtype))"""
    before = sorted(shared.rglob("*"))
    assert python(student, **places).communicate(timeout=120)[0] == ANSWER
    assert sorted(shared.rglob("*")) == before
    assert {file.name.split(".")[0] for file in own.rglob("*.nbc")} == {"pack"}


def test_with_nowhere_to_write(tmp_path):
    """A file stands where each folder would go, which stops root too."""
    for package in ("toolkit", "tensorglass"):
        source = Path(tk.__file__).parent.with_name(package)
        shutil.copytree(source, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    names = "HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "LOCALAPPDATA", "NUMBA_CACHE_DIR"
    code = f"{WORK}; tk.show.split([1, 2], 2).png; print(tk.kernels.cache.cache_folder())"
    output = python(code, tmp_path, **dict.fromkeys(names, str(home))).communicate()[0]
    assert output == ANSWER + "None\n"


@pytest.mark.skipif(has_cuda(), reason="there is a device")
def test_cuda_never_falls_back_to_the_cpu():
    with pytest.raises(tk.ToolkitError, match=r"device='cpu'.*cuda12.*NUMBA_ENABLE_CUDASIM=1"):
        tk.cast(X, "float16", device="cuda")


@pytest.mark.slow
def test_inside_dask():
    array, distributed = pytest.importorskip("dask.array"), pytest.importorskip("dask.distributed")
    with distributed.Client(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ):
        narrow = array.from_array(X[:400], chunks=300).map_blocks(
            tk.cast, "e4m3", meta=tk.cast(X[:0], "e4m3")
        )
        assert same_bits(narrow.compute(), tk.cast(X[:400], "e4m3"))
