"""NumPy's .npy and .npz files, without the pickles that they can hold."""

import io
import pickle
import zipfile
import zlib
from functools import partial
from typing import IO

import numpy as np

from tensorglass.checkpoints.stored import DataFile, StoredTensor, Tensors, pickle_error
from toolkit.errors import ToolkitError, brief, refusal

ZIP_MAGIC = b"PK\x03\x04"
_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
# np.save writes float8_e5m2 as the first, which np.load then refuses. The second is a raw byte.
_E5M2, _RAW_BYTE = b"'<f1'", b"'|V1'"


def read_numpy(file: DataFile) -> np.ndarray | dict[str, np.ndarray]:
    """By what it holds, since one kind is often given the other's ending."""
    if not file.start.startswith(ZIP_MAGIC):
        with file.path.open("rb") as stream:
            return _read_array(file, stream)
    with zipfile.ZipFile(file.path) as archive:
        return {
            member.removesuffix(".npy"): _read_array(file, archive.open(member))
            for member in archive.namelist()
        }


def open_npz(file: DataFile) -> Tensors:
    try:
        with zipfile.ZipFile(file.path) as archive:
            return {
                member.removesuffix(".npy"): _describe(file, member, archive.open(member))
                for member in archive.namelist()
            }
    except ToolkitError:
        raise
    except _DAMAGE as error:
        raise file.damaged(error) from None


def has_lost_its_type(dtype: np.dtype) -> bool:
    return dtype.type is np.void and dtype.names is None


def _header(file: DataFile, stream: IO[bytes]) -> bytes:
    header = stream.readline(1024)
    stream.seek(0)
    if header.startswith(pickle.PROTO) or b"'|O'" in header:
        raise pickle_error(file.call, file.path.name)
    return header


def _read_array(file: DataFile, stream: IO[bytes]) -> np.ndarray:
    if _E5M2 in _header(file, stream):
        stream = io.BytesIO(stream.read().replace(_E5M2, _RAW_BYTE, 1))
    return np.lib.format.read_array(stream, allow_pickle=False)


def _describe(file: DataFile, member: str, stream: IO[bytes]) -> StoredTensor:
    """One array of an archive, from its header alone."""
    is_e5m2 = _E5M2 in _header(file, stream)
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    if not is_e5m2:
        shape, _, dtype = read_header(stream)
        if not has_lost_its_type(dtype):
            return StoredTensor(shape, dtype.name, partial(_read_member, file, member))
    raise refusal(
        file.call,
        f"{brief(member.removesuffix('.npy'))} in {file.path.name} has lost its type: NumPy's "
        "files do not keep narrow types.",
        "Read it with tk.load(path, dtype='bfloat16'), or whichever type it was. A .safetensors "
        "file would keep it.",
    )


def _read_member(file: DataFile, member: str) -> np.ndarray:
    file.check_unchanged()
    try:
        with zipfile.ZipFile(file.path) as archive:
            return _read_array(file, archive.open(member))
    except _DAMAGE as error:
        raise file.damaged(error) from None
