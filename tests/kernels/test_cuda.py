"""What is particular to the device. The operations' own tests run on it too, through `device`."""

import gc
import os
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest

import toolkit as tk
from tests import exact
from tests.conftest import ON_A_GPU, SIMULATED, STAND_IN
from tests.tensors import random_bits, same_bits
from toolkit.formats import FORMATS
from toolkit.kernels.routes import Options, route
from toolkit.ops.arrays import as_array, is_on_device
from toolkit.ops.devices import place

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
    with monkeypatch.context() as patch:
        patch.setattr(driver, "transfer", None)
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


def on_device(x):
    site, (array,) = place("test", [x], "cuda")
    return site.source(array)


def viewed(base, view):
    """`view`, which NumPy made of `base`, as the same view of a copy on the device."""
    there = on_device(base)
    address = there.address + view.ctypes.data - base.ctypes.data
    return replace(there, shape=view.shape, dtype=view.dtype, strides=view.strides, address=address)


VIEWS = {
    "transposed": lambda x: x.swapaxes(1, 2),
    "reversed axes": lambda x: x.T,
    "channels first": lambda x: x[..., :3].transpose(2, 0, 1),
    "channels last": lambda x: x.transpose(1, 2, 0),
    "heads first": lambda x: x.swapaxes(0, 1),
    "a window": lambda x: x[1:, 2:, 4:12],
    "backwards, with gaps": lambda x: x[::-1, ::2, ::-3],
    "transposed and backwards": lambda x: x[:, ::-1, ::-1].swapaxes(1, 2),
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :1], (2, x.shape[1], 8)),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"] if ON_A_GPU else ["f4"])
def test_strided_input_takes_one_pass(view, dtype, monkeypatch):
    base = random_bits((3, 5, 20) if SIMULATED else (3, 70, 132), dtype)
    here = VIEWS[view](base)
    there = viewed(base, here)
    monkeypatch.setattr(type(there), "_packed_copy", None)
    assert same_bits(host(tk.cast(there, "bfloat16")), tk.cast(here, "bfloat16"))
    assert same_bits(host(tk.cat([there, there], 1)), np.concatenate([here, here], 1))
    for got, wanted in zip(*(tk.split(x, at=1, axis=2) for x in (there, here)), strict=True):
        assert same_bits(host(got), wanted)


@pytest.mark.parametrize("dtype", ["complex128", "u1,<u2", "f4"])
def test_a_strided_view_at_an_odd_address(dtype):
    base = random_bits((1 + 6 * 10 * np.dtype(dtype).itemsize,), "u1")
    here = base[1:].view(dtype).reshape(6, 10).T
    assert same_bits(viewed(base, here).copy_to_host(), here.copy())


