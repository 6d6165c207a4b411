"""The reference's tensors: a small sample of each, and as many whole ones as fit in the limit."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import MASKED, numbers, relative_error
from tensorglass.models.capture import Stepper, format_in, narrowest_half
from tensorglass.models.dataflow import Dataflow
from toolkit.formats import STRING

SAMPLED = 1024
Visit = Callable[[str, Any], None]


class Source(Protocol):
    flow: Dataflow

    def play(self, visit: Visit) -> None:
        """Run afresh, and hand each tensor to `visit` as it is made."""


class OnnxSource(Stepper):
    def play(self, visit: Visit) -> None:
        for name, value in self.feeds.items():
            visit(name, value)
        for step, live in self.walk():
            self.advance(step, live)
            for name in step.outputs:
                if name in self.flow.varying or name in self.flow.outputs:
                    visit(name, live[name])

    def constant(self, name: str) -> Any:
        """A tensor that is the same for any feeds."""
        if (step := self.flow.producers.get(name)) is None:
            return self.given(name)
        return self.run(step, list(map(self.constant, step.inputs)))[step.outputs.index(name)]


def is_numeric(value: object) -> bool:
    return format_in(value) not in (None, STRING) and bool(np.size(value))  # type: ignore[arg-type]


def flat(x: NDArray[Any]) -> NDArray[Any]:
    """As numbers in one row. Each converter has its own huge negative for masks: all become -1."""
    x = numbers(x).reshape(-1)
    low = np.fmin.reduce(x)
    return np.where(x <= MASKED, -1, x) if low <= MASKED and np.fmax.reduce(x) < -low / 100 else x


def dot(a: NDArray[Any], b: NDArray[Any]) -> Any:
    return np.einsum("i,i", a, b)  # np.dot would start threads, which cost more than they save


@lru_cache(256)
def _places(size: int) -> NDArray[np.intp]:
    return np.sort(np.random.default_rng(0).integers(size, size=SAMPLED))


def sample_of(x: NDArray[Any]) -> NDArray[Any]:
    """The same places for every tensor of one size."""
    taken = x[_places(x.size)] if x.size > SAMPLED else x
    return np.nan_to_num(taken.astype(np.float64), nan=0, posinf=0, neginf=0).clip(-1e100, 1e100)


class Sketch(NamedTuple):
    shape: tuple[int, ...]
    size: int
    nbytes: int
    sample: NDArray[Any]


class _Enough(Exception):
    pass


class Recording:
    def __init__(self, source: Source, limit: int) -> None:
        self.source, self.limit = source, limit
        self.sketches: dict[str, Sketch] = {}
        self._small: dict[str, NDArray[Any]] = {}  # no larger than a sample
        self._kept: dict[str, NDArray[Any]] = {}
        formats, room = set(), limit

        def sketch(name: str, value: Any) -> None:
            nonlocal room
            if is_numeric(value):
                formats.add(format_in(value))
                self.sketches[name] = Sketch(
                    value.shape, value.size, value.nbytes, sample_of(flat(value))
                )
                if value.size <= SAMPLED:
                    self._small[name] = value.copy()
                elif (room := room - value.nbytes) >= 0:
                    self._kept[name] = value.copy()

        source.play(sketch)
        self.flow, self.half = source.flow, narrowest_half(formats)
        self._names: dict[int, list[str]] = defaultdict(list)
        for name, found in self.sketches.items():
            self._names[found.size].append(name)
        self._samples = {
            size: np.array([self.sketches[name].sample for name in names])
            for size, names in self._names.items()
        }

    def near(self, x: NDArray[Any]) -> dict[str, float]:
        """The error of a `flat` tensor against each of its size, going by the samples."""
        if x.size not in self._samples:
            return {}
        sample = sample_of(x)
        gaps = self._samples[x.size] - sample
        with np.errstate(all="ignore"):
            # A sample that misses the outliers is too small a yardstick.
            energy = np.fmax(dot(sample, sample), dot(x, x) * (sample.size / x.size))
            squares = np.fmax(np.einsum("ij,ij->i", gaps, gaps) / energy, 0)
        return dict(zip(self._names[x.size], np.sqrt(squares).tolist(), strict=True))

    def apart(self, first: str, second: str) -> float:
        a, b = self.sketches[first], self.sketches[second]
        return relative_error(a.sample, b.sample) if a.size == b.size else np.inf

    def value(self, name: str) -> NDArray[Any]:
        if name not in self._small and name not in self._kept:
            self._capture_around(name)
        return self._small[name] if name in self._small else self._kept[name]

    def _capture_around(self, name: str) -> None:
        """Run again, for this tensor, a few before it and as many after it as fit."""
        names = [other for other in self.sketches if other not in self._small]
        at, wanted = names.index(name), {name}
        taken = self.sketches[name].nbytes
        for side, most in ((names[:at][::-1], self.limit // 4), (names[at + 1 :], self.limit)):
            for other in side:
                if taken + self.sketches[other].nbytes > most:
                    break
                taken += self.sketches[other].nbytes
                wanted.add(other)

        def keep(other: str, value: Any) -> None:
            if other in wanted:
                self._kept[other] = value.copy()
                if len(self._kept) == len(wanted):
                    raise _Enough

        self._kept = {}
        with suppress(_Enough):
            self.source.play(keep)
