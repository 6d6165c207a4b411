"""A quantised tensor: narrow values, and the scales that say what they stand for."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.errors import brief, refusal, whole_number
from toolkit.formats import FLOAT32, FORMATS, STRING, Format, format_of
from toolkit.kernels.machine import words
from toolkit.ops.arrays import Shape, as_array, is_on_device, plain
from toolkit.ops.axes import resolve_axis
from toolkit.ops.bits import is_float4_pairs, unpack
from toolkit.ops.cast import cast
from toolkit.ops.report import cast_and_report


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """It stands for `(values - zero_point) * scale * global_scale`.

    With no `axis` there is one scale. With `axis` there is one for each index along it, and with
    `block` too, one for each run of that many along it. `block=(128, 128)` gives one to each tile
    of the last two axes. Scales are always NumPy arrays, and may be negative or zero.
    """

    values: Any
    scale: Any
    zero_point: Any = None
    axis: int | None = None
    block: Any = None  # a length, or a tile's (rows, columns)
    global_scale: Any = None
    element: Format = field(init=False)  # the type of the values

    def __post_init__(self) -> None:
        call, known = "Quantized", vars(self)
        values = self.values
        if is_float4_pairs(values):
            values = unpack(values, "float4_e2m1fn", (*values.shape[:-1], 2 * values.shape[-1]))
        if not is_on_device(values):
            values = as_array(call, values, "values")
        row = FORMATS.get(str(values.dtype).removeprefix("torch.")) or format_of(values.dtype)
        if row is None or not (row.name == "int32" or is_element(row)):
            raise refusal(
                call, f"values are {values.dtype}.", "Give them a narrow type, with tk.cast."
            )
        group = _tiling if isinstance(self.block, tuple | list) else grouping
        axis, block = group(call, values.shape, self.axis, self.block)
        known.update(values=values, element=row, axis=axis, block=block)
        shape = scale_shape(values.shape, axis, block)
        refuse_scale_bytes(call, self.scale, row)
        known["scale"] = checked_scale(call, "scale", self.scale, shape, divides=False)
        if self.zero_point is not None:
            known["zero_point"] = checked_zero_point(call, self.zero_point, shape, row)
        if self.global_scale is not None:
            known["global_scale"] = checked_scale(
                call, "global_scale", self.global_scale, (), divides=False
            )

    @property
    def bits_per_value(self) -> float:
        """What each value costs when packed, with its share of every scale and zero point."""
        extras = [x for x in (self.scale, self.zero_point, self.global_scale) if x is not None]
        bits = sum(x.size * FORMATS[x.dtype.name].bits for x in extras)
        count = prod(self.values.shape)
        return self.element.bits + (bits / count if count else 0)

    def __repr__(self) -> str:
        where = "the tensor" if self.axis is None else f"each index of axis {self.axis}"
        where = f"each {self.block} along axis {self.axis}" if self.block else where
        if isinstance(self.block, tuple):
            where = f"each {self.block[0]} by {self.block[1]} tile"
        return (
            f"Quantized {tuple(self.values.shape)} {self.element.name}, with one "
            f"{self.scale.dtype} scale for {where}: {self.bits_per_value:.4g} bits a value"
        )


def is_element(row: Format) -> bool:
    return (row.is_integer and row.bits <= 16) or (row.kind == "float" and row.bits <= 8)


def grouping(call: str, shape: Shape, axis: object, block: object) -> tuple[int | None, int | None]:
    """The axis and the block, checked. Blocks run along the last axis unless one is named."""
    if axis is None and block is None:
        return None, None
    number = resolve_axis(call, -1 if axis is None else axis, None, tuple(shape))
    return number, None if block is None else whole_number(call, "block", block, least=1)


def _tiling(call: str, shape: Shape, axis: object, block: Any) -> tuple[int, tuple[int, ...]]:
    """The last axis, and a tile's rows and columns, checked."""
    last = len(shape) - 1
    if len(block) != 2 or len(shape) < 2 or axis not in (None, -1, last):
        raise refusal(
            call,
            f"block is {brief(block)} and axis is {brief(axis)}, for shape {tuple(shape)}.",
            "A tile is (rows, columns) of the last two axes, and needs no axis=.",
        )
    return last, tuple(whole_number(call, "block", n, least=1) for n in block)


