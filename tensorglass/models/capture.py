"""Runs a model one node at a time, so that each tensor can be seen and then dropped."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from tensorglass.feeds import seeded_feeds
from tensorglass.models.dataflow import Dataflow, GraphStep, last_uses, steps_in
from tensorglass.models.graph import constant_of, unknown_operators
from tensorglass.models.int8_products import make_exact
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import Format, format_of
from toolkit.inference import runtime
from toolkit.inference.model import Model
from toolkit.inference.onnx_files import OnnxFile, external_locations
from toolkit.inference.onnx_graphs import subgraphs
from toolkit.inference.ports import Port, check_feed_shapes, input_ports, named_feeds
from toolkit.progress import progress

LIMIT = 512 << 20  # bytes of tensors that a tool keeps, unless told otherwise: safe on a laptop
# Every session has memory and threads of its own, so both are capped.
MOST_SESSIONS, MOST_THREADS = 200, 4
SEEDED = "No feeds were given, so seeded ones were made from the model's input signature."
WIDENED = (
    "On a CPU, ONNX Runtime may do 16-bit arithmetic in float32, which hides an overflow that a "
    "GPU would have. To find one, audit the float32 model."
)


def is_torch_model(value: object) -> bool:
    """Whether it is a torch module, or a function that may call torch."""
    is_loaded = sys.modules.get("torch") is not None  # nobody has one without importing torch
    return is_loaded and callable(value) and not isinstance(value, Model | type)


def narrowest_half(formats: Iterable[Format | None]) -> Format | None:
    """Of the 16-bit floats among `formats`, the one with the least precision."""
    halves = {fmt for fmt in formats if fmt and fmt.is_float and fmt.bits == 16}
    return min(halves, key=lambda fmt: fmt.mantissa_bits, default=None)


def format_in(value: object) -> Format | None:
    return format_of(value.dtype) if isinstance(value, np.ndarray) else None


@contextmanager
def blaming_seeded_feeds(are_seeded: bool) -> Iterator[None]:
    """If a run fails on feeds that we made up, say that they may be the cause."""
    try:
        yield
    except ToolkitError as error:
        if not are_seeded or error.call != "run":
            raise
        raise refusal(
            error.call, f"{error.cause} {SEEDED}", "They may not suit it: pass real ones."
        ) from None


class _NodeSession(NamedTuple):
    """A model of one node, ready to run."""

    session: Any
    outputs: list[Port]
    output_types: list[onnx.TypeProto]


class Stepper:
    """Runs one ONNX model on one set of feeds, with each node as a model of its own."""

    def __init__(self, call: str, file: OnnxFile, feeds: object) -> None:
        self.call, self.file, self.is_seeded = call, file, feeds is None
        if unknown := unknown_operators(file.proto):
            raise refusal(
                call,
                f"{file.label} uses the unknown operator {brief(unknown[0])}, so it cannot be run.",
                "Export it with standard operators. inspect with no feeds still lists it.",
            )
        graph = file.proto.graph
        inputs = input_ports(graph)
        fed = named_feeds(seeded_feeds(inputs) if feeds is None else feeds, inputs, graph)
        check_feed_shapes(fed)
        self.feeds = {port.name: None for port in inputs}  # an optional one may stay None
        self.feeds.update({port.name: value for port, value in fed.items()})
        steps = steps_in(graph)
        self.flow = Dataflow(steps, self.feeds, (info.name for info in graph.output))
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self._types = {info.name: info.type for info in graph.input}  # for what is not an array
        self._sessions: dict[bytes, _NodeSession] = {}

    def given(self, name: str) -> Any:
        """A tensor that no node makes: a feed or a weight."""
        if name in self.feeds:
            return self.feeds[name]
        if name in self.weights:
            return self.file.read(self.weights[name])
        for sparse in self.file.proto.graph.sparse_initializer:
            if sparse.values.name == name:
                return _dense(self.file, sparse)
        raise refusal(self.call, f"nothing makes the tensor {brief(name)}.", "Export it again.")

    def walk(self) -> Iterator[tuple[GraphStep, dict[str, Any]]]:
        """Each step, just before it runs, with the tensors alive then. Call `advance` on it."""
        live: dict[str, Any] = {}
        spent = last_uses(self.flow.steps)
        for step in progress(self.flow.steps, self.call, "nodes"):
            live |= {name: self.given(name) for name in step.inputs if name not in live}
            yield step, live
            for name in spent[step]:
                del live[name]

    def advance(self, step: GraphStep, live: dict[str, Any]) -> None:
        """Run a step, and add its outputs to `live`."""
        with blaming_seeded_feeds(self.is_seeded):
            made = self.run(step, [live[name] for name in step.inputs])
        live.update(zip(step.outputs, made, strict=True))

    def run(self, step: GraphStep, inputs: Sequence[Any]) -> list[Any]:
        """The outputs of one step, on any inputs."""
        assert step.node
        if (stored := constant_of(step.node)) is not None:
            return [self.file.read(stored)]
        if not step.outputs:
            return []
        node, aliases = _with_plain_names(step)
        values = dict(zip(aliases, inputs, strict=True))
        make_exact(node, values)
        declared = dict(zip(aliases, map(self._types.get, step.inputs), strict=True))
        input_infos = [
            helper.make_value_info(alias, _type_of(value, declared.get(alias)))
            for alias, value in values.items()
        ]
        output_infos = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        ready = self._session(helper.make_graph([node], "step", input_infos, output_infos))
        self._types.update(zip(step.outputs, ready.output_types, strict=True))
        feeds = {Port.declared(info): values[info.name] for info in input_infos}
        try:
            return runtime.run_session(ready.session, feeds, ready.outputs, {})
        except ToolkitError as error:
            cause = f"at the node {brief(step.name)}, {error.cause}"
            raise refusal(error.call, cause, error.mend, detail=error.detail) from None

    def _session(self, graph: onnx.GraphProto) -> _NodeSession:
        key = graph.SerializeToString()
        if key not in self._sessions:
            if len(self._sessions) == MOST_SESSIONS:
                oldest = next(iter(self._sessions))
                del self._sessions[oldest]
            self._sessions[key] = self._open(graph)
        return self._sessions[key]

    def _open(self, graph: onnx.GraphProto) -> _NodeSession:
        """A session for a graph of one node, with the whole model's opsets and functions."""
        whole = self.file.proto
        model = onnx.ModelProto(
            ir_version=max(whole.ir_version, 4),  # before 4, every weight had to be an input
            opset_import=whole.opset_import,
            functions=whole.functions,
            graph=graph,
        )
        options = runtime.session_options(optimise=False)
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hoard memory
        options.intra_op_num_threads = min(options.intra_op_num_threads, MOST_THREADS)
        if self.file.path:
            folder = _resolve_external(model, self.file.path.parent)
            entry = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(entry, folder)
        session = runtime.open_session(self.call, OnnxFile(model, None), options)
        types = [runtime.type_proto(output.type) for output in session.get_outputs()]
        ports = [
            Port.declared(helper.make_value_info(info.name, output_type))
            for info, output_type in zip(graph.output, types, strict=True)
        ]
        return _NodeSession(session, ports, types)


