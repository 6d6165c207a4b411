"""A quantised tensor: narrow values, and the scales that say what they stand for."""

from dataclasses import dataclass, field, fields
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

SCALE_FIELDS = ("scale", "zero_point", "global_scale")


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """It stands for `(values - zero_point) * scale * global_scale`.

    With no `axis` there is one scale. With `axis` there is one for each index along it, and with
    `block` too, one for each run of that many along it. `block=(128, 128)` gives one to each tile
    of the last two axes. Scales are always NumPy arrays, and may be negative or zero. Those that
    were made on a GPU stay there until they are first read.
    """

    values: Any
    scale: Any
    zero_point: Any = None
    axis: int | None = None
    block: Any = None  # a length, or a tile's (rows, columns)
    global_scale: Any = None
    element: Format = field(init=False)  # the type of the values

    def __post_init__(self) -> None:
        """Check that the fields fit one another, and store each in its usual form."""
        call, known = "Quantized", vars(self)
        values = self.values
        if is_float4_pairs(values):
            values = unpack(values, "float4_e2m1fn", (*values.shape[:-1], 2 * values.shape[-1]))
        if not is_on_device(values):
            values = as_array(call, values, "values")
        fmt = FORMATS.get(str(values.dtype).removeprefix("torch.")) or format_of(values.dtype)
        if fmt is None or not (fmt.name == "int32" or is_element(fmt)):
            raise refusal(
                call, f"values are {values.dtype}.", "Give them a narrow type, with tk.cast."
            )
        group = _tiling if isinstance(self.block, tuple | list) else grouping
        axis, block = group(call, values.shape, self.axis, self.block)
        known.update(values=values, element=fmt, axis=axis, block=block)
        shape = scale_shape(values.shape, axis, block)
        refuse_scale_bytes(call, self.scale, fmt)
        known["scale"] = checked_scale(call, "scale", self.scale, shape, divides=False)
        if self.zero_point is not None:
            known["zero_point"] = checked_zero_point(call, self.zero_point, shape, fmt)
        if self.global_scale is not None:
            known["global_scale"] = checked_scale(
                call, "global_scale", self.global_scale, (), divides=False
            )

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def bits_per_value(self) -> float:
        """What each value costs when packed, with its share of every scale and zero point."""
        extras = [x for x in where_they_are(self) if x is not None]
        bits = sum(x.size * FORMATS[x.dtype.name].bits for x in extras)
        count = prod(self.values.shape)
        return self.element.bits + (bits / count if count else 0)

    def __repr__(self) -> str:
        scale = where_they_are(self)[0]
        where = "the tensor" if self.axis is None else f"each index of axis {self.axis}"
        where = f"each {self.block} along axis {self.axis}" if self.block else where
        if isinstance(self.block, tuple):
            where = f"each {self.block[0]} by {self.block[1]} tile"
        return (
            f"Quantized {tuple(self.values.shape)} {self.element.name}, with one "
            f"{scale.dtype} scale for {where}: {self.bits_per_value:.4g} bits a value"
        )


class _FetchedWhenRead:
    """Python asks this only for a field that the instance lacks: one that is still on the GPU."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, quantized: Quantized | None, _: type) -> Any:
        if quantized is None:
            return None
        known = vars(quantized)
        return known.setdefault(self.name, known["_on_device"][self.name].copy_to_host())


for _name in SCALE_FIELDS:
    setattr(Quantized, _name, _FetchedWhenRead(_name))


def just_made(
    values: Any, scale: Any, zero_point: Any, axis: int | None, block: int | None,
    global_scale: Any, element: Format,
) -> Quantized:  # fmt: skip
    """A result of the kernels. It needs no checks, so scales that are on a GPU need not travel."""
    quantized = object.__new__(Quantized)
    known = vars(quantized)
    known.update(values=values, axis=axis, block=block, element=element)
    for name, numbers in zip(SCALE_FIELDS, (scale, zero_point, global_scale), strict=True):
        if is_on_device(numbers) and is_on_device(values):
            known.setdefault("_on_device", {})[name] = numbers
        else:
            known[name] = None if numbers is None else np.asarray(numbers)
    return quantized


def where_they_are(quantized: Quantized) -> list[Any]:
    """The scale, zero point and global scale. One that was read may have been changed since."""
    known = vars(quantized)
    return [known[name] if name in known else known["_on_device"][name] for name in SCALE_FIELDS]


def is_element(fmt: Format) -> bool:
    return (fmt.is_integer and fmt.bits <= 16) or (fmt.kind == "float" and fmt.bits <= 8)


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
    fmt = FORMATS[scale.dtype.name]
    scale = scale if fmt.is_float and fmt.bits < 32 else cast(scale, FLOAT32)
    flat = plain(scale).ravel()
    codes = words(flat)  # zero is the lowest; negatives, infinity and NaN are the highest
    ends = cast(flat[[codes.argmin(), codes.argmax()] if flat.size else []], FLOAT32)
    if ((ends > 0) & (ends < np.inf)).all() or (fmt.kind == "scale" and not divides):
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


def checked_zero_point(call: str, given: ArrayLike, shape: Shape, fmt: Format) -> np.ndarray:
    """In the values' own type. One number serves every scale."""
    given = as_array(call, given, "zero_point")
    zeros = _numbers(
        call, "zero_point", given if given.ndim else np.broadcast_to(given, shape), shape
    )
    converted, report = cast_and_report(zeros, fmt)
    if report.exact < report.size or (fmt.is_float and cast(zeros, "bool").any()):
        wanted = "zeros" if fmt.is_float else f"whole numbers from {fmt.lowest} to {fmt.largest}"
        raise refusal(
            call,
            f"zero_point is {brief(given.tolist())}, which does not suit {fmt.name}.",
            f"Give {wanted}, in shape {shape}.",
        )
    return converted


def _numbers(call: str, name: str, given: ArrayLike, shape: Shape) -> np.ndarray:
    x = as_array(call, given, name)
    x = x.reshape(()) if (x.shape, shape) == ((1,), ()) else x  # as ONNX allows
    if x.shape != shape or format_of(x.dtype) in (None, STRING):
        fix = f"Give numbers in shape {shape}."
        if x.size > 1 and not shape:
            fix += " For more than one, say which axis= they belong to."
        if call == "Quantized" and x.ndim >= 2 and x.shape != shape:
            fix += " For one to each tile, give block=(rows, columns)."
        raise refusal(call, f"{name} is {x.dtype} of shape {x.shape}.", fix)
    return x
