"""What a narrower type does to one tensor, and to the sums inside a node."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import numbers, relative_error
from tensorglass.models.auditing.audit_report import NOTABLE_LOSS
from tensorglass.models.dataflow import GraphStep
from toolkit.errors import refusal
from toolkit.formats import BLOCK_FORMATS, FLOAT32, BlockFormat, Format, resolve
from toolkit.ops.cast import cast
from toolkit.ops.quantize import dequantize, quantize, target_of
from toolkit.ops.report import CastReport, cast_and_report

SCALING = ("axis", "block", "symmetric", "scale_rule")  # the options that ask for scales
# Every scheme with scales loses something. What counts is to lose this many times what it loses on
# normally distributed values.
TIMES_THE_USUAL_LOSS = 3


class Narrowing:
    """A plain cast. A loss of over `notable` is a serious finding."""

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
            harmless = 0 if self.scheme else 1  # 0 moves no scale, and every type holds 1
            x = np.where(is_finite, x, np.array(harmless).astype(x.dtype))
        after, report = self.apply(x)
        before, after = (np.where(is_finite, numbers(y), 0) for y in (x, after))
        extreme = max(float(before.max(initial=0)), float(before.min(initial=0)), key=abs)
        report = replace(report, fates=np.empty(0, np.uint8))
        return report, extreme, min(relative_error(after, before), 1.0)


class Scaling(Narrowing):
    """A cast with scales, as `tk.quantize` does it. A tensor that lacks the axis gets one scale."""

    def __init__(self, to: object, options: Mapping[str, Any]) -> None:
        self.target, self.blocks = target_of("audit", to)
        if unknown := options.keys() - set(SCALING):
            cause = f"a scaled audit has no option {min(unknown)!r}."
            raise refusal("audit", cause, f"Use {', '.join(SCALING)}.")
        self.to, self.options = to, options
        self.scheme = self.blocks.name if self.blocks else _scheme_name(self.target, options)
        *_, usual = self.damage(np.random.default_rng(0).standard_normal((32, 32), np.float32))
        self.notable = max(NOTABLE_LOSS, TIMES_THE_USUAL_LOSS * usual)

    def apply(self, x: NDArray[Any]) -> tuple[NDArray[Any], CastReport]:
        x, options = cast(np.atleast_1d(x), FLOAT32), dict(self.options)
        if isinstance(axis := options.get("axis"), int) and not -x.ndim <= axis < x.ndim:
            options["axis"] = None
        after = dequantize(quantize(x, self.to, **options))
        exact, flushed = np.count_nonzero(after == x), np.count_nonzero((after == 0) & (x != 0))
        gaps = abs(after - x)
        blank_report = cast_and_report(np.empty(0, np.float32), self.target)[1]
        return after, replace(
            blank_report,
            exact=int(exact),
            flushed=int(flushed),
            rounded=int(x.size - exact - flushed),
            max_abs_error=float(gaps.max(initial=0)),
            max_rel_error=float((gaps[x != 0] / abs(x[x != 0])).max(initial=0)),
        )


def _scheme_name(target: Format, options: Mapping[str, Any]) -> str:
    if options.get("block"):
        each = f"block of {options['block']}"
    elif options.get("axis") is not None:
        each = f"index of axis {options['axis']}"
    else:
        each = "tensor"
    return f"{target.name} with a scale for each {each}"


def narrowing_to(to: object, scaled: bool, options: Mapping[str, Any]) -> Narrowing:
    is_scheme = isinstance(to, BlockFormat) or str(to).strip().lower() in BLOCK_FORMATS
    kind = Scaling if scaled or is_scheme or options.keys() & set(SCALING) else Narrowing
    return kind(to, options)


def inner_sums(step: GraphStep, live: Mapping[str, Any]) -> NDArray[np.float64] | None:
    """The totals that a node works out on the way to a result that is smaller."""
    if not (step.inputs and step.outputs):
        return None
    x, y = live[step.inputs[0]], live[step.outputs[0]]
    if step.op in ("ReduceMean", "GlobalAveragePool") and y.size:
        return y.astype(np.float64) * (x.size // y.size)
    if step.op == "AveragePool" and y.size:
        return y.astype(np.float64) * prod(step.attributes["kernel_shape"])
    if step.op == "ReduceL2":
        return y.astype(np.float64) ** 2
    if step.op.endswith("Normalization") and x.size:
        return _sums_of_squares(step, x)
    return None


def _sums_of_squares(step: GraphStep, x: NDArray[Any]) -> NDArray[np.float64] | None:
    """For each group that a normalisation takes the variance of. Batch norm has stored ones."""
    is_layer_norm = "Layer" in step.op and not step.op.startswith("Embed")  # that one is fed ids
    if step.op in ("InstanceNormalization", "GroupNormalization"):
        count = len(x) * int(step.attributes.get("num_groups") or x.shape[1])
    elif is_layer_norm or step.op == "RMSNormalization":
        count = prod(x.shape[: step.attributes.get("axis", -1)])
    else:
        return None
    groups = numbers(x).reshape(count, -1)
    is_centred = "RMS" not in step.op and "Simplified" not in step.op
    spread = groups - groups.mean(1, keepdims=True) if is_centred else groups
    return np.square(spread, dtype=np.float64).sum(1)
