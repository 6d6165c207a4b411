"""Everything that touches ONNX Runtime: sessions, IOBinding, and values it cannot hand to NumPy."""

import ctypes
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from toolkit.errors import ToolkitError, brief, one_of, refusal
from toolkit.formats import BY_ONNX_NUMBER, STRING, Format
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.ports import Port
from toolkit.kernels.pool import thread_count
from toolkit.ops.bits import pack, unpack

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
LONGEST_MESSAGE = 600  # characters: the runtime can quote a whole graph
ONLY_FATAL = 4  # a log level: errors are raised, and need not be printed too
_SOURCE_LINES = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)? "
)


@contextmanager
def _as_toolkit_error(call: str, failure: str, fix: str) -> Iterator[None]:
    """ONNX Runtime's errors share no base class, and lead with its own source lines."""
    try:
        yield
    except ToolkitError:
        raise
    except Exception as error:
        words = " ".join(_SOURCE_LINES.sub("", str(error)).split())[:LONGEST_MESSAGE].rstrip(".")
        raise refusal(call, f"{failure}: {words}.", fix, detail=words) from None


def session_options(*, optimise: bool = True, spin: bool = False) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = ONLY_FATAL
    options.intra_op_num_threads = thread_count()
    # Spinning is a little faster, but takes cores from everyone else on a shared server.
    options.add_session_config_entry("session.intra_op.allow_spinning", "1" if spin else "0")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def open_session(
    call: str, file: OnnxFile, options: ort.SessionOptions, device: str | None = None
) -> ort.InferenceSession:
    """Load a model on that device. It raises, and never falls back to the CPU."""
    on_gpu = device is not None and one_of(call, "device", device, ("cpu", "cuda")) == "cuda"
    if on_gpu and CUDA not in ort.get_available_providers():
        raise refusal(
            call,
            "this ONNX Runtime was built without the CUDA provider.",
            "Replace the package onnxruntime with onnxruntime-gpu, or use device='cpu'.",
        )
    with _as_toolkit_error(
        call,
        f"ONNX Runtime cannot load {file.label}",
        "Export it again, with standard operators and types.",
    ):
        session = ort.InferenceSession(
            str(file.path) if file.path else file.proto.SerializeToString(),
            options,
            providers=[CUDA, CPU] if on_gpu else [CPU],
            enable_fallback=False,
        )
    if on_gpu and CUDA not in session.get_providers():
        raise refusal(
            call,
            "ONNX Runtime's CUDA provider did not start.",
            "It needs an NVIDIA GPU and driver, and the CUDA and cuDNN versions it was built "
            "for. Or use device='cpu'.",
        )
    return session


def run_session(
    session: ort.InferenceSession,
    feeds: Mapping[Port, Any],
    wanted: Sequence[Port],
    bound: Mapping[str, np.ndarray],
) -> list[Any]:
    """The value of each wanted output. A bound one is written in place, and stands for itself."""
    fix = "Check the shapes and values you fed and bound."
    with _as_toolkit_error("run", "ONNX Runtime failed", fix):
        if bound or any(_is_narrow(port.format) for port in wanted):
            return _run_with_binding(session, feeds, wanted, bound)
        return _run_plainly(session, feeds, wanted)


def _run_plainly(
    session: ort.InferenceSession, feeds: Mapping[Port, Any], wanted: Sequence[Port]
) -> list[Any]:
    inputs = {
        port.name: _ort_value(port, value) if _is_narrow(port.format) else value
        for port, value in feeds.items()
    }
    results = session.run([port.name for port in wanted], inputs)
    # Older runtimes hand back the caller's own array for an output that is an input.
    return [
        value.copy() if port.name in inputs and port.format else value
        for port, value in zip(wanted, results, strict=True)
    ]


