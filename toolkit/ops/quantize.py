"""Casts with a scale, by ONNX's QuantizeLinear and the MX and NVFP4 formats."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.errors import flag, one_of, refusal
from toolkit.formats import BLOCK_FORMATS, FLOAT32, FORMATS, BlockFormat, Format, TypeName, resolve
from toolkit.kernels import scale_rules
from toolkit.kernels.scale_rules import Choose
from toolkit.on_demand import imported
from toolkit.ops.blocks import Blocks, CpuBlocks
from toolkit.ops.cast import cast
from toolkit.ops.devices import Host, place
from toolkit.ops.quantized import (
    Quantized,
    checked_scale,
    checked_zero_point,
    grouping,
    is_element,
    just_made,
    refuse_scale_bytes,
    scale_shape,
    where_they_are,
)
from toolkit.ops.report import cast_and_report

SCALE_RULES = {"floor": scale_rules.power_below, "ceil": scale_rules.power_above}
TARGETS = (*BLOCK_FORMATS, *(name for name, fmt in FORMATS.items() if is_element(fmt)))


def quantize(
    x: ArrayLike,
    to: TypeName | BlockFormat,
    *,
    axis: int | None = None,
    block: int | None = None,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
    symmetric: bool | None = None,
    scale_rule: str = "floor",
    global_scale: ArrayLike | None = None,
    device: str | None = None,
) -> Quantized:
    """`saturate(round(x / scale) + zero_point)`, in a narrow type or a block format like "mxfp4".

    There is one scale, or one for each index of `axis`, or one for each `block` along it. One that
    is not given is worked out: with a zero point if the type is unsigned or `symmetric` is False.
    `scale_rule` ("floor" or "ceil") is for the MX formats, whose scales are powers of two.
    `global_scale` is for NVFP4, whose scales are themselves scaled.

    >>> q = quantize([[1.0, -0.4], [0.01, 0.02]], "int4", axis=0)
    >>> q.values.tolist(), q.scale.shape
    ([[7, -3], [4, 7]], (2,))
    >>> dequantize(quantize([0.3, 11.0], "mxfp4")).tolist()
    [0.0, 12.0]
    """
    call = "quantize"
    site, (before,) = place(call, [x], device)
    element, scheme = target_of(call, to)
    axis, block = grouping(
        call, before.shape, axis, scheme.block if scheme and block is None else block
    )
    choose = _scale_rule(element, scheme, symmetric, scale_rule)
    shape, zeros = scale_shape(before.shape, axis, block), None
    blocks = _blocks(site, before, element, axis, block, scheme.scale if scheme else FLOAT32)
    apply = scale_rules.divided if element.is_float else scale_rules.divided_and_rounded
    if choose in SCALE_RULES.values():
        apply = scale_rules.divided_by_a_power_of_two
    has_two_levels = scheme is not None and scheme.scale.kind == "float"
    if global_scale is not None:
        if not has_two_levels:
            raise refusal(call, "global_scale is for nvfp4 alone.", "Drop it.")
        global_scale = checked_scale(call, "global_scale", global_scale, ())
        blocks.global_scale = global_scale

    if scale is not None:
        refuse_scale_bytes(call, scale, element)
        scales = checked_scale(call, "scale", scale, shape)
        scales = _held_exactly(scales, scheme) if scheme else scales
        zeros = None if zero_point is None else checked_zero_point(call, zero_point, shape, element)
        if has_two_levels and global_scale is None:
            _check_one_level(scales)
        values = blocks.with_given(apply, scales, zeros)
        return Quantized(values, scales, zeros, axis, block, global_scale)
    if zero_point is not None:
        raise refusal(call, "zero_point is given without its scale.", "Give both, or neither.")

    if has_two_levels and global_scale is None:
        blocks.choose_global_scale()
    values, scales, zeros = blocks.with_chosen(choose, apply, shape)
    return just_made(values, scales, zeros, axis, block, blocks.global_scale, element)


def dequantize(quantized: Quantized, to: TypeName = "float32", *, device: str | None = None) -> Any:
    """The numbers that `quantized` stands for, worked out in float32 and then cast to `to`."""
    call, target = "dequantize", resolve("dequantize", to)
    if not isinstance(quantized, Quantized):
        cause = f"the input is a {type(quantized).__name__}."
        raise refusal(
            call, cause, "Pass what tk.quantize returned, or tk.Quantized(values, scale)."
        )
    if target.kind != "float":
        raise refusal(call, f"{target.name} is not a float type.", "Choose one, such as 'float32'.")
    site, (values,) = place(call, [quantized.values], device)
    scales, zeros, global_scale = where_they_are(quantized)
    block = quantized.block
    if isinstance(block, tuple):  # each row of a tile is a block with the tile's scale
        rows, block = block
        tile_of_row = np.arange(values.shape[-2]) // rows
        scales = scales[..., tile_of_row, :]
        zeros = None if zeros is None else zeros[..., tile_of_row, :]
    blocks = _blocks(site, values, target, quantized.axis, block)
    blocks.global_scale = global_scale
    return blocks.with_given(scale_rules.multiplied, scales, zeros)


def _blocks(site: Host, *arguments: Any) -> Blocks:
    if type(site) is Host:
        return CpuBlocks(site, *arguments)
    return imported("toolkit.ops.gpu_blocks").GpuBlocks(site, *arguments)


def target_of(call: str, to: object) -> tuple[Format, BlockFormat | None]:
    """The type of the elements, and the block format if `to` names one."""
    scheme = BLOCK_FORMATS.get(to.strip().lower()) if isinstance(to, str) else to
    if isinstance(scheme, BlockFormat):
        return scheme.element, scheme
    if not is_element(fmt := resolve(call, to, TARGETS)):
        raise refusal(
            call,
            f"{fmt.name} is not a type that takes a scale.",
            "Choose an integer of 16 bits or fewer, a signed float of 8 or fewer, or one of "
            f"{', '.join(BLOCK_FORMATS)}. For any other, use tk.cast.",
        )
    return fmt, None


def _scale_rule(
    element: Format, scheme: BlockFormat | None, symmetric: object, rule: object
) -> Choose:
    is_symmetric = element.signed if symmetric is None else flag("quantize", "symmetric", symmetric)
    power = SCALE_RULES[one_of("quantize", "scale_rule", rule, SCALE_RULES)]
    if is_symmetric != element.signed and element.kind != "int":
        lacks = "zero point" if element.is_float else "negative values, and needs a zero point"
        raise refusal(
            "quantize",
            f"{element.name} has no {lacks}.",
            "Drop symmetric=, or choose a signed integer.",
        )
    if scheme and scheme.scale.kind == "scale":
        return power
    if rule != "floor":
        raise refusal("quantize", "scale_rule is for the MX formats alone.", "Drop it.")
    if scheme:
        return scale_rules.small_float
    return scale_rules.symmetric if is_symmetric else scale_rules.asymmetric


def _check_one_level(scales: np.ndarray) -> None:
    """NVFP4's scales came with no global scale. One always stretches them to their type's end."""
    fix = "Give global_scale= too, such as q.global_scale, or 1 if these scales have none."
    if (cast(scales, FLOAT32) == FORMATS[scales.dtype.name].largest).any():
        raise refusal("quantize", "these scales were made for a global scale.", fix)
    warnings.warn(f"quantize: the global scale is taken as 1. {fix}", stacklevel=3)


def _held_exactly(scales: np.ndarray, scheme: BlockFormat) -> np.ndarray:
    held, report = cast_and_report(scales, scheme.scale)
    if report.worst:
        raise refusal(
            "quantize",
            f"scale{list(report.worst[0])} is not a {scheme.scale.name}, as {scheme.name} needs.",
            f"Round them with tk.cast(scale, {scheme.scale.name!r}), in shape {scales.shape}.",
        )
    return held
