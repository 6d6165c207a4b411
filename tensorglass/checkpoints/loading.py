"""`tk.load`: tensors from a user's file, each through its usual library. It never unpickles."""

import io
import json
import os
import pickle
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
import safetensors
from google.protobuf.message import DecodeError
from PIL import Image, ImageOps

from tensorglass.checkpoints.spreadsheets import read_table
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import FORMATS, STRING, Format, format_of, resolve
from toolkit.inference.onnx_files import OnnxFile, read_bytes
from toolkit.ops.bits import unpack
from toolkit.ops.cast import cast

Loaded = np.ndarray | dict[str, np.ndarray] | list[np.ndarray]
TABLES, RAW, _ZIP = (".csv", ".tsv", ".txt"), (".bin", ".raw"), b"PK\x03\x04"

_SAFETENSORS = {
    "BOOL": "bool", "BF16": "bfloat16", "C64": "complex64", "F4": "float4_e2m1fn",
    "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn", "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu", "I8": "int8", "U8": "uint8",
}  # fmt: skip


def load(path: str | os.PathLike[str], *, dtype: object = None) -> Loaded:
    """An array, or a dict or list of them: .npy, .npz, .safetensors, .pb, images, tables, .bin.

    `dtype` names the type where the file has lost it, as NumPy's files do with bfloat16 and raw
    files always do. For any other file, the values are cast to it.
    """
    if not isinstance(path, str | os.PathLike):
        raise refusal("load", f"the path is {brief(path)}.", "Pass a file's path.")
    file, row = Path(path).expanduser(), None if dtype is None else resolve("load", dtype)
    suffix = file.suffix.lower()
    if not (start := read_bytes("load", file, 64)):
        raise refusal("load", f"{file.name} is empty.", "Save or download it again.")
    if suffix in TABLES:
        return read_table(file, row)
    if suffix in (".pt", ".pth", ".pkl") or (suffix in RAW and start.startswith(_ZIP)):
        raise _pickled(file.name)
    if suffix in RAW:
        return _raw(file, row)
    if suffix not in _READERS and suffix not in Image.registered_extensions():
        known = ", ".join([*_READERS, *TABLES, *RAW])
        raise refusal(
            "load", f"cannot read {brief(suffix)} files.", f"Save it as {known} or an image."
        )
    try:
        loaded = _READERS.get(suffix, _image)(file)
    except ToolkitError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        cause = f"{file.name} is damaged, or is not a {suffix} file ({error})."
        raise refusal("load", cause, "Save it again.") from None
    if isinstance(loaded, list):
        return [cast(x, row) if row else x for x in loaded]
    arrays = loaded if isinstance(loaded, dict) else {file.name: loaded}
    if any(map(_has_lost_its_type, arrays.values())):
        arrays = {n: _retyped(n, x, row) if _has_lost_its_type(x) else x for n, x in arrays.items()}
    elif row:
        arrays = {n: x if x.dtype == row.dtype else cast(x, row) for n, x in arrays.items()}
    return arrays if isinstance(loaded, dict) else arrays[file.name]


def _has_lost_its_type(x: np.ndarray) -> bool:
    return x.dtype.type is np.void and x.dtype.names is None


def _retyped(name: str, x: np.ndarray, row: Format | None) -> np.ndarray:
    fitting = [r.name for r in FORMATS.values() if r.is_narrow and r.dtype.itemsize == x.itemsize]
    if row is None or row.name not in fitting:
        raise refusal(
            "load",
            f"{brief(name)} holds raw {x.itemsize}-byte values: NumPy's files do not keep narrow "
            "types.",
            f"Say which it was with dtype=, one of {', '.join(fitting)}. A .safetensors file "
            "would keep it.",
        )
    return x.view(row.dtype)


def _pickled(name: str) -> ToolkitError:
    cause = f"{name} is a pickle or holds Python objects, which can run code."
    return refusal("load", cause, "Save plain arrays, as .npy or .safetensors.")


