"""A model's declared inputs and outputs, and the checks on what is fed or bound to them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from toolkit.errors import brief, known_names, refusal
from toolkit.formats import BY_ONNX_NUMBER, STRING, Format, format_of
from toolkit.inference.outputs import Outputs
from toolkit.ops.arrays import as_array, is_plain, plain, refuse_lazy_bits
from toolkit.ops.cast import cast
from toolkit.ops.report import cast_and_report

Extent = int | str | None  # fixed, free with a name, or free without one
Extents = dict[str, tuple[int, str]]  # a named extent's value in this run, and who set it


@dataclass(frozen=True)
class Port:
    """One input or output. `shape` is None where not even the rank is declared."""

    name: str
    kind: str  # tensor, sequence, map or optional
    format: Format | None
    shape: tuple[Extent, ...] | None

    @classmethod
    def declared(cls, info: onnx.ValueInfoProto) -> "Port":
        kind = (info.type.WhichOneof("value") or "tensor").removesuffix("_type")
        tensor = info.type.tensor_type
        shape = tuple(map(_extent, tensor.shape.dim)) if tensor.HasField("shape") else None
        return cls(info.name, kind, BY_ONNX_NUMBER.get(tensor.elem_type), shape)

    @property
    def type_text(self) -> str:
        if self.format:
            return self.format.name
        return "?" if self.kind == "tensor" else self.kind

    @property
    def shape_text(self) -> str:
        if self.shape is None:
            return "?"
        inside = ", ".join("?" if n is None else str(n) for n in self.shape)
        return f"({inside},)" if len(self.shape) == 1 else f"({inside})"

    def check_shape(self, who: str, shape: tuple[int, ...], extents: Extents) -> None:
        """Raise unless `shape` fits the declared one, with its named extents as in `extents`."""
        if self.shape is None:
            return
        facts = f"{who} has shape {shape}, but the model declares {self.shape_text}"
        if len(shape) != len(self.shape):
            fix = "Check the order of its axes, and that it has a batch axis."
            if _fits(shape, self.shape[1:]):
                fix = "Add the batch axis: x[None]."
            raise refusal("run", f"{facts}: rank {len(self.shape)}, not {len(shape)}.", fix)
        for axis, (got, wanted) in enumerate(zip(shape, self.shape, strict=True)):
            reason = ""
            if isinstance(wanted, str) and wanted in extents:
                wanted, setter = extents[wanted]
                reason = f", as in {setter}"
            if isinstance(wanted, int) and got != wanted:
                raise refusal("run", f"{facts}.", f"Axis {axis} must have length {wanted}{reason}.")


def _extent(dimension: onnx.TensorShapeProto.Dimension) -> Extent:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return dimension.dim_param or None


def _fits(shape: tuple[int, ...], declared: tuple[Extent, ...]) -> bool:
    if len(shape) != len(declared):
        return False
    pairs = zip(shape, declared, strict=True)
    return all(got == wanted for got, wanted in pairs if isinstance(wanted, int))


def input_ports(graph: onnx.GraphProto) -> tuple[Port, ...]:
    """The inputs that must be fed. Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return tuple(Port.declared(info) for info in graph.input if info.name not in weights)


def port_rows(inputs: Sequence[Port], outputs: Sequence[Port]) -> list[tuple[str, ...]]:
    return [
        (f"{side} {k}", port.name, port.shape_text, port.type_text)
        for side, ports in (("input", inputs), ("output", outputs))
        for k, port in enumerate(ports)
    ]


def named_feeds(feeds: Any, inputs: Sequence[Port], graph: onnx.GraphProto) -> dict[Port, Any]:
    """Each feed beside its input, as an array of the declared type. One input needs no name.

    A weight that the graph lists among its inputs may be fed too.
    """
    if not isinstance(feeds, Mapping | Outputs):
        if len(inputs) != 1:
            raise refusal(
                "run",
                f"the model's inputs are {brief([port.name for port in inputs])}.",
                "Pass a dict from each name to its array.",
            )
        feeds = {inputs[0].name: feeds}
    ports = {port.name: port for port in (*map(Port.declared, graph.input), *inputs)}
    known_names("run", "input", feeds.keys(), ports)
    for port in inputs:
        if port.name not in feeds and port.kind != "optional":
            raise refusal(
                "run",
                f"input {brief(port.name)} is missing.",
                f"Feed it {port.type_text} of shape {port.shape_text}.",
            )
    return {ports[name]: _typed(ports[name], value) for name, value in feeds.items()}


def _typed(port: Port, value: Any) -> Any:
    """A feed as an array of its input's type. Only plain Python numbers are converted."""
    if port.format is None:
        return value
    who = f"input {brief(port.name)}"
    if isinstance(value, str | os.PathLike) and port.format is not STRING:
        fix = "Pass the array: tk.load reads one from a file. Name any option, as in to='float16'."
        raise refusal("run", f"{who} was fed the text {brief(str(value))}.", fix)
    array = as_array("run", value, who)
    fmt = format_of(array.dtype)
    if fmt is port.format:
        return cast(array, STRING) if fmt is STRING else plain(array, "run")
    is_python_numbers = not hasattr(value, "dtype") and STRING not in (fmt, port.format)
    if is_python_numbers and (converted := unless_lossy(array, port.format)) is not None:
        return converted
    raise refusal(
        "run",
        f"{who} is {array.dtype}, but the model takes {port.format.name}.",
        f"Convert it with tk.cast(x, '{port.format.name}').",
    )


def unless_lossy(array: np.ndarray, fmt: Format) -> np.ndarray | None:
    """`array` in the type `fmt`, if that costs no more than a float's rounding."""
    if format_of(array.dtype) is None:
        return None
    converted, report = cast_and_report(array, fmt)
    harmless = report.exact + report.rounded if fmt.is_float else report.exact
    return converted if harmless == array.size else None


def check_feed_shapes(feeds: Mapping[Port, Any]) -> Extents:
    """Raise if a feed has the wrong shape. Returns the lengths that the named extents take."""
    extents: Extents = {}
    for port, value in feeds.items():
        if port.format and port.shape is not None:
            who = f"input {brief(port.name)}"
            port.check_shape(who, value.shape, {})  # exporters reuse one name for unequal extents
            for name, length in zip(port.shape, value.shape, strict=True):
                if isinstance(name, str):
                    extents.setdefault(name, (length, who))
    return extents


def checked_buffer(port: Port, buffer: Any, extents: Extents) -> np.ndarray:
    """The caller's array for a bound output, if the runtime can write straight into it."""
    who = f"out[{brief(port.name)}]"
    if port.format is None or port.format is STRING:
        raise refusal(
            "run",
            f"{who} cannot be bound, because a {port.type_text} has no fixed size.",
            "Leave it out of out=, and it comes back unbound.",
        )
    fix = f"Pass a new np.empty(shape, '{port.format.name}') of shape {port.shape_text}."
    if not isinstance(buffer, np.ndarray) and not getattr(buffer, "is_cpu", False):
        raise refusal("run", f"{who} is a {type(buffer).__name__}, not a host array.", fix)
    refuse_lazy_bits("run", buffer, who)
    array = as_array("run", buffer, who)
    if array.dtype != port.format.dtype:
        raise refusal("run", f"{who} is {array.dtype}, not {port.format.name}.", fix)
    port.check_shape(who, array.shape, extents)
    if not array.flags.writeable:
        raise refusal("run", f"{who} is read-only.", fix)
    if not is_plain(array):
        raise refusal(
            "run",
            f"{who} is a strided view, not contiguous, so the runtime would write to the wrong "
            "elements.",
            fix,
        )
    return array
