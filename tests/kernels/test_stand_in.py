"""What only numba-cuda's real compiler and launch code can show: PTX, streams and devices."""

import gc
import re
import sys
from contextlib import contextmanager
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda

import toolkit as tk
from tensorglass.cli import doctor, main
from tests.conftest import STAND_IN
from tests.stand_in import driver as stand_in
from tests.tensors import same_bits
from toolkit.ops.arrays import as_array

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not STAND_IN, reason="needs STAND_IN=1")]
X = np.arange(96, dtype=np.float32).reshape(8, 12)


def free_what_was_dropped():
    gc.collect()
    cuda.current_context().deallocations.clear()


def exported(array, **changes):
    """As a library that we know nothing of would offer it."""
    return SimpleNamespace(
        __cuda_array_interface__=array.__cuda_array_interface__ | changes, keeps=array
    )


@pytest.fixture
def cupy(monkeypatch):
    """The little of CuPy 14 that we call. `with cupy.use(stream)` is its `with stream`."""
    streams = [cuda.legacy_default_stream()]

    class Array:
        __module__, device = "cupy", SimpleNamespace(id=0)

        def __init__(self, shape, dtype):
            self.shape, self.dtype = shape, np.dtype(dtype)
            self.memory = cuda.device_array(shape, f"u{self.dtype.itemsize}")

        @property
        def __cuda_array_interface__(self):
            return self.memory.__cuda_array_interface__ | {"stream": int(streams[-1])}

        def get(self):
            streams[-1].synchronize()
            return self.memory.copy_to_host().view(self.dtype)

    @contextmanager
    def use(stream):
        streams.append(stream)
        yield
        streams.pop()

    def current():
        return SimpleNamespace(ptr=int(streams[-1]), keeps=streams[-1])

    module = SimpleNamespace(
        empty=Array, use=use, __version__="14.0.0", cuda=SimpleNamespace(get_current_stream=current)
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    module.x = Array(X.shape, X.dtype)
    module.x.memory.copy_to_device(X.view("u4"))
    return module


def test_the_stand_in_notices_faults():
    from toolkit.kernels.cuda import copy, driver

    memory = cuda.to_device(np.zeros(64, np.uint8))
    address = driver.interface(memory)["data"][0]
    for skew, words in ((8, "misaligned"), (48, "outside")):
        whole, table = driver.words(address, 32, 16), (0, address + skew, 2)
        driver.launch(copy.copy_kernel(True), 2, driver.Stream(), whole, copy.divisor(2), table)
        cuda.synchronize()
        assert words in stand_in.faults.pop()


def test_large_tensors_move_16_bytes_at_a_time_and_compile_for_old_gpus():
    from toolkit.formats import FORMATS
    from toolkit.kernels.cuda import cast, copy
    from toolkit.kernels.routes import route

    x = np.random.default_rng(0).standard_normal((1 << 14, 4), np.float32)
    assert same_bits(tk.cast(x, "e4m3", device="cuda"), tk.cast(x, "e4m3"))
    assert same_bits(tk.split(x, 4, axis=1, device="cuda")[3], x[:, 3:].copy())
    assert same_bits(tk.cat([x, x], 1, device="cuda"), np.hstack([x, x]))
    to_e4m3 = route(FORMATS["float32"], FORMATS["float8_e4m3fn"], tk.kernels.routes.DEFAULTS)
    on_new, on_old = (
        cast.wide_cast_kernel(cast.word_cast(to_e4m3, 4, 1, 4, gpu)) for gpu in ((9, 0), (7, 5))
    )
    assert "satfinite" in next(iter(on_new.inspect_asm().values()))
    on_old.compile(on_new.signatures[0])
    for kernel in (on_old, copy.shuffle_kernel(4, 4, False), copy.copy_kernel(True)):
        signature = next(s for s in kernel.signatures if s[0].ndim == 2)
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=(7, 5))
        assert re.search(r"ld\.global\S*\.(v2\.[ub]64|v4\.[ub]32)", ptx) and ".local" not in ptx


@pytest.mark.parametrize("to", ["float16", "bfloat16"])
@pytest.mark.parametrize("offer", [lambda x: x, exported], ids=["Numba", "foreign"])
def test_a_result_keeps_its_stream_alive(offer, to):
    x = cuda.to_device(X, cuda.stream())
    result = tk.cast(offer(x), to)
    del x
    for _ in range(2):  # Numba's own record of recent launches must not be what keeps it
        type(tk.kernels.cuda.copy.copy_kernel(True)).configure.cache_clear()
        free_what_was_dropped()
    stand_in.events.clear()
    assert same_bits(as_array("test", tk.cast(result, "float32")), X)
    assert {stream for _, stream in stand_in.events} - {0}


def test_work_goes_on_the_first_inputs_stream_between_waits_for_the_others():
    a, b = cuda.stream(), cuda.stream()
    first, second = cuda.to_device(X, a), cuda.to_device(-X, b)
    stand_in.events.clear()
    joined = tk.cat([first, second], 1)
    assert stand_in.events == [("wait", int(b)), ("launch", int(a)), ("wait", int(a))]
    assert joined.stream is a and same_bits(joined.copy_to_host(), np.hstack([X, -X]))


def test_one_stream_is_never_waited_for():
    x = cuda.to_device(X, stream := cuda.stream())
    stand_in.events.clear()
    result = tk.cat(tk.split(tk.cast(x, "bf16"), sizes=[5, 0, 7], axis=1), 1)
    assert stand_in.events == [("launch", int(stream))] * 3
    assert same_bits(result.copy_to_host(), tk.cast(X, "bf16"))


