"""The table of the layouts in which checkpoints store a quantised weight as several tensors.

A row is found by the endings of the tensors' names, and then checks their types and shapes. It
unpacks the values and hands them to `dequantize`. A matrix comes out as torch's (outputs, inputs).
To add a layout, write a function like those below, and give it a row in `LAYOUTS`.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tensorglass.checkpoints.safetensors_files import read_json
from tensorglass.checkpoints.stored import (
    DataFile,
    StoredTensor,
    Tensors,
    unknown_layout,
    unpack_codes,
)
from toolkit.errors import ToolkitError
from toolkit.formats import FORMATS
from toolkit.ops.arrays import Shape
from toolkit.ops.bits import bitcast, unpack
from toolkit.ops.quantize import dequantize
from toolkit.ops.quantized import Quantized

Settings = dict[str, Any]  # a model's quantization_config
Part = StoredTensor | None  # one that a layout may lack

# Other methods use the same names for other things, so their tensors are not decoded.
KNOWN_METHODS = (
    "gptq", "awq", "auto-round", "intel/auto-round", "compressed-tensors", "mxfp4", "fp8",
    "fbgemm_fp8", "modelopt",
)  # fmt: skip
FP8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
E8M0 = ("uint8", "float8_e8m0fnu")  # most files keep these scales as plain bytes
AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]  # where in a word each of its eight outputs lies
_LIKE_A_SCALE = re.compile("scale|absmax|scb|zero|codebook", re.IGNORECASE)
_NOT_WEIGHTS = ("bias", "mask", "ids")  # integer buffers, such as GPT-2's causal mask
_MOST_PARTS_LISTED = 6


class Mismatch(Exception):
    """The tensors have a layout's names, but not its types or shapes."""


def _require(condition: object, why: str = "") -> None:
    if not condition:
        raise Mismatch(why)


# Integers packed into int32 words


def _gptq(
    settings: Settings, words: StoredTensor, zeros: StoredTensor, scales: StoredTensor, groups: Part
) -> StoredTensor:
    """Codes are packed along the inputs, and zero points along the outputs."""
    _require(not _says_awq(settings))
    _require(words.stored_as == zeros.stored_as == "int32")
    _require(len(words.shape) == len(zeros.shape) == len(scales.shape) == 2)
    group_count, outputs = scales.shape
    _require(words.shape[1] == outputs and zeros.shape[0] == group_count)
    bits = _code_width(outputs, zeros.shape[1], settings.get("bits"))
    inputs = words.shape[0] * 32 // bits
    _require(groups is None or groups.shape == (inputs,))
    block = _block_length(inputs, group_count, settings.get("group_size")) if groups is None else 1
    adds_one = _stores_zero_less_one(settings)

    def read() -> np.ndarray:
        codes = unpack_codes(words.read().T, bits, inputs)
        stored_zeros = unpack_codes(zeros.read(), bits, outputs)
        zero = _gptq_zero_points(stored_zeros, bits, adds_one, settings)
        return _by_groups(codes, scales.read().T, zero.T, block, groups)

    return StoredTensor((outputs, inputs), f"GPTQ int{bits}", read)


def _stores_zero_less_one(settings: Settings) -> bool:
    """GPTQ's first format does, and its second does not. AutoRound writes either."""
    if "auto-round" in settings.get("quant_method", ""):
        packing = str(settings.get("packing_format", settings.get("backend", "gptq")))
        return "gptq" in packing and "gptqmodel" not in packing
    version = settings.get("checkpoint_format", settings.get("format", "gptq"))
    _require(version in ("gptq", "gptq_v2"), f"its checkpoint_format is {version!r}")
    return version == "gptq"


