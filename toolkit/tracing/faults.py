"""Finds the faults in a traced CUDA kernel, and what its memory accesses cost."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from toolkit.errors import brief, counted, refusal, whole_number
from toolkit.ops.arrays import as_array, is_on_device
from toolkit.tracing.simulator import Run, simulate
from toolkit.tracing.watched import Access, Log

MOST_THREADS, LARGEST_BLOCK, MOST_ELEMENTS = 4096, 1024, 1 << 20
WARP, SECTOR = 32, 32  # threads that step together; bytes that memory moves at once

_RACES = {
    "unset read": "Thread {one} uses {place}, which nothing set. On a GPU it starts as rubbish.",
    "write race": "Threads {one} and {other} both write {place}, in no fixed order. "
    "Give each element one writer, or use an atomic.",
    "read race": "Thread {other} reads {place} and thread {one} writes it, in no fixed order. "
    "That needs {mend}.",
}


class Fault(NamedTuple):
    kind: str
    message: str
    array: str = ""
    elements: frozenset[int] = frozenset()


class Traffic(NamedTuple):
    """One array's reads or writes. A request is one warp at one instruction."""

    array: str
    kind: str
    requests: int
    transactions: int
    fewest: int  # if each request's elements had lain side by side


@dataclass(frozen=True)
class Findings:
    name: str
    blocks: int
    block_size: int
    log: Log
    faults: tuple[Fault, ...]
    traffic: tuple[Traffic, ...]


def run_traced(kernel: Any, grid: Any, block: Any, args: Sequence[Any]) -> Findings:
    function = getattr(kernel, "py_func", kernel)
    if not isinstance(function, FunctionType):
        raise refusal("trace", f"the kernel is {brief(kernel)}.", "Pass a @cuda.jit function.")
    grid, block = _extents("grid", grid), _extents("block", block)
    if prod(block) > LARGEST_BLOCK or prod(grid) * prod(block) > MOST_THREADS:
        raise refusal(
            "trace",
            f"grid {grid} and block {block} are too many threads. The limits are "
            f"{LARGEST_BLOCK:,} in a block and {MOST_THREADS:,} in all.",
            "Trace a small example.",
        )
    try:
        named = inspect.signature(function).bind(*args).arguments
    except TypeError as error:
        wanted = ", ".join(inspect.signature(function).parameters)
        raise refusal("trace", f"{error}.", f"Call trace(kernel, grid, block, {wanted}).") from None
    run = simulate(function, grid, block, {name: _argument(name, x) for name, x in named.items()})
    faults = [*_stops(run), *_bad_indices(run.log), *_races(run.log)]
    if not run.crashes and not run.endless:
        faults += _never_written(run.log)
    traffic = _traffic(run.log, prod(block))
    return Findings(function.__name__, prod(grid), prod(block), run.log, tuple(faults), traffic)


def _extents(name: str, given: Any) -> tuple[int, ...]:
    extents = given if isinstance(given, tuple | list) else [given]
    if not 1 <= len(extents) <= 3:
        raise refusal("trace", f"{name} is {brief(given)}.", "Give one to three numbers.")
    return tuple(whole_number("trace", name, extent, least=1) for extent in extents)


def _argument(name: str, value: Any) -> Any:
    if np.isscalar(value) or isinstance(value, tuple):
        return value
    if isinstance(value, list) or is_on_device(value):
        raise refusal("trace", f"pass {name} as a NumPy array, so that it is written in place.")
    array = as_array("trace", value, name)
    if array.size > MOST_ELEMENTS:
        raise refusal("trace", f"{name} has over {MOST_ELEMENTS:,} elements.", "Use a smaller one.")
    return array


def _stops(run: Run) -> Iterator[Fault]:
    if run.endless:
        thread, line = run.endless
        yield Fault(
            "endless loop",
            f"Thread {thread} was stopped at line {line}: its loop seems endless. Does the index "
            "move on in each turn? If the kernel is only long, trace a smaller example.",
        )
    elif run.crashes:
        thread, line, error = min(run.crashes, key=lambda crash: crash[0])
        yield Fault(
            "error", f"Thread {thread} failed at line {line}. {type(error).__name__}: {error}"
        )


def _spelled(log: Log, array: str, element: int) -> str:
    return f"{array}{[int(k) for k in np.unravel_index(element, log.arrays[array].shape)]}"


