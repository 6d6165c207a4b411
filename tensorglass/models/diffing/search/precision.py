"""What precision explains: a floor from the types, and the noise from perturbing last bits."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import (
    MASKED,
    default_tolerance,
    measure,
    numbers,
    relative_error,
    shared_masks,
)
from tensorglass.models.capture import format_in
from tensorglass.models.diffing.search.reference import flat
from toolkit.formats import FLOAT32, FORMATS, UNSIGNED, Format

NOISE_FACTOR = 2  # a flipped bit is 2.4 times a rounding error, so this allows about 5 of those
# These are relative RMS errors.
FLOOR = default_tolerance(FLOAT32) / 4  # what two float32 kernels for one step may differ by
CLIPPED = 0.25  # what quantising may lose beyond rounding, by cutting off outliers
UNRECOGNISABLE = 0.7
NEGLIGIBLE_COLUMN = 0.05  # the largest value of a column that quantising may fairly flush to zero
LARGE_ID = 1000  # from here on, an error of one in a whole number would pass for rounding
_COARSE = FORMATS["float8_e4m3fn"]


def distance(got: NDArray[Any], expected: NDArray[Any]) -> float:
    """The relative RMS error of the elements in their order, whatever the shapes.

    A mask that both hold would swamp the rest, so it counts as -1.
    """
    got, expected = flat(got), flat(expected)
    if got.size == expected.size and np.fmin.reduce(expected) <= MASKED:
        is_mask = shared_masks(expected, got)
        if not is_mask.all():
            got, expected = np.where(is_mask, -1, got), np.where(is_mask, -1, expected)
    return relative_error(got, expected)


def is_narrow(fmt: Format | None) -> bool:
    return fmt is not None and fmt.is_float and fmt.bits <= 16


def floor_of(fmt: Format | None) -> float:
    """What a narrow float's rounding may add in one step. Other types count as exact here."""
    return default_tolerance(fmt) / 4 if fmt and is_narrow(fmt) else 0.0


def holds_ids(value: NDArray[Any]) -> bool:
    """Whether it holds large whole numbers, though its type has three bits left for a fraction."""
    x, fmt = flat(value), format_in(value)
    reach = 2.0 ** (fmt.mantissa_bits - 3) if fmt and fmt.is_float else np.inf
    return bool(LARGE_ID <= x.max() < reach and (x == np.rint(x)).all())


@lru_cache(16)
def _flips(seed: int) -> NDArray[np.bool_]:
    return np.random.default_rng(seed).random(65521) < 0.5  # a prime, so it lines up with no axis


def perturb(x: Any, seed: int) -> Any:
    """With the last bit of half of its elements flipped."""
    bits = np.ascontiguousarray(x).reshape(-1).view(UNSIGNED[x.itemsize])
    flips = np.resize(np.roll(_flips(seed % 16), seed), bits.size)
    if (fmt := format_in(x)) and fmt.is_float:
        sizes = bits & ((1 << fmt.bits - 1) - 1)
        # Zeros, masks, infinity and NaN stay as they are.
        flips &= (sizes > 1) & (sizes < fmt.max_code - 1) & (flat(x) > MASKED)
    return (bits ^ flips).view(x.dtype).reshape(x.shape)


def is_scaled(got: NDArray[Any], expected: NDArray[Any], error: float) -> bool:
    """Whether one factor accounts for most of `error`."""
    got, expected = flat(got), flat(expected)
    with np.errstate(all="ignore"):
        factor = np.einsum("i,i", got, expected) / np.einsum("i,i", got, got)
        return relative_error(got * factor, expected) < error / 2


def loses_column(got: NDArray[Any], expected: NDArray[Any]) -> bool:
    """An RMS error does not show scores that are lost beside boxes."""
    if got.size != expected.size:
        return False
    expected = expected.reshape(got.shape)
    if (column := measure(expected, got, None, _COARSE).column) is None:
        return False
    axis, index = column
    return bool(abs(numbers(expected).take(index, axis)).max() > NEGLIGIBLE_COLUMN)
