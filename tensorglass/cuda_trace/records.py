"""What a traced launch leaves behind: plain records, from which faults and pictures are made."""

import linecache
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from toolkit.ops.arrays import index_of

WARP = 32  # threads that step together
MOST_SHARED_BYTES, LARGEST_BLOCK, DEEPEST_BLOCK = 49_152, 1024, 64  # CUDA's own limits on a block
MOST_THREADS = 4096  # each is run in Python, so more would take too long

Extents = tuple[int, ...]


class Site(NamedTuple):
    """A line of the learner's code. `helper` names its function, if that is not the main one."""

    file: str
    line: int
    helper: str = ""

    def __str__(self) -> str:
        place = f"line {self.line} of {self.helper}" if self.helper else f"line {self.line}"
        source = linecache.getline(self.file, self.line).strip()
        return f"{place} (`{source[:100]}`)" if source else place


class Fault(NamedTuple):
    kind: str
    message: str
    array: str = ""
    elements: frozenset[int] = frozenset()
    line: int | None = None
    outside: frozenset[Extents] = frozenset()  # the indices that were out of bounds


class Note(str):
    """A sentence on what is worth knowing and is no fault. It has a fault's fields too."""

    kind: str
    array: str
    elements: frozenset[int]
    line: int | None

    @classmethod
    def of(
        cls,
        kind: str,
        message: str,
        array: str,
        elements: frozenset[int] = frozenset(),
        line: int | None = None,
    ) -> "Note":
        note = cls(message)
        note.kind, note.array, note.elements, note.line = kind, array, elements, line
        return note

    @property
    def message(self) -> str:
        return str(self)


class Stop(NamedTuple):
    """A fault that is met while a thread runs. Its `words` have a gap, `{site}`, for the line."""

    kind: str
    words: str
    site: Site

    def fault(self) -> Fault:
        return Fault(self.kind, self.words.replace("{site}", str(self.site)), line=self.site.line)


class Stopped(Exception):
    """Ends the launch."""

    def __init__(self, kind: str, words: str, site: Site) -> None:
        self.stop = Stop(kind, words, site)


class Access(NamedTuple):
    array: str
    kind: str  # read, write or atomic
    place: Extents  # the index, as the kernel gave it
    element: int | None  # flat, in the whole array; None if it was out of bounds
    thread: int
    block: int
    phase: int  # how many barriers the thread had passed
    line: int
    instruction: int
    site: Site
    shape: Extents  # of the array or view that `place` indexes
    memory: range  # the addresses of its bytes
    wrapped: bool  # a computed index was negative
    lane: int
    syncwarps: Extents  # how many of each lane's cuda.syncwarp() calls are known to be past
    turns: Extents  # of each loop that the thread was in

    @property
    def warp(self) -> int:
        """The number of its first thread."""
        return self.thread - self.lane

    @property
    def verb(self) -> str:
        return "updates" if self.kind == "atomic" else f"{self.kind}s"


class SliceBound(NamedTuple):
    """The start or the stop of a slice that a thread took."""

    source: tuple[int, int, str]  # the instruction, the axis, and "start", "stop" or "index"
    value: int
    is_backwards: bool  # it counts from the end, and so lies past a stop that does not
    spelled: str  # such as x[-1:2]
    array: str
    thread: int
    site: Site


class Region(NamedTuple):
    """One array of the launch."""

    shape: Extents
    itemsize: int
    address: int
    space: str  # global, shared, dynamic (shared too), local or constant

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_shared(self) -> bool:
        return self.space in ("shared", "dynamic")

    def offset_of(self, access: Access) -> int:
        """In bytes, for a shared array, of which each block has a copy at another address."""
        return (access.element or 0) * self.itemsize + access.memory.start % self.itemsize

    def place_of(self, element: int) -> Extents:
        return index_of(element, self.shape)

    def covered(self, access: Access) -> range:
        """Its elements: several, if the access was through a view with a wider type."""
        if access.element is None:
            return range(0)
        return range(access.element, access.element + max(1, len(access.memory) // self.itemsize))


@dataclass
class Log:
    threads: int  # in the launch
    accesses: list[Access] = field(default_factory=list)
    arrays: dict[str, Region] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # the names of the functions that were called
    printed: list[str] = field(default_factory=list)
    slice_bounds: list[SliceBound] = field(default_factory=list)
    axes: int = 1  # how many of the launch's three axes the kernel asked about
    missed_barriers: dict[Site, Stop] = field(default_factory=dict)  # the launch goes on past these
    stop: Stop | None = None

    def spelled(self, name: str, element: int | None) -> str:
        return f"{name}{list(self.arrays[name].place_of(element or 0))}"

    def reach(self, name: str) -> int:
        """How many elements from its start the kernel went into an array."""
        region = self.arrays[name]
        return max((region.covered(a).stop for a in self.accesses if a.array == name), default=0)
