"""What is particular to the device. The operations' own tests run on it too, through `device`."""

from types import SimpleNamespace

import numpy as np
import pytest

import toolkit as tk
from tests import exact
from tests.conftest import SIMULATED
from tests.tensors import random_bits, same_bits
from toolkit.ops.arrays import as_array, is_on_device

pytestmark = pytest.mark.gpu
X = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


@pytest.fixture
def driver():
    return pytest.importorskip("toolkit.kernels.cuda_driver")


def host(array):
    assert is_on_device(array)
    return as_array("test", array)


@pytest.mark.parametrize("source", exact.NUMERIC)
def test_every_cast_gives_the_cpus_bits(source):
    x = exact.hard_inputs(source)
    noise = random_bits((9 if SIMULATED else 1 << 20,), source)
    if SIMULATED:
        special = (
            x[~np.isfinite(tk.cast(x, "float64"))][[0, -1]]
            if np.isnan(tk.cast(x, "float64")).any()
            else x[:1]
        )
        x = tk.cat([x[:: len(x) // 60 + 1], special])
    x = tk.cat([x, noise])
    for target in exact.NUMERIC:
        variants = (
            [{}, {"saturate": False, "round_mode": "nearest"}]
            if target.startswith("float8")
            else [{}]
        )
        for options in variants + [{"opset": 21}] * (
            target.endswith("fnuz") and source == "float64"
        ):
            got = tk.cast(x, target, device="cuda", **options)
            assert same_bits(got, tk.cast(x, target, **options)), (target, options)


def test_device_arrays_stay_on_the_device(driver, monkeypatch):
    x = driver.cuda.to_device(X)
    transfer = driver.transfer

    def tables_only(address, array, stream, *, to_host):
        assert not to_host and array.dtype == np.int64
        transfer(address, array, stream, to_host=False)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "transfer", tables_only)
        pieces = tk.split(x, 2, axis=2)
        joined = tk.cat(pieces[::-1], 2)
        narrow = tk.cast(joined, "int4")
        back = tk.cast(tk.unpack(tk.pack(narrow), "int4", X.shape), "int8")
    assert type(joined) is type(back) is type(x)
    assert same_bits(host(back), tk.cast(tk.cast(np.roll(X, 2, 2), "int4"), "int8"))
    assert tk.cast_report(joined, "e4m3").counts == tk.cast_report(X, "e4m3").counts


def test_strided_unaligned_and_overlapping_device_arrays(driver):
    x = driver.cuda.to_device(X)
    left, right = tk.split(x, sizes=[2, 3], axis=2, copy=False)
    assert same_bits(host(tk.cast(right, "float16")), X[..., 2:].astype(np.float16))
    assert tk.cat([right, left], 2, out=x) is x
    assert same_bits(host(x), np.roll(X, -2, 2))
    tk.cast(np.ones((3, 4, 2)), "float32", out=left, device="cuda")
    assert host(x)[..., :2].sum() == 24 and same_bits(
        host(right), np.roll(X, -2, 2)[..., 2:].copy()
    )
    _, odd = tk.split(driver.cuda.to_device(X.ravel()), at=1, copy=False)
    assert same_bits(host(tk.cast(odd, "bfloat16")), tk.cast(X.ravel()[1:], "bfloat16"))
    with pytest.raises(tk.ToolkitError, match="share memory"):
        tk.split(driver.cuda.to_device(np.ones((3, 4, 4), np.float32)), 2, axis=2, out=[left, left])


def test_a_broadcast_device_array(driver):
    x = driver.cuda.to_device(np.broadcast_to(np.float32([1, 2, 3]), (50, 3)))
    assert host(tk.cast(x, "int8")).tolist() == [[1, 2, 3]] * 50


def test_one_launch_however_many_pieces(driver, monkeypatch):
    launches, launch = [], driver.launch
    monkeypatch.setattr(driver, "launch", lambda *a: launches.append(a) or launch(*a))
    pieces = tk.split(driver.cuda.to_device(np.arange(300)), every=3)
    assert same_bits(host(tk.cat(pieces)), np.arange(300)) and len(launches) == 2


@pytest.mark.skipif(not SIMULATED, reason="the stream numbers are made up")
def test_work_goes_on_the_first_inputs_stream_and_waits_for_others(driver, monkeypatch):
    def on_stream(stream):
        return SimpleNamespace(__cuda_array_interface__=X.__array_interface__ | {"stream": stream})

    events, launch = [], driver.launch
    monkeypatch.setattr(driver, "launch", lambda *a: events.append(("launch", a[2])) or launch(*a))
    monkeypatch.setattr(driver, "synchronize", lambda stream: events.append(("wait", stream)))
    joined = tk.cat([on_stream(71), on_stream(72)])
    assert events == [("wait", 72), ("launch", 71)] and same_bits(host(joined), np.vstack([X, X]))
    assert tk.cast(on_stream(71), "bf16").__cuda_array_interface__["stream"] == 71


def test_strings_are_refused():
    for call in (
        lambda: tk.cast(X, "string", device="cuda"),
        lambda: tk.split(["a"], 1, device="cuda"),
    ):
        with pytest.raises(tk.ToolkitError, match="no strings"):
            call()


@pytest.mark.skipif(SIMULATED, reason="needs a real GPU")
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_librarys_own_arrays_on_its_own_stream(name):
    library = pytest.importorskip(name)
    if name == "torch" and not library.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    stream = library.cuda.Stream()
    with library.cuda.stream(stream) if name == "torch" else stream:
        x = library.asarray(X, **({"device": "cuda"} if name == "torch" else {})).swapaxes(0, 2) * 2
        got = tk.cat(tk.split(tk.cast(x, "float16"), 2, copy=False)[::-1])
        assert type(got) is type(x)
        assert np.array_equal(host(got), np.roll(X.T * 2, 2, 0))


def test_the_benchmark_runs_on_the_device():
    results = tk.bench.run(
        ["float32 to e4m3fn", "split rows 4 wide"], size=64, repeats=1, device="cuda"
    )
    assert all(row["Tensorglass"].preallocated > 0 for row in results.timings.values())
