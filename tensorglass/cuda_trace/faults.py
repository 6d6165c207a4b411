"""Finds bad indices and races in the memory accesses of a traced kernel."""

from collections import defaultdict
from collections.abc import Iterator
from math import gcd

from tensorglass.cuda_trace.records import Access, Fault, Log, SliceBound
from toolkit.errors import counted

_NEGATIVE = "a negative index counts from the end. Check the subtraction, or guard it."
_RACES = {
    "unset read": "Thread {one} uses {place} at {site}, but nothing set it. On a GPU it starts as "
    "rubbish.",
    "write race": "Threads {one} and {other} both write {place}, in no fixed order: {site}. "
    "{overlap}Give each element one writer, or use an atomic on a type of 32 bits or more.",
    "read race": "Thread {other} reads {place} and thread {one} writes it, in no fixed order: "
    "{site}. {overlap}That needs {fix}.",
}


def faults_in(log: Log) -> list[Fault]:
    """What was met on the way comes first, since it may be the cause of the rest."""
    met = [*log.missed_barriers.values(), *filter(None, [log.stop])]
    return [*(stop.fault() for stop in met), *_bad_indices(log), *_bad_slices(log), *_races(log)]


def _bad_indices(log: Log) -> Iterator[Fault]:
    """One fault for each array's negative indices, and one for those out of bounds."""
    found = defaultdict(list)
    for access in log.accesses:
        if access.wrapped:
            found["negative index", access.array].append(access)
        elif access.element is None:
            found["out of bounds", access.array].append(access)
    for (kind, array), accesses in sorted(found.items()):
        first = min(accesses, key=lambda access: access.thread)
        if kind == "negative index":
            why = f"and {_NEGATIVE}"
        else:
            why = f"outside its shape {first.shape}. {_advice_on_guard(log, first, accesses)}"
        yield Fault(
            kind,
            f"At {first.site}, thread {first.thread} {first.verb} {array}{list(first.place)}, "
            f"{why} This happens {counted(len(accesses), 'time')}.",
            array,
            frozenset(access.element for access in accesses if access.element is not None),
            first.line,
            frozenset(access.place for access in accesses if access.element is None),
        )


def _advice_on_guard(log: Log, first: Access, strays: list[Access]) -> str:
    """A guard is off by one if it lets threads go one past the end, and holds back later ones."""
    goes_one_past = all(
        0 <= index <= extent
        for access in strays
        for index, extent in zip(access.place, access.shape, strict=True)
    )
    if not goes_one_past:
        return "Guard the index with an if."
    arrived = {access.thread for access in log.accesses if access.instruction == first.instruction}
    is_guarded = not log.stop and not arrived.issuperset(range(first.thread, log.threads))
    if is_guarded:
        return "The guard or the index is off by one: an index must be less than the length."
    return "That is just past the end. Guard the index, so that it is less than the length."


def _bad_slices(log: Log) -> Iterator[Fault]:
    """A negative bound is meant, as in `x[-k:]`, unless its sign varies or it runs backwards."""
    sometimes_positive = {bound.source for bound in log.slice_bounds if bound.value >= 0}
    found: dict[str, list[SliceBound]] = defaultdict(list)
    for bound in log.slice_bounds:
        if bound.value < 0 and (bound.is_backwards or bound.source in sometimes_positive):
            found[bound.array].append(bound)
    for array, bounds in sorted(found.items()):
        first = min(bounds, key=lambda bound: bound.thread)
        message = f"At {first.site}, thread {first.thread} takes {first.spelled}, and {_NEGATIVE}"
        yield Fault("negative index", message, array, line=first.site.line)


def _by_address(log: Log) -> Iterator[list[Access]]:
    """By address, and not by name: two arguments may be views of the same memory."""
    inside = [access for access in log.accesses if access.memory]
    # No access starts or ends within a step of this many bytes, so one byte stands for each step.
    step = gcd(*{end for access in inside for end in (access.memory.start, access.memory.stop)})
    touched: dict[int, dict[object, Access]] = defaultdict(dict)
    for access in inside:
        alike = access.thread, access.phase, access.syncwarps, access.kind
        for address in access.memory[::step]:
            touched[address].setdefault(alike, access)
    return (list(accesses.values()) for accesses in touched.values())


def _races(log: Log) -> Iterator[Fault]:
    """Races on each array, and reads of scratch memory that nothing had set."""
    found = defaultdict(list)
    for accesses in _by_address(log):
        writes = [access for access in accesses if access.kind == "write"]
        changes = [access for access in accesses if access.kind != "read"]
        reads = [access for access in accesses if access.kind == "read"]
        first, region = accesses[0], log.arrays[accesses[0].array]
        is_scratch = region.is_shared or region.space == "local"
        if pair := _unordered(writes, changes):
            found["write race", pair[1].array].append(pair)
        elif pair := _unordered(changes, reads):
            found["read race", pair[1].array].append(pair)
        elif is_scratch and first.kind != "write" and not log.stop:  # its writer may not have run
            found["unset read", first.array].append((first, first))
    for (kind, array), pairs in sorted(found.items()):
        yield _race(log, kind, array, pairs)


def _race(log: Log, kind: str, array: str, pairs: list[tuple[Access, Access]]) -> Fault:
    one, other = min(pairs, key=lambda pair: pair[1].element or 0)
    place, alias = log.spelled(other.array, other.element), log.spelled(one.array, one.element)
    is_apart = one.block != other.block or one.array != array
    message = _RACES[kind].format(
        one=one.thread,
        other=other.thread,
        place=place,
        site=one.site if one.site == other.site else f"{other.site} and {one.site}",
        overlap="" if one.array == array else f"{alias} and {place} are the same memory. ",
        fix="a separate output" if is_apart else "cuda.syncthreads() between",
    )
    elements = frozenset(k for _, access in pairs for k in log.arrays[array].covered(access))
    return Fault(kind, message, array, elements, one.line)


def _unordered(some: list[Access], others: list[Access]) -> tuple[Access, Access] | None:
    """Two accesses by different threads with no barrier between. Barriers hold within a block."""
    for one in some:
        for other in others:
            if one.thread != other.thread and not _is_ordered(one, other):
                return one, other
    return None


def _is_ordered(a: Access, b: Access) -> bool:
    if a.block != b.block:
        return False
    if a.phase != b.phase:
        return True
    # Within a warp, one is earlier if the other thread knows of a cuda.syncwarp() that followed it.
    a_is_earlier = a.syncwarps[a.lane] < b.syncwarps[a.lane]
    b_is_earlier = b.syncwarps[b.lane] < a.syncwarps[b.lane]
    return a.warp == b.warp and (a_is_earlier or b_is_earlier)
