"""A dict, a torch module, a file or a model's folder, as one thing: names, and arrays on demand."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorglass.checkpoints.mapping.lines import Array
from tensorglass.checkpoints.weights import load_weights
from toolkit.errors import brief, refusal
from toolkit.formats import STRING, format_of
from toolkit.ops.arrays import as_array, native, plain
from toolkit.ops.quantize import dequantize
from toolkit.ops.quantized import Quantized


class Checkpoint(Mapping[str, Array]):
    """Holds no array itself. `role` names the argument in errors."""

    def __init__(self, given: Any, role: str, call: str = "map_weights") -> None:
        self._call, self._role = call, role
        if isinstance(given, str | os.PathLike):
            given = load_weights(given)
        elif hasattr(given, "state_dict") and not isinstance(given, type):
            given = given.state_dict()
        if not isinstance(given, Mapping):
            kind = f"{role} is of type {type(given).__name__}."
            fix = "Pass a dict of named tensors, a torch module, a file or a model's folder."
            raise refusal(call, kind, fix)
        if not given:
            raise refusal(call, f"{role} has no tensors.")
        for name in given:
            if not isinstance(name, str):
                raise refusal(
                    call, f"{role} has the key {brief(name)}.", "Name each with a string."
                )
        self._tensors = given
        self.stored_as: Mapping[str, Any] = getattr(given, "stored_as", {})

    def __getitem__(self, name: str) -> Array:
        value = self._tensors[name]
        if isinstance(value, Mapping):
            cause = f"{brief(name)} in {self._role} is itself a dict."
            raise refusal(self._call, cause, "Pass the dict that holds the tensors, or flatten it.")
        if isinstance(value, Quantized):
            return dequantize(value)
        array = as_array(self._call, value, f"{brief(name)} in {self._role}")
        return array if array.dtype == native(array.dtype) else plain(array)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


class Held(dict[str, Array]):
    """The tensors of a checkpoint that one piece of work has read so far."""

    def __init__(self, checkpoint: Mapping[str, Array]) -> None:
        self._checkpoint = checkpoint

    def __missing__(self, name: str) -> Array:
        self[name] = self._checkpoint[name]
        return self[name]


def has_real_numbers(tensor: np.ndarray) -> bool:
    return tensor.size > 0 and format_of(tensor.dtype) not in (None, STRING)
