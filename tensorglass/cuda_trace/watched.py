"""The threads of a traced launch, and arrays that note which of them touches what."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorglass.cuda_trace.arithmetic import number_as
from tensorglass.cuda_trace.records import (
    WARP,
    Access,
    Extents,
    Log,
    Region,
    Site,
    SliceBound,
    Stopped,
)


@dataclass(eq=False)
class Thread:
    launch: "Launch"
    block: int
    rank: int  # within its block
    number: int  # within the grid
    site: Site
    path: tuple[int, ...] = ()  # the steps that called the function it is in
    step: int = 0
    turns: tuple[int, ...] = ()  # of each loop that it is in
    lines: int = 0
    phase: int = 0
    syncwarps: Extents = (0,) * WARP

    @property
    def lane(self) -> int:
        return self.rank % WARP

    @property
    def instruction(self) -> int:
        return hash((self.path, self.step))

    def stopped(self, kind: str, words: str) -> Stopped:
        return Stopped(kind, f"Thread {self.number} {words}", self.site)


@dataclass
class Launch:
    grid: Extents  # x, y and z
    block: Extents
    dynamic_bytes: int
    log: Log
    lines: int = 0
    memory: dict[object, Any] = field(default_factory=dict)  # kept, so no address is used twice
    me: Thread = field(init=False)  # the thread that is running

    def watch(self, name: str, data: object, space: str = "global") -> Any:
        if isinstance(data, tuple):
            items = [self.watch(f"{name}[{k}]", item, space) for k, item in enumerate(data)]
            return getattr(data, "_make", tuple)(items)
        if not isinstance(data, np.ndarray):
            return data
        if id(data) not in self.memory:
            region = Region(data.shape, data.itemsize, data.ctypes.data, space)
            self.log.arrays.setdefault(name, region)
            self.memory[id(data)] = Watched(Whole(self, name, data), data)
        return self.memory[id(data)]


@dataclass
class Whole:
    """An array as the kernel first got it, which all of its views refer back to."""

    launch: Launch
    name: str
    data: np.ndarray

    @cached_property
    def address(self) -> int:
        return self.data.ctypes.data

    @cached_property
    def _elements(self) -> dict[int, int]:
        offsets = np.dot(self.data.strides, np.indices(self.data.shape).reshape(self.data.ndim, -1))
        return {offset: element for element, offset in enumerate(offsets.tolist())}

    def element_at(self, address: int) -> int:
        offset, size = address - self.address, self.data.itemsize
        if self.data.flags.c_contiguous:
            return offset // size
        return self._elements[offset - offset % size]


class Watched:
    """A read out of bounds gives 0 and a write is dropped, so that the trace can go on.

    `row` holds the indices given so far, as in `x[i][j]`: taking a row touches no memory.
    """

    def __init__(self, whole: Whole, data: np.ndarray, row: Extents = ()) -> None:
        self.whole, self._data, self._row, self._address = whole, data, row, data.ctypes.data
        self.shape, self.strides = data.shape[len(row) :], data.strides[len(row) :]
        self.dtype, self.itemsize, self.ndim = data.dtype, data.itemsize, len(self.shape)
        self.size = int(np.prod(self.shape))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        return np.array([self[index] for index in np.ndindex(self.shape)], self.dtype).reshape(
            self.shape
        )

    @property
    def flat(self) -> "Watched":
        return self.reshape(-1)

    @property
    def T(self) -> "Watched":
        return self.transpose()

    def transpose(self, *axes: Any) -> "Watched":
        return Watched(self.whole, self._part().transpose(*axes))

    def reshape(self, *shape: Any) -> "Watched":
        return Watched(self.whole, self._part().reshape(*shape, copy=False))

    def view(self, dtype: DTypeLike) -> "Watched":
        return Watched(self.whole, self._part().view(dtype))

    def fill(self, value: object) -> None:
        self[...] = value

    def _part(self) -> np.ndarray:
        if any(not -n <= k < n for k, n in zip(self._row, self._data.shape, strict=False)):
            raise self.whole.launch.me.stopped(
                "out of bounds",
                f"takes {self.whole.name}{list(map(int, self._row))} at {{site}}, outside its "
                f"shape {self._data.shape}. Guard the index with an if.",
            )
        return self._data[self._row] if self._row else self._data

    def _view(self, index: tuple[Any, ...]) -> "Watched | None":
        """A row or a slice, if that is what `index` picks."""
        if all(isinstance(k, int | np.integer) for k in index):
            is_row = len(index) < self.ndim
            return Watched(self.whole, self._data, self._row + index) if is_row else None
        if isinstance(index[0], int | np.integer):
            return Watched(self.whole, self._data, self._row + index[:1])._view(index[1:])
        view = Watched(self.whole, self._part()[index])
        self._log_slices(index, view)
        return view

    def _log_slices(self, index: tuple[Any, ...], view: "Watched") -> None:
        name, me = self.whole.name, self.whole.launch.me
        spelled = f"{name}[{', '.join(map(_spelled, self._row + index))}]"
        for axis, part in enumerate(self._row + index):
            for end, value in _ends(part).items():
                is_backwards = end == "start" and _is_backwards(part, view)
                source = me.instruction, axis, end
                bound = SliceBound(source, value, is_backwards, spelled, name, me.number, me.site)
                me.launch.log.slice_bounds.append(bound)

    def _locate(self, index: tuple[Any, ...], kind: str) -> Extents | None:
        """Log an access to one element, and give its place, or None if it is out of bounds."""
        whole, data, given = self.whole, self._data, self._row + index
        place, memory, element = tuple(map(int, given)), range(0), None
        if all(-n <= k < n for k, n in zip(place, data.shape, strict=True)):
            steps = zip(place, data.shape, data.strides, strict=True)
            address = self._address + sum(k % n * stride for k, n, stride in steps)
            if address % self.dtype.alignment:
                raise whole.launch.me.stopped(
                    "misaligned",
                    f"takes {self.dtype} at {{site}} from an address that is no multiple of "
                    f"{self.dtype.alignment}, which stops a GPU. Start the view on such a byte.",
                )
            memory, element = range(address, address + self.itemsize), whole.element_at(address)
        # A Python int was written out in the source, as in x[-1], and so is meant.
        wrapped = any(k < 0 and type(k) is not int for k in given)
        me = whole.launch.me
        access = Access(
            array=whole.name,
            kind=kind,
            place=place,
            element=element,
            thread=me.number,
            block=me.block,
            phase=me.phase,
            line=me.site.line,
            instruction=me.instruction,
            site=me.site,
            shape=data.shape,
            memory=memory,
            wrapped=wrapped,
            lane=me.lane,
            syncwarps=me.syncwarps,
            turns=me.turns,
        )
        whole.launch.log.accesses.append(access)
        return None if element is None else place

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        if (view := self._view(index)) is not None:
            return view
        place = self._locate(index, "read")
        return self.dtype.type(0) if place is None else self._data[place]

    def __setitem__(self, index: Any, value: Any) -> None:
        index = index if isinstance(index, tuple) else (index,)
        if (view := self._view(index)) is not None:
            values = np.broadcast_to(value, view.shape)
            for each in np.ndindex(view.shape):
                view[each] = values[each]
        elif (place := self._locate(index, "write")) is not None:
            self._data[place] = number_as(self.dtype.type, value)

    def update(self, index: Any, change: Any) -> Any:
        """An atomic: store `change(old)`, and give the old value."""
        place = self._locate(index if isinstance(index, tuple) else (index,), "atomic")
        if place is None:
            return self.dtype.type(0)
        old = self._data[place]
        self._data[place] = number_as(self.dtype.type, change(old))
        return old


def _ends(part: object) -> dict[str, int]:
    """The numbers in one axis of an index that has slices."""
    ends = {"start": part.start, "stop": part.stop} if isinstance(part, slice) else {"index": part}
    return {end: int(value) for end, value in ends.items() if isinstance(value, int | np.integer)}


def _is_backwards(part: Any, view: Watched) -> bool:
    """As `x[-1:2]` is: it starts near the end, and so holds nothing."""
    is_mixed = part.stop is not None and part.start < 0 <= part.stop
    return is_mixed and view.size == 0


def _spelled(part: object) -> str:
    if not isinstance(part, slice):
        return "..." if part is Ellipsis else str(part)
    ends = [part.start, part.stop] if part.step is None else [part.start, part.stop, part.step]
    return ":".join("" if end is None else str(end) for end in ends)
