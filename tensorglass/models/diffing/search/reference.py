"""The reference's tensors: a small sketch of each, and as many whole ones as fit in the limit."""

import zlib
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import MASKED, numbers
from tensorglass.models.capture import format_in, narrowest_half
from tensorglass.models.record import Record
from toolkit.formats import STRING, Format

SAMPLED = 1024  # elements of each tensor, by which its partner is looked up
GLANCED = 32  # of those, that are compared first
MOST_COMPARED = 64  # sketches that are compared in full, for one tensor


def is_numeric(value: object) -> bool:
    return format_in(value) not in (None, STRING) and bool(np.size(value))  # type: ignore[arg-type]


def flat(x: NDArray[Any]) -> NDArray[Any]:
    return numbers(x).reshape(-1)


@lru_cache(256)
def _places(size: int) -> NDArray[np.intp]:
    random = np.random.default_rng(0)
    return random.integers(size, size=SAMPLED) if size > SAMPLED else random.permutation(size)


class Sketch(NamedTuple):
    """Enough of a tensor to look for its like. It only nominates: whole tensors decide."""

    shape: tuple[int, ...]
    size: int
    format: Format
    sample: NDArray[Any]  # from the same places in every tensor of this size
    rms: float  # which no layout changes

    @classmethod
    def of(cls, value: NDArray[Any]) -> "Sketch":
        x, fmt = flat(value), format_in(value)
        assert fmt
        if not MASKED < x.min() <= x.max() < np.inf:
            # Each converter has its own huge negative for a mask, so all count as -1.
            is_mask = x <= MASKED
            x = np.nan_to_num(x if is_mask.all() else np.where(is_mask, -1, x), posinf=0, neginf=0)
        with np.errstate(over="ignore"):
            rms = float(np.sqrt(np.einsum("i,i", x, x, dtype=float) / x.size))
        sample = x[_places(x.size)].astype(float).clip(-1e100, 1e100)
        return cls(value.shape, x.size, fmt, sample, rms)

    def distances(self, samples: NDArray[Any]) -> Any:
        """From other samples, or their first few elements, as relative RMS errors."""
        own = self.sample[: samples.shape[-1]]
        # A sample that misses the outliers is too small a yardstick.
        size = max(self.rms, float(np.sqrt(np.square(own).mean())), np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            return np.sqrt(np.square(samples - own).mean(-1)) / size


class _Shelf(NamedTuple):
    """The distinct tensors of one size, in the order of their RMS."""

    names: list[str]
    rms: NDArray[Any]
    glances: NDArray[Any]


class Reference:
    """Tensors with the very same elements, such as a reshape and its input, are one *value*.

    `same` leads from each tensor to the first that has its value, and `copies` leads back.
    """

    def __init__(self, record: Record, limit: int) -> None:
        self.record, self.flow, self.limit = record, record.flow, limit
        self.sketches: dict[str, Sketch] = {}
        self.same: dict[str, str] = {}
        self.copies: dict[str, list[str]] = defaultdict(list)
        self._small: dict[str, NDArray[Any]] = {}  # no larger than a sample
        self._kept: dict[str, NDArray[Any]] = {}
        firsts: dict[tuple[int, float, int], str] = {}
        room = limit
        for name, value in record.play():
            if not is_numeric(value):
                continue
            sketch = self.sketches[name] = Sketch.of(value)
            digest = sketch.size, sketch.rms, zlib.crc32(np.ascontiguousarray(flat(value)).data)
            self.same[name] = firsts.setdefault(digest, name)
            self.copies[self.same[name]].append(name)
            if value.size <= SAMPLED:
                self._small[name] = value.copy()
            elif (room := room - value.nbytes) >= 0:
                self._kept[name] = value.copy()
        self.half = narrowest_half(sketch.format for sketch in self.sketches.values())
        by_size = defaultdict(list)
        for name in sorted(self.copies, key=lambda name: self.sketches[name].rms):
            by_size[self.sketches[name].size].append(name)
        self._shelves = {size: self._shelf(names) for size, names in by_size.items()}

    def _shelf(self, names: list[str]) -> _Shelf:
        sketches = [self.sketches[name] for name in names]
        glances = np.array([sketch.sample[:GLANCED] for sketch in sketches])
        return _Shelf(names, np.array([sketch.rms for sketch in sketches]), glances)

    def _as_large(self, sketch: Sketch, error: float) -> tuple[_Shelf, slice]:
        """Two tensors that are within `error` of each other have an RMS that is, too."""
        shelf = self._shelves[sketch.size]
        start = np.searchsorted(shelf.rms, sketch.rms / (1 + error), "left")
        stop = np.searchsorted(shelf.rms, sketch.rms / max(1 - error, 1e-3), "right")
        return shelf, slice(start, stop)

    def as_large(self, sketch: Sketch, error: float) -> list[str]:
        """The values that may be this one in another layout."""
        if sketch.size not in self._shelves:
            return []
        shelf, near = self._as_large(sketch, error)
        return shelf.names[near]

    def near(self, sketch: Sketch, error: float) -> dict[str, float]:
        """The values that may be within `error` of it, with the distance of each one's sample."""
        if sketch.size not in self._shelves:
            return {}
        shelf, near = self._as_large(sketch, error)
        nearest = np.argsort(sketch.distances(shelf.glances[near]))[:MOST_COMPARED]
        names = [shelf.names[near.start + k] for k in nearest]
        if not names:
            return {}
        samples = np.array([self.sketches[name].sample for name in names])
        return dict(zip(names, sketch.distances(samples).tolist(), strict=True))

    def value(self, name: str) -> NDArray[Any]:
        if name not in self._small and name not in self._kept:
            self._capture_around(name)
        return self._small[name] if name in self._small else self._kept[name]

    def _capture_around(self, name: str) -> None:
        """Run again, for this tensor, a few before it and as many after it as fit."""

        def nbytes(other: str) -> int:
            return self.sketches[other].size * self.sketches[other].format.dtype.itemsize

        names = [other for other in self.sketches if other not in self._small]
        at, wanted, taken = names.index(name), {name}, nbytes(name)
        for side, most in ((names[:at][::-1], self.limit // 4), (names[at + 1 :], self.limit)):
            for other in side:
                if taken + nbytes(other) > most:
                    break
                taken += nbytes(other)
                wanted.add(other)
        self._kept = {}
        for other, value in self.record.play():
            if other in wanted:
                self._kept[other] = value.copy()
                if len(self._kept) == len(wanted):
                    break