def _bad_indices(log: Log) -> Iterator[Fault]:
    found = defaultdict(list)
    for access in log.accesses:
        if min(access.place, default=0) < 0:
            found["negative index", access.array].append(access)
        elif access.element is None:
            found["out of bounds", access.array].append(access)
    for (kind, array), accesses in sorted(found.items()):
        first = min(accesses, key=lambda access: access.thread)
        verb = "reads" if first.kind == "read" else "writes"
        why = f"outside its shape {log.arrays[array].shape}. Guard the index with an if"
        if kind == "negative index":
            why = "and a negative index counts from the end. Check the subtraction, or guard it"
        yield Fault(
            kind,
            f"At line {first.line}, thread {first.thread} {verb} "
            f"{array}{list(first.place)}, {why}. This happens {counted(len(accesses), 'time')}.",
            array,
            frozenset(access.element for access in accesses if access.element is not None),
        )


def _by_element(log: Log) -> dict[tuple[str, int, int], list[Access]]:
    """Each block has shared memory of its own."""
    touched = defaultdict(list)
    for access in sorted(log.accesses, key=lambda access: access.thread):
        if access.element is not None:
            owner = access.block if access.array in log.shared else 0
            touched[access.array, access.element, owner].append(access)
    return touched


def _races(log: Log) -> Iterator[Fault]:
    found = defaultdict(list)
    for (array, element, _), accesses in _by_element(log).items():
        distinct = list({(a.thread, a.phase, a.kind): a for a in accesses}.values())
        writes = [a for a in distinct if a.kind == "write"]
        atomics = [a for a in distinct if a.kind == "atomic"]
        reads = [a for a in distinct if a.kind == "read"]
        if pair := _unordered(writes, writes + atomics):
            found["write race", array].append((element, *pair))
        elif pair := _unordered(writes + atomics, reads):
            found["read race", array].append((element, *pair))
        elif (
            array in log.shared and (first := min(accesses, key=lambda a: a.phase)).kind != "write"
        ):
            found["unset read", array].append((element, first, first))
    for (kind, array), cases in sorted(found.items()):
        element, one, other = min(cases)
        place = _spelled(log, array, element)
        mend = "cuda.syncthreads() between" if one.block == other.block else "a separate output"
        message = _RACES[kind].format(one=one.thread, other=other.thread, place=place, mend=mend)
        yield Fault(kind, message, array, frozenset(case[0] for case in cases))


def _unordered(some: list[Access], others: list[Access]) -> tuple[Access, Access] | None:
    """Two accesses by different threads with no barrier between. Barriers hold within a block."""
    for one in some:
        for other in others:
            if one.thread != other.thread and (
                one.block != other.block or one.phase == other.phase
            ):
                return one, other
    return None


def _never_written(log: Log) -> Iterator[Fault]:
    """An output is an array that the kernel does not read."""
    for name, array in log.arrays.items():
        accesses = [access for access in log.accesses if access.array == name]
        if name in log.shared or any(access.kind != "write" for access in accesses):
            continue
        if missed := set(range(array.size)) - {access.element for access in accesses}:
            message = (
                f"{len(missed):,} of the {array.size:,} elements of {name} are never written, from "
                f"{_spelled(log, name, min(missed))} on. Launch enough threads, or loop with a "
                "grid stride, and check the guard."
            )
            message = message if accesses else f"No thread reads or writes {name}."
            yield Fault("never written", message, name, frozenset(missed))


def _traffic(log: Log, block_size: int) -> tuple[Traffic, ...]:
    turns: Counter[tuple[int, int, int]] = Counter()
    requests = defaultdict(set)
    for access in log.accesses:
        if access.element is not None and access.array not in log.shared:
            site = access.line, access.instruction
            turns[access.thread, *site] += 1
            warp = access.block, access.thread % block_size // WARP
            moment = warp, site, turns[access.thread, *site]
            requests[access.array, access.kind, moment].add(access.element)
    totals: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(3, int))
    for (name, kind, _), elements in requests.items():
        array = log.arrays[name]
        places = np.unravel_index(list(elements), array.shape or (1,))
        offsets = np.dot(array.strides or (0,), places)
        fewest = -(-len(elements) * array.itemsize // SECTOR)
        totals[name, kind] += 1, len(set(offsets // SECTOR)), fewest
    order = list(log.arrays)
    keys = sorted(totals, key=lambda key: (order.index(key[0]), key[1]))
    return tuple(Traffic(*key, *totals[key].tolist()) for key in keys)
