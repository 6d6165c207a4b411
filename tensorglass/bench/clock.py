"""One way to time a call."""

import statistics
import time
from collections.abc import Callable, Sequence

ROUNDS = 5


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], object], repeats: int, patience: float = 0.6) -> float:
    """After one warm-up. A slow call gets fewer repeats, and may get only one."""
    call()
    taken: list[float] = []
    while len(taken) < repeats and sum(taken) < patience:
        taken.append(seconds(call))
    return statistics.median(taken)


def after_a_rest(call: Callable[[], object], repeats: int) -> float:
    time.sleep(0.02)  # the last contender's threads may still be spinning
    return median_seconds(call, repeats, patience=0.1)


def in_turns(
    calls: Sequence[Callable[[], object]], repeats: int, timer: Callable[..., float] = after_a_rest
) -> list[float]:
    """So that a busy moment on the machine does not fall on one contender alone."""
    rounds = [[timer(call, repeats) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(turns) for turns in zip(*rounds, strict=True)]
