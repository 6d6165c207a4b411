"""Shares a loop among threads.

Numba's own `parallel=True` is unsafe under several Python threads or after a fork, depending on
its threading layer. Kernels that release the GIL, on a plain pool, are safe under both.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache

from toolkit.on_demand import uninterrupted

BYTES_WORTH_A_THREAD = 1 << 20  # waking a thread takes about as long as moving this much
TURNS_PER_THREAD = 4  # so that a thread that starts late, or is held up, takes less of the work


def thread_count() -> int:
    """NUMBA_NUM_THREADS if it is set, and never more than the cores this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    asked = os.environ.get("NUMBA_NUM_THREADS", "")
    return max(1, min(int(asked), cores)) if asked.isdecimal() else cores


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="tensorglass-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def spread(work: Callable[[int, int], None], count: int, traffic: int) -> None:
    """Call `work(start, stop)` over `range(count)`, on as many threads as `traffic` bytes repay."""
    threads = traffic // BYTES_WORTH_A_THREAD
    if threads > 1:  # a small call does not even ask the system
        threads = min(threads, thread_count())
    if threads < 2:
        work(0, count)
        return
    share = -(-count // (threads * TURNS_PER_THREAD))
    waiting = list(reversed(range(0, count, share)))

    def take_turns() -> None:
        while True:
            try:
                start = waiting.pop()
            except IndexError:
                return
            work(start, min(start + share, count))

    # An interrupt could leave a thread still writing, or one that the pool has lost track of.
    helpers: list[Future[None]] = []
    with uninterrupted():
        with suppress(RuntimeError):  # no new thread is to be had: this one does it all
            for _ in range(threads - 1):
                helpers.append(_pool().submit(take_turns))
        try:
            take_turns()
        finally:
            waiting.clear()
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
    for helper in started:
        helper.result()