def _with_plain_names(step: GraphStep) -> tuple[onnx.NodeProto, Sequence[str]]:
    """A copy of the node with its tensors numbered, and the new name of each of the step's inputs.

    Like nodes are then equal, and share one session. A subgraph reads outer tensors by name, so a
    node that has one keeps its names.
    """
    assert step.node
    inputs, outputs, aliases = step.node.input, step.node.output, step.inputs
    if not any(subgraphs(step.node)):
        # An empty name is an input or output that is left out.
        inputs = [name and f"in {k}" for k, name in enumerate(inputs)]
        outputs = [name and f"out {k}" for k, name in enumerate(outputs)]
        aliases = tuple(filter(None, inputs))
    node = helper.make_node(step.op, inputs, outputs, domain=step.node.domain)
    node.attribute.extend(step.node.attribute)
    node.overload = step.node.overload
    return node, aliases


def _type_of(value: object, declared: onnx.TypeProto | None) -> onnx.TypeProto:
    """With no shape, so that one session serves every shape."""
    is_optional = declared is not None and declared.HasField("optional_type")
    if isinstance(value, np.ndarray) and not is_optional:
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
    assert declared is not None
    return declared


def _dense(file: OnnxFile, sparse: onnx.SparseTensorProto) -> np.ndarray:
    values, indices = file.read(sparse.values), file.read(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    places = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
    dense.flat[places] = values
    return dense


def _resolve_external(model: onnx.ModelProto, folder: Path) -> str:
    """Point at the data's real files, since a download cache holds links. Returns their folder."""
    places = external_locations(model)
    files = [(folder / entry.value).resolve() for entry in places]
    home = os.path.commonpath([file.parent for file in files] or [folder])
    for entry, file in zip(places, files, strict=True):
        entry.value = file.relative_to(home).as_posix()
    return home
