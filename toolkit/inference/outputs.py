"""A model's outputs: a tuple in which every value keeps its name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from toolkit.errors import ToolkitError, brief, counted, refusal, suggestion
from toolkit.formats import type_name
from toolkit.tables import Document, Report, Table

HEADINGS = ("position", "name", "shape", "dtype")


class NoSuchOutput(ToolkitError, KeyError, IndexError):
    """Code that expects a dict's error, or a tuple's, catches it."""

    __str__ = ValueError.__str__  # KeyError would put the sentence in quotes


class NotForOutputs(ToolkitError, TypeError, AttributeError):
    """Outputs were used as an array, or were assigned to."""


class Outputs(Report, tuple):
    """An immutable tuple of outputs, read by position or by name.

    >>> outputs = Outputs([[0.9], [3]], names=["score", "label"])
    >>> score, label = outputs
    >>> outputs["label"] is outputs[1] is label, outputs.names
    (True, ('score', 'label'))
    """

    names: tuple[str, ...]

    def __new__(cls, values: Iterable[Any] = (), names: Iterable[str] | None = None) -> Self:
        if isinstance(values, Mapping | Outputs) and names is None:
            names = [str(name) for name in values.keys()]  # noqa: SIM118
        if not np.iterable(values) or not (names is None or np.iterable(names)):
            raise refusal("Outputs", "pass a list of values and a list of names, or a dict.")
        self = super().__new__(cls, values.values() if isinstance(values, Mapping) else values)
        labels = tuple(f"output_{k}" for k in range(len(self))) if names is None else tuple(names)
        are_strings = all(isinstance(name, str) for name in labels)
        if not are_strings or len(labels) != len(self) or len(set(labels)) < len(labels):
            raise refusal(
                "Outputs",
                f"{counted(len(self), 'value')} cannot have the names {brief(labels)}.",
                "Give each value a string of its own.",
            )
        vars(self)["names"] = labels  # past __setattr__, which refuses
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Outputs, (tuple(self), self.names)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Outputs(tuple(self)[key], self.names[key])
        if isinstance(key, str):
            if key not in self.names:
                raise NoSuchOutput(
                    f"Outputs: there is no output {brief(key)}.{suggestion(key, self.names)} "
                    f"The names are {brief(self.names)}."
                )
            key = self.names.index(key)
        try:
            return super().__getitem__(key)
        except (IndexError, TypeError):
            raise NoSuchOutput(
                f"Outputs: there is no output {brief(key)}. {self._hint()}"
            ) from None

    def __contains__(self, item: object) -> bool:
        return item in self.names if isinstance(item, str) else any(item is v for v in self)

    def keys(self) -> tuple[str, ...]:
        return self.names

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self.names, self, strict=True)

    def __getattr__(self, name: str) -> NoReturn:
        raise NotForOutputs(f"Outputs has no .{name}. {self._hint()}")

    def __setitem__(self, *_: Any) -> NoReturn:
        raise NotForOutputs("Outputs cannot be changed. Work on a copy: dict(outputs).")

    __delitem__ = __setattr__ = __delattr__ = __setitem__

    def _hint(self) -> str:
        return (
            f"This is a tuple of {counted(len(self), 'output')}, {brief(self.names)}. The first "
            "index picks an output, not a sample: outputs[0] is the first one's whole batch."
        )

    def rows(self) -> list[tuple[str, str, str, str]]:
        """Each output's position, name, shape and dtype, as text."""
        return [(str(k), name, *describe(value)) for k, (name, value) in enumerate(self.items())]

    def document(self) -> Document:
        note = ". It is a tuple even so: outputs[0] is the whole batch." if len(self) == 1 else ""
        return [f"Outputs: {counted(len(self), 'output')}{note}", Table(HEADINGS, self.rows())]


def describe(value: Any) -> tuple[str, str]:
    """The shape and type of a tensor, or what stands in for them in a sequence or a map."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        dtype = value.dtype
        is_numpy = hasattr(dtype, "kind")
        name = type_name(dtype) if is_numpy else str(dtype).removeprefix("torch.")
        return brief(tuple(value.shape)), "string" if name == "object" else name
    if isinstance(value, Mapping):
        return counted(len(value), "key"), "map"
    if isinstance(value, list | tuple):
        return counted(len(value), "item"), "sequence"
    return "()", type(value).__name__


def as_outputs(outputs: Any, who: str) -> tuple[Outputs, tuple[str, ...] | None]:
    """Any container of outputs as Outputs, and its names if it has real ones."""
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if not isinstance(outputs, Mapping | list | tuple) and not hasattr(outputs, "shape"):
        raise refusal(
            "", f"The {who} is {brief(outputs)}.", "Pass a tuple, list or dict of arrays."
        )
    found = Outputs([outputs] if hasattr(outputs, "shape") else outputs)
    return found, found.names if isinstance(outputs, Mapping | Outputs) else None
