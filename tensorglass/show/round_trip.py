"""One quantisation, described: what came back, and which scale each element had."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.explaining.closeness import relative_error
from tensorglass.scene.labels import label, subscript
from tensorglass.scene.window import Index
from toolkit.errors import known_names
from toolkit.formats import FLOAT32, UNSIGNED
from toolkit.ops.arrays import as_array, index_of
from toolkit.ops.cast import cast
from toolkit.ops.quantize import dequantize, quantize, target_of
from toolkit.ops.quantized import Quantized

OPTIONS = (
    "axis", "block", "scale", "zero_point", "symmetric", "scale_rule", "global_scale", "device",
)  # fmt: skip


class RoundTrip:
    """`x`, quantised and read `back`. A group is the elements that share one scale."""

    def __init__(self, x: ArrayLike, to: object, how: Mapping[str, Any]) -> None:
        known_names("quantize", "option", how, OPTIONS)
        self.to, self.how, self.quantized = to, how, quantize(x, to, **how)
        element, scheme = target_of("quantize", to)
        self.name = (scheme or element).name
        self.x = cast(x, FLOAT32, device="cpu")
        self.back = as_array("quantize", dequantize(self.quantized))
        self.is_counted = np.isfinite(self.x) & np.isfinite(self.back)
        self.is_finite = bool(self.is_counted.all())
        counted_x = np.where(self.is_counted, self.x, 0)
        counted_back = np.where(self.is_counted, self.back, 0)
        self.error = counted_back - counted_x
        self.loss = relative_error(counted_back, counted_x)

    def _spread(self, scale: np.ndarray, global_scale: object = None) -> np.ndarray:
        """One number for each scale, laid out over the elements by the real kernel."""
        ones, q = np.ones(self.x.shape, np.int8), self.quantized
        return dequantize(Quantized(ones, scale, None, q.axis, q.block, global_scale))

    @cached_property
    def scales(self) -> np.ndarray:
        return self._spread(self.quantized.scale, self.quantized.global_scale)

    @cached_property
    def groups(self) -> np.ndarray:
        """The flat number of each element's scale.

        The kernel spreads only floats, and float32 cannot count past 2**24. So the numbers travel
        as the bit patterns that follow that of 1.0, each of which is an ordinary float.
        """
        shape, one = self.quantized.scale.shape, np.float32(1).view(np.int32)
        numbers = np.arange(one, one + self.quantized.scale.size, dtype=np.int32).reshape(shape)
        return np.asarray(self._spread(numbers.view(np.float32)).view(np.int32) - one)

    def group(self, index: Index) -> int:
        return int(self.groups[index])

    def _scale_and_zero(self, group: int) -> tuple[np.ndarray, np.ndarray | None]:
        q = self.quantized
        zero = None if q.zero_point is None else q.zero_point.reshape(-1)[[group]]
        return q.scale.reshape(-1)[[group]], zero

    def grid_values(self, group: int) -> np.ndarray:
        """Every value that this group can hold: each bit pattern, read back."""
        fmt = self.quantized.element
        codes = np.arange(1 << fmt.bits, dtype=UNSIGNED[fmt.dtype.itemsize]).view(fmt.dtype)
        scale, zero = self._scale_and_zero(group)
        alone = replace(
            self.quantized, values=codes, scale=scale, zero_point=zero, axis=None, block=None
        )
        values = dequantize(alone)
        return np.unique(values[np.isfinite(values)])

    def fate(self, index: Index) -> str:
        x, back, scale = self.x[index], self.back[index], float(self.scales[index])
        stored, fmt = float(self.stored[index]), self.quantized.element
        if back == 0 and x != 0:
            return "flushed"
        # Rounding alone may move an element this far to the grid's end. Further is clipping.
        slack = scale / 2 if fmt.is_integer else abs(back) * 2.0 ** -(fmt.mantissa_bits + 2)
        is_clipped = stored in (fmt.lowest, fmt.largest) and abs(x) > abs(back) + slack
        if is_clipped:
            return "saturated"
        return "exact" if x == back else "rounded"

    @cached_property
    def stored(self) -> np.ndarray:
        return cast(self.quantized.values, FLOAT32, device="cpu")

    def story(self, index: Index) -> str:
        return (
            f"x{subscript(index)} is {label(self.x[index], 5)}. At scale "
            f"{label(self.scales[index])} it is stored as {label(self.stored[index], 5)}, and "
            f"reads back as {label(self.back[index], 5)}."
        )

    def group_name(self, group: int) -> str:
        """The slice that has its elements, such as `x[0, 4:8]`."""
        q = self.quantized
        if q.axis is None:
            return "the whole tensor"
        places = [str(k) for k in index_of(group, q.scale.shape)]
        if q.block is None:
            places = [":"] * q.axis + places
        else:
            start = int(places[q.axis]) * q.block
            places[q.axis] = f"{start}:{min(start + q.block, self.x.shape[q.axis])}"
        return f"x[{', '.join(places)}]"

    def scale_words(self, group: int) -> str:
        scale, zero = self._scale_and_zero(group)
        words = f"scale {label(float(scale[0]))}"
        if self.quantized.global_scale is not None:
            words += f" * {label(float(self.quantized.global_scale))}"
        return words if zero is None else f"{words}, zero point {label(zero[0])}"