def _run_with_binding(
    session: ort.InferenceSession,
    feeds: Mapping[Port, Any],
    wanted: Sequence[Port],
    bound: Mapping[str, np.ndarray],
) -> list[Any]:
    """IOBinding can write into the caller's arrays, and can return types that NumPy lacks."""
    binding = session.io_binding()
    # This dict keeps each value's memory alive until the run has ended.
    values = {port.name: _ort_value(port, value) for port, value in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for port in wanted:
        # The runtime packs a type of under 8 bits, so that cannot be written in place.
        if port.name in bound and port.format and port.format.bits >= 8:
            array, number = bound[port.name], port.format.onnx_number
            binding.bind_output(port.name, "cpu", 0, number, array.shape, array.ctypes.data)
        else:
            binding.bind_output(port.name, "cpu")
    session.run_with_iobinding(binding)
    return [
        _collect(port, value, bound.get(port.name))
        for port, value in zip(wanted, binding.get_outputs(), strict=True)
    ]


def _is_narrow(fmt: Format | None) -> bool:
    return fmt is not None and fmt.is_narrow


def _ort_value(port: Port, value: Any) -> ort.OrtValue:
    fmt = port.format
    if fmt is None or fmt is STRING:
        return _constant(port, value)
    if fmt.bits < 8:  # the runtime reads these packed, from a buffer of the logical shape
        packed, value = pack(value), np.empty(value.shape, np.uint8)
        value.reshape(-1)[: packed.size] = packed
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(value, fmt.onnx_number)


def _collect(port: Port, value: ort.OrtValue, buffer: np.ndarray | None) -> Any:
    """One output of a run with IOBinding, as a NumPy or Python value, and in its `buffer`."""
    if not value.is_tensor():
        return _pass_through(value.data_type()).run(None, {"x": value})[0]
    fmt, shape = BY_ONNX_NUMBER[value.element_type()], tuple(value.shape())
    if fmt is STRING:
        return value.numpy()
    if buffer is not None and buffer.shape != shape:
        raise refusal(
            "run",
            f"out[{brief(port.name)}] has shape {buffer.shape}, but the output came to {shape}.",
            "Bind an array of that shape, or leave this output unbound.",
        )
    size = value.tensor_size_in_bytes()
    if buffer is not None and (size == 0 or value.data_ptr() == buffer.ctypes.data):
        return buffer
    # Copied out: the runtime's memory may be a weight's, an input's, or packed.
    raw = (ctypes.c_uint8 * size).from_address(value.data_ptr()) if size else b""
    array = unpack(np.frombuffer(raw, np.uint8), fmt, shape)
    if buffer is not None:
        buffer[...] = array
    return array


def tiny_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    opset: int = 21,
) -> OnnxFile:
    graph = helper.make_graph(nodes, "tiny", inputs, outputs)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return OnnxFile(model, None)


def _constant(port: Port, value: Any) -> ort.OrtValue:
    """Strings and sequences cannot be bound from Python, but another model's output can."""
    if port.kind not in ("tensor", "sequence"):
        raise refusal(
            "run",
            f"ONNX Runtime cannot bind the {port.kind} input {brief(port.name)}.",
            "Drop out=, and ask only for outputs of NumPy's own types.",
        )
    items = value if port.kind == "sequence" else [value]
    nodes = [
        helper.make_node("Constant", [], [f"c{k}"], value=onnx.numpy_helper.from_array(item))
        for k, item in enumerate(map(np.asarray, items))
    ]
    last = "SequenceConstruct" if port.kind == "sequence" else "Identity"
    nodes.append(helper.make_node(last, [node.output[0] for node in nodes], ["y"]))
    model = tiny_model(nodes, [], [onnx.ValueInfoProto(name="y")])
    return open_session("run", model, session_options()).run_with_ort_values(["y"], {})[0]


@lru_cache(16)
def _pass_through(type_text: str) -> ort.InferenceSession:
    """A model with no nodes: a plain run of it turns a sequence or map into Python objects."""
    info = helper.make_value_info("x", type_proto(type_text))
    return open_session("run", tiny_model([], [info], [info]), session_options())


def type_proto(text: str) -> onnx.TypeProto:
    """From the runtime's way of writing a type, such as "seq(tensor(float))"."""
    kind, _, inside = text.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(type_proto(inside))
    if kind == "optional":
        return helper.make_optional_type_proto(type_proto(inside))
    if kind == "map":
        key, _, value = inside.partition(",")
        return helper.make_map_type_proto(getattr(onnx.TensorProto, key.upper()), type_proto(value))
    return helper.make_tensor_type_proto(getattr(onnx.TensorProto, inside.upper()), None)
