"""`tk.load`: tensors from a user's file, each through its usual library. It never unpickles."""

import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from PIL import Image, ImageFile, ImageOps

from tensorglass.checkpoints.numpy_files import ZIP_MAGIC, has_lost_its_type, read_numpy
from tensorglass.checkpoints.safetensors_files import open_index, open_safetensors
from tensorglass.checkpoints.spreadsheets import read_table
from tensorglass.checkpoints.stored import DataFile, pickle_error
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import FORMATS, STRING, Format, resolve
from toolkit.inference.onnx_files import OnnxFile
from toolkit.ops.cast import cast

Loaded = np.ndarray | dict[str, np.ndarray] | list[np.ndarray]
TABLES, RAW = (".csv", ".tsv", ".txt"), (".bin", ".raw")


def load(path: str | os.PathLike[str], *, dtype: object = None) -> Loaded:
    """An array, or a dict or list of them: .npy, .npz, .safetensors, .pb, images, tables, .bin.

    `dtype` names the type where the file has lost it, as NumPy's files do with bfloat16 and raw
    files always do. For any other file, the values are cast to it.
    """
    if not isinstance(path, str | os.PathLike):
        raise refusal("load", f"the path is {brief(path)}.", "Pass a file's path.")
    path, fmt = Path(path).expanduser(), None if dtype is None else resolve("load", dtype)
    suffix = path.suffix.lower()
    if suffix in (".gguf", ".onnx") or path.is_dir():
        cause = f"{path.name} is a {'folder' if path.is_dir() else 'whole model'}."
        raise refusal("load", cause, "For a model's weights, use tk.load_weights.")
    file = DataFile("load", path)
    if suffix in TABLES:
        return read_table(path, fmt)
    if suffix in (".pt", ".pth", ".pkl") or (suffix in RAW and file.start.startswith(ZIP_MAGIC)):
        raise pickle_error("load", path.name)
    if suffix in RAW:
        return _raw(file, fmt)
    reader = _reader_for(path)
    try:
        loaded = reader(file)
    except ToolkitError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise file.damaged(error) from None
    if isinstance(loaded, list):
        return [cast(x, fmt) if fmt else x for x in loaded]
    if isinstance(loaded, dict):
        return _in_type(loaded, fmt)
    return _in_type({path.name: loaded}, fmt)[path.name]


def _reader_for(path: Path) -> Callable[[DataFile], Loaded]:
    for ending, reader in _READERS.items():
        if path.name.lower().endswith(ending):
            return reader
    if path.suffix.lower() in Image.registered_extensions():
        return _image
    known = ", ".join([*_READERS, *TABLES, *RAW])
    cause = f"cannot read {brief(path.suffix.lower())} files."
    raise refusal("load", cause, f"Save it as {known} or an image.")


def _in_type(arrays: dict[str, np.ndarray], fmt: Format | None) -> dict[str, np.ndarray]:
    """`fmt` is the type of those that have lost theirs, or else the type to cast them all to."""
    lost = {name: x for name, x in arrays.items() if has_lost_its_type(x.dtype)}
    if lost:
        return arrays | {name: _retyped(name, x, fmt) for name, x in lost.items()}
    if fmt is None:
        return arrays
    return {name: x if x.dtype == fmt.dtype else cast(x, fmt) for name, x in arrays.items()}


def _retyped(name: str, x: np.ndarray, fmt: Format | None) -> np.ndarray:
    fitting = [f.name for f in FORMATS.values() if f.is_narrow and f.dtype.itemsize == x.itemsize]
    if fmt is None or fmt.name not in fitting:
        raise refusal(
            "load",
            f"{brief(name)} holds raw {x.itemsize}-byte values: NumPy's files do not keep narrow "
            "types.",
            f"Say which it was with dtype=, one of {', '.join(fitting)}. A .safetensors file "
            "would keep it.",
        )
    return x.view(fmt.dtype)


def _raw(file: DataFile, fmt: Format | None) -> np.ndarray:
    if fmt is None or fmt is STRING:
        cause = f"{file.path.name} is raw bytes, with no type or shape."
        raise refusal("load", cause, "Give its numeric type as dtype=, and reshape the result.")
    count, spare_bits = divmod(8 * file.path.stat().st_size, fmt.bits)
    if spare_bits >= 8:
        cause = f"{file.path.name} does not hold a whole number of {fmt.name} values."
        raise refusal("load", cause, "Check dtype=, and that the file is complete.")
    return file.tensor(0, fmt.dtype, [count]).read()


def _safetensors(file: DataFile) -> Loaded:
    return {name: tensor.read() for name, tensor in open_safetensors(file).items()}


def _shards(index: DataFile) -> Loaded:
    return {name: tensor.read() for name, tensor in open_index(index).items()}


def _onnx_value(file: DataFile) -> Loaded:
    """A tensor or a sequence of them. Nothing in the file says which."""
    data, tensors = file.path.read_bytes(), []
    with suppress(DecodeError):
        tensors = list(onnx.SequenceProto.FromString(data).tensor_values)
    arrays = []
    for tensor in tensors or [onnx.TensorProto.FromString(data)]:
        if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("it is neither a self-contained ONNX tensor nor a sequence of them")
        arrays.append(np.array(OnnxFile(onnx.ModelProto(), file.path).read(tensor)))
    return arrays if tensors else arrays[0]


def _image(file: DataFile) -> Loaded:
    """Upright, as viewers show it; and colours, not palette numbers or ink."""
    name = file.path.name
    with Image.open(file.path) as stored:
        if _has_16_bit_samples(stored) and not stored.mode.startswith("I"):  # "I" is deep grey
            cause = f"{name} has 16 bits for each colour, and Pillow would keep only 8."
            raise refusal("load", cause, "Read it with OpenCV or tifffile, and save it as .npy.")
        if (pages := getattr(stored, "n_frames", 1)) > 1:
            warnings.warn(f"load: {name} has {pages} pages. Only the first is read.", stacklevel=3)
        image = ImageOps.exif_transpose(stored)
        if image.mode in ("P", "PA", "CMYK", "YCbCr", "LAB"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.array(image)


def _has_16_bit_samples(image: ImageFile.ImageFile) -> bool:
    """Pillow says so only in the arguments that it has prepared for its decoder."""
    for decoder, _, _, arguments in image.tile:
        if decoder == "ppm" and isinstance(arguments, tuple) and arguments[-1] > 255:
            return True  # the last argument is the file's largest value
        if re.search(";16[BLN]", repr(arguments)):  # a raw mode, such as "RGB;16B"
            return True
    return False


_READERS: dict[str, Callable[[DataFile], Loaded]] = {
    ".npy": read_numpy,
    ".npz": read_numpy,
    ".safetensors": _safetensors,
    ".index.json": _shards,
    ".pb": _onnx_value,
}
