"""`tensorglass doctor --gpu`: the CUDA kernels against the CPU's bits, and then their speed."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from math import isqrt
from typing import Any

import numpy as np

import toolkit as tk
from tensorglass.bench import bandwidth
from tensorglass.bench.cases import USUAL_GPU_SIZE
from tensorglass.bench.gpu import GpuBench
from toolkit.formats import BLOCK_FORMATS, FORMATS, STRING, UNSIGNED, Format
from toolkit.kernels.cuda import driver
from toolkit.kernels.cuda.cast import ELEMENTS_WORTH_WIDE_WORDS
from toolkit.kernels.cuda.conversions import in_hardware
from toolkit.kernels.routes import route
from toolkit.on_demand import imported
from toolkit.ops.arrays import as_array
from toolkit.ops.gpu import Gpu
from toolkit.progress import progress
from toolkit.tables import printable, text_table

# A name, and a call that is given "cpu" or "cuda" and returns the arrays to compare.
Comparison = tuple[str, Callable[[str], Any]]
BYTES_FOR_EACH_ELEMENT = 64  # of free memory, for the largest case, its copy, and cached blocks
QUEUED_ADDITIONS = 200  # ahead of us on a side stream, so that running out of turn gives wrong bits
GROUPINGS: list[dict[str, Any]] = [
    *({"to": name} for name in BLOCK_FORMATS),
    {"to": "int8"},
    {"to": "int8", "axis": 0},
    {"to": "uint8", "axis": 1},
    {"to": "uint4", "block": 128},
    {"to": "float8_e4m3fn", "axis": 0, "block": 32},
]


def check_gpu() -> int:
    """Print the report. The result is 1 if any bits were wrong."""
    bench, rows, failures = GpuBench(), [], []
    print(_setting(), end="\n\n", flush=True)
    groups = {"casts": casts(), "copies": copies(), "schemes": schemes()}
    groups |= {f"{name} on a side stream": side_stream(name.lower()) for name in bench.peers}
    for group, each in groups.items():
        trials = list(each)
        wrong = [why for trial in progress(trials, group, "checks") if (why := _failure(*trial))]
        rows.append((group, len(trials), f"{len(wrong)} FAILED" if wrong else "the CPU's bits"))
        failures += wrong
    for name in {"torch", "CuPy"} - bench.peers.keys():
        rows.append((f"{name} on a side stream", 0, "not run: it is not installed with CUDA"))
    print(text_table(("check", "cases", "result"), rows), end="\n\n", flush=True)
    if failures:
        print(*map(printable, failures), "Please report this, with all of the above.", sep="\n")
        return 1
    if driver.IS_SIMULATED:
        print("Speed is not measured in the simulator.")
    else:
        print(_speed_table(bench))
    return 0


def _setting() -> str:
    def version_of(package: str) -> str:
        try:
            return f"{package} {version(package)}"
        except PackageNotFoundError:
            return f"no {package}"

    packages = ", ".join(map(version_of, ("tensorglass", "numba", "numba-cuda", "numpy", "torch")))
    major, minor = driver.compute_capability(driver.gpu_number())
    card = f"{driver.gpu_name()}, compute capability {major}.{minor}"
    return f"{card}; {platform.system()}, Python {platform.python_version()}\n{packages}"


def _failure(name: str, call: Callable[[str], Any]) -> str | None:
    try:
        got, wanted = ([as_array("doctor", x) for x in call(device)] for device in ("cuda", "cpu"))
    except Exception as error:  # whatever the driver or the compiler raised belongs in the report
        return f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
    for ours, right in zip(got, wanted, strict=True):
        if (ours.shape, ours.dtype, ours.tobytes()) != (right.shape, right.dtype, right.tobytes()):
            return f"{name}: the GPU's bits are not the CPU's."
    return None


def _speed_table(bench: GpuBench) -> str:
    size = min(USUAL_GPU_SIZE, driver.free_bytes() // BYTES_FOR_EACH_ELEMENT)
    side = max(1, isqrt(size) // 128) * 128
    rows = [
        (speed.name, f"{speed.bytes_per_second / 1e9:,.0f}", f"{speed.of_a_copy:.0%}")
        for speed in progress(bandwidth.speeds(bench, side), "speed", "cases")
    ]
    return text_table((f"{side * side:,} elements", "GB/s", "of a device copy"), rows)


def casts() -> Iterator[Comparison]:
    """One pair of types for each way through the rules."""
    capability = driver.compute_capability(driver.gpu_number())
    numeric = [fmt for fmt in FORMATS.values() if fmt is not STRING]
    pairs: dict[object, tuple[Format, Format]] = {}
    for source, target in product(numeric, numeric):
        found = route(source, target)
        pairs.setdefault(found.rules, (source, target))
        for rule, codec in zip(found.rules, found.codecs, strict=True):
            pairs.setdefault(in_hardware(rule, codec, capability), (source, target))

    def run(source: Format, target: Format, device: str) -> list[Any]:
        return [tk.cast(_patterns(source), target, device=device)]

    for source, target in dict.fromkeys(pairs.values()):
        yield f"{source.name} to {target.name}", partial(run, source, target)


def _patterns(fmt: Format) -> np.ndarray:
    """Random bits, and every bfloat16, among which are the narrow types' ties, limits and NaNs."""
    count, size = ELEMENTS_WORTH_WIDE_WORDS, fmt.dtype.itemsize
    bits = np.frombuffer(np.random.default_rng(0).bytes(count * size), UNSIGNED[size])
    if fmt.bits < 8 or fmt.kind == "bool":
        bits = bits % (2 if fmt.kind == "bool" else 1 << fmt.bits)
    every = np.arange(1 << 16, dtype=np.uint16).view(FORMATS["bfloat16"].dtype)
    return np.concatenate([bits, tk.cast(every, fmt).view(bits.dtype)]).view(fmt.dtype)