def test_division_by_multiplying():
    from toolkit.kernels.cuda.strides import divided, divisor

    edges = [n + k for n in (2, 2**16, 2**31, 2**32, 2**62, 3**39) for k in (-1, 0, 1)]
    for d in edges:
        for n in (0, 2**63 - 1, *edges, (2**63 - 1) // d * d - 1):
            assert divided(n, divisor(d)) == divmod(n, d)


def same_quantized(got, wanted):
    pairs = [(getattr(got, name), getattr(wanted, name)) for name in ("scale", "zero_point", "global_scale")]  # fmt: skip
    pairs.append((host(got.values), wanted.values))
    return all(a is b or same_bits(a, b) for a, b in pairs)


# A shape for each way in which threads share a tensor out, and a smaller one for slow devices.
SHARINGS = {
    "part of a warp": ((300, 1024), (3, 64), {"to": "mxfp4"}),
    "a short last block": ((300, 1000), (3, 40), {"to": "nvfp4"}),
    "a warp, in turns": ((300, 600), (3, 132), {"to": "uint8", "axis": 0}),
    "a thread block": ((300, 16384), (2, 260 if SIMULATED else 1100), {"to": "uint4", "axis": 0}),
    "many thread blocks": (
        (5, 70_001),
        (1, 131 if SIMULATED else 4099),
        {"to": "uint8", "axis": 0},
    ),
    "the whole tensor": ((3000, 1024), (3, 44), {"to": "float8_e5m2"}),
    "a middle axis": ((9, 70, 49), (2, 3, 5), {"to": "int8", "axis": 1}),
    "columns": ((700, 900), (70, 4), {"to": "uint8", "axis": 1}),
    "blocks down columns": ((3, 700, 90), (2, 37, 3), {"to": "mxfp8_e4m3", "axis": 1}),
}


@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"] if ON_A_GPU else ["float32"])
def test_each_sharing_of_scales_gives_the_cpus_bits(sharing, dtype):
    large, small, how = SHARINGS[sharing]
    x = tk.cast(np.random.default_rng(1).standard_t(3, large if ON_A_GPU else small), dtype)
    got, wanted = tk.quantize(on_device(x), **how), tk.quantize(x, **how)
    assert same_bits(host(tk.dequantize(got, dtype)), tk.dequantize(wanted, dtype))
    assert same_quantized(got, wanted)


@pytest.mark.parametrize("how", [{"to": "nvfp4"}, {"to": "int8", "axis": 2}])
def test_quantising_reads_a_window_where_it_lies(how, monkeypatch):
    base = np.random.default_rng(2).standard_normal((2, 3, 48), np.float32)
    here = base[:, ::-1, 16:]
    there = viewed(base, here)
    monkeypatch.setattr(type(there), "_packed_copy", None)
    assert same_quantized(tk.quantize(there, **how), tk.quantize(here, **how))


def test_scales_stay_on_the_device_until_they_are_read(driver, monkeypatch):
    there, wanted = on_device(X), tk.quantize(X, "nvfp4")
    with monkeypatch.context() as patch:
        patch.setattr(driver, "_queue_transfer", None)
        q = tk.quantize(there, "nvfp4")
        back = tk.dequantize(q)
        assert repr(q) == repr(wanted)
    assert same_bits(host(back), tk.dequantize(wanted))
    assert same_bits(tk.dequantize(q, device="cpu"), tk.dequantize(wanted))
    assert same_quantized(q, wanted) and q.scale is q.scale
    q.global_scale[...] *= 2
    assert same_bits(host(tk.dequantize(q)), 2 * tk.dequantize(wanted))
    stored = pickle.dumps(replace(tk.quantize(there, "nvfp4"), values=wanted.values))
    assert same_bits(pickle.loads(stored).scale, wanted.scale)


def test_numpy_reads_a_device_array():
    narrow = tk.cast(on_device(X), "e4m3")
    assert same_bits(np.asarray(narrow), tk.cast(X, "e4m3"))
    with pytest.raises(ValueError, match="on a GPU"):
        np.asarray(narrow, copy=False)


@pytest.mark.parametrize("to", ["float32", "bfloat16", "float8_e4m3fn"])
def test_torch_borrows_a_device_array_by_dlpack(to):
    torch = pytest.importorskip("torch")
    if not (SIMULATED or (ON_A_GPU and torch.cuda.is_available())):
        pytest.skip("torch must be able to read the device's memory")
    _, lent = tk.split(on_device(tk.cast(X, to)), at=2, axis=2, copy=False)
    borrowed, alive = torch.from_dlpack(lent), weakref.ref(lent)
    assert borrowed.data_ptr() == lent.address and borrowed.dtype == getattr(torch, to)
    del lent
    gc.collect()
    assert alive() is not None and same_bits(as_array("test", borrowed), tk.cast(X[..., 2:], to))
    del borrowed
    gc.collect()
    assert alive() is None


def test_dlpack_refuses_what_it_cannot_describe():
    with pytest.raises(BufferError, match=r"tk.pack\(x\)"):
        tk.cast(on_device(X), "int4").__dlpack__()
    with pytest.raises(BufferError, match=r"np\.asarray"):
        on_device(X).__dlpack__(dl_device=(2, 7))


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


@pytest.mark.usefixtures("timed_once")
def test_the_benchmark_runs_on_the_device():
    results = tk.bench.run(
        ["float32 to e4m3fn", "split rows 4 wide"], size=64, repeats=1, device="cuda"
    )
    assert all(row["Tensorglass"].preallocated > 0 for row in results.timings.values())


@pytest.mark.usefixtures("timed_once")
def test_the_quantising_benchmark_runs_on_the_device():
    seconds = tk.bench.quantizing(1, device="cuda").seconds
    assert len(seconds) == 4 and all(row["Tensorglass"] > 0 for row in seconds.values())


@pytest.mark.skipif(not ON_A_GPU, reason="needs a real GPU")
def test_many_pieces_do_not_wait_for_the_work_ahead():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    pieces = list(torch.arange(300, device="cuda").split(3))
    tk.cat(pieces)
    torch.cuda._sleep(10**9)  # cycles
    joined = tk.cat(pieces)
    assert not torch.cuda.current_stream().query()
    assert joined.tolist() == list(range(300))


@pytest.mark.skipif(not ON_A_GPU, reason="needs a real GPU")
@pytest.mark.heavy
def test_more_than_two_to_the_32_elements(driver):
    from tensorglass.bench.gpu import repeated

    if driver.free_bytes() < 20e9:
        pytest.skip("needs 20 GB on the GPU")
    sample, side = random_bits((1_000_003,), "u1"), 66_000
    x = repeated(sample, (side, side))
    last_row = sample[np.arange(side * side - side, side * side) % len(sample)]
    last_column = sample[np.arange(side - 1, side * side, side) % len(sample)]

    def end_of(result):
        return host(tk.split(result, at=side - 1, copy=False)[1])[0]

    assert same_bits(end_of(tk.cast(x, "e4m3")), tk.cast(last_row, "e4m3"))
    assert same_bits(end_of(tk.cast(replace(x, strides=x.strides[::-1]), "uint8")), last_column)
    assert same_bits(end_of(tk.quantize(x, "int4", axis=0).values), tk.quantize(last_row, "int4").values)  # fmt: skip
