"""Runs a model one node at a time, so that each tensor can be seen and then dropped."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tensorglass.feeds import seeded_feeds
from tensorglass.models.dataflow import Dataflow, Step, last_uses, steps_in
from tensorglass.models.graph import constant_of, unknown_operators
from tensorglass.models.int8_products import make_exact
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import Format, format_of
from toolkit.inference import runtime
from toolkit.inference.onnx_files import OnnxFile, external_locations, subgraphs
from toolkit.inference.ports import Port, check_feed_shapes, input_ports, named_feeds
from toolkit.progress import progress

LIMIT = 1 << 29
MOST_SESSIONS, MOST_THREADS = 200, 4  # each session has threads of its own
SEEDED = "No feeds were given, so seeded ones were made from the model's input signature."
WIDENED = (
    "On a CPU, ONNX Runtime may do 16-bit arithmetic in float32, which hides an overflow that a "
    "GPU would have. To find one, audit the float32 model."
)


def narrowest_half(rows: Iterable[Format | None]) -> Format | None:
    halves = {row for row in rows if row and row.is_float and row.bits == 16}
    return min(halves, key=lambda row: row.mantissa_bits, default=None)


def format_in(value: object) -> Format | None:
    return format_of(value.dtype) if isinstance(value, np.ndarray) else None


@contextmanager
def blaming_seeded_feeds(are_seeded: bool) -> Iterator[None]:
    try:
        yield
    except ToolkitError as error:
        if not are_seeded or error.call != "run":
            raise
        raise refusal(
            error.call, f"{error.cause} {SEEDED}", "They do not suit it: pass real ones."
        ) from None


class Stepper:
    """One ONNX model with one set of feeds."""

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
        self.feeds = {port.name: None for port in inputs} | {p.name: x for p, x in fed.items()}
        steps = steps_in(graph)
        self.flow = Dataflow(steps, self.feeds, (info.name for info in graph.output))
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self._types = {info.name: info.type for info in graph.input}  # for what is not an array
        self._sessions: dict[bytes, Any] = {}

    def given(self, name: str) -> Any:
        """A tensor that no node makes: a feed or a weight."""
        if name in self.feeds:
            return self.feeds[name]
        if name in self.weights:
            return self.file.read(self.weights[name])
        for sparse in self.file.proto.graph.sparse_initializer:
            if sparse.values.name == name:
                dense, at = self.file.read(sparse.values), self.file.read(sparse.indices)
                values, dense = dense, np.zeros(sparse.dims, dense.dtype)
                dense.flat[at if at.ndim == 1 else np.ravel_multi_index(at.T, dense.shape)] = values
                return dense
        raise refusal(self.call, f"nothing makes the tensor {brief(name)}.", "Export it again.")

    def walk(self) -> Iterator[tuple[Step, dict[str, Any]]]:
        """Each step, just before it runs, with the tensors alive then. Call `advance` on it."""
        live: dict[str, Any] = {}
        spent = last_uses(self.flow.steps)
        for step in progress(self.flow.steps, self.call, "nodes"):
            live |= {name: self.given(name) for name in step.inputs if name not in live}
            yield step, live
            for name in spent[step]:
                del live[name]

    def advance(self, step: Step, live: dict[str, Any]) -> None:
        with blaming_seeded_feeds(self.is_seeded):
            made = self.run(step, [live[name] for name in step.inputs])
        live.update(zip(step.outputs, made, strict=True))

    def run(self, step: Step, inputs: Sequence[Any]) -> list[Any]:
        assert step.node
        if (stored := constant_of(step.node)) is not None:
            return [self.file.read(stored)]
        if not step.outputs:
            return []
        # With plain names and no shapes, every like node shares one session.
        tensors = (*step.inputs, *step.outputs)
        has_subgraphs = any(subgraphs(step.node))
        names = {n: n if has_subgraphs else str(k) for k, n in enumerate(tensors)} | {"": ""}
        node = helper.make_node(
            step.op,
            [names[name] for name in step.node.input],
            [names[name] for name in step.node.output],
            domain=step.node.domain,
        )
        node.attribute.extend(step.node.attribute)
        node.overload = step.node.overload
        values = {names[n]: x for n, x in zip(step.inputs, inputs, strict=True)}
        make_exact(node, values)
        known = {names[name]: self._types.get(name) for name in step.inputs}
        infos = [helper.make_value_info(n, _type(x, known.get(n))) for n, x in values.items()]
        outputs = [onnx.ValueInfoProto(name=names[name]) for name in step.outputs]
        session, wanted, types = self._session(helper.make_graph([node], "step", infos, outputs))
        self._types.update(zip(step.outputs, types, strict=True))
        feeds = dict(zip(map(Port.declared, infos), values.values(), strict=True))
        try:
            return runtime.run_session(session, feeds, wanted, {})
        except ToolkitError as error:
            cause = f"at the node {brief(step.name)}, {error.cause}"
            raise refusal(error.call, cause, error.mend, detail=error.detail) from None

    def _session(self, graph: onnx.GraphProto) -> Any:
        if (key := graph.SerializeToString()) not in self._sessions:
            if len(self._sessions) == MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
            whole = self.file.proto
            model = onnx.ModelProto(
                ir_version=max(whole.ir_version, 4),
                opset_import=whole.opset_import,
                functions=whole.functions,
                graph=graph,
            )
            options = runtime.session_options(optimise=False)
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
            options.intra_op_num_threads = min(options.intra_op_num_threads, MOST_THREADS)
            if self.file.path:
                folder = _resolve_external(model, self.file.path.parent)
                entry = "session.model_external_initializers_file_folder_path"
                options.add_session_config_entry(entry, folder)
            session = runtime.open_session(self.call, OnnxFile(model, None), options)
            types = [runtime.type_proto(output.type) for output in session.get_outputs()]
            infos = map(helper.make_value_info, (info.name for info in graph.output), types)
            self._sessions[key] = session, list(map(Port.declared, infos)), types
        return self._sessions[key]


def _type(value: object, known: onnx.TypeProto | None) -> onnx.TypeProto:
    if isinstance(value, np.ndarray) and not (known and known.HasField("optional_type")):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
    assert known is not None
    return known


def _resolve_external(model: onnx.ModelProto, folder: Path) -> str:
    """Point at the data's real files, since a download cache holds links. Returns their folder."""
    places = external_locations(model)
    files = [(folder / entry.value).resolve() for entry in places]
    home = os.path.commonpath([file.parent for file in files] or [folder])
    for entry, file in zip(places, files, strict=True):
        entry.value = file.relative_to(home).as_posix()
    return home
