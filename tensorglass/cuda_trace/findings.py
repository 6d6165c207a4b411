"""Checks what `tk.trace` was given, runs the launch, and gathers what was found."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from types import FunctionType

import numpy as np

from tensorglass.cuda_trace import second_process
from tensorglass.cuda_trace.faults import Traffic, faults_in, traffic_in
from tensorglass.cuda_trace.records import Extents, Fault, Log
from toolkit.errors import brief, refusal, whole_number
from toolkit.on_demand import imported
from toolkit.ops.arrays import as_array, is_on_device

MOST_THREADS, LARGEST_BLOCK, DEEPEST_BLOCK, MOST_ELEMENTS = 4096, 1024, 64, 1 << 20


@dataclass(frozen=True)
class Findings:
    name: str
    blocks: int
    block_size: int
    log: Log
    faults: tuple[Fault, ...]
    traffic: tuple[Traffic, ...]

    def workers(self, kind: str) -> int:
        """How many threads read, or write, the kernel's arguments."""
        arguments = {name for name, array in self.log.arrays.items() if array.space == "global"}
        return len({a.thread for a in self.log.accesses if a.array in arguments and a.kind == kind})


def run_traced(
    kernel: object, grid: object, block: object, args: Sequence[object], shared_bytes: object = None
) -> Findings:
    function = getattr(kernel, "py_func", kernel)
    if not isinstance(function, FunctionType):
        raise refusal("trace", f"the kernel is {brief(kernel)}.", "Pass a @cuda.jit function.")
    grid, block = _extents("grid", grid), _extents("block", block)
    is_too_deep = prod(block[2:]) > DEEPEST_BLOCK
    if prod(block) > LARGEST_BLOCK or prod(grid) * prod(block) > MOST_THREADS or is_too_deep:
        raise refusal(
            "trace",
            f"grid {grid} and block {block} are too many threads. The limits are "
            f"{LARGEST_BLOCK:,} in a block, {DEEPEST_BLOCK} along its third axis, and "
            f"{MOST_THREADS:,} in all.",
            "Trace a small example.",
        )
    if shared_bytes is not None:
        shared_bytes = whole_number("trace", "shared_bytes", shared_bytes, least=0)
    try:
        given = inspect.signature(function).bind(*args)
    except TypeError as error:
        wanted = ", ".join(inspect.signature(function).parameters)
        raise refusal("trace", f"{error}.", f"Call trace(kernel, grid, block, {wanted}).") from None
    given.apply_defaults()
    arguments = {name: _argument(name, x) for name, x in given.arguments.items()}
    runner = (
        second_process
        if second_process.is_needed()
        else imported("tensorglass.cuda_trace.launching")
    )
    log = runner.launched(function, grid, block, arguments, shared_bytes)
    for line in log.printed:
        print(line)
    faults = *_not_a_kernel(kernel, function), *faults_in(log)
    return Findings(function.__name__, prod(grid), prod(block), log, faults, traffic_in(log))


def _extents(name: str, given: object) -> Extents:
    extents = given if isinstance(given, tuple | list) else [given]
    if not 1 <= len(extents) <= 3:
        raise refusal("trace", f"{name} is {brief(given)}.", "Give one to three numbers.")
    return tuple(whole_number("trace", name, extent, least=1) for extent in extents)


def _argument(name: str, value: object) -> object:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_argument(name, item) for item in value)
    if np.isscalar(value) or value is None:
        return value
    if isinstance(value, list) or is_on_device(value):
        raise refusal("trace", f"pass {name} as a NumPy array, so that it is written in place.")
    array = as_array("trace", value, name)
    if array.size > MOST_ELEMENTS:
        raise refusal("trace", f"{name} has over {MOST_ELEMENTS:,} elements.", "Use a smaller one.")
    if array.dtype.kind not in "biufc" or array.dtype.isbuiltin != 1:
        raise refusal(
            "trace",
            f"{name} holds {array.dtype}, and trace takes only NumPy's own numbers.",
            "Pass its bits, as a view with an integer type.",
        )
    return array


def _not_a_kernel(kernel: object, function: FunctionType) -> list[Fault]:
    name, line = function.__name__, function.__code__.co_firstlineno
    options = getattr(kernel, "targetoptions", {"device": getattr(kernel, "_device", False)})
    if type(kernel).__name__ not in ("CUDADispatcher", "FakeCUDAKernel"):
        why = "has no @cuda.jit, so a GPU cannot launch it. Put @cuda.jit on the line above its def"
    elif options.get("device"):
        why = "is a device function, which only a kernel can call. Take away device=True"
    else:
        return []
    return [Fault("not a kernel", f"{name}, at line {line}, {why}.", line=line)]
