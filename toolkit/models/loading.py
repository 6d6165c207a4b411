"""`tk.load`: tensors from a user's file, each through its usual library. It never unpickles."""

import io
import os
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors
from PIL import Image, ImageOps

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import FORMATS, Format, resolve
from toolkit.models.onnx_files import OnnxFile, read_bytes
from toolkit.models.spreadsheets import read_table
from toolkit.ops.bits import unpack
from toolkit.ops.cast import cast

Loaded = np.ndarray | dict[str, np.ndarray]

_SAFETENSORS = {
    "BOOL": "bool", "BF16": "bfloat16", "C64": "complex64", "F4": "float4_e2m1fn",
    "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn", "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu", "I8": "int8", "U8": "uint8",
}  # fmt: skip


def load(path: str | os.PathLike[str], *, dtype: Any = None) -> Loaded:
    """An array, or a dict of named arrays: .npy, .npz, .safetensors, .pb, images, CSV, TSV.

    `dtype` names the type where the file has lost it, as NumPy's files do with bfloat16. For any
    other file, the values are cast to it.
    """
    if not isinstance(path, str | os.PathLike):
        raise refusal("load", f"the path is {brief(path)}.", "Pass a file's path.")
    file, row = Path(path).expanduser(), None if dtype is None else resolve("load", dtype)
    suffix = file.suffix.lower()
    if not read_bytes("load", file, 64):
        raise refusal("load", f"{file.name} is empty.", "Save or download it again.")
    if suffix in (".csv", ".tsv"):
        return read_table(file, row)
    if suffix not in _READERS and suffix not in Image.registered_extensions():
        pickled = " Such a file is a pickle, which can run code." * (
            suffix in (".pt", ".pth", ".pkl")
        )
        raise refusal(
            "load",
            f"cannot read {brief(suffix)} files.{pickled}",
            f"Save it as {', '.join(_READERS)}, .csv, .tsv or an image.",
        )
    try:
        loaded = _READERS.get(suffix, _image)(file)
    except ToolkitError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise refusal(
            "load",
            f"{file.name} is damaged, or is not a {suffix} file ({error}).",
            "Save it again.",
        ) from None
    arrays = loaded if isinstance(loaded, dict) else {file.name: loaded}
    if any(map(_has_lost_its_type, arrays.values())):
        arrays = {n: _retyped(n, x, row) if _has_lost_its_type(x) else x for n, x in arrays.items()}
    elif row:
        arrays = {name: cast(x, row) for name, x in arrays.items()}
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


def _array(data: bytes) -> np.ndarray:
    if data.startswith(pickle.PROTO) or b"'|O'" in data.partition(b"\n")[0]:
        raise refusal(
            "load",
            "the file is a pickle or holds Python objects, which can run code.",
            "Save plain arrays.",
        )
    # np.save writes float8_e5m2 as '<f1', which np.load then refuses. Read it as raw bytes.
    if b"'<f1'" in data[:32]:
        data = data.replace(b"'<f1'", b"'|V1'", 1)
    return np.load(io.BytesIO(data), allow_pickle=False)


def _archive(file: Path) -> Loaded:
    with zipfile.ZipFile(file) as archive:
        return {
            name.removesuffix(".npy"): _array(archive.read(name)) for name in archive.namelist()
        }


def _safetensors(file: Path) -> Loaded:
    return {
        name: unpack(
            entry["data"], _SAFETENSORS.get(entry["dtype"], entry["dtype"]), entry["shape"]
        )
        for name, entry in sorted(safetensors.deserialize(file.read_bytes()))
    }


def _onnx_tensor(file: Path) -> Loaded:
    tensor = onnx.TensorProto.FromString(file.read_bytes())
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("it is not one self-contained ONNX tensor")
    return np.array(OnnxFile(onnx.ModelProto(), file).read(tensor))


def _image(file: Path) -> Loaded:
    """Upright, as viewers show it; and colours, not palette numbers or ink."""
    with Image.open(file) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode in ("P", "PA", "CMYK", "YCbCr", "LAB"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.array(image)


_READERS: dict[str, Callable[[Path], Loaded]] = {
    ".npy": lambda file: _array(file.read_bytes()),
    ".npz": _archive,
    ".safetensors": _safetensors,
    ".pb": _onnx_tensor,
}
