"""Reads an ONNX model's structure, leaving external weights on disk until they are asked for."""

import os
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import BY_ONNX_NUMBER
from toolkit.inference.onnx_graphs import stored_tensors

LFS_POINTER = b"version https://git-lfs"  # how such a file begins


@dataclass(frozen=True)
class OnnxFile:
    """A parsed model. `path` is None if it came from memory."""

    proto: onnx.ModelProto
    path: Path | None

    @property
    def label(self) -> str:
        return self.path.name if self.path else "the model"

    def read(self, tensor: onnx.TensorProto) -> np.ndarray:
        """A stored tensor's values, from inside the model or from its external data."""
        if self.path and tensor.data_location == onnx.TensorProto.EXTERNAL:
            where, offset, length = _external_range(tensor)
            data = np.fromfile(self.path.parent / where, np.uint8, length, offset=offset)
            fmt = BY_ONNX_NUMBER.get(tensor.data_type)
            if fmt and fmt.bits >= 8 and data.size * 8 == fmt.bits * prod(tensor.dims):
                return data.view(fmt.dtype).reshape(tensor.dims)  # without three more copies
            tensor = onnx.TensorProto(
                name=tensor.name,
                data_type=tensor.data_type,
                dims=tensor.dims,
                raw_data=data.tobytes(),
            )
        try:
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise refusal(
                self.label, f"tensor {brief(tensor.name)} is damaged ({error}).", "Export it again."
            ) from None


def open_model(call: str, model: object) -> OnnxFile:
    """Parse a path, bytes, a ModelProto or a tk.Model, and check its external data."""
    model = getattr(model, "file", model)
    if isinstance(model, OnnxFile):
        return model
    if isinstance(model, onnx.ModelProto):
        file = OnnxFile(model, None)
    elif isinstance(model, bytes | bytearray | memoryview):
        file = OnnxFile(_parse(call, bytes(model), "the model"), None)
    elif isinstance(model, str | os.PathLike):
        path = Path(model).expanduser().absolute()
        _refuse_checkpoint(call, path)
        file = OnnxFile(_parse(call, read_bytes(call, path), path.name), path)
    else:
        raise refusal(
            call,
            f"the model is a {type(model).__name__}.",
            "Pass an ONNX file's path, its bytes or a ModelProto. Export other models to ONNX "
            "first.",
        )
    check_model(call, file)
    return file


def check_model(call: str, file: OnnxFile) -> None:
    """That it is a model, and that its external data is all there."""
    if not file.proto.graph.output or not file.proto.opset_import:
        raise _not_a_model(call, file.label)
    for tensor in stored_tensors(file.proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _check_external(call, file, tensor)


def read_bytes(call: str, path: Path, count: int = -1) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(count)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise refusal(call, f"cannot read {path}: {cause}.", "Check the path.") from None
    _refuse_lfs_pointer(call, data, path.name)
    return data


def _refuse_checkpoint(call: str, path: Path) -> None:
    is_weights = path.name.lower().endswith((".safetensors", ".index.json", ".gguf", ".npz"))
    if is_weights or (path.is_dir() and any(path.glob("*.safetensors"))):
        raise refusal(
            call,
            f"{path.name} holds weights, but no graph to run.",
            "Pass an ONNX model. To compare two checkpoints, use `tensorglass map` or "
            "tk.map_weights. To read one, use tk.load_weights.",
        )


def _refuse_lfs_pointer(call: str, data: bytes, label: str) -> None:
    if data.startswith(LFS_POINTER):
        raise refusal(
            call, f"{label} is a Git LFS pointer, not the file itself.", "Run `git lfs pull`."
        )


def _parse(call: str, data: bytes, label: str) -> onnx.ModelProto:
    _refuse_lfs_pointer(call, data, label)
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        raise _not_a_model(call, label) from None


def _not_a_model(call: str, label: str) -> ToolkitError:
    return refusal(
        call,
        f"{label} is not a whole ONNX model: it is empty, truncated or another kind of file.",
        "Download or export it again.",
    )


def external_locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    """The entries that name a data file. Setting one's `value` changes the model."""
    entries = (entry for tensor in stored_tensors(model) for entry in tensor.external_data)
    return [entry for entry in entries if entry.key == "location"]


def _external_range(tensor: onnx.TensorProto) -> tuple[str, int, int]:
    """The file that holds a tensor's data, and its offset and length there in bytes."""
    entry = {pair.key: pair.value for pair in tensor.external_data}
    fmt = BY_ONNX_NUMBER.get(tensor.data_type)
    length = int(entry.get("length", 0))
    if length == 0 and fmt:  # it means as many bytes as the shape needs
        length = (prod(tensor.dims) * fmt.bits + 7) // 8
    return entry.get("location", ""), int(entry.get("offset", 0)), length


def _check_external(call: str, file: OnnxFile, tensor: onnx.TensorProto) -> None:
    """Raise unless the tensor's data is whole, and inside the model's folder."""
    try:
        where, offset, length = _external_range(tensor)
    except ValueError:
        raise _not_a_model(call, file.label) from None
    facts = f"tensor {brief(tensor.name)} keeps its external data in {brief(where)}"
    if file.path is None:
        raise refusal(call, f"{facts}.", "Pass the model's path, so that the data can be found.")
    data = file.path.parent / where
    # A download cache links both files into one other folder: the model's real one.
    folders = file.path.parent.resolve(), file.path.resolve().parent
    is_inside = any(data.resolve().is_relative_to(folder) for folder in folders)
    if Path(where).is_absolute() or not is_inside:
        raise refusal(
            call,
            f"{facts}, outside the model's folder, and is not read.",
            "Save the model again with its data beside it.",
        )
    if not data.is_file():
        raise refusal(call, f"{facts}, which is missing.", f"Put that file beside {file.label}.")
    read_bytes(call, data, len(LFS_POINTER))  # raises if it is unreadable, or only a pointer
    if offset < 0 or length < 0 or data.stat().st_size < offset + length:
        raise refusal(call, f"{facts}, which is truncated.", "Download or export it again.")
