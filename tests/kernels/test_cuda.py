"""What is particular to the device. The operations' own tests run on it too, through `device`."""

import os

import numpy as np
import pytest

import toolkit as tk
from tests import exact
from tests.conftest import ON_A_GPU, SIMULATED, STAND_IN
from tests.tensors import random_bits, same_bits
from toolkit.formats import FORMATS
from toolkit.kernels.routes import Options, route
from toolkit.ops.arrays import as_array, is_on_device

pytestmark = pytest.mark.gpu
X = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


@pytest.fixture
def driver():
    return pytest.importorskip("toolkit.kernels.cuda.driver")


def host(array):
    assert is_on_device(array)
    return as_array("test", array)


def casts_to_try(source):
    """Each pair is a kernel of its own. The stand-in compiles one pair for each set of rules."""
    for target in exact.NUMERIC:
        variants = [{}]
        if target.startswith("float8"):
            variants.append({"saturate": False, "round_mode": "nearest"})
        if target.endswith("fnuz") and source == "float64":
            variants.append({"opset": 21})
        for options in variants:
            rules = route(
                FORMATS[source], FORMATS[target], Options(fnuz_infinity_is_nan="opset" in options)
            ).rules
            first = FIRST_PAIRS.setdefault(
                (rules, np.dtype(source).itemsize, np.dtype(target).itemsize), (source, target)
            )
            if not STAND_IN or os.environ.get("EVERY_PAIR") or first == (source, target):
                yield target, options


FIRST_PAIRS = {}
CASTS = {source: list(casts_to_try(source)) for source in exact.NUMERIC}


@pytest.mark.parametrize("source", [source for source in CASTS if CASTS[source]])
def test_every_cast_gives_the_cpus_bits(source, monkeypatch):
    monkeypatch.setattr("toolkit.kernels.cuda.cast.ELEMENTS_WORTH_WIDE_WORDS", 1)
    x = exact.hard_inputs(source)
    if not ON_A_GPU:
        special = x[~np.isfinite(tk.cast(x, "float64"))]
        x = tk.cat([x[:: len(x) // (60 if SIMULATED else 4000) + 1], special[:2], special[-2:]])
    # Wide words take nearly all, and the plain kernel takes the tail. Compiling both is slow.
    tail = 0 if STAND_IN and source not in ("float64", "int4") else 1
    x = tk.cat([random_bits(((1 << 20 if ON_A_GPU else 16) - len(x) % 16 + tail,), source), x])
    for target, options in CASTS[source]:
        got = tk.cast(x, target, device="cuda", **options)
        assert same_bits(got, tk.cast(x, target, **options)), (target, options)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("lanes", [2, 3, 4])
def test_planes_are_shuffled(dtype, lanes):
    x = random_bits((48, lanes), dtype)
    planes = tk.split(x, lanes, axis=1, device="cuda")
    assert all(same_bits(plane[:, 0], x[:, k]) for k, plane in enumerate(planes))
    assert same_bits(tk.cat(planes, 1, device="cuda"), x)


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
    monkeypatch.setattr(
        "toolkit.kernels.cuda.copy.launch", lambda *a: launches.append(a) or launch(*a)
    )
    pieces = tk.split(driver.cuda.to_device(np.arange(300)), every=3)
    assert same_bits(host(tk.cat(pieces)), np.arange(300)) and len(launches) == 2


def test_strings_are_refused():
    for call in (
        lambda: tk.cast(X, "string", device="cuda"),
        lambda: tk.split(["a"], 1, device="cuda"),
    ):
        with pytest.raises(tk.ToolkitError, match="no strings"):
            call()


@pytest.mark.skipif(not ON_A_GPU, reason="needs a real GPU")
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
