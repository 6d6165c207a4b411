"""What a user feels besides throughput: small calls, start-up, repaints, text, memory."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from tensorglass import show
from tensorglass.bench import contenders, moves
from tensorglass.bench.cases import CASES, USUAL_SIZE
from tensorglass.bench.clock import median_seconds
from tensorglass.explaining.matching import match_outputs
from toolkit.ops.cast import cast
from toolkit.ops.cat import cat
from toolkit.ops.split import split
from toolkit.progress import progress
from toolkit.tables import Document, Report, Table

Figure = tuple[str, str, str]  # what, measured, target


@dataclass(frozen=True, repr=False)
class Figures(Report):
    rows: list[Figure]

    def document(self) -> Document:
        return [Table(("what", "measured", "target"), self.rows)]


def latency(size: int = USUAL_SIZE) -> Figures:
    """Measure each of them once. It takes about a minute."""
    groups = [_small_calls(), _start_up(), _repaints(), _text(size // 16), _large(size)]
    groups += [moves.figures(size), _trace()]
    return Figures([row for group in progress(groups, "latency", "groups") for row in group])


def _small_calls() -> Iterator[Figure]:
    x = np.ones((2, 3, 4), np.float32)
    calls = {
        "cast": partial(cast, x, "float16"),
        "split": partial(split, x, 2, axis=2),
        "cat": partial(cat, [x[:1], x[1:]], 1),
    }
    for name, call in calls.items():
        yield f"{name} of 24 elements", f"{median_seconds(call, 2000) * 1e6:.1f} µs", "under 20 µs"


def _start_up() -> Iterator[Figure]:
    def in_new_process(setup: str, code: str, cache: str) -> float:
        script = f"import time; {setup}; t = time.time(); {code}; print(time.time() - t)"
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))

    picture = "import toolkit as tk; tk.show.split(range(7), 3)._repr_html_()"
    with tempfile.TemporaryDirectory() as cache:
        taken = in_new_process("import numpy", "import toolkit", cache)
        yield "import toolkit, beyond NumPy", f"{taken:.2f} s", "under 0.3 s"
        for state, target in (("cold", 5), ("cached", 2)):
            taken = in_new_process("pass", picture, cache)
            yield f"import and first picture, {state}", f"{taken:.1f} s", f"under {target} s"


def _repaints() -> Iterator[Figure]:
    """From setting a control until the new picture and code are ready to send."""
    from tensorglass import explore

    grid = np.arange(400).reshape(20, 20) % 100
    qkv = np.random.default_rng(0).standard_normal((2, 8, 1152), np.float32)
    changes: list[tuple[str, Any, str, list[object]]] = [
        ("split", explore.split(), "count", [2, 3]),
        ("cat", explore.cat(), "reverse", [True, False]),
        ("cast", explore.cast(), "saturate", [False, True]),
        ("bits", explore.bits(), "value", ["0.7", "0.3"]),
        ("outputs", explore.outputs(), "fields", ["id, prob", "value"]),
        ("quantize", explore.quantize(), "block", [4, 6]),
        ("pipeline", explore.pipeline(), "prefetch", [3, 2]),
        ("nodes", explore.nodes(), "node", [1, 2]),
        ("split of 400 cells", explore.split(grid, axis=1), "count", [2, 3]),
        ("split of (2, 8, 1152)", explore.split(qkv, axis=2), "count", [2, 3]),
        ("cast of (2, 8, 1152)", explore.cast(qkv, "e4m3"), "saturate", [False, True]),
    ]
    for name, explorer, control, values in changes:
        change = partial(_set_next, explorer.controls[control], cycle(values))
        target = "under 50 ms" if "400" in name else "under 15 ms"
        yield f"repaint explore.{name}", f"{median_seconds(change, 30) * 1e3:.1f} ms", target


def _set_next(control: Any, values: Iterator[object]) -> None:
    control.value = next(values)


def _trace() -> Iterator[Figure]:
    from numba import cuda

    from tensorglass.cuda_trace.traces import trace

    @cuda.jit
    def transpose(x: np.ndarray, out: np.ndarray) -> None:
        column, row = cuda.grid(2)
        out[column, row] = x[row, column]

    x = np.ones((8, 8), np.float32)
    taken = median_seconds(lambda: trace(transpose, 1, (8, 8), x, x.copy())._repr_html_(), 5)
    yield "trace and draw a transpose of 8 x 8", f"{taken:.2f} s", "under 1 s"


def _text(size: int) -> Iterator[Figure]:
    random = np.random.default_rng(0)
    for x in (random.standard_normal(size, np.float32), random.integers(-(10**9), 10**9, size)):
        text = x.astype(str)
        for name, source, to in (
            (f"{x.dtype} to text", x, str),
            (f"text to {x.dtype}", text, x.dtype),
        ):
            theirs, ours = (
                median_seconds(partial(f, source, to), 3) for f in (np.ndarray.astype, cast)
            )
            yield f"{name}, {size:,} elements", f"{theirs / ours:.1f}x NumPy's astype", "1x or more"


def _large(size: int) -> Iterator[Figure]:
    for name in ("float64 to float16", "split NHWC channels"):
        inputs, outs = CASES[name].tensors(size)
        fill, _ = contenders.ours(CASES[name], inputs, outs)
        fill()  # or the compiler's memory would be counted
        extra = _peak_bytes(fill) / sum(out.nbytes for out in outs)
        yield f"{name}, extra memory", f"{extra:.2%} of the output", "under 5%"
    x = np.random.default_rng(0).standard_normal((16, size // 16), np.float32)
    for name, draw in (
        ("cast", partial(show.cast, x, "e4m3")),
        ("split", partial(show.split, x, 4)),
    ):
        taken = median_seconds(lambda draw=draw: draw()._repr_html_(), 1)  # type: ignore[misc]
        yield f"show.{name} of {size:,} elements", f"{taken:.2f} s", "under 2 s"
    reference = [x[k % 16] + k for k in range(100)]
    taken = median_seconds(
        partial(match_outputs, reference, [r * 1.00001 for r in reference[::-1]]), 1
    )
    yield f"match 100 outputs of {size // 16:,}", f"{taken:.1f} s", "a few seconds"


def _peak_bytes(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
