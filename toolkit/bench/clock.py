"""One way to time a call."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], Any], repeats: int, patience: float = 0.6) -> float:
    """After one warm-up. A slow call gets fewer repeats, and may get only one."""
    call()
    taken: list[float] = []
    while len(taken) < repeats and sum(taken) < patience:
        taken.append(seconds(call))
    return statistics.median(taken)
