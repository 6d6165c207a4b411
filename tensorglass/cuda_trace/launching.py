"""Compiles a kernel and runs its blocks one after another, noting each memory access."""

from math import prod
from types import FunctionType

import numba
import numpy as np

from tensorglass.cuda_trace.barriers import Waiting, released
from tensorglass.cuda_trace.compile_errors import compile_error
from tensorglass.cuda_trace.compiling import compiled
from tensorglass.cuda_trace.records import MOST_SHARED_BYTES, Extents, Log, Site, Stopped
from tensorglass.cuda_trace.stepping import Call, run
from tensorglass.cuda_trace.translating import Program, translated
from tensorglass.cuda_trace.watched import Launch, Thread


def launched(
    function: FunctionType,
    grid: Extents,
    block: Extents,
    arguments: dict[str, object],
    shared_bytes: int | None,
) -> Log:
    """Run the whole launch. Whatever ends it early, a compile error too, is the log's `stop`."""
    log = Log(threads=prod(grid) * prod(block))
    start = Site(function.__code__.co_filename, function.__code__.co_firstlineno)
    try:
        try:
            code = compiled(function, tuple(map(numba.typeof, arguments.values())), numba.void)
        except Exception as error:  # the compiler has many ways to say no
            raise compile_error(error, function) from None
        program = translated(code, Call)
        if (total := code.shared_bytes + (shared_bytes or 0)) > MOST_SHARED_BYTES:
            raise Stopped(
                "too much shared memory",
                f"The kernel at {{site}} asks for {total:,} bytes of shared memory, and a block "
                f"has {MOST_SHARED_BYTES:,}. Use a smaller tile or a narrower type.",
                start,
            )
        dynamic = MOST_SHARED_BYTES - total if shared_bytes is None else shared_bytes
        launch = Launch((*grid, 1, 1)[:3], (*block, 1, 1)[:3], dynamic, log)
        values = [launch.watch(name, value) for name, value in arguments.items()]
        with np.errstate(all="ignore"):
            for number in range(prod(grid)):
                _run_block(launch, number, program, values, start)
    except Stopped as stopped:
        log.stop = stopped.stop
    return log


def _run_block(
    launch: Launch, number: int, program: Program, values: list[object], start: Site
) -> None:
    """Run each thread until it waits or ends; release those that may go on; and repeat."""
    size = prod(launch.block)
    block = [Thread(launch, number, rank, number * size + rank, start) for rank in range(size)]
    running = {thread: run(thread, program, values) for thread in block}
    ready: dict[Thread, object] = dict.fromkeys(block)
    waiting: Waiting = {}
    while ready:
        for thread, result in ready.items():
            launch.me = thread
            try:
                waiting[thread] = running[thread].send(result)
            except StopIteration:
                waiting.pop(thread, None)
            except Stopped:
                raise
            except Exception as error:  # it compiled, so the failure is the tracer's
                raise thread.stopped(
                    "not traced",
                    "came to {site}, which compiles, but which trace cannot run. So it cannot say "
                    "whether the kernel is sound. Write that line with plainer operations.",
                ) from error
        ready = released(waiting, block)
