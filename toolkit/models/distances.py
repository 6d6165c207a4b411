"""How far apart two outputs are, in a measure that suits their dtypes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toolkit.formats import FLOAT64, STRING, Format, format_of
from toolkit.ops.arrays import as_array, plain
from toolkit.ops.cast import cast

BLOCK = 1 << 15


@dataclass
class Values:
    """An output's elements, flat, and what another output must share to be compared at all."""

    layout: Any
    flat: np.ndarray

    @classmethod
    def of(cls, output: Any, who: str) -> "Values":
        if isinstance(output, Mapping):
            keys = sorted(output, key=str)
            inner = cls.of([output[key] for key in keys], who)
            return cls((*keys, inner.layout), inner.flat)
        if output is None:
            return cls(None, np.empty(0))
        if isinstance(output, list | tuple) and output and not np.isscalar(output[0]):
            items = [cls.of(item, who) for item in output]
            return cls(tuple(x.layout for x in items), np.concatenate([x.flat for x in items]))
        array = plain(as_array("match_outputs", output, who))
        flat = array.reshape(-1)
        if array.dtype.kind == "c":
            flat = flat.view(flat.real.dtype)
        is_text = array.dtype.kind in "USTO"
        return cls((array.shape, flat.size, is_text), cast(flat, STRING) if is_text else flat)

    @cached_property
    def format(self) -> Format:
        return format_of(self.flat.dtype) or STRING

    @cached_property
    def landmarks(self) -> list[int]:
        """Where the extremes are: that tells outputs apart which are zero nearly everywhere."""
        if self.format is STRING or not self.flat.size:
            return []
        numbers = self.flat if self.format.bits > 16 else cast(self.flat, "float32")
        return [int(numbers.argmax()), int(numbers.argmin())]

    @cached_property
    def typical_size(self) -> float:
        """The root mean square, without NaN, infinity and the huge negatives that masks use.

        Above 1 the median caps it, so that box corners cannot hide errors in nearby scores.
        """
        values = cast(self.flat[:: self.flat.size // BLOCK + 1], FLOAT64)
        sizes = abs(values[(values > -1e4) & (values < 1e30)])
        if not sizes.any():
            return 0.0
        return float(min(np.sqrt(np.mean(sizes**2)), max(1, 10 * np.median(sizes[sizes > 0]))))

    def overflows(self, row: Format) -> bool:
        """Whether a finite value here is clearly beyond the range of the float type `row`."""
        if not row.is_float or self.format is STRING or self.format.largest <= row.largest:
            return False
        blocks = (
            abs(cast(self.flat[k : k + BLOCK], FLOAT64)) for k in range(0, self.flat.size, BLOCK)
        )
        beyond = row.largest * (1 + 2.0 ** -(row.mantissa_bits + 2))
        return any(((sizes > beyond) & (sizes < np.inf)).any() for sizes in blocks)


def distance(reference: Values, candidate: Values, where: Any = None) -> float:
    """The largest |a - b| / (|a| + a's typical size), over all elements or those at `where`.

    NaN agrees with NaN alone. What is beyond the narrower type agrees with that type's limit.
    """
    if where is None:
        blocks = (slice(k, k + BLOCK) for k in range(0, reference.flat.size, BLOCK))
        return max((distance(reference, candidate, block) for block in blocks), default=0.0)
    a, b = reference.flat[where], candidate.flat[where]
    rows = reference.format, candidate.format
    if STRING in rows:
        return 0.0 if np.array_equal(a, b) else np.inf
    floats = [row for row in rows if row.is_float]
    same_integers = not floats and a.tolist() == b.tolist() if a.dtype != b.dtype else False
    if same_integers or (a.dtype == b.dtype and a.tobytes() == b.tobytes()):
        return 0.0
    limit = min((row.largest for row in floats), default=np.inf)
    floor = max((row.tiniest for row in floats), default=0.0)
    with np.errstate(all="ignore"):
        a, b = (cast(x, FLOAT64).clip(-limit, limit) for x in (a, b))
        error = (abs(a - b) - floor).clip(0) / (abs(a) + reference.typical_size)
        error[(abs(a - b) <= floor) | (np.isnan(a) & np.isnan(b))] = 0
    worst = float(error.max(initial=0))
    # Unequal 64-bit integers can be equal as float64.
    return np.inf if worst != worst else worst if floats else max(worst, 2.0**-64)
