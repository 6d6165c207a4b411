"""A GGUF file. The optional `gguf` package finds its tensors and decodes their blocks."""

from typing import Any

import numpy as np

from tensorglass.checkpoints.stored import DataFile, StoredTensor, Tensors, unknown_layout
from toolkit.errors import refusal
from toolkit.formats import BFLOAT16
from toolkit.on_demand import imported


def open_gguf(file: DataFile, dequantize: bool) -> Tensors:
    """Shapes are outermost first, as in torch. The file itself lists them the other way."""
    try:
        gguf = imported("gguf")
    except ImportError:
        cause = f"{file.path.name} needs the gguf package, which is not installed."
        raise refusal(file.call, cause, "Run `python -m pip install gguf`.") from None
    try:
        reader = gguf.GGUFReader(file.path)
    except (ValueError, IndexError, KeyError, OverflowError) as error:
        if "GGMLQuantizationType" in str(error):
            cause = f"{file.path.name} has a type that the gguf package does not know ({error})."
            raise refusal(file.call, cause, "Run `python -m pip install -U gguf`.") from None
        raise file.damaged(error) from None
    if reader.byte_order != "I":
        cause = f"{file.path.name} is big-endian."
        raise refusal(file.call, cause, "Convert it with gguf-convert-endian.")

    # The reader's own arrays map the file, so they would keep every page that was read in memory.
    tensors = {}
    for entry in reader.tensors:
        shape, kind = tuple(reversed(entry.shape.tolist())), entry.tensor_type
        stored = file.tensor(entry.data_offset, entry.data.dtype, entry.data.shape)
        if kind.name == "BF16":
            stored = file.tensor(entry.data_offset, BFLOAT16.dtype, shape)
        elif dequantize and stored.stored_as == "uint8":
            stored = _decoded(gguf, entry.name, kind, stored, shape)
        tensors[entry.name] = stored
    return tensors


def _decoded(
    gguf: Any, name: str, kind: Any, blocks: StoredTensor, shape: tuple[int, ...]
) -> StoredTensor:
    _, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    try:
        gguf.quants.dequantize(np.zeros((1, block_bytes), np.uint8), kind)
    except NotImplementedError:
        raise unknown_layout(name, f"the gguf package cannot decode {kind.name}") from None
    return StoredTensor(
        shape, f"GGUF {kind.name}", lambda: gguf.quants.dequantize(blocks.read(), kind)
    )
