"""Arrays that note who touches which element, for a kernel that is being traced."""

import operator
import sys
import threading
from typing import Any, NamedTuple

import numpy as np


class Access(NamedTuple):
    array: str
    kind: str  # read, write or atomic
    place: tuple[int, ...]  # the index, as the kernel gave it
    element: int | None  # flat, in the whole array; None if it was out of bounds
    thread: int
    block: int
    phase: int  # how many barriers the thread had passed
    line: int
    instruction: int


class Log:
    def __init__(self) -> None:
        self.accesses: list[Access] = []
        self.arrays: dict[str, np.ndarray] = {}
        self.shared: set[str] = set()
        self.me = threading.local()

    def enter(self, block: int, thread: int) -> None:
        vars(self.me).update(block=block, thread=thread, phase=0)

    def watch(self, name: str, data: Any, is_shared: bool = False) -> Any:
        if isinstance(data, tuple):
            return tuple(self.watch(f"{name}[{k}]", item) for k, item in enumerate(data))
        if not isinstance(data, np.ndarray):
            return data
        name = next((known for known, array in self.arrays.items() if array is data), name)
        self.arrays[name] = data
        if is_shared:
            self.shared.add(name)
        return Watched(self, name, data, np.arange(data.size).reshape(data.shape))


class Watched:
    """A read out of bounds gives 0 and a write is dropped, so that the trace can go on."""

    def __init__(self, log: Log, name: str, data: np.ndarray, elements: np.ndarray) -> None:
        self._log, self._name, self.data, self._elements = log, name, data, elements
        self.shape, self.size, self.ndim, self.dtype = data.shape, data.size, data.ndim, data.dtype
        self.strides, self.itemsize = data.strides, data.itemsize

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Any:
        return (self[k] for k in range(len(self)))

    def reshape(self, *shape: Any) -> "Watched":
        parts = self.data.reshape(*shape, copy=False), self._elements.reshape(*shape)
        return Watched(self._log, self._name, *parts)

    def ravel(self) -> "Watched":
        return self.reshape(-1)

    def view(self, dtype: Any) -> "Watched":
        data = self.data.view(getattr(dtype, "name", dtype))
        if data.shape != self.shape:
            raise TypeError("trace follows a view only if its elements keep their size")
        return Watched(self._log, self._name, data, self._elements)

    def _part(self, index: Any) -> "Watched | None":
        """A row or a slice, if that is what `index` picks."""
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) >= self.ndim and not any(isinstance(part, slice) for part in parts):
            return None
        return Watched(self._log, self._name, self.data[index], self._elements[index])

    def locate(self, index: Any, kind: str) -> tuple[int, ...] | None:
        try:
            place = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
        except TypeError:
            raise TypeError(
                f"{self._name}[{index}]: an index must be whole. Divide with //"
            ) from None
        if len(place) != self.ndim:
            raise IndexError(f"{self._name} has shape {self.shape}, but got {len(place)} indices")
        is_inside = all(-n <= k < n for k, n in zip(place, self.shape, strict=True))
        element = int(self._elements[place]) if is_inside else None
        frame, me = sys._getframe(1), self._log.me
        while frame.f_back and "__traced__" not in frame.f_globals:
            frame = frame.f_back
        who = me.thread, me.block, me.phase, frame.f_lineno, frame.f_lasti
        self._log.accesses.append(Access(self._name, kind, place, element, *who))
        return place if is_inside else None

    def __getitem__(self, index: Any) -> Any:
        if (part := self._part(index)) is not None:
            return part
        place = self.locate(index, "read")
        value = self.dtype.type(0) if place is None else self.data[place]
        is_short = self.dtype.kind in "iu" and self.itemsize < 8
        return np.int64(value) if is_short else value  # as compiled code widens it

    def __setitem__(self, index: Any, value: Any) -> None:
        if (part := self._part(index)) is not None:
            for each in np.ndindex(part.shape):
                part[each] = value if np.isscalar(value) else value[each]
        elif (place := self.locate(index, "write")) is not None:
            self.data[place] = np.asarray(value).astype(self.dtype)  # wraps, as a GPU does
