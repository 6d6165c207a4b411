"""Quantising on the GPU. Scales are made there, and stay there.

The host waits once, to learn whether a value was not finite. Given scales need no wait at all,
if they are on the device already.
"""

from typing import Any

import numpy as np

from toolkit.formats import FLOAT32, FORMATS
from toolkit.kernels import scale_rules
from toolkit.kernels.cuda import driver
from toolkit.kernels.cuda.scaled import Plan, Scales, run_choose
from toolkit.kernels.cuda.scaled_steps import Scheme
from toolkit.kernels.routes import route
from toolkit.kernels.scale_rules import Apply, Choose, Recipe
from toolkit.ops.arrays import Shape
from toolkit.ops.blocks import Blocks, CpuBlocks
from toolkit.ops.cast import cast
from toolkit.ops.device_arrays import DeviceArray
from toolkit.ops.devices import Host
from toolkit.ops.gpu import Gpu

UINT32 = np.dtype(np.uint32)


class GpuBlocks(Blocks):
    site: Gpu
    _flag: Any = None  # raised by a kernel that meets NaN or infinity

    def _readable(self, x: Any) -> DeviceArray:
        """Rows are read where they lie. A transposed tensor is first copied, through a tile."""
        has_rows = x.strides[-1:] == (x.dtype.itemsize,)
        return self.site.source(x, strided=has_rows)

    def choose_global_scale(self) -> None:
        if not self.x.size:
            self.global_scale = np.float32(1)
            return
        size, scale = self.x.size, self.site.scratch((), FLOAT32.dtype)
        plan = Plan(self.x, self.x.as_if_packed(), (size, 1, size), 1)
        recipe = self.recipe(scale_rules.for_small_floats, None, has_zeros=False)
        self._choose_apart(plan, recipe, Scales(scale, None, None))
        self.global_scale = scale

    def with_chosen(self, choose: Choose, apply: Apply, shape: Shape) -> tuple[Any, Any, Any]:
        """In one launch where the plan allows, and else in three."""
        has_zeros = choose is scale_rules.asymmetric
        (values,) = self.site.targets([self.x.shape], self.target.dtype, None, [])
        if not self.x.size:
            return self.site.finish([values])[0], *self._scales_of_nothing(choose, apply, shape)
        stored = Scales(
            self.site.scratch(shape, self.scale_type.dtype),
            self.site.scratch(shape, self.target.dtype) if has_zeros else None,
            self._sent_global_scale(),
        )
        plan = self._plan(values)
        if plan.is_one_pass:
            scheme = self._scheme(self.recipe(choose, apply, has_zeros), stored)
            plan.convert(scheme, values, stored, self._lowered_flag())
        else:
            self._choose_apart(plan, self.recipe(choose, None, has_zeros), stored)
            plan.convert(self._scheme(self.recipe(None, apply, has_zeros), stored), values, stored)
        self.site.wait()
        if self._flag[0]:
            raise self.not_finite()
        return self.site.finish([values])[0], stored.scales, stored.zeros

    def with_given(self, apply: Apply, scales: Any, zeros: Any) -> Any:
        (values,) = self.site.targets([self.x.shape], self.target.dtype, None, [])
        if self.x.size:
            stored = Scales(self._sent(scales), self._sent(zeros), self._sent_global_scale())
            scheme = self._scheme(self.recipe(None, apply, zeros is not None), stored)
            self._plan(values).convert(scheme, values, stored)
        return self.site.finish([values])[0]

    def _plan(self, values: DeviceArray) -> Plan:
        layout = self.length, self.inner, min(self.block or self.length, self.length)
        return Plan(self.x, values, layout, self.scale_count)

    def _choose_apart(self, plan: Plan, recipe: Recipe, stored: Scales) -> None:
        """One launch to measure, and a small one to turn the ranges into scales."""
        ranges = self.site.scratch((2 if recipe.has_zeros else 1, stored.scales.size), UINT32)
        driver.clear(ranges)
        scheme = self._scheme(recipe, stored)
        plan.measure(scheme, ranges)
        run_choose(scheme, ranges, stored, self._lowered_flag())

    def _scheme(self, recipe: Recipe, stored: Scales) -> Scheme:
        types = [FLOAT32 if x is None else FORMATS[x.dtype.name] for x in stored[:2]]
        if recipe.choose is None:
            scale_route, zero_route = (route(fmt, FLOAT32) for fmt in types)
        else:
            scale_route, zero_route = (route(FLOAT32, fmt) for fmt in types)
        return Scheme(
            recipe, self.codecs, self.limits, scale_route, zero_route,
            has_global_scale=stored.global_scale is not None,
            size=self.x.dtype.itemsize, target_size=self.target.dtype.itemsize,
            capability=driver.compute_capability(self.x.gpu),
        )  # fmt: skip

    def _lowered_flag(self) -> Any:
        if self._flag is None:
            self._flag = driver.lowered_flag()
        return self._flag

    def _sent(self, numbers: Any) -> Any:
        if isinstance(numbers, DeviceArray):
            self.site.wait_for([numbers])
        return None if numbers is None else self.site.source(numbers)

    def _sent_global_scale(self) -> Any:
        """The kernels read a float32, as one that was made here is. A given one may be narrower."""
        if self.global_scale is None or isinstance(self.global_scale, DeviceArray):
            return self._sent(self.global_scale)
        return self._sent(cast(self.global_scale, FLOAT32))

    def _scales_of_nothing(self, choose: Choose, apply: Apply, shape: Shape) -> tuple[Any, Any]:
        """An empty tensor may still have scales. They are what a range of zero gives."""
        zeros = np.zeros((self.scale_count, 1), np.float32)
        blocks = CpuBlocks(Host(self.site.call), zeros, self.target, 1, 1, self.scale_type)
        return blocks.with_chosen(choose, apply, shape)[1:]