def _raw(file: Path, row: Format | None) -> np.ndarray:
    if row is None or row is STRING:
        cause = f"{file.name} is raw bytes, with no type or shape."
        raise refusal("load", cause, "Give its numeric type as dtype=, and reshape the result.")
    count, spare = divmod(8 * file.stat().st_size, row.bits)
    if spare >= 8:
        cause = f"{file.name} does not hold a whole number of {row.name} values."
        raise refusal("load", cause, "Check dtype=, and that the file is complete.")
    return _stored(file, 0, row.dtype, [count])


def _stored(file: Path, offset: int, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    """Little-endian values, read straight into their array unless they are packed."""
    row, count = format_of(dtype), int(np.prod(shape))
    bits = row.bits if row else 8 * dtype.itemsize
    raw = np.fromfile(file, np.uint8, -(-count * bits // 8), offset=offset)
    return unpack(raw, dtype, shape) if bits < 8 else raw.view(dtype).reshape(shape)


def _numpy(file: Path) -> Loaded:
    """By what it holds, since one is often given the other's ending."""
    with file.open("rb") as stream:
        if not stream.peek().startswith(_ZIP):
            return _array(stream, file.name)
        archive = zipfile.ZipFile(stream)
        return {
            n.removesuffix(".npy"): _array(archive.open(n), file.name) for n in archive.namelist()
        }


def _array(stream: IO[bytes], name: str) -> np.ndarray:
    header = stream.readline(1024)
    stream.seek(0)
    if header.startswith(pickle.PROTO) or b"'|O'" in header:
        raise _pickled(name)
    if b"'<f1'" in header:  # np.save writes float8_e5m2 so, and np.load then refuses it
        stream = io.BytesIO(stream.read().replace(b"'<f1'", b"'|V1'", 1))
    return np.lib.format.read_array(stream, allow_pickle=False)


def _safetensors(file: Path) -> Loaded:
    """The library checks the file. We read it, since it has no NumPy type for narrow tensors."""
    with safetensors.safe_open(file, "numpy") as checked, file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        names, start = checked.keys(), stream.tell()

    def read(entry: dict[str, Any]) -> np.ndarray:
        name = _SAFETENSORS.get(entry["dtype"], entry["dtype"])
        dtype = np.dtype(name) if name == "complex64" else resolve("load", name).dtype
        return _stored(file, start + entry["data_offsets"][0], dtype, entry["shape"])

    return {name: read(header[name]) for name in sorted(names)}


def _onnx_value(file: Path) -> Loaded:
    """A tensor or a sequence of them. Nothing in the file says which."""
    data, tensors = file.read_bytes(), []
    with suppress(DecodeError):
        tensors = list(onnx.SequenceProto.FromString(data).tensor_values)
    arrays = []
    for tensor in tensors or [onnx.TensorProto.FromString(data)]:
        if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("it is neither a self-contained ONNX tensor nor a sequence of them")
        arrays.append(np.array(OnnxFile(onnx.ModelProto(), file).read(tensor)))
    return arrays if tensors else arrays[0]


def _image(file: Path) -> Loaded:
    """Upright, as viewers show it; and colours, not palette numbers or ink."""
    with Image.open(file) as stored:
        # The decoder, and what it is told.
        how: list[Any] = [(tile[0], tile[3]) for tile in stored.tile]
        is_deep_ppm = any(decoder == "ppm" and told[-1] > 255 for decoder, told in how)
        is_deep = is_deep_ppm or re.search(";16[BLN]", repr(how))
        if is_deep and not stored.mode.startswith("I"):
            cause = f"{file.name} has 16 bits for each colour, and Pillow would keep only 8."
            raise refusal("load", cause, "Read it with OpenCV or tifffile, and save it as .npy.")
        if (pages := getattr(stored, "n_frames", 1)) > 1:
            warnings.warn(
                f"load: {file.name} has {pages} pages. Only the first is read.", stacklevel=3
            )
        image = ImageOps.exif_transpose(stored)
        if image.mode in ("P", "PA", "CMYK", "YCbCr", "LAB"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.array(image)


_READERS = {".npy": _numpy, ".npz": _numpy, ".safetensors": _safetensors, ".pb": _onnx_value}