def scale_shape(shape: Shape, axis: int | None, block: int | tuple[int, ...] | None) -> Shape:
    """
    >>> scale_shape((4, 70), None, None), scale_shape((4, 70), 1, None), scale_shape((4, 70), 1, 32)
    ((), (70,), (4, 3))
    >>> scale_shape((300, 256), 1, (128, 128))
    (3, 2)
    """
    if isinstance(block, tuple):
        return (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    if axis is None or block is None:
        return () if axis is None else (shape[axis],)
    return (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])


def refuse_scale_bytes(call: str, scale: object, element: Format) -> None:
    """Checkpoints keep a block format's scales as uint8, where byte 127 means 1 and not 127."""
    if element.is_float and str(getattr(scale, "dtype", "")).removeprefix("torch.") == "uint8":
        raise refusal(
            call,
            "scale is uint8, so it probably holds the scales' bits and not their values.",
            "Pass tk.bitcast(scale, 'e8m0') for an MX format, or tk.bitcast(scale, 'e4m3') for "
            "NVFP4. If they are values, cast them to float32.",
        )


def checked_scale(
    call: str, name: str, given: ArrayLike, shape: Shape, divides: bool = True
) -> np.ndarray:
    """As float32, or in its own type if that is a narrower float.

    One that `divides` must be above zero. One that only multiplies may be any finite number, or
    e8m0's NaN, with which the MX formats mark a whole block as NaN.
    """
    scale = _numbers(call, name, given, shape)
    row = FORMATS[scale.dtype.name]
    scale = scale if row.is_float and row.bits < 32 else cast(scale, FLOAT32)
    flat = plain(scale).ravel()
    codes = words(flat)  # zero is the lowest; negatives, infinity and NaN are the highest
    ends = cast(flat[[codes.argmin(), codes.argmax()] if flat.size else []], FLOAT32)
    if ((ends > 0) & (ends < np.inf)).all() or (row.kind == "scale" and not divides):
        return scale
    wide = cast(scale, FLOAT32)
    is_good = np.isfinite(wide) & (wide > 0) if divides else np.isfinite(wide)
    if not is_good.all():
        index = np.argwhere(~is_good)[0].tolist()
        raise refusal(
            call,
            f"{name}{index or ''} is {wide[tuple(index)]:g} in float32.",
            f"Give finite numbers{' above zero' if divides else ''}, in shape {shape}.",
        )
    return scale


def checked_zero_point(call: str, given: ArrayLike, shape: Shape, row: Format) -> np.ndarray:
    """In the values' own type. One number serves every scale."""
    given = as_array(call, given, "zero_point")
    zeros = _numbers(
        call, "zero_point", given if given.ndim else np.broadcast_to(given, shape), shape
    )
    converted, report = cast_and_report(zeros, row)
    if report.exact < report.size or (row.is_float and cast(zeros, "bool").any()):
        wanted = "zeros" if row.is_float else f"whole numbers from {row.lowest} to {row.largest}"
        raise refusal(
            call,
            f"zero_point is {brief(given.tolist())}, which does not suit {row.name}.",
            f"Give {wanted}, in shape {shape}.",
        )
    return converted


def _numbers(call: str, name: str, given: ArrayLike, shape: Shape) -> np.ndarray:
    x = as_array(call, given, name)
    x = x.reshape(()) if (x.shape, shape) == ((1,), ()) else x  # as ONNX allows
    if x.shape != shape or format_of(x.dtype) in (None, STRING):
        mend = f"Give numbers in shape {shape}."
        if x.size > 1 and not shape:
            mend += " For more than one, say which axis= they belong to."
        if call == "Quantized" and x.ndim >= 2 and x.shape != shape:
            mend += " For one to each tile, give block=(rows, columns)."
        raise refusal(call, f"{name} is {x.dtype} of shape {x.shape}.", mend)
    return x
