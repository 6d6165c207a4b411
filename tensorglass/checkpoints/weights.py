"""`tk.load_weights`: a checkpoint's tensors by name, each read and dequantised when asked for."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from types import MappingProxyType

import numpy as np

from tensorglass.checkpoints.gguf_files import open_gguf
from tensorglass.checkpoints.layouts import decode_layouts
from tensorglass.checkpoints.numpy_files import open_npz
from tensorglass.checkpoints.safetensors_files import open_index, open_safetensors, require_shards
from tensorglass.checkpoints.stored import DataFile, Tensors, pickle_error
from toolkit.errors import ToolkitError, brief, counted, flag, refusal, suggestion
from toolkit.on_demand import imported

CALL = "load_weights"
PICKLES = (".pt", ".pth", ".pkl", ".ckpt", ".bin")
# What to look for in a folder. The first pattern that matches anything decides.
_IN_A_FOLDER = (
    "model.safetensors.index.json", "model.safetensors", "*.safetensors.index.json",
    "*.safetensors", "*.gguf", "*.onnx", "onnx/*.onnx", "*.npz",
)  # fmt: skip
_SHARD = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5,6})(?P<suffix>\.\w+)")


class Weights(Mapping[str, np.ndarray]):
    """A checkpoint's tensors by name. Each is read from its file every time, and is not kept.

    `.shapes` and `.stored_as` describe them all without reading any.
    """

    def __init__(self, path: Path, tensors: Tensors) -> None:
        self.path, self._tensors = path, tensors
        self.shapes = MappingProxyType({name: x.shape for name, x in tensors.items()})
        self.stored_as = MappingProxyType({name: x.stored_as for name, x in tensors.items()})

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            hint = suggestion(str(name), self._tensors)
            raise KeyError(f"{self.path.name} has no tensor {name!r}.{hint}")
        try:
            return self._tensors[name].read()
        except ToolkitError as error:
            if error.call == CALL:
                raise
            cause = f"{name} cannot be decoded: {error.cause}"
            fix = "Pass dequantize=False to see the stored tensors."
            raise refusal(CALL, cause, fix) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    # Mapping's own versions of these two would read tensors.
    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        values = sum(prod(shape) for shape in self.shapes.values())
        kinds = Counter(self.stored_as.values()).most_common()
        return (
            f"Weights of {self.path.name}: {counted(len(self), 'tensor')} with "
            f"{counted(values, 'value')} ({', '.join(f'{n:,} {kind}' for kind, n in kinds)})"
        )

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


def load_weights(path: str | os.PathLike[str], *, dequantize: bool = True) -> Weights:
    """The tensors of a model's folder, or of a .safetensors, index, .npz, .gguf or .onnx file.

    A quantised weight comes as one float32 tensor; with `dequantize=False`, as its stored parts.
    Every other tensor keeps its type. Nothing is read until it is asked for, or ever unpickled.
    """
    if not isinstance(path, str | os.PathLike):
        raise refusal(CALL, f"the path is {brief(path)}.", "Pass a file's or a folder's path.")
    given, dequantize = Path(path).expanduser().absolute(), flag(CALL, "dequantize", dequantize)
    first = _checkpoint_in(given) if given.is_dir() else given
    suffix = first.suffix.lower()
    # One safetensors shard may be opened alone. A GGUF model goes by the name of its first.
    files = _with_other_shards(first) if given.is_dir() or suffix == ".gguf" else [first]
    tensors: Tensors = {}
    for file in files:
        more = _open(DataFile(CALL, file), dequantize)
        if repeated := more.keys() & tensors.keys():
            cause = f"{min(repeated)!r} is in {file.name} and in an earlier shard."
            raise refusal(CALL, cause, "If they are tensor-parallel shards, load each by itself.")
        tensors |= more
    if dequantize and suffix not in (".gguf", ".onnx"):
        tensors = decode_layouts(tensors, first.parent)
    return Weights(given, tensors)


def _open(file: DataFile, dequantize: bool) -> Tensors:
    match file.path.suffix.lower():
        case ".safetensors":
            return open_safetensors(file)
        case ".json":
            return open_index(file)
        case ".npz":
            return open_npz(file)
        case ".gguf":
            return open_gguf(file, dequantize)
        case ".onnx":
            return imported("tensorglass.checkpoints.onnx_weights").open_onnx(file, dequantize)
        case suffix if suffix in PICKLES:
            raise pickle_error(CALL, file.path.name)
    raise refusal(
        CALL,
        f"{file.path.name} is not a kind of checkpoint that can be read.",
        "Pass a .safetensors, .npz, .gguf or .onnx file, or a model's folder. For one tensor, use "
        "tk.load.",
    )


def _checkpoint_in(folder: Path) -> Path:
    """The one checkpoint that a folder holds, or a shard of it."""
    for pattern in _IN_A_FOLDER:
        # macOS leaves a hidden file of the same ending beside each one that it copies.
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        models = {_SHARD.sub(r"\g<stem>-of-\g<count>", path.name) for path in found}
        if len(models) > 1:
            names = [path.relative_to(folder).as_posix() for path in found]
            cause = f"{folder.name} holds several checkpoints: {brief(names)}."
            raise refusal(CALL, cause, "Pass the path of one of them.")
        if found:
            return found[0]
    if pickles := sorted(path.name for path in folder.iterdir() if path.suffix in PICKLES):
        raise pickle_error(CALL, pickles[0])
    cause = f"{folder} holds no .safetensors, .gguf, .onnx or .npz file."
    raise refusal(CALL, cause, "Pass the folder that has the weights.")


def _with_other_shards(file: Path) -> list[Path]:
    """All of model-00001-of-00003.gguf and its fellows, or else the file alone."""
    if not (name := _SHARD.fullmatch(file.name)):
        return [file]
    shards = [
        file.with_name(f"{name['stem']}-{number:05}-of-{name['count']}{name['suffix']}")
        for number in range(1, int(name["count"]) + 1)
    ]
    require_shards(CALL, shards)
    return shards
