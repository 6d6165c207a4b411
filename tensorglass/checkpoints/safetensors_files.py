"""A safetensors file, or the index of several."""

import json
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import safetensors

from tensorglass.checkpoints.stored import DataFile, Tensors
from toolkit.errors import brief, refusal
from toolkit.formats import resolve

# The types whose names in a header are not among our own spellings.
_TYPES = {
    "C64": "complex64", "F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn", "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
    "I8": "int8", "U8": "uint8",
}  # fmt: skip


def open_safetensors(file: DataFile) -> Tensors:
    """The library checks the file. We read it, since it has no NumPy type for narrow tensors."""
    try:
        with safetensors.safe_open(file.path, "numpy") as checked:
            names = sorted(checked.keys())
    except safetensors.SafetensorError as error:
        raise file.damaged(error) from None
    with file.path.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data_start = stream.tell()
    tensors = {}
    for name in names:
        entry = header[name]
        spelling = _TYPES.get(entry["dtype"], entry["dtype"])
        dtype = (
            np.dtype(spelling) if spelling == "complex64" else resolve(file.call, spelling).dtype
        )
        tensors[name] = file.tensor(data_start + entry["data_offsets"][0], dtype, entry["shape"])
    return tensors


def open_index(index: DataFile) -> Tensors:
    """The tensors that the index's `weight_map` lists, each from the shard that it names."""
    call, label = index.call, index.path.name
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict) or not all(isinstance(s, str) for s in shard_of.values()):
        cause = f"{label} has no weight_map, so it is not an index of shards."
        raise refusal(call, cause, "Pass model.safetensors.index.json, or a file of tensors.")
    shard_names = sorted(set(shard_of.values()))
    for shard in shard_names:
        if PurePath(shard).anchor or ".." in PurePath(shard).parts:
            cause = f"{label} names {brief(shard)}, outside its folder, which is not read."
            raise refusal(call, cause, "Keep the shards beside the index.")
        if not shard.endswith(".safetensors"):
            cause = f"{label} names {brief(shard)}, which may be a pickle, and is not read."
            raise refusal(call, cause, "Use the model's .safetensors files.")
    paths = [index.path.parent / shard for shard in shard_names]
    require_shards(call, paths)
    shards = {
        shard: open_safetensors(DataFile(call, path))
        for shard, path in zip(shard_names, paths, strict=True)
    }
    for name, shard in shard_of.items():
        if name not in shards[shard]:
            cause = f"{label} says that {name!r} is in {shard}, but it is not."
            raise refusal(call, cause, "Download the index and its shards again, together.")
    return {name: shards[shard_of[name]][name] for name in sorted(shard_of)}


def require_shards(call: str, paths: list[Path]) -> None:
    if missing := [path for path in paths if not path.is_file()]:
        more = f", and {len(missing) - 1} more" if missing[1:] else ""
        cause = f"the shard {missing[0].name} is missing{more}."
        raise refusal(call, cause, f"Put every shard in {missing[0].parent}.")


def read_json(file: DataFile) -> dict[str, Any]:
    try:
        content = json.loads(file.path.read_bytes())
    except ValueError as error:
        raise file.damaged(error) from None
    if not isinstance(content, dict):
        raise file.damaged("it does not hold a JSON object")
    return content
