"""What is kept of the reference after one pass: fingerprints, vectors, and which are equal."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from tensorglass.checkpoints.mapping.batch_norms import likeliest_scale
from tensorglass.checkpoints.mapping.checkpoint import Checkpoint, has_real_numbers
from tensorglass.checkpoints.mapping.fingerprints import FingerprintIndex
from tensorglass.checkpoints.mapping.leftovers import are_equal, distance
from tensorglass.checkpoints.mapping.lines import (
    Array,
    LineSource,
    axis_views,
    cut_views,
    finite,
    is_vector,
)
from tensorglass.checkpoints.mapping.steps import NamedVector
from toolkit.ops.arrays import Shape
from toolkit.progress import progress

LONGEST_VECTOR = 1 << 20  # to keep in memory. A longer one is a flattened matrix
SMALL_CHECKPOINT = 1 << 24  # elements
SAMPLED = 256  # elements, to tell which tensors may be equal


def _sample_key(tensor: Array) -> tuple[Shape, bytes]:
    places = np.linspace(0, tensor.size - 1, min(SAMPLED, tensor.size)).astype(np.intp)
    return tensor.shape, finite(tensor.flat[places]).tobytes()


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))


def likeness(first: str, second: str) -> tuple[bool, float]:
    """How alike two names are: whether they begin with one layer's number, then words in common."""
    numbers = [re.findall(r"\d+", name)[:1] for name in (first, second)]
    shared, either = _words(first) & _words(second), _words(first) | _words(second)
    return numbers[0] == numbers[1], len(shared) / max(1, len(either))


class Catalog:
    """Of several equal tensors, only the first is indexed. `choose` then picks among them."""

    def __init__(self, reference: Checkpoint) -> None:
        self.reference = reference
        self.shapes: dict[str, Shape] = {}
        self.twins: dict[str, list[str]] = {}
        self.vectors: dict[str, Array] = {}
        self.index = FingerprintIndex()
        self.read_count: Counter[str] = Counter()  # elements that recipes have taken from each
        self._by_sample: dict[tuple[Shape, bytes], list[str]] = defaultdict(list)
        self._cut_index = FingerprintIndex()
        self._cut_widths: set[int] = set()
        for name in progress(reference, "Reading the reference", "tensors"):
            self._add(name, reference[name])

    def _add(self, name: str, tensor: Array) -> None:
        self.shapes[name] = tensor.shape
        if not has_real_numbers(tensor):
            return
        for earlier in self.like(tensor):
            if are_equal(tensor, self.reference[earlier]):
                self.twins[earlier].append(name)
                return
        self.twins[name] = [name]
        self._by_sample[_sample_key(tensor)].append(name)
        if is_vector(tensor.shape) and tensor.size <= LONGEST_VECTOR:
            self.vectors[name] = tensor.flatten()
        for view in axis_views(tensor.shape):
            self.index.add(LineSource(name, tensor.shape, view), tensor)

    def like(self, tensor: Array) -> list[str]:
        """The tensors that may be equal to this one."""
        return self._by_sample.get(_sample_key(tensor), [])

    def spare(self) -> Iterator[str]:
        """Those worth a slow search: all if they are small, and else those not wholly used."""
        is_small = sum(map(prod, self.shapes.values())) <= SMALL_CHECKPOINT
        for name, twins in self.twins.items():
            if is_small or any(self.read_count[twin] < prod(self.shapes[name]) for twin in twins):
                yield name

    def cut_index(self, widths: Iterable[int]) -> FingerprintIndex:
        """An index of the spare tensors, cut into lines of these widths."""
        if new := set(widths) - self._cut_widths:
            self._cut_widths |= new
            for name in progress(list(self.spare()), "Reading the reference again", "tensors"):
                shape = self.shapes[name]
                if views := [view for width in sorted(new) for view in cut_views(shape, width)]:
                    tensor = self.reference[name]
                    for view in views:
                        self._cut_index.add(LineSource(name, shape, view), tensor)
        return self._cut_index

    def choose(self, names: Iterable[str], hint: str) -> str:
        """Where values cannot tell: the name most like `hint`, and then one not yet used."""
        return max(names, key=lambda name: (*likeness(name, hint), not self.read_count[name]))

    def find_vector(self, numbers: Array, within: float) -> NamedVector | None:
        """The vector, or the batch norm, that these fitted factors or offsets are."""
        alike = (name for name, vector in self.vectors.items() if len(vector) == len(numbers))
        choices = [*map(NamedVector, alike), likeliest_scale(self.vectors, numbers)]
        distances = {by: distance(by.values(self.vectors), numbers) for by in choices if by}
        nearest = min(distances, key=distances.__getitem__, default=None)
        if nearest is None or distances[nearest] > within:
            return None
        return nearest if all(len(self.twins[name]) == 1 for name in nearest.names) else None
