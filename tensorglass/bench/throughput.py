"""Runs the cases, checking each answer before it is timed."""

import platform
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from llvmlite import binding

from tensorglass.bench import contenders
from tensorglass.bench.cases import CASES, USUAL_GPU_SIZE, USUAL_SIZE, Case
from tensorglass.bench.clock import after_a_rest, in_turns, seconds
from tensorglass.bench.contenders import Contender
from tensorglass.bench.results import COPY, OURS, YOURS, Results, Timing
from tensorglass.explaining.closeness import differences
from toolkit.errors import known_names, one_of, refusal, whole_number
from toolkit.kernels import processor
from toolkit.kernels.machine import words
from toolkit.kernels.pool import thread_count
from toolkit.on_demand import imported
from toolkit.ops.devices import gpu_module
from toolkit.progress import progress

LARGEST_SIZE = 1 << 30


class CpuBench:
    """The CPU as a place to time things. `gpu.GpuBench` is its twin."""

    def __init__(self) -> None:
        self.peers = contenders.on_host()
        self.plain_copy, self.time = contenders.plain_copy, after_a_rest
        used = ["numba", "numpy", "ml_dtypes", "onnxruntime", *{"torch"} & self.peers.keys()]
        self.setting = (
            f"{_processor()}, {thread_count()} threads (NumPy uses "
            f"one); {', '.join(f'{name} {version(name)}' for name in used)}"
        )

    def send(self, name: str, array: np.ndarray) -> Any:
        return array

    def fetch(self, array: Any) -> np.ndarray:
        return array


def _processor() -> str:
    vectors = "AVX-512" if processor.HAS_WIDE_VECTORS else "no AVX-512"
    stores = "streaming stores" if processor.STREAMS else "ordinary stores"
    return f"{platform.machine()} {binding.get_host_cpu_name()} ({vectors}, {stores})"


def run(
    cases: Sequence[str] | str | None = None,
    *,
    mine: Callable[..., Any] | None = None,
    size: int | None = None,
    repeats: int = 7,
    device: str = "cpu",
) -> Results:
    """Time the named `CASES`, or all of them, on about `size` elements.

    `mine` is a function of your own to time too. It is called with the case's input arrays and
    then its output arrays, which it must fill.
    """
    names = known_names("bench", "case", CASES if cases is None else cases, CASES)
    on_gpu = one_of("bench", "device", device, ("cpu", "cuda")) == "cuda"
    usual = USUAL_GPU_SIZE if on_gpu else USUAL_SIZE
    size = whole_number("bench", "size", usual if size is None else size, least=1)
    repeats = whole_number("bench", "repeats", repeats, least=1)
    if size > LARGEST_SIZE or not names or not (mine is None or callable(mine)):
        raise refusal(
            "bench",
            f"give one case or more, a size up to {LARGEST_SIZE:,}, and a function as mine.",
        )
    if on_gpu:
        gpu_module("bench")
    bench: Any = imported("tensorglass.bench.gpu").GpuBench() if on_gpu else CpuBench()
    field: dict[str, Contender] = {OURS: contenders.ours, **bench.peers}
    field |= {YOURS: contenders.learners(mine)} if mine else {}
    each = progress(names, "bench", "cases")
    timings = {name: _race(bench, CASES[name], field, size, repeats) for name in each}
    return Results(timings, f"About {size:,} elements; {bench.setting}.")


def _race(
    bench: Any, case: Case, field: dict[str, Contender], size: int, repeats: int
) -> dict[str, Timing]:
    """Time each contender that can do the case and gets it right, and a plain copy."""
    inputs, wanted = case.tensors(size)
    entries, firsts = {}, {}
    for name, contender in field.items():
        try:
            given = [bench.send(name, x.copy() if name == YOURS else x) for x in inputs]
            outs = [bench.send(name, np.zeros_like(x)) for x in wanted]
            ways = contender(case, given, outs)
            firsts[name] = seconds(ways[0])
        except Exception:
            if name in (OURS, YOURS):
                raise
            continue  # this peer has no such operation or type
        pairs = zip(map(bench.fetch, outs), wanted, strict=True)
        wrong = sum(_count_wrong(got, want) for got, want in pairs)
        if not wrong:
            entries[name] = ways, given, outs  # some hold only the arrays' addresses
        elif name in (OURS, YOURS):
            raise refusal(
                "bench",
                f"{name} got {wrong:,} elements wrong, so it was not timed.",
                "It must fill the output arrays that it is given, after the inputs.",
            )
    entries[COPY] = bench.plain_copy(sum(x.nbytes for x in (*inputs, *wanted))), [], []

    times = in_turns([way for ways, *_ in entries.values() for way in ways], repeats, bench.time)
    return {
        name: Timing(filled, fresh, max(firsts.get(name, 0) - filled, 0.0))
        for name, filled, fresh in zip(entries, times[::2], times[1::2], strict=True)
    }


def _count_wrong(got: np.ndarray, wanted: np.ndarray) -> int:
    if np.array_equal(words(got), words(wanted)):  # the usual case, and much the quicker test
        return 0
    return int(differences(got, wanted).sum())
