"""Finds the faults in the memory accesses of a traced kernel, and what those accesses cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from tensorglass.cuda_trace.records import Access, Fault, Log
from toolkit.errors import counted

SECTOR = 32  # bytes that memory moves at once

_RACES = {
    "unset read": "Thread {one} uses {place} at {site}, but nothing set it. On a GPU it starts as "
    "rubbish.",
    "write race": "Threads {one} and {other} both write {place}, in no fixed order: {site}. "
    "{overlap}Give each element one writer, or use an atomic on a type of 32 bits or more.",
    "read race": "Thread {other} reads {place} and thread {one} writes it, in no fixed order: "
    "{site}. {overlap}That needs {mend}.",
}


class Traffic(NamedTuple):
    """One array's reads or writes. A request is one warp at one instruction."""

    array: str
    kind: str
    requests: int
    transactions: int
    fewest: int  # if each request's elements had lain side by side


def faults_in(log: Log) -> list[Fault]:
    if log.stop:
        return [log.stop.fault(), *_bad_indices(log), *_races(log, is_whole=False)]
    return [*_bad_indices(log), *_races(log, is_whole=True), *_never_written(log)]


def _spelled(log: Log, array: str, element: int | None) -> str:
    return f"{array}{list(log.arrays[array].place_of(element or 0))}"


def _bad_indices(log: Log) -> Iterator[Fault]:
    found = defaultdict(list)
    for access in log.accesses:
        if access.wrapped:
            found["negative index", access.array].append(access)
        elif access.element is None:
            found["out of bounds", access.array].append(access)
    for (kind, array), accesses in sorted(found.items()):
        first = min(accesses, key=lambda access: access.thread)
        verb = "reads" if first.kind == "read" else "writes"
        why = f"outside its shape {first.shape}. Guard the index with an if"
        if kind == "negative index":
            why = "and a negative index counts from the end. Check the subtraction, or guard it"
        yield Fault(
            kind,
            f"At {first.site}, thread {first.thread} {verb} "
            f"{array}{list(first.place)}, {why}. This happens {counted(len(accesses), 'time')}.",
            array,
            frozenset(access.element for access in accesses if access.element is not None),
            first.line,
        )


def _by_address(log: Log) -> Iterator[list[Access]]:
    """By address, and not by name: two arguments may be views of the same memory."""
    inside = [access for access in log.accesses if access.memory]
    grain = gcd(*{end for access in inside for end in (access.memory.start, access.memory.stop)})
    touched: dict[int, dict[object, Access]] = defaultdict(dict)
    for a in inside:
        for address in a.memory[::grain]:
            touched[address].setdefault((a.thread, a.phase, a.syncwarps, a.kind), a)
    return (list(accesses.values()) for accesses in touched.values())


def _races(log: Log, is_whole: bool) -> Iterator[Fault]:
    found = defaultdict(list)
    for accesses in _by_address(log):
        writes, atomics, reads = (
            [a for a in accesses if a.kind == kind] for kind in ("write", "atomic", "read")
        )
        first = accesses[0]
        is_scratch = log.arrays[first.array].space in ("shared", "dynamic", "local")
        if pair := _unordered(writes, writes + atomics):
            found["write race", pair[1].array].append(pair)
        elif pair := _unordered(writes + atomics, reads):
            found["read race", pair[1].array].append(pair)
        elif is_whole and is_scratch and first.kind != "write":
            found["unset read", first.array].append((first, first))
    for (kind, array), pairs in sorted(found.items()):
        one, other = min(pairs, key=lambda pair: pair[1].element or 0)
        place, alias = (_spelled(log, a.array, a.element) for a in (other, one))
        is_apart = one.block != other.block or one.array != array
        message = _RACES[kind].format(
            one=one.thread,
            other=other.thread,
            place=place,
            site=one.site if one.site == other.site else f"{other.site} and {one.site}",
            overlap="" if one.array == array else f"{alias} and {place} are the same memory. ",
            mend="a separate output" if is_apart else "cuda.syncthreads() between",
        )
        elements = frozenset(k for _, a in pairs for k in log.arrays[array].covered(a))
        yield Fault(kind, message, array, elements, one.line)


def _unordered(some: list[Access], others: list[Access]) -> tuple[Access, Access] | None:
    """Two accesses by different threads with no barrier between. Barriers hold within a block."""
    for one in some:
        for other in others:
            if one.thread != other.thread and not _is_ordered(one, other):
                return one, other
    return None


def _is_ordered(a: Access, b: Access) -> bool:
    if a.block != b.block or a.phase != b.phase:
        return a.block == b.block
    return a.thread - a.lane == b.thread - b.lane and (
        a.syncwarps[a.lane] < b.syncwarps[a.lane] or b.syncwarps[b.lane] < a.syncwarps[b.lane]
    )


def _never_written(log: Log) -> Iterator[Fault]:
    """An output is an array that the kernel does not read."""
    for name, array in log.arrays.items():
        accesses = [access for access in log.accesses if access.array == name]
        if array.space != "global" or any(access.kind != "write" for access in accesses):
            continue
        if missed := set(range(array.size)).difference(*map(array.covered, accesses)):
            message = (
                f"{len(missed):,} of the {array.size:,} elements of {name} are never written, from "
                f"{_spelled(log, name, min(missed))} on. Launch enough threads, or loop with a "
                "grid stride, and check the guard."
            )
            message = message if accesses else f"No thread reads or writes {name}."
            yield Fault("never written", message, name, frozenset(missed))


def with_turns(log: Log) -> Iterator[tuple[Access, int]]:
    """Each access, and how often its thread had been at that instruction: a loop's turn."""
    turns: Counter[tuple[int, int, str, str]] = Counter()
    for access in log.accesses:
        key = access.thread, access.instruction, access.array, access.kind
        yield access, turns[key]
        turns[key] += 1


def traffic_in(log: Log) -> tuple[Traffic, ...]:
    requests: dict[tuple[str, str], dict[object, set[range]]] = defaultdict(
        lambda: defaultdict(set)
    )
    for a, turn in with_turns(log):
        if a.memory and log.arrays[a.array].space == "global":
            requests[a.array, a.kind][a.thread - a.lane, a.instruction, turn].add(a.memory)
    order, found = list(log.arrays), []
    for name, kind in sorted(requests, key=lambda key: (order.index(key[0]), key[1])):
        start, each = log.arrays[name].address, requests[name, kind].values()
        sectors = sum(len({(span.start - start) // SECTOR for span in spans}) for spans in each)
        fewest = sum(-(-sum(map(len, spans)) // SECTOR) for spans in each)
        found.append(Traffic(name, kind, len(each), sectors, fewest))
    return tuple(found)