def test_out_on_another_stream():
    x, out = cuda.to_device(X, cuda.stream()), cuda.to_device(0 * X, cuda.stream())
    assert same_bits(as_array("test", tk.cast(x, "float32", out=out)), X)


def test_an_upload_is_over_before_the_caller_can_change_its_source():
    x, out = cuda.pinned_array_like(X), cuda.device_array(X.shape, np.float64)
    x[:] = X
    tk.cast(x, "float64", out=out, device="cuda")
    x[:] = 0
    assert same_bits(out.copy_to_host(), X.astype(np.float64))


def test_our_own_array_follows_the_librarys_current_stream(cupy):
    a, b = cuda.stream(), cuda.stream()
    with cupy.use(a):
        narrow = tk.cast(cupy.x, "e5m2")
    with cupy.use(b):
        stand_in.events.clear()
        back = tk.cast(narrow, "float32")
        assert stand_in.events[:2] == [("wait", int(a)), ("launch", int(b))]
        assert same_bits(back.get(), tk.cast(tk.cast(X, "e5m2"), "float32"))


def test_scales_from_another_stream_are_waited_for(cupy):
    a, b = cuda.stream(), cuda.stream()
    with cupy.use(a):
        q = tk.quantize(cupy.x, "int8")
    with cupy.use(b):
        stand_in.events.clear()
        tk.dequantize(q)
        assert stand_in.events == [("wait", int(a)), ("launch", int(b)), ("wait", int(b))]


def test_cupy_14_has_bfloat16(cupy):
    halves = tk.split(tk.cast(cupy.x, "bf16"), 2)
    assert type(halves[1]) is type(cupy.x) and same_bits(halves[1].get(), tk.cast(X[4:], "bf16"))
    cupy.__version__ = "13.6.0"
    assert type(tk.cast(cupy.x, "bf16")).__name__ == "DeviceArray"


def test_an_array_that_names_no_stream_is_waited_for_as_jax_asks():
    x = exported(cuda.to_device(X, stream := cuda.stream()), stream=None)
    x.block_until_ready = stream.synchronize
    assert same_bits(tk.cast(x, "float32").copy_to_host(), X)


def test_a_tensor_on_another_gpu_is_refused():
    with cuda.gpus[1]:
        there = cuda.to_device(X)
    here = cuda.to_device(X)
    for call in (
        lambda: tk.cast(there, "f16"),
        lambda: tk.cat([here, exported(there)]),
        lambda: tk.cast(here, "f32", out=there),
    ):
        with pytest.raises(tk.ToolkitError, match=r"on GPU 1.*select_device\(1\)"):
            call()


def test_doctor_names_the_gpu_and_fails_if_one_operation_does(monkeypatch, capsys):
    monkeypatch.setattr("tensorglass.cli.doctor.CHECKS", doctor.CHECKS[-1:])
    assert main(["doctor"]) == 0 and "ran on Stand-in" in capsys.readouterr().out
    monkeypatch.setattr("toolkit.kernels.cuda.copy.launch", lambda *_, **__: None)
    assert main(["doctor"]) == 1 and "FAIL" in capsys.readouterr().out


def test_many_pieces_need_no_wait():
    x = cuda.to_device(X, stream := cuda.stream())
    with cuda.defer_cleanup():
        stand_in.events.clear()
        result = tk.cat(tk.split(x, 6, axis=1)[::-1], 1)
        assert stand_in.events == [("copy", int(stream)), ("launch", int(stream))] * 2
    assert same_bits(result.copy_to_host(), np.hstack(np.split(X, 6, 1)[::-1]))


def test_a_borrower_on_another_stream_is_given_finished_work():
    narrow = tk.cast(cuda.to_device(X, stream := cuda.stream()), "bf16")
    assert narrow.__dlpack_device__() == (2, 0)
    for borrowers, waits in ((int(stream), 0), (-1, 0), (None, 1), (int(cuda.stream()), 1)):
        stand_in.events.clear()
        narrow.__dlpack__(stream=borrowers)
        assert stand_in.events == [("wait", int(stream))] * waits


@pytest.mark.usefixtures("timed_once")
def test_the_gpu_doctor_reports_bits_and_then_speed(monkeypatch, capsys):
    from tensorglass.bench import bandwidth, gpu
    from tensorglass.cli import gpu_doctor

    each_cast, each_workload = gpu_doctor.casts, bandwidth.workloads
    monkeypatch.setattr(gpu, "find_spec", lambda _: None)
    monkeypatch.setattr(gpu_doctor, "casts", lambda: islice(each_cast(), 2))
    monkeypatch.setattr(gpu_doctor, "GROUPINGS", gpu_doctor.GROUPINGS[:1])
    monkeypatch.setattr(gpu_doctor, "USUAL_GPU_SIZE", 1)
    monkeypatch.setattr(bandwidth, "workloads", lambda *a: islice(each_workload(*a), 1))
    assert main(["doctor", "--gpu"]) == 0
    report = capsys.readouterr().out
    assert report.startswith("Stand-in") and report.count("the CPU's bits") == 3
    assert report.count("not run") == 2 and re.search(r"float32 to float16 .*%", report)

    monkeypatch.setattr("toolkit.kernels.cuda.scaled.launch", lambda *_, **__: None)
    assert main(["doctor", "--gpu"]) == 1
    report = capsys.readouterr().out
    assert re.search(r"schemes +1 +1 FAILED", report) and "GB/s" not in report