def _gptq_zero_points(
    stored: np.ndarray, bits: int, adds_one: bool, settings: Settings
) -> np.ndarray:
    """A symmetric model's zero points are all the middle code, which shows its true format."""
    middle = 1 << (bits - 1)
    may_be_symmetric = settings.get("sym") or not settings
    if may_be_symmetric:
        for is_less_one, code in ((True, middle - 1), (False, middle)):
            if (stored == code).all():
                if settings and is_less_one != adds_one:
                    _warn(
                        f"this symmetric GPTQ model stores zero points of {code}, against its "
                        f"config's format. They are read as {middle}. A loader that trusts the "
                        "config will be one step off in every weight."
                    )
                return np.full_like(stored, middle)
    if not settings:
        _warn(
            "no config.json says which GPTQ format this is, so the usual first one is assumed. If "
            "it is gptq_v2, every weight is one step too low. Put the config beside the weights."
        )
    return (stored + 1) & ((1 << bits) - 1) if adds_one else stored


def _awq(
    settings: Settings, words: StoredTensor, zeros: StoredTensor, scales: StoredTensor
) -> StoredTensor:
    """Codes and zero points are both packed along the outputs, even outputs before odd."""
    version = str(settings.get("version", "gemm")).lower()
    _require(not _says_awq(settings) or "gemm" in version, f"it is AWQ {version}")
    _require(words.stored_as == zeros.stored_as == "int32")
    _require(len(words.shape) == len(scales.shape) == 2)
    inputs, (group_count, outputs) = words.shape[0], scales.shape
    _require(words.shape[1] * 8 == outputs and zeros.shape == (group_count, words.shape[1]))
    block = _block_length(inputs, group_count, settings.get("group_size"))

    def in_order(packed: StoredTensor) -> np.ndarray:
        nibbles = unpack_codes(packed.read(), 4, outputs).reshape(-1, 8)
        return nibbles[:, AWQ_NIBBLES].reshape(-1, outputs).T

    def read() -> np.ndarray:
        return _by_groups(in_order(words), scales.read().T, in_order(zeros), block, None)

    return StoredTensor((outputs, inputs), "AWQ int4", read)


def _says_awq(settings: Settings) -> bool:
    return settings.get("quant_method") == "awq" or "w_bit" in settings  # its older config


def _pack_quantized(
    settings: Settings,
    words: StoredTensor,
    scales: StoredTensor,
    true_shape: StoredTensor,
    zeros: Part,
    groups: Part,
) -> StoredTensor:
    """compressed-tensors adds the middle code to signed values, and packs them along the inputs."""
    _require(words.stored_as == "int32" and true_shape.shape == (len(words.shape),))
    shape = tuple(true_shape.read().tolist())
    _require(len(shape) >= 2 and words.shape[:-1] == shape[:-1])
    bits = _code_width(shape[-1], words.shape[-1], _stated(settings, "num_bits"))
    if groups is None:
        tiles = _Tiles.of(shape, scales, settings)
    else:
        _require(groups.shape == shape[-1:] and scales.shape[:-1] == shape[:-1])

    def zero_points() -> Any:
        middle = 1 << (bits - 1)
        if zeros is None:
            return middle
        if zeros.stored_as != "int32":  # not packed, and still signed
            return zeros.read().astype(np.int16) + middle
        return unpack_codes(zeros.read().swapaxes(-1, -2), bits, shape[-2]).swapaxes(-1, -2)

    def read() -> np.ndarray:
        codes = unpack_codes(words.read(), bits, shape[-1])
        if groups is None:
            return tiles.dequantize(codes, scales.read(), zero_points())
        zero = np.broadcast_to(zero_points(), scales.shape)
        return _by_groups(codes, scales.read(), zero, 1, groups)

    return StoredTensor(shape, f"compressed-tensors int{bits}", read)


