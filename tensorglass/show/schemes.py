"""The choice of a quantisation scheme: each is run on the tensor, and the best are picked."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from math import floor
from typing import Any, NamedTuple

import numpy as np

from tensorglass.explaining.closeness import relative_error
from tensorglass.show.round_trip import RoundTrip
from toolkit.formats import BLOCK_FORMATS, FLOAT32
from toolkit.ops.arrays import Shape
from toolkit.ops.cast import cast
from toolkit.ops.quantize import dequantize, quantize
from toolkit.ops.quantized import Quantized

FP8 = "float8_e4m3fn"
# Each is a type, and what shares a scale: the tensor, a channel, or a block of that length.
USUAL: tuple[tuple[str, str | int], ...] = (
    ("int8", "tensor"), ("int8", "channel"), (FP8, "tensor"), (FP8, "channel"),
    ("mxfp8_e4m3", 32), ("mxfp6_e2m3", 32),
    ("int4", "tensor"), ("int4", "channel"), ("int4", 128), ("int4", 32),
    ("nvfp4", 16), ("mxfp4", 32),
)  # fmt: skip
USUAL_BLOCK = 32


class Scheme(NamedTuple):
    """One way to store the tensor, and what it measured."""

    name: str
    bits: float  # for each value, with its share of the scales
    loss: float
    call: str  # the line of Python that makes it
    number: int | None = None  # its place in USUAL
    is_own: bool = False  # whether it is the one that was asked for


def usual_arguments(number: int, q: Quantized) -> tuple[str, dict[str, int]] | None:
    """The arguments of `quantize` for USUAL[number], on the tensor of `q` and by its axis.

    None if that tensor is too small for the scheme to differ from another.
    """
    to, group = USUAL[number]
    shape = tuple(q.values.shape)
    if group == "tensor":
        return to, {}
    if group == "channel":
        axis = q.axis if q.axis is not None and not q.block else 0
        return (to, {"axis": axis}) if len(shape) > 1 else None
    if not shape:
        return None
    axis = block_axis(shape, q.axis if q.block else None)
    how = {} if axis == len(shape) - 1 else {"axis": axis}
    if to in BLOCK_FORMATS:
        return to, how
    return (to, how | {"block": int(group)}) if int(group) < shape[axis] else None


def block_axis(shape: Shape, wanted: int | None) -> int:
    """`wanted`, or else the last axis. If that cannot fill a block, the longest after the first.

    >>> block_axis((64, 576), None), block_axis((256, 64, 3, 3), None), block_axis((8, 3, 3), 2)
    (1, 1, 2)
    """
    axis = len(shape) - 1 if wanted is None else wanted
    if shape[axis] >= USUAL_BLOCK:
        return axis
    return max([axis, *range(1, len(shape))], key=lambda other: shape[other])


def measured(trip: RoundTrip) -> list[Scheme]:
    """The scheme of `trip`, its type with no scale, and the usual ones. The worst comes first."""
    x, q = trip.x, trip.quantized
    given = {key: value for key, value in trip.how.items() if value is not None}
    own = Scheme(_own_name(trip), q.bits_per_value, trip.loss, _call(trip.name, given), is_own=True)
    unscaled = Scheme(
        f"{_short(q.element.name)} with no scale",
        q.element.bits,
        relative_error(cast(cast(x, q.element), FLOAT32), x),
        f"tk.cast(x, {q.element.name!r})",
    )
    schemes = {unscaled.name: unscaled, own.name: own}
    tried = _tried_on(x.shape, sha256(x.tobytes()).digest())
    for number in range(len(USUAL)):
        if arguments := usual_arguments(number, q):
            to, how = arguments
            name = _name(to, how.get("axis"), how.get("block"), x.ndim)
            if name == own.name:
                schemes[name] = own._replace(number=number)
                continue
            if name not in tried:
                other = quantize(x, to, axis=how.get("axis"), block=how.get("block"))
                loss = relative_error(dequantize(other), x)
                tried[name] = Scheme(name, other.bits_per_value, loss, _call(to, how), number)
            schemes[name] = tried[name]
    return sorted(schemes.values(), key=lambda scheme: (-scheme.loss, -scheme.bits))


@lru_cache(8)
def _tried_on(shape: Shape, digest: bytes) -> dict[str, Scheme]:
    """What was measured on a tensor with these values. An explorer asks again at each repaint."""
    return {}


def best_of_each_size(schemes: Sequence[Scheme]) -> list[Scheme]:
    """A size is a whole number of bits: 4.25 and 4.5 are both 4. The smallest comes first.

    The best has the least error of its size, and is left out if a smaller scheme is as good.
    """
    best: list[Scheme] = []
    for scheme in sorted(schemes, key=lambda each: (floor(each.bits), each.loss, each.bits)):
        if not best or scheme.loss < best[-1].loss:
            best.append(scheme)
    return best


def short_blocks(trip: RoundTrip) -> str:
    """A sentence, if the blocks run along an axis that cannot fill one, as in a Conv's weight."""
    q, shape = trip.quantized, trip.x.shape
    if q.axis is None or not q.block or shape[q.axis] >= q.block:
        return ""
    words = f"Axis {q.axis} is short, so a block holds only {shape[q.axis]}, not {q.block}."
    longer = block_axis(shape, q.axis)
    return words if longer == q.axis else f"{words} Try axis={longer}."


def _own_name(trip: RoundTrip) -> str:
    """It is a usual scheme's name only if it is that very scheme."""
    q, how = trip.quantized, trip.how
    scheme = BLOCK_FORMATS.get(trip.name)
    block = None if scheme and q.block == scheme.block else q.block
    name = _name(trip.name, q.axis, block, trip.x.ndim)
    if how.get("scale") is not None or how.get("global_scale") is not None:
        return f"{name}, your scale"
    if q.zero_point is not None and q.element.signed:
        return f"{name}, zero point"
    return f"{name}, ceil" if how.get("scale_rule") == "ceil" else name


def _name(to: str, axis: int | None, block: int | None, rank: int) -> str:
    if block or to in BLOCK_FORMATS:
        length = f" in blocks of {block}" if block else ""
        place = "" if axis in (None, rank - 1) else f" on axis {axis}"
        return f"{_short(to)}{length}{place}"
    if axis is None:
        return f"{_short(to)} per tensor"
    return f"{_short(to)} per channel" + (f" on axis {axis}" if axis else "")


def _short(to: str) -> str:
    return "fp8" if to == FP8 else to


def _call(to: str, how: dict[str, Any]) -> str:
    words = [f"{key}={'…' if np.ndim(value) else repr(value)}" for key, value in how.items()]
    return f"tk.quantize({', '.join(['x', repr(to), *words])})"
