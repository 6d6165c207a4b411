"""Lays a tensor out for the scaled kernels, which know only blocks with a scale each.

`Blocks` holds what the CPU and the GPU share. `gpu_blocks.py` has the twin of `CpuBlocks`.
"""

from math import prod
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, refusal
from toolkit.formats import FLOAT32, STRING, Format
from toolkit.kernels import cpu, rules, scale_rules
from toolkit.kernels.routes import codec_of, route
from toolkit.kernels.scale_rules import Apply, Choose, Limits, Recipe
from toolkit.ops.arrays import Shape, as_array, index_of
from toolkit.ops.cast import cast, source_format
from toolkit.ops.devices import Host

ROWS_IN_A_PART = 256  # of a long column: enough parts for every thread, and few to combine
SIDES = np.array([1, -1], np.float32)  # turns the reaches above and below zero into values


class Blocks:
    """One tensor on its way to the type `target`, seen as (outer, length, inner).

    Scales run along the middle axis: one for each `block`, or else one for all of it.
    """

    def __init__(
        self, site: Host, x: Any, target: Format, axis: int | None, block: int | None,
        scale_type: Format = FLOAT32,
    ) -> None:  # fmt: skip
        """Choose the rules that read and write an element, and fold the shape into three axes."""
        self.site, self.target, self.scale_type, self.block = site, target, scale_type, block
        self.global_scale: Any = None
        source = source_format(site.call, x.dtype)
        if source is STRING:
            raise refusal(site.call, "the input is text.", "Cast it to float32 first.")
        reading = route(source, FLOAT32)
        if reading.rules[1] is rules.unchanged:
            self.x = self._readable(x)
        else:  # bool and uint32 take two rules, and a kernel has room for one
            self.x = site.scratch(x.shape, FLOAT32.dtype)
            site.cast(x, self.x, reading)
            reading = route(FLOAT32, FLOAT32)
        self._read = reading.rules[0]
        self._write = (
            scale_rules.saturated_integer if target.is_integer else route(FLOAT32, target).rules[0]
        )
        self.codecs = reading.codecs[0], codec_of(target), codec_of(scale_type)
        self.limits = Limits(target.lowest, target.largest) if target.bits <= 16 else Limits(0, 0)

        shape, at = ((x.size,), 0) if axis is None else (x.shape, axis)
        self.outer, self.length, self.inner = prod(shape[:at]), shape[at], prod(shape[at + 1 :])
        self.repeats = 1  # of the same scales, along the outer axis
        if axis is not None and block is None:
            before, channels, after = self.outer, self.length, self.inner
            if after == 1:  # a scale for each column
                self.outer, self.length, self.inner = 1, before, channels
            else:  # a scale for each row
                self.outer, self.length, self.inner = before * channels, after, 1
                self.repeats = before
            self.scale_count = channels
        else:
            per_row = -(-self.length // block) if block else 1
            self.scale_count = self.outer * per_row * self.inner

    def _readable(self, x: Any) -> Any:
        return self.site.source(x)

    def recipe(self, choose: Choose | None, apply: Apply | None, has_zeros: bool) -> Recipe:
        write = rules.unchanged if apply is None else self._write
        return Recipe(self._read, choose, apply, write, has_zeros)

    def choose_global_scale(self) -> None:
        """Set `global_scale` from the whole tensor's range."""
        raise NotImplementedError

    def with_chosen(self, choose: Choose, apply: Apply, shape: Shape) -> tuple[Any, Any, Any]:
        """The values, and the scales and zero points (or None) that `choose` gave, in `shape`."""
        raise NotImplementedError

    def with_given(self, apply: Apply, scales: Any, zeros: Any) -> Any:
        """The values."""
        raise NotImplementedError

    def not_finite(self) -> ToolkitError:
        x = cast(as_array(self.site.call, self.x), FLOAT32)
        index = index_of(np.isfinite(x).argmin(), x.shape)
        return refusal(
            self.site.call,
            f"the element at index {index[0] if len(index) == 1 else index} is {x[index]} in "
            "float32, so no scale can be worked out.",
            "Replace it, or give scale= yourself.",
        )


class CpuBlocks(Blocks):
    """What shares a scale may be too long to stay in the cache, or lie in many places.

    It is then measured in parts, and each part is given the same scale.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        longest = cpu.LONGEST_BLOCK if self.inner == 1 else ROWS_IN_A_PART
        part = max(1, min(self.block or longest, self.length))
        self._layout = self.length, self.inner, part
        rows, per_row = self.outer // max(self.repeats, 1), -(-self.length // part)
        # The parts, with the axes along which they share a scale first and third.
        self._parts = self.repeats, rows, per_row, self.inner
        self._shared = 1, rows, per_row if self.block else 1, self.inner

    def choose_global_scale(self) -> None:
        whole = CpuBlocks(self.site, self.x, self.target, None, None)
        reach = float(whole._ranges(has_zeros=False).max())
        scale, _ = scale_rules.for_small_floats(0, reach, self.limits, self.codecs[2])
        self.global_scale = np.float32(scale)

    def with_chosen(self, choose: Choose, apply: Apply, shape: Shape) -> tuple[Any, Any, Any]:
        has_zeros = choose is scale_rules.asymmetric
        if self._parts == self._shared and (self.x.size or self.block):
            (values,) = self.site.targets([self.x.shape], self.target.dtype, None, [])
            scales, zeros = self._chosen(self.recipe(choose, apply, has_zeros), values)
        else:  # each range is a block of two numbers, which has the scale that is wanted
            ranges = CpuBlocks(self.site, self._ranges(has_zeros), self.target, 1, 2)
            _, scales, zeros = ranges.with_chosen(choose, apply, shape)
            return self.with_given(apply, scales, zeros), scales, zeros
        if self.scale_type is not FLOAT32:
            scales = cast(scales, self.scale_type)
        zero_points = cast(zeros, self.target).reshape(shape) if has_zeros else None
        return values, scales.reshape(shape), zero_points

    def with_given(self, apply: Apply, scales: Any, zeros: Any) -> Any:
        def for_each_part(x: np.ndarray) -> np.ndarray:
            x = cast(x, FLOAT32, device="cpu").reshape(self._shared)
            return (x if x.shape == self._parts else np.broadcast_to(x, self._parts).copy()).ravel()

        (values,) = self.site.targets([self.x.shape], self.target.dtype, None, [])
        if self.x.size:
            recipe = self.recipe(None, apply, zeros is not None)
            zeros = np.empty(0, np.float32) if zeros is None else for_each_part(zeros)
            self._run(recipe, values, for_each_part(scales), zeros)
        return values

    def _ranges(self, has_zeros: bool) -> np.ndarray:
        """For each scale, its highest element and its lowest; or its largest magnitude alone."""
        if not self.x.size:
            return np.zeros((self.scale_count, 1), np.float32)
        recipe = self.recipe(scale_rules.the_range, None, has_zeros)
        above, below = self._chosen(recipe, np.empty(0, np.float32))
        sides = (above, below) if has_zeros else (above,)
        reaches = [side.reshape(self._parts).max((0, 2)).ravel() for side in sides]
        return np.stack(reaches, 1) * SIDES[: len(sides)]

    def _chosen(self, recipe: Recipe, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each part's scale and zero point, as float32. The recipe may also fill `values`."""
        count = prod(self._parts)
        scales = np.empty(count, np.float32)
        zeros = np.empty(count if recipe.has_zeros else 0, np.float32)
        if count:
            self._run(recipe, values, scales, zeros)
        if np.isnan(scales.max(initial=0)):
            raise self.not_finite()
        return scales, zeros

    def _run(self, recipe: Recipe, values: Any, scales: np.ndarray, zeros: np.ndarray) -> None:
        limits = self.limits
        if self.global_scale is not None:
            limits = limits._replace(global_scale=float(np.asarray(self.global_scale)))
        cpu.run_scaled(self.x, values, scales, zeros, recipe, limits, self.codecs, self._layout)
