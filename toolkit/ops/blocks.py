"""Lays a tensor out for the scaled kernels, which know only blocks with a scale each.

What shares a scale may be too long for one block, or lie in many. It is then measured in parts, and
each part is given the same scale.
"""

from math import prod
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, refusal
from toolkit.formats import FLOAT32, STRING, Format
from toolkit.kernels import rules, scale_rules
from toolkit.kernels.routes import codec_of, route
from toolkit.kernels.scale_rules import Apply, Choose, Limits, Recipe
from toolkit.ops.arrays import as_array, index_of
from toolkit.ops.cast import cast, source_format
from toolkit.ops.devices import Host

ROWS_IN_A_PART = 256
SIDES = np.array([1, -1], np.float32)


class Blocks:
    """One tensor on its way to the type `target`. Its scales are always on the host."""

    def __init__(
        self, site: Host, x: Any, target: Format, axis: int | None, block: int | None,
        scale_type: Format = FLOAT32,
    ) -> None:  # fmt: skip
        self.site, self.target = site, target
        source = source_format(site.call, x.dtype)
        if source is STRING:
            raise refusal(site.call, "the input is text.", "Cast it to float32 first.")
        self.x, reading = site.source(x), route(source, FLOAT32)
        if reading.rules[1] is not rules.unchanged:  # bool and uint32 take two rules
            self.x, before = site.scratch(x.shape, FLOAT32.dtype), self.x
            site.kernels.run_cast(before, self.x, reading)
            reading = route(FLOAT32, FLOAT32)
        self._read = reading.rules[0]
        self._write = (
            scale_rules.saturated_integer if target.is_integer else route(FLOAT32, target).rules[0]
        )
        self._codecs = reading.codecs[0], codec_of(target), codec_of(scale_type)
        self.limits = Limits(target.lowest, target.largest) if target.bits <= 16 else Limits(0, 0)

        shape, at = ((x.size,), 0) if axis is None else (x.shape, axis)
        outer, length, inner = prod(shape[:at]), shape[at], prod(shape[at + 1 :])
        self._repeats = 1  # of the same scales, along the outer axis
        if axis is not None and block is None:  # a scale for each row, or else for each column
            rows, columns = (outer * length, inner, 1, outer), (1, outer, length, 1)
            outer, length, inner, self._repeats = rows if inner > 1 else columns
        longest = site.kernels.LONGEST_BLOCK if inner == 1 else ROWS_IN_A_PART
        self._layout = length, inner, max(1, min(block or longest, length))
        blocks = -(-length // self._layout[2])
        # The parts, with the axes along which they share a scale first and third.
        self._parts = self._repeats, outer // max(self._repeats, 1), blocks, inner
        self._shared = 1, self._parts[1], blocks if block else 1, inner
        if axis is not None and block is None and not x.size:
            self._shared = 1, shape[axis], 1, 1

    def ranges(self, has_zeros: bool = False) -> np.ndarray:
        """For each scale, its highest element and its lowest; or its largest magnitude alone."""
        if not self.x.size:
            return np.zeros((prod(self._shared), 1), np.float32)
        found = self._run(scale_rules.the_range, None, None, has_zeros)[: 1 + has_zeros]
        reaches = [x.reshape(self._parts).max((0, 2)).ravel() for x in found]
        return np.stack(reaches, 1) * SIDES[: len(found)]

    def with_chosen(self, choose: Choose, apply: Apply) -> tuple[Any, np.ndarray, np.ndarray]:
        """The values, and the flat scales and zero points that `choose` gave them."""
        has_zeros = choose is scale_rules.asymmetric
        if self._parts == self._shared:
            (values,) = self.site.targets([self.x.shape], self.target.dtype, None, [])
            found = self._run(choose, apply, values, has_zeros)
            return self.site.finish([values])[0], *found
        ranges = Blocks(Host(self.site.call), self.ranges(has_zeros), self.target, 1, 2)
        _, scales, zeros = ranges.with_chosen(choose, apply)
        return self.with_given(apply, scales, zeros if has_zeros else None), scales, zeros

    def with_given(self, apply: Apply, scales: np.ndarray, zeros: np.ndarray | None) -> Any:
        def for_each_part(x: np.ndarray) -> np.ndarray:
            x = cast(x, FLOAT32).reshape(self._shared)
            return (x if x.shape == self._parts else np.broadcast_to(x, self._parts).copy()).ravel()

        (values,) = self.site.targets([self.x.shape], self.target.dtype, None, [])
        if self.x.size:
            recipe = Recipe(self._read, None, apply, self._write, zeros is not None)
            zeros = np.empty(0, np.float32) if zeros is None else for_each_part(zeros)
            self._launch(recipe, values, *map(self.site.source, (for_each_part(scales), zeros)))
        return self.site.finish([values])[0]

    def _run(
        self, choose: Choose, apply: Apply | None, values: Any, has_zeros: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        count = prod(self._parts)
        found = [self.site.scratch((n,), FLOAT32.dtype) for n in (count, count * has_zeros)]
        if apply is None:  # nothing is written, so any array will do as the target
            measuring = Recipe(self._read, choose, None, rules.unchanged, has_zeros)
            self._launch(measuring, found[0], *found)
        elif count:
            self._launch(Recipe(self._read, choose, apply, self._write, has_zeros), values, *found)
        scales, zeros = (as_array(self.site.call, x) for x in found)
        if np.isnan(scales.max(initial=0)):
            raise self._not_finite()
        return scales, zeros

    def _launch(self, recipe: Recipe, values: Any, *scales_and_zeros: Any) -> None:
        numbers = self.limits, self._codecs, self._layout
        self.site.kernels.run_scaled(self.x, values, *scales_and_zeros, recipe, *numbers)

    def _not_finite(self) -> ToolkitError:
        x = cast(as_array(self.site.call, self.x), FLOAT32)
        index = index_of(np.isfinite(x).argmin(), x.shape)
        return refusal(
            self.site.call,
            f"the element at index {index[0] if len(index) == 1 else index} is {x[index]} in "
            "float32, so no scale can be worked out.",
            "Replace it, or give scale= yourself.",
        )
