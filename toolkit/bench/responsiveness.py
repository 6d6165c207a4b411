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

from toolkit import show
from toolkit.bench import contenders
from toolkit.bench.cases import CASES, USUAL_SIZE
from toolkit.bench.clock import median_seconds
from toolkit.models.matching import match_outputs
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

    picture = "import toolkit as tk; tk.show.split(range(7), 3).png"
    with tempfile.TemporaryDirectory() as cache:
        taken = in_new_process("import numpy", "import toolkit", cache)
        yield "import toolkit, beyond NumPy", f"{taken:.2f} s", "under 0.3 s"
        for state, target in (("cold", 5), ("cached", 2)):
            taken = in_new_process("pass", picture, cache)
            yield f"import and first picture, {state}", f"{taken:.1f} s", f"under {target} s"


def _repaints() -> Iterator[Figure]:
    from toolkit import explore

    changes: dict[str, tuple[str, list[Any]]] = {
        "split": ("count", [2, 3]),
        "cat": ("reverse", [True, False]),
        "cast": ("saturate", [False, True]),
        "bits": ("value", ["0.7", "0.3"]),
        "outputs": ("flatten", [True, False]),
        "pipeline": ("prefetch", [3, 2]),
    }
    for name, (control, values) in changes.items():
        change = partial(_set_next, getattr(explore, name)().controls[control], cycle(values))
        yield (
            f"repaint explore.{name}",
            f"{median_seconds(change, 20) * 1e3:.0f} ms",
            "under 150 ms",
        )


def _set_next(control: Any, values: Iterator[Any]) -> None:
    control.value = next(values)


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
        times = []
        for elements in (size // 2, size * 5):
            inputs, outs = CASES[name].tensors(elements)
            fill, _ = contenders.ours(CASES[name], inputs, outs)
            times.append(median_seconds(fill, 9))
        extra = _peak_bytes(fill) / sum(out.nbytes for out in outs)
        yield f"{name}, at ten times the size", f"{times[1] / times[0]:.1f}x the time", "about 10x"
        yield f"{name}, extra memory", f"{extra:.2%} of the output", "under 5%"
    x = np.random.default_rng(0).standard_normal((16, size // 16), np.float32)
    for name, draw in (
        ("cast", partial(show.cast, x, "e4m3")),
        ("split", partial(show.split, x, 4)),
    ):
        taken = median_seconds(lambda draw=draw: draw().png, 1)  # type: ignore[misc]
        yield f"show.{name} of {size:,} elements", f"{taken:.2f} s", "under 2 s"
    reference = [x[k % 16] + k for k in range(100)]
    taken = median_seconds(
        partial(match_outputs, reference, [r * 1.00001 for r in reference[::-1]]), 1
    )
    yield f"match 100 outputs of {size // 16:,}", f"{taken:.1f} s", "a few seconds"


def _peak_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
