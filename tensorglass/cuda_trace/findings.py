"""Checks what `tk.trace` was given, runs the launch, and gathers what was found."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from types import FunctionType
from typing import Any

import numpy as np

from tensorglass.cuda_trace import second_process
from tensorglass.cuda_trace.costs import BankLoad, BankUse, Traffic, conflict_notes, costs_in
from tensorglass.cuda_trace.faults import faults_in
from tensorglass.cuda_trace.records import (
    DEEPEST_BLOCK,
    LARGEST_BLOCK,
    MOST_THREADS,
    Extents,
    Fault,
    Log,
    Note,
)
from tensorglass.cuda_trace.unwritten import unwritten_in
from tensorglass.nesting import tensors_in
from toolkit.errors import brief, refusal, whole_number
from toolkit.on_demand import imported
from toolkit.ops.arrays import as_array, is_on_device

MOST_ELEMENTS = 1 << 20  # in one array, each of which may have to be listed as unwritten


@dataclass(frozen=True)
class Findings:
    name: str
    blocks: int
    block_size: int
    log: Log
    faults: tuple[Fault, ...]
    notes: tuple[Note, ...]
    traffic: tuple[Traffic, ...]
    banks: tuple[BankUse, ...]
    worst_bank_loads: list[BankLoad]  # one for each of `banks`

    @property
    def unwritten(self) -> int:
        """How many elements of the outputs were left as they were."""
        remarks: list[Fault | Note] = [*self.faults, *self.notes]
        return sum(len(each.elements) for each in remarks if each.kind == "never written")

    def workers(self, kind: str) -> int:
        """How many threads read, or write, the kernel's arguments."""
        arguments = {name for name, array in self.log.arrays.items() if array.space == "global"}
        return len({a.thread for a in self.log.accesses if a.array in arguments and a.kind == kind})


def run_traced(
    kernel: object, grid: object, block: object, args: Sequence[object], shared_bytes: object = None
) -> Findings:
    """Everything that `tk.trace` finds, without its picture."""
    function = getattr(kernel, "py_func", kernel)
    if not isinstance(function, FunctionType):
        raise refusal("trace", f"the kernel is {brief(kernel)}.", "Pass a @cuda.jit function.")
    grid, block = _launch_shape(grid, block)
    if shared_bytes is not None:
        shared_bytes = whole_number("trace", "shared_bytes", shared_bytes, least=0)
    arguments = _arguments(function, args)
    arrays = [array for _, array in tensors_in(arguments) if array.flags.writeable]
    inputs = [array.copy() for array in arrays]

    def relaunch(other_grid: Extents, other_block: Extents) -> Log:
        with _holding(arrays, inputs):
            return _launched(function, other_grid, other_block, arguments, shared_bytes)

    log = _launched(function, grid, block, arguments, shared_bytes)
    for line in log.printed:
        print(line)
    too_few_threads, skipped = unwritten_in(log, grid, block, relaunch)
    traffic, banks, worst_bank_loads = costs_in(log)
    return Findings(
        name=function.__name__,
        blocks=prod(grid),
        block_size=prod(block),
        log=log,
        faults=(*_not_a_kernel(kernel, function), *faults_in(log), *too_few_threads),
        notes=(*skipped, *conflict_notes(log, worst_bank_loads)),
        traffic=traffic,
        banks=banks,
        worst_bank_loads=worst_bank_loads,
    )


def _launched(*launch: Any) -> Log:
    if second_process.is_needed():
        return second_process.launched(*launch)
    return imported("tensorglass.cuda_trace.launching").launched(*launch)


@contextmanager
def _holding(arrays: list[np.ndarray], values: list[np.ndarray]) -> Iterator[None]:
    """Put `values` in the arrays for a while. Copies would lose their overlaps and alignment."""
    kept = [array.copy() for array in arrays]
    try:
        for array, value in zip(arrays, values, strict=True):
            array[...] = value
        yield
    finally:
        for array, value in zip(arrays, kept, strict=True):
            array[...] = value


def _launch_shape(given_grid: object, given_block: object) -> tuple[Extents, Extents]:
    grid, block = _extents("grid", given_grid), _extents("block", given_block)
    is_too_deep = prod(block[2:]) > DEEPEST_BLOCK
    if prod(block) > LARGEST_BLOCK or prod(grid) * prod(block) > MOST_THREADS or is_too_deep:
        raise refusal(
            "trace",
            f"grid {grid} and block {block} are too many threads. The limits are "
            f"{LARGEST_BLOCK:,} in a block, {DEEPEST_BLOCK} along its third axis, and "
            f"{MOST_THREADS:,} in all.",
            "Trace a small example.",
        )
    return grid, block


def _arguments(function: FunctionType, args: Sequence[object]) -> dict[str, object]:
    signature = inspect.signature(function)
    try:
        given = signature.bind(*args)
    except TypeError as error:
        wanted = ", ".join(signature.parameters)
        raise refusal("trace", f"{error}.", f"Call trace(kernel, grid, block, {wanted}).") from None
    given.apply_defaults()
    return {name: _argument(name, value) for name, value in given.arguments.items()}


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
