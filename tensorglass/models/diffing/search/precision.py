"""What precision explains: a floor from the types, and the noise from perturbing last bits."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import (
    MASKED,
    default_tolerance,
    measure,
    numbers,
    relative_error,
)
from tensorglass.models.capture import format_in
from tensorglass.models.diffing.search.reference import dot
from toolkit.formats import FORMATS, UNSIGNED, Format

NOISE_FACTOR = 2  # a flipped bit is 2.4 times a rounding error, so this allows about 5 of those
CLIPPED = 0.25  # what quantising may lose beyond rounding, by cutting off outliers
UNRECOGNISABLE = 0.7
_COARSE = FORMATS["float8_e4m3fn"]


@dataclass(frozen=True)
class Seen:
    """One of the candidate's tensors. `error` is against `partner`, on right inputs."""

    shape: tuple[int, ...]
    format: Format
    floor: float  # what the types of its own stretch of the graph allow
    noise: float  # how far the perturbed run strayed
    partner: str | None = None
    error: float = np.inf
    drift: float = np.inf  # the error in an ordinary run
    is_replaced: bool = False
    holds: str | None = None  # as `partner`, but an output may hold what it should not
    sample: Any = None  # from the ordinary run, if it has no partner

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def allowed(self) -> float:
        return self.floor + NOISE_FACTOR * self.noise

    @property
    def is_doubtful(self) -> bool:
        """Whether it fits, but not as well as rounding alone would have it."""
        return self.is_replaced and self.error > self.floor + self.noise


def floor_of(*formats: Format | None) -> float:
    return default_tolerance(*filter(None, formats)) / 4


@lru_cache(16)
def _flips(seed: int) -> NDArray[np.bool_]:
    return np.random.default_rng(seed).random(65521) < 0.5  # a prime, so it lines up with no axis


def perturb(x: Any, seed: int) -> Any:
    bits = np.ascontiguousarray(x).reshape(-1).view(UNSIGNED[x.itemsize])
    flips = np.resize(np.roll(_flips(seed % 16), seed), bits.size)
    if (fmt := format_in(x)) and fmt.is_float:
        sizes = bits & ((1 << fmt.bits - 1) - 1)
        # Zeros, masks, infinity and NaN stay as they are.
        flips &= (sizes > 1) & (sizes < fmt.max_code - 1) & (numbers(x).reshape(-1) > MASKED)
    return (bits ^ flips).view(x.dtype).reshape(x.shape)


def is_scaled(own: NDArray[Any], right: NDArray[Any], error: float) -> bool:
    return relative_error(own * (dot(own, right) / dot(own, own)), right) < error / 2


def loses_column(right: NDArray[Any], got: NDArray[Any]) -> bool:
    """An RMS error does not show scores that are lost beside boxes."""
    right = right.reshape(got.shape)
    column = measure(right, got, None, _COARSE).column
    return column is not None and bool(abs(numbers(right).take(column[1], column[0])).max() > 0.05)
