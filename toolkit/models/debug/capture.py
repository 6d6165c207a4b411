"""Runs a model so that it gives up the tensors between its nodes, within a limit on memory."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import onnx

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import Format
from toolkit.models import runtime
from toolkit.models.debug.graph import inferred, ports_of, unknown_operators
from toolkit.models.feeds import seeded_feeds
from toolkit.models.onnx_files import OnnxFile, stored_tensors
from toolkit.models.ports import Port, check_feed_shapes, input_ports, named_feeds

LIMIT = 1 << 29
SEEDED = "No feeds were given, so seeded ones were made from the model's input signature."
WIDENED = (
    "On a CPU, ONNX Runtime may do 16-bit arithmetic in float32, which hides an overflow that a "
    "GPU would have. To find one, audit the float32 model."
)


def narrowest_half(ports: Iterable[Port]) -> Format | None:
    halves = {p.format for p in ports if p.format and p.format.is_float and p.format.bits == 16}
    return min(halves, key=lambda row: row.mantissa_bits, default=None)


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


class Probe:
    """One model with one set of feeds. Only the nodes before `stop` are run, if it is set."""

    def __init__(self, call: str, file: OnnxFile, feeds: Any) -> None:
        self.call, self.file, self._is_seeded = call, file, feeds is None
        self.stop: int | None = None
        if unknown := unknown_operators(file.proto):
            raise refusal(
                call,
                f"{file.label} uses the unknown operator {brief(unknown[0])}, so it cannot be run.",
                "Export it with standard operators. inspect with no feeds still lists it.",
            )
        graph = file.proto.graph
        inputs = input_ports(graph)
        optional = {*map(Port.declared, graph.input)} - {*inputs}
        self.feeds = named_feeds(
            seeded_feeds(inputs) if feeds is None else feeds, inputs, [*optional]
        )
        check_feed_shapes(self.feeds)
        self.ports = ports_of(inferred(file).graph)

    def shapes(self, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """The real shapes of those that are tensors. This keeps none of their values."""
        makes_other = {
            name
            for node in self.file.proto.graph.node
            if node.op_type.endswith(("ToSequence", "ZipMap", "Optional"))
            or (
                node.op_type.startswith("Sequence")
                and node.op_type not in ("SequenceAt", "SequenceLength")
            )
            for name in node.output
        }
        tensors = [n for n in names if n not in makes_other and self.kind(n) == "tensor"]
        asks = [onnx.helper.make_node("Shape", [n], [f"shape of: {n}"]) for n in tensors]
        found = self._run([node.output[0] for node in asks], asks)
        return {name: tuple(shape.tolist()) for name, shape in zip(tensors, found, strict=True)}

    def kind(self, name: str) -> str:
        return self.ports[name].kind if name in self.ports else "tensor"

    def size_of(self, name: str, shape: Sequence[int]) -> int:
        row = self.ports[name].format if name in self.ports else None
        return prod(shape) * (row.dtype.itemsize if row else 8)

    def values(self, names: Sequence[str]) -> dict[str, Any]:
        return dict(zip(names, self._run(names), strict=True))

    def in_passes(self, sizes: Mapping[str, int], limit: int) -> Iterator[tuple[str, Any]]:
        """Each tensor in turn, running the model again whenever `limit` bytes have been taken."""
        passes: list[list[str]] = [[]]
        taken = 0
        for name, size in sizes.items():
            if taken + size > limit:
                passes.append([])
                taken = 0
            passes[-1].append(name)
            taken += size
        for names in passes:
            found = self.values(names)
            for name in names:
                yield name, found.pop(name)

    def _run(self, names: Sequence[str], extra: Sequence[onnx.NodeProto] = ()) -> list[Any]:
        if not names:
            return []
        model = onnx.ModelProto()
        model.CopyFrom(self.file.proto)
        graph = model.graph
        if self.stop is not None:
            del graph.node[self.stop :]
        graph.node.extend(extra)
        declared = {info.name: info for info in self.file.proto.graph.input}
        del graph.output[:], graph.value_info[:]
        graph.output.extend(declared.get(name) or onnx.ValueInfoProto(name=name) for name in names)
        options = runtime.session_options(optimise=False)
        options.enable_cpu_mem_arena = False
        if self.file.path:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, _resolve_external(model, self.file.path.parent))
        session = runtime.open_session(self.call, OnnxFile(model, None), options)
        with blaming_seeded_feeds(self._is_seeded):
            return runtime.run_session(session, self.feeds, runtime.output_ports(session), {})


def _resolve_external(model: onnx.ModelProto, folder: Path) -> str:
    """Point at the data's real files, since a download cache holds links. Returns their folder."""
    places = [e for t in stored_tensors(model) for e in t.external_data if e.key == "location"]
    files = [(folder / entry.value).resolve() for entry in places]
    home = os.path.commonpath([file.parent for file in files] or [folder])
    for entry, file in zip(places, files, strict=True):
        entry.value = file.relative_to(home).as_posix()
    return home