def _by_groups(
    codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray, block: int, groups: Part
) -> np.ndarray:
    """`groups`, if it is stored, gives each input's group. With act-order, they are not in runs."""
    if groups is not None:
        group_of = groups.read()
        if group_of.min() < 0 or group_of.max() >= scales.shape[-1]:
            raise ToolkitError("its g_idx names a group that has no scale.")
        block = max(1, int(np.count_nonzero(group_of == 0)))
        is_in_runs = np.array_equal(group_of, np.arange(len(group_of)) // block)
        if not is_in_runs or group_of[-1] + 1 != scales.shape[-1]:
            scales, zeros, block = scales[..., group_of], zeros[..., group_of], 1
    return dequantize(Quantized(codes, scales, zeros, block=block))


def _code_width(count: int, words: int, stated: object) -> int:
    """How many bits each of `count` codes has, if they fill `words` int32 words."""
    fitting = [bits for bits in range(1, 9) if -(-count * bits // 32) == words]
    if isinstance(stated, int) and stated in fitting:
        return stated
    _require(len(fitting) == 1, f"the width of {count} codes in {words} words is not clear")
    return fitting[0]


# Pairs of e2m1 in bytes


def _mxfp4_blocks(settings: Settings, blocks: StoredTensor, scales: StoredTensor) -> StoredTensor:
    """gpt-oss gives each block of 32 values an axis of its own, 16 bytes long."""
    _require(blocks.stored_as == "uint8" and scales.shape and blocks.shape == (*scales.shape, 16))
    shape = (*scales.shape[:-1], scales.shape[-1] * 16)
    return _mxfp4(
        settings, StoredTensor(shape, "uint8", lambda: blocks.read().reshape(shape)), scales
    )


def _mxfp4(settings: Settings, pairs: StoredTensor, scales: StoredTensor) -> StoredTensor:
    _require(scales.stored_as in E8M0)
    shape = _float4_shape(pairs, scales, 32)

    def read() -> np.ndarray:
        values = unpack(pairs.read(), "e2m1", shape)
        return dequantize(Quantized(values, bitcast(scales.read(), "e8m0"), block=32))

    return StoredTensor(shape, "MXFP4", read)


def _nvfp4(
    settings: Settings, pairs: StoredTensor, scales: StoredTensor, global_scale: StoredTensor
) -> StoredTensor:
    _require(scales.stored_as == "float8_e4m3fn" and prod(global_scale.shape) == 1)
    shape = _float4_shape(pairs, scales, 16)

    def read() -> np.ndarray:
        values, factor = unpack(pairs.read(), "e2m1", shape), global_scale.read().reshape(())
        return dequantize(Quantized(values, scales.read(), block=16, global_scale=factor))

    return StoredTensor(shape, "NVFP4", read)


def _nvfp4_with_divisor(
    settings: Settings, pairs: StoredTensor, scales: StoredTensor, divisor: StoredTensor
) -> StoredTensor:
    """compressed-tensors stores the reciprocal of the global scale."""
    factor = StoredTensor(divisor.shape, "float32", lambda: 1 / divisor.read().astype(np.float32))
    return _nvfp4(settings, pairs, scales, factor)


def _float4_shape(pairs: StoredTensor, scales: StoredTensor, block: int) -> Shape:
    _require(pairs.stored_as in ("uint8", "int8") and pairs.shape)
    shape = (*pairs.shape[:-1], 2 * pairs.shape[-1])
    _require(scales.shape == (*shape[:-1], shape[-1] / block))
    return shape


# A byte for each value


def _fp8_blocks(settings: Settings, values: StoredTensor, scales: StoredTensor) -> StoredTensor:
    """DeepSeek's `scale_inv` multiplies, despite its name. Its int8 tensors are pairs of e2m1."""
    _require(values.stored_as in FP8)
    return _scaled(settings, values, scales)


def _scaled(
    settings: Settings, values: StoredTensor, scales: StoredTensor, zeros: Part = None
) -> StoredTensor:
    """fp8 or int8, times a scale for the tensor, each row, each group or each tile."""
    is_mx = scales.stored_as in E8M0
    _require(values.stored_as in FP8 or (values.stored_as == "int8" and not is_mx))
    _require(len(values.shape) >= 2)
    tiles = _Tiles.of(values.shape, scales, settings)

    def read() -> np.ndarray:
        scale = bitcast(scales.read(), "e8m0") if is_mx else scales.read()
        return tiles.dequantize(values.read(), scale, zeros.read() if zeros else None)

    rows, columns = tiles.size
    if rows > 1 and prod(tiles.scale_shape[-2:]) > 1:
        return StoredTensor(values.shape, f"{values.stored_as} in {rows} by {columns} blocks", read)
    return StoredTensor(values.shape, f"scaled {values.stored_as}", read)


@dataclass(frozen=True)
class _Tiles:
    """Which elements of the last two axes share a scale. A row, or the matrix, is a tile too."""

    size: tuple[int, int]
    scale_shape: Shape

    @classmethod
    def of(cls, shape: Shape, scales: StoredTensor, settings: Settings) -> "_Tiles":
        counts = scales.shape
        if prod(counts) == 1:
            counts = (1,) * len(shape)
        elif counts == shape[: len(counts)]:  # one for each row, or for each expert
            counts += (1,) * (len(shape) - len(counts))
        _require(len(counts) == len(shape))
        _require(counts[:-2] == shape[:-2] or prod(counts) == 1)
        stated = _stated(settings, "weight_block_size") or _stated(settings, "block_structure")
        rows, columns = stated or (None, _stated(settings, "group_size"))
        size = (
            _block_length(shape[-2], counts[-2], rows),
            _block_length(shape[-1], counts[-1], columns),
        )
        return cls(size, counts)

    def dequantize(self, values: np.ndarray, scales: np.ndarray, zeros: Any) -> np.ndarray:
        def spread(x: np.ndarray) -> np.ndarray:
            shape = (*values.shape[:-2], *self.scale_shape[-2:])
            return np.broadcast_to(x.reshape(self.scale_shape), shape)

        zeros = spread(zeros) if np.ndim(zeros) else zeros
        return dequantize(Quantized(values, spread(scales), zeros, block=self.size))


def _block_length(length: int, count: int, stated: object) -> int:
    """The length of each of `count` blocks. The last may be short, so the shapes may not tell.

    >>> _block_length(576, 9, None), _block_length(576, 5, None), _block_length(576, 3, 256)
    (64, 128, 256)
    """
    _require(0 < count <= length)
    if isinstance(stated, int) and stated > 0 and -(-length // stated) == count:
        return stated
    if count == 1:
        return length
    usual = [length // count, *(2**power for power in range(length.bit_length()))]
    fitting = sorted({block for block in usual if -(-length // block) == count})
    _require(
        len(fitting) == 1,
        f"{count} blocks along {length} could have several lengths, and no config.json says which",
    )
    return fitting[0]


def _stated(settings: Settings, key: str) -> Any:
    """A setting. compressed-tensors has one for each group of layers: it counts if all agree."""
    groups = settings.get("config_groups") or {}
    found = [(group.get("weights") or {}).get(key) for group in groups.values()]
    found = [value for value in found if value is not None]
    if found and all(value == found[0] for value in found):
        return found[0]
    return settings.get(key)


def _warn(message: str) -> None:
    warnings.warn(f"load_weights: {message}", stacklevel=2)


@dataclass(frozen=True)
class Layout:
    decode: Callable[..., StoredTensor]  # takes the settings, and then each part in turn
    result: str  # the ending of the decoded tensor's name
    parts: tuple[str, ...]  # the endings of the stored tensors' names
    optional: tuple[str, ...] = ()

    def names_beside(self, name: str, stored: Tensors) -> list[str]:
        """Every part's name, if `name` is the first part and the others are there. Else none."""
        stem = name.removesuffix(self.parts[0])
        needed = [stem + ending for ending in self.parts]
        if needed[0] != name or not all(part in stored for part in needed):
            return []
        return needed + [stem + ending for ending in self.optional]


# fmt: off
LAYOUTS = (
    Layout(_gptq,               "weight", ("qweight", "qzeros", "scales"), ("g_idx",)),
    Layout(_awq,                "weight", ("qweight", "qzeros", "scales")),
    Layout(_pack_quantized,     "weight", ("weight_packed", "weight_scale", "weight_shape"),
                                          ("weight_zero_point", "weight_g_idx")),
    Layout(_nvfp4_with_divisor, "weight", ("weight_packed", "weight_scale", "weight_global_scale")),
    Layout(_mxfp4,              "weight", ("weight_packed", "weight_scale")),
    Layout(_nvfp4,              "weight", ("weight", "weight_scale", "weight_scale_2")),
    Layout(_scaled,             "weight", ("weight", "weight_scale"), ("weight_zero_point",)),
    Layout(_fp8_blocks,         "",       ("", "_scale_inv")),
    Layout(_mxfp4,              "",       ("", "_scale_inv")),
    Layout(_mxfp4_blocks,       "",       ("_blocks", "_scales")),
    Layout(_mxfp4_blocks,       "",       (".blocks", ".scales")),
)
# fmt: on


def decode_layouts(stored: Tensors, folder: Path) -> Tensors:
    """The same tensors, with each quantised weight's parts made into one."""
    narrow = [name for name, tensor in stored.items() if _may_hold_codes(tensor)]
    if not narrow:
        return stored
    settings = {key: value for key, value in _read_settings(folder).items() if value is not None}
    decoded: Tensors = {}
    used: set[str] = set()
    reasons: dict[str, str] = {}  # why each layout with the right names did not fit
    for name in narrow:
        for layout in LAYOUTS:
            if not (parts := layout.names_beside(name, stored)):
                continue
            try:
                method = settings.get("quant_method")
                _require(method in (None, *KNOWN_METHODS), f"its quant_method is {method!r}")
                weight = layout.decode(settings, *map(stored.get, parts))
            except Mismatch as mismatch:
                reasons[name] = reasons.get(name) or str(mismatch)
                continue
            result = name.removesuffix(layout.parts[0]) + layout.result
            if result != name and result in stored:
                raise unknown_layout(name, f"{result} is stored as well")
            decoded[result] = weight
            used.update(parts)
            break
    left = {name: tensor for name, tensor in stored.items() if name not in used}
    _refuse_what_looks_quantised(left, reasons, is_quantised=bool(settings))
    return dict(sorted((left | decoded).items())) if decoded else stored


def _read_settings(folder: Path) -> Settings:
    """What the files beside a checkpoint say about its quantisation, if anything."""
    if (config := folder / "config.json").is_file():
        model = read_json(DataFile("load_weights", config))
        for holder in (model, model.get("text_config")):
            if isinstance(holder, dict) and isinstance(holder.get("quantization_config"), dict):
                return holder["quantization_config"]
    for older in ("quantize_config.json", "quant_config.json"):  # AutoGPTQ's and AutoAWQ's
        if (folder / older).is_file():
            return read_json(DataFile("load_weights", folder / older))
    return {}


def _may_hold_codes(tensor: StoredTensor) -> bool:
    """Whether it is a matrix of narrow floats, or of integers that may be packed words."""
    fmt = FORMATS.get(tensor.stored_as)
    if fmt is None or len(tensor.shape) < 2:
        return False
    return (fmt.is_integer and fmt.bits <= 32) or (fmt.is_float and fmt.bits <= 8)


def _refuse_what_looks_quantised(
    left: Tensors, reasons: dict[str, str], is_quantised: bool
) -> None:
    """Codes that no layout has decoded must not pass for the weight itself.

    They are known by something like a scale beside them, by their name, or by the model's config.
    """
    modules = defaultdict(list)
    for name in left:
        modules[_module_of(name)].append(name)
    suspects = []
    for name, tensor in left.items():
        if not _may_hold_codes(tensor) or name.endswith(_NOT_WEIGHTS):
            continue
        module = _module_of(name)
        others = [other.removeprefix(module) for other in modules[module] if other != name]
        has_scale = any(map(_LIKE_A_SCALE.search, others))
        if has_scale or is_quantised or name.endswith(("qweight", "weight_packed")):
            suspects.append(name)
    if suspects:
        name = next((name for name in suspects if name in reasons), suspects[0])
        parts = modules[_module_of(name)][:_MOST_PARTS_LISTED]
        seen = ", ".join(f"{part} is {left[part].stored_as} {left[part].shape}" for part in parts)
        raise unknown_layout(name, reasons.get(name) or seen)


def _module_of(name: str) -> str:
    """
    >>> _module_of("mlp.up.weight"), _module_of("mlp.up.weight.absmax")
    ('mlp.up', 'mlp.up')
    """
    return name.partition(".weight.")[0] if ".weight." in name else name.rpartition(".")[0]
