"""What a traced launch leaves behind: plain records, from which faults and pictures are made."""

import linecache
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from toolkit.ops.arrays import index_of

WARP = 32  # threads that step together
MOST_SHARED_BYTES = 49_152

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


class Stop(NamedTuple):
    """A fault that ends the launch. Its `words` have a gap, `{site}`, for the line."""

    kind: str
    words: str
    site: Site

    def fault(self) -> Fault:
        return Fault(self.kind, self.words.replace("{site}", str(self.site)), line=self.site.line)


class Stopped(Exception):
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


class Region(NamedTuple):
    """One array of the launch."""

    shape: Extents
    itemsize: int
    address: int
    space: str  # global, shared, dynamic (shared too), local or constant

    @property
    def size(self) -> int:
        return prod(self.shape)

    def place_of(self, element: int) -> Extents:
        return index_of(element, self.shape)

    def covered(self, access: Access) -> range:
        """Its elements: several, if the access was through a view with a wider type."""
        if access.element is None:
            return range(0)
        return range(access.element, access.element + max(1, len(access.memory) // self.itemsize))


@dataclass
class Log:
    accesses: list[Access] = field(default_factory=list)
    arrays: dict[str, Region] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # the names of the functions that were called
    printed: list[str] = field(default_factory=list)
    stop: Stop | None = None

    def reach(self, name: str) -> int:
        """How many elements from its start the kernel went into an array."""
        region = self.arrays[name]
        return max((region.covered(a).stop for a in self.accesses if a.array == name), default=0)
