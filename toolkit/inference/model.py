"""An ONNX model, run by ONNX Runtime, whose outputs keep their names and their order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from toolkit.errors import brief, known_names, refusal, whole_number
from toolkit.inference import runtime
from toolkit.inference.onnx_files import open_model
from toolkit.inference.outputs import Outputs
from toolkit.inference.ports import (
    Extents,
    Port,
    check_feed_shapes,
    checked_buffer,
    input_ports,
    named_feeds,
    port_rows,
)
from toolkit.tables import text_table


class Model:
    """A model from a path, bytes or a ModelProto.

    `batch_size` fixes the free batch dimension. `device="cuda"` uses ONNX Runtime's CUDA provider.

    >>> import toolkit as tk
    >>> model = tk.Model(tk.samples.DIGITS_MODEL)
    >>> model.input_names, model.output_names
    (('image',), ('digit', 'odd', 'high'))
    >>> model.run(tk.samples.digits().images[:4], ["high", "digit"]).names
    ('high', 'digit')
    """

    def __init__(
        self,
        path_or_bytes_or_proto: object,
        *,
        batch_size: int | None = None,
        device: str | None = None,
    ) -> None:
        self.file = open_model("Model", path_or_bytes_or_proto)
        graph = self.file.proto.graph
        self.inputs = input_ports(graph)
        by_name = {info.name: Port.declared(info) for info in graph.output}  # one may be repeated
        self.outputs = tuple(by_name.values())
        options = runtime.session_options()
        if batch_size is not None:
            self._fix_batch(whole_number("Model", "batch_size", batch_size, least=1), options)
        self._session = runtime.open_session("Model", self.file, options, device)
        self._keywords: dict[str, Any] = {"batch_size": batch_size, "device": device}

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so a copy opens one of its own."""
        return partial(Model, **self._keywords), (self.file.path or self.file.proto,)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.outputs)

    def run(
        self,
        feeds: object,
        outputs: Sequence[str] | str | None = None,
        *,
        out: Mapping[str, Any] | None = None,
    ) -> Outputs:
        """Run once. The result is in the order of `outputs`, or else in the declared order.

        `feeds` maps input names to arrays; a model with one input takes the array alone.
        An output named in `out` is bound: it is written into that array, which the next run will
        overwrite. Any other output is a new array.
        """
        wanted = self.select(outputs)
        fed = self.feed(feeds)
        bound = self._buffers(out, wanted, check_feed_shapes(fed))
        for port, value in fed.items():
            if port.format and any(np.may_share_memory(value, array) for array in bound.values()):
                fed[port] = value.copy()  # or the run would overwrite what it is reading
        values = runtime.run_session(self._session, fed, wanted, bound)
        results = {port.name: value for port, value in zip(wanted, values, strict=True)}
        results.update(out or {})  # the caller's own objects, which may be torch tensors
        return Outputs(results)

    def select(self, outputs: object) -> list[Port]:
        """The outputs that these names ask for, in that order."""
        ports = {port.name: port for port in self.outputs}
        names = known_names("run", "output", ports if outputs is None else outputs, ports)
        if not names or isinstance(outputs, set | frozenset):
            raise refusal("run", "outputs must list one name or more, in order.", "Or pass None.")
        return [ports[name] for name in names]

    def feed(self, feeds: object) -> dict[Port, Any]:
        """Each feed beside its input, with its name and type checked."""
        return named_feeds(feeds, self.inputs, self.file.proto.graph)

    def _buffers(self, out: Any, wanted: Sequence[Port], extents: Extents) -> dict[str, np.ndarray]:
        """The arrays of `out`, checked: each fits an output that is wanted, and none overlap."""
        if not isinstance(out, Mapping | Outputs | None):
            raise refusal("run", "out must be a dict from each output's name to its array.")
        ports = {port.name: port for port in wanted}
        bound = {}
        for name in known_names("run", "output", out.keys() if out else (), self.output_names):
            if name not in ports:
                raise refusal(
                    "run",
                    f"{brief(name)} is bound but not asked for.",
                    "Add it to outputs, or drop it from out=.",
                )
            bound[name] = checked_buffer(ports[name], out[name], extents)  # type: ignore[index]
        for first, second in combinations(bound, 2):
            if np.may_share_memory(bound[first], bound[second]):
                raise refusal(
                    "run",
                    f"out[{brief(first)}] and out[{brief(second)}] share memory, so one would "
                    "overwrite the other.",
                    "Give each output an array of its own.",
                )
        return bound

    def _fix_batch(self, size: int, options: Any) -> None:
        """Set the first free leading axis to `size`, in the runtime's options and in the ports."""
        leading = [port.shape[0] for port in self.inputs if port.shape]
        free = [extent for extent in leading if not isinstance(extent, int)]
        if not free and size not in leading:
            raise refusal(
                "Model",
                f"no input has a free first axis, so batch_size cannot be {size}.",
                "Export the model with a dynamic batch axis, or drop batch_size.",
            )
        batch_name = free[0] if free else None
        if batch_name:
            options.add_free_dimension_override_by_name(batch_name, size)

        def fixed(port: Port) -> Port:
            if not port.shape:
                return port
            shape = list(port.shape)
            if batch_name:
                shape = [size if extent == batch_name else extent for extent in shape]
            if port in self.inputs and shape[0] is None:  # a free axis with no name
                shape[0] = size
            return replace(port, shape=tuple(shape))

        self.inputs, self.outputs = tuple(map(fixed, self.inputs)), tuple(map(fixed, self.outputs))

    def __repr__(self) -> str:
        rows = port_rows(self.inputs, self.outputs)
        return text_table(("Model", "name", "shape", "dtype"), rows)


def as_model(model: object) -> Model:
    return model if isinstance(model, Model) else Model(model)
