"""Elements of an output that no thread wrote: is the launch too small, or are they skipped?

The same kernel is run again with more blocks, and then with larger blocks. If that writes any of
them it is a fault. If not, the kernel may mean to leave them, as a filter leaves an image's border.
"""

from collections.abc import Callable, Iterator
from math import prod

from tensorglass.cuda_trace.records import LARGEST_BLOCK, MOST_THREADS, Extents, Fault, Log, Note
from toolkit.errors import counted

Relaunch = Callable[[Extents, Extents], Log]  # from a grid and a block, on the same inputs


def unwritten_in(
    log: Log, grid: Extents, block: Extents, relaunch: Relaunch
) -> tuple[list[Fault], list[Note]]:
    """A fault or a note for each output that is not all written, unless the launch was stopped."""
    missed = {} if log.stop else _missed(log)
    faults = []
    for larger in _larger_launches(log, grid, block) if missed else ():
        written = _soundly_written(relaunch(*larger))
        for name in [name for name in missed if missed[name] & written.get(name, set())]:
            elements = missed.pop(name)
            words = (
                f"{_described(log, name, elements)} A larger launch reaches further: launch enough "
                "threads, or loop with a grid stride."
            )
            faults.append(Fault("never written", words, name, elements))
        if not missed:
            break
    notes = [_note(log, name, elements) for name, elements in missed.items()]
    return faults, notes


def _missed(log: Log) -> dict[str, frozenset[int]]:
    """The unwritten elements of each output, which is an array that the kernel does not read."""
    missed = {}
    for name, region in log.arrays.items():
        accesses = [access for access in log.accesses if access.array == name]
        is_output = region.space == "global" and all(a.kind == "write" for a in accesses)
        if is_output:
            missed[name] = frozenset(range(region.size)).difference(*map(region.covered, accesses))
    return {name: elements for name, elements in missed.items() if elements}


def _larger_launches(log: Log, grid: Extents, block: Extents) -> Iterator[tuple[Extents, Extents]]:
    """Each has a thread for every element, if the limits allow, on the kernel's own axes."""
    arrays = [region for region in log.arrays.values() if region.space == "global"]
    if log.axes == 1:
        needed = max(region.size for region in arrays)
    else:
        needed = max(max(region.shape, default=1) for region in arrays)
    grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
    more = tuple(n + 1 if axis < log.axes else n for axis, n in enumerate(grid))
    yield _grown(more, block, needed, MOST_THREADS // prod(block), log.axes), block
    most = min(LARGEST_BLOCK, MOST_THREADS // prod(grid))
    larger = _grown(block, (1, 1, 1), needed, most, log.axes)
    if larger != block:
        yield grid, larger


def _grown(extents: Extents, each: Extents, needed: int, most: int, axes: int) -> Extents:
    """Double each axis until it has `needed` threads, `each` to a unit, in `most` units in all."""
    grown = list(extents)
    for _ in range(most.bit_length()):
        for axis in range(axes):
            if grown[axis] * each[axis] < needed and 2 * prod(grown) <= most:
                grown[axis] *= 2
    return tuple(grown)


def _soundly_written(log: Log) -> dict[str, set[int]]:
    """A thread that has strayed out of bounds shows only that the launch is now too large."""
    written: dict[str, set[int]] = {name: set() for name in log.arrays}
    strays = set()
    for access in log.accesses:
        if access.element is None or access.wrapped:
            strays.add(access.thread)
        elif access.kind != "read" and access.thread not in strays:
            written[access.array].update(log.arrays[access.array].covered(access))
    return written


def _described(log: Log, name: str, elements: frozenset[int]) -> str:
    if not any(access.array == name for access in log.accesses):
        return f"No thread reads or writes {name}."
    verb = "is" if len(elements) == 1 else "are"
    return (
        f"{len(elements):,} of the {counted(log.arrays[name].size, 'element')} of {name} {verb} "
        f"never written, from {log.spelled(name, min(elements))} on."
    )


def _note(log: Log, name: str, elements: frozenset[int]) -> Note:
    words = (
        f"{_described(log, name, elements)} A larger launch made no difference. What is not "
        "written keeps its old value: if that is not meant, check the guard and the index."
    )
    return Note.of("never written", words, name, elements)
