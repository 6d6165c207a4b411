"""What an audit needs of a model, whether it is ONNX or torch."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tensorglass.models.dataflow import Line

Array = NDArray[Any]
Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Place:
    """A part of a model that can be kept wide."""

    kind: str  # line, module, node or layer
    name: str
    text: str = field(compare=False)  # what a person would look for
    family: str = field(default="", compare=False)  # shared by its twins in the other layers
    line: Line | None = None
    key: tuple[str, ...] = field(default=(), repr=False)  # tells apart two of one name

    def __str__(self) -> str:
        return self.text


class Layer(NamedTuple):
    """The weight of a matrix product or a convolution."""

    place: Place
    size: int
    bits: int  # of each value, as it is now
    output_axis: int  # the one that has an index for each channel of the result

    def rows(self, weight: Array) -> Array:
        """A row for each channel, with all that is summed into it."""
        return np.moveaxis(weight, self.output_axis, 0).reshape(weight.shape[self.output_axis], -1)

    def from_rows(self, rows: Array, like: Array) -> Array:
        shape = np.moveaxis(like, self.output_axis, 0).shape
        return np.ascontiguousarray(np.moveaxis(rows.reshape(shape), 0, self.output_axis))


class WeightUses:
    """What one run did with the weights that have two axes or more."""

    def __init__(self) -> None:
        self.multiplied: dict[str, Layer] = {}
        self.looked_up: set[str] = set()  # tables of embeddings
        self.read: dict[str, int] = {}  # the size of each that may have been in a product

    @property
    def layers(self) -> list[Layer]:
        return [layer for name, layer in self.multiplied.items() if name not in self.looked_up]

    @property
    def passed_over(self) -> dict[str, int]:
        known = {*self.multiplied, *self.looked_up}
        return {name: size for name, size in self.read.items() if name not in known}


# Is shown each result of a run, under a name that is the same in every run.
See = Callable[[str, Array], None]
# Is given each float tensor that a wide place "reads" or "makes", and returns what to use instead.
Touch = Callable[[Place, str, Array], Array]


class Subject(Protocol):
    """A model with its feeds. Each run starts afresh, and returns the outputs by name.

    A run that fails raises ToolkitError.
    """

    label: str
    notes: list[str]
    layers: list[Layer]  # known once `run` has been called
    passed_over: dict[str, int]  # weights that an unknown product may have read, with their sizes
    places: list[Place]  # known once `run_cast` has been called
    read_wide: list[str]  # parameters and buffers that the wide places of the last run read
    unseen: str  # what of the model cannot be narrowed, as a sentence; or ""
    cast_method: str  # what `run_cast` does, as a sentence

    def run(self, weights: Arrays | None = None, see: See | None = None) -> Arrays:
        """In its own types, with these `weights` in place of the layers' own."""

    def run_cast(self, see: See) -> Arrays:
        """All in the narrow type."""

    def run_wide(
        self, wide: Set[Place], see: See | None = None, touch: Touch | None = None
    ) -> Arrays:
        """In the narrow type, but for the `wide` places."""

    def weight(self, layer: Layer) -> Array: ...

    def where(self, tensor: str) -> str:
        """The name that a person would know it by."""