def _placed(x: np.ndarray, device: str) -> Any:
    return Gpu("doctor", []).source(x) if device == "cuda" else x


def copies() -> Iterator[Comparison]:
    """Each kernel of split, cat and pack, and strided input."""
    x = np.random.default_rng(0).integers(0, 256, (144, 96), np.uint8)

    def cut_and_join(whole: np.ndarray, sizes: list[int], device: str) -> list[Any]:
        pieces = tk.split(_placed(whole, device), sizes=sizes, axis=1)
        return [*pieces, tk.cat(pieces[::-1], 1)]

    def strided(device: str) -> list[Any]:
        whole = _placed(x, device)
        left, right = tk.split(whole, 2, axis=1, copy=False)
        turned = x.T if device == "cpu" else replace(whole, shape=x.T.shape, strides=x.T.strides)
        return [tk.cat([right, left], 1), tk.cast(right, "float16"), tk.cast(turned, "float32")]

    def packed(device: str) -> list[Any]:
        raw = tk.pack(tk.cast(x, "int4"), device=device)
        return [raw, tk.unpack(raw, "int4", x.shape, device=device)]

    for sizes in ([32, 64], [5, 0, 91], [16] * 6, [1, 1, 1], [8, 8]):
        yield f"split and cat of {sizes}", partial(cut_and_join, x.reshape(-1, sum(sizes)), sizes)
    yield "strided input", strided
    yield "pack and unpack", packed


def schemes() -> Iterator[Comparison]:
    """Each block format, and each way to share scales, there and back."""
    x = np.random.default_rng(0).standard_t(3, (40, 8224)).astype(np.float32)

    def run(how: dict[str, Any], device: str) -> list[Any]:
        q = tk.quantize(_placed(x, device), **how)
        back = tk.dequantize(q)
        return [
            back,
            q.values,
            *(s for s in (q.scale, q.zero_point, q.global_scale) if s is not None),
        ]

    for how in GROUPINGS:
        yield f"quantize {how}", partial(run, how)


def side_stream(name: str) -> Iterator[Comparison]:
    """The library's own tensors, while it is still working on them."""
    library, x = imported(name), np.arange(1 << 22, dtype=np.float32).reshape(-1, 1024) % 999

    def work(tensor: Any) -> list[Any]:
        for _ in range(QUEUED_ADDITIONS):
            tensor += 1
        swapped = tk.cat(tk.split(tk.cast(tensor.T, "float16"), 2, copy=False)[::-1])
        back = tk.dequantize(tk.quantize(tensor, "mxfp4"))
        return [as_array("doctor", result) for result in (swapped, back)]

    def run(device: str) -> list[Any]:
        if device == "cpu":
            return work(x.copy())
        if name == "torch":
            stream = library.cuda.stream(library.cuda.Stream())
            send = partial(library.asarray, x, device="cuda")
        else:
            stream, send = library.cuda.Stream(non_blocking=True), partial(library.asarray, x)
        with stream:
            work(send())  # while kernels compile, the library would catch up
            return work(send())

    yield f"{name} on a side stream", run
