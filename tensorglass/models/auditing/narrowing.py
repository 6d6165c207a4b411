"""What a narrower type does to one tensor, and to the sums inside a node."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import numbers, relative_error
from tensorglass.models.auditing.audit_report import NOTABLE_LOSS
from tensorglass.models.dataflow import Step
from toolkit.errors import refusal
from toolkit.formats import BLOCK_FORMATS, FLOAT32, BlockFormat, resolve
from toolkit.ops.cast import cast
from toolkit.ops.quantize import dequantize, quantize, target_of
from toolkit.ops.report import CastReport, cast_and_report

SCALING = ("axis", "block", "symmetric", "scale_rule")


class Narrowing:
    """A plain cast."""

    scheme: str | None = None
    notable = NOTABLE_LOSS

    def __init__(self, to: object, options: Mapping[str, Any]) -> None:
        self.target, self.options = resolve("audit", to), options
        if self.target.kind in ("string", "bool"):
            raise refusal("audit", f"{self.target.name} is not a number format.", "Try 'float16'.")
        self.apply(np.zeros(1, np.float32))  # bad options are refused before the long work

    def apply(self, x: NDArray[Any]) -> tuple[NDArray[Any], CastReport]:
        return cast_and_report(x, self.target, **self.options)

    def damage(self, x: NDArray[Any]) -> tuple[CastReport, float, float]:
        """The report, the value that is furthest from zero, and the loss."""
        is_finite = np.isfinite(x)
        if not is_finite.all():  # what was infinite or NaN already is not the cast's doing
            x = np.where(is_finite, x, np.array(not self.scheme).astype(x.dtype))
        after, report = self.apply(x)
        before, after = (np.where(is_finite, numbers(y), 0) for y in (x, after))
        extreme = max(float(before.max(initial=0)), float(before.min(initial=0)), key=abs)
        report = replace(report, fates=np.empty(0, np.uint8))
        return report, extreme, min(relative_error(after, before), 1.0)


class Scaling(Narrowing):
    """A cast with scales, as `tk.quantize` does it. A tensor that lacks the axis gets one scale."""

    def __init__(self, to: object, options: Mapping[str, Any]) -> None:
        self.target, self.blocks = target_of("audit", to)
        if unknown := options.keys() - {*SCALING}:
            cause = f"a scaled audit has no option {min(unknown)!r}."
            raise refusal("audit", cause, f"Use {', '.join(SCALING)}.")
        self.to, self.options = to, options
        block, axis = options.get("block"), options.get("axis")
        each = (
            f"block of {block}" if block else "tensor" if axis is None else f"index of axis {axis}"
        )
        self.scheme = (
            self.blocks.name if self.blocks else f"{self.target.name} with a scale for each {each}"
        )
        # Every such scheme loses something. What counts is to lose far more than it usually does.
        *_, usual = self.damage(np.random.default_rng(0).standard_normal((32, 32), np.float32))
        self.notable = max(NOTABLE_LOSS, 3 * usual)

    def apply(self, x: NDArray[Any]) -> tuple[NDArray[Any], CastReport]:
        x, options = cast(np.atleast_1d(x), FLOAT32), dict(self.options)
        if isinstance(axis := options.get("axis"), int) and not -x.ndim <= axis < x.ndim:
            options["axis"] = None
        after = dequantize(quantize(x, self.to, **options))
        exact, flushed = np.count_nonzero(after == x), np.count_nonzero((after == 0) & (x != 0))
        gaps = abs(after - x)
        return after, replace(
            cast_and_report(np.empty(0, np.float32), self.target)[1],
            exact=int(exact),
            flushed=int(flushed),
            rounded=int(x.size - exact - flushed),
            max_abs_error=float(gaps.max(initial=0)),
            max_rel_error=float((gaps[x != 0] / abs(x[x != 0])).max(initial=0)),
        )


def narrowing_to(to: object, scaled: bool, options: Mapping[str, Any]) -> Narrowing:
    is_scheme = isinstance(to, BlockFormat) or str(to).strip().lower() in BLOCK_FORMATS
    kind = Scaling if scaled or is_scheme or options.keys() & {*SCALING} else Narrowing
    return kind(to, options)


def inner_sums(step: Step, live: Mapping[str, Any]) -> NDArray[np.float64] | None:
    """The totals that a node works out on the way to a result that is smaller."""
    if not (step.inputs and step.outputs):
        return None
    x, y, how = live[step.inputs[0]], live[step.outputs[0]], step.attributes
    if step.op in ("ReduceMean", "GlobalAveragePool", "AveragePool") and y.size:
        count = prod(how["kernel_shape"]) if step.op == "AveragePool" else x.size // y.size
        return y.astype(np.float64) * count
    if step.op == "ReduceL2":
        return y.astype(np.float64) ** 2
    if not step.op.endswith("Normalization") or step.op == "BatchNormalization" or not x.size:
        return None
    x = numbers(x)
    if step.op in ("InstanceNormalization", "GroupNormalization"):
        groups = x.reshape(len(x) * int(how.get("num_groups") or x.shape[1]), -1)
    elif "Layer" in step.op or step.op == "RMSNormalization":
        if step.op.startswith("Embed"):
            return None
        groups = x.reshape(prod(x.shape[: how.get("axis", -1)]), -1)
    else:
        return None
    is_centred = "RMS" not in step.op and "Simplified" not in step.op
    spread = groups - groups.mean(1, keepdims=True) if is_centred else groups
    return np.square(spread, dtype=np.float64).sum(1)
