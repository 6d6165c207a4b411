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
from toolkit.ops.cast import cast
from toolkit.ops.report import cast_and_report


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """It stands for `(values - zero_point) * scale * global_scale`.

    With no `axis` there is one scale. With `axis` there is one for each index along it, and with
    `block` too, one for each run of that many along it. Scales are always NumPy arrays.
    """

    values: Any
    scale: Any
    zero_point: Any = None
    axis: int | None = None
    block: int | None = None
    global_scale: Any = None
    element: Format = field(init=False)  # the type of the values

    def __post_init__(self) -> None:
        call, known = "Quantized", vars(self)
        values = self.values if is_on_device(self.values) else as_array(call, self.values, "values")
        row = FORMATS.get(str(values.dtype).removeprefix("torch.")) or format_of(values.dtype)
        if row is None or not (row.name == "int32" or is_element(row)):
            raise refusal(
                call, f"values are {values.dtype}.", "Give them a narrow type, with tk.cast."
            )
        axis, block = grouping(call, values.shape, self.axis, self.block)
        known.update(values=values, element=row, axis=axis, block=block)
        shape = scale_shape(values.shape, axis, block)
        known["scale"] = checked_scale(call, "scale", self.scale, shape)
        if self.zero_point is not None:
            known["zero_point"] = checked_zero_point(call, self.zero_point, shape, row)
        if self.global_scale is not None:
            known["global_scale"] = checked_scale(call, "global_scale", self.global_scale, ())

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


def scale_shape(shape: Shape, axis: int | None, block: int | None) -> Shape:
    """
    >>> scale_shape((4, 70), None, None), scale_shape((4, 70), 1, None), scale_shape((4, 70), 1, 32)
    ((), (70,), (4, 3))
    """
    if axis is None or block is None:
        return () if axis is None else (shape[axis],)
    return (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])


def checked_scale(call: str, name: str, given: ArrayLike, shape: Shape) -> np.ndarray:
    """As float32, or in its own type if that is a narrower float."""
    scale = _numbers(call, name, given, shape)
    row = FORMATS[scale.dtype.name]
    scale = scale if row.is_float and row.bits < 32 else cast(scale, FLOAT32)
    flat = plain(scale).ravel()
    codes = words(flat)  # zero is the lowest; negatives, infinity and NaN are the highest
    ends = cast(flat[[codes.argmin(), codes.argmax()] if flat.size else []], FLOAT32)
    if not ((ends > 0) & (ends < np.inf)).all():
        wide = cast(scale, FLOAT32)
        index = np.argwhere(~((wide > 0) & (wide < np.inf)))[0].tolist()
        raise refusal(
            call,
            f"{name}{index or ''} is {wide[tuple(index)]:g} in float32.",
            f"Give finite numbers above zero, in shape {shape}.",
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
        raise refusal(call, f"{name} is {x.dtype} of shape {x.shape}.", mend)
    return x
