"""What a narrower type does to one tensor, and to the sums inside a node."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import numbers, relative_error
from tensorglass.models.auditing.audit_report import NOTABLE_LOSS
from tensorglass.models.capture import format_in
from tensorglass.models.dataflow import GraphStep
from toolkit.errors import refusal
from toolkit.formats import BLOCK_FORMATS, FLOAT32, FLOAT64, BlockFormat, Format, resolve
from toolkit.ops.arrays import index_of
from toolkit.ops.cast import cast
from toolkit.ops.quantize import dequantize, quantize, target_of
from toolkit.ops.report import WORST_KEPT, CastReport, cast_and_report

SCALING = ("axis", "block", "symmetric", "scale_rule")  # the options that ask for scales
# Every scheme with scales loses something. What counts is to lose this many times what it loses on
# normally distributed values.
TIMES_THE_USUAL_LOSS = 3
LARGE = 4096  # elements: over this, `_tally` repays the cast back to float32
RUN = 1 << 16  # elements tallied at a time, which stay in the cache


class Narrowing:
    """A plain cast. A loss of over `notable` is a serious finding."""

    scheme: str | None = None
    notable = NOTABLE_LOSS

    def __init__(self, to: object, options: Mapping[str, Any]) -> None:
        self.target, self.options = resolve("audit", to), options
        if self.target.kind in ("string", "bool"):
            raise refusal("audit", f"{self.target.name} is not a number format.", "Try 'float16'.")
        self.apply(np.zeros(1, np.float32))  # bad options are refused before the long work

    @property
    def is_for_indices(self) -> bool:
        """Whether the target is one that a model's int64 tensors are narrowed to."""
        return self.target.is_integer and self.target.bits > 16

    def applies_to(self, x: object) -> bool:
        """Whether a narrow run changes this tensor."""
        fmt = format_in(x)
        if fmt is None or fmt.bits < 16:  # it is quantised already
            return False
        return fmt.is_integer and fmt.bits > 32 if self.is_for_indices else fmt.is_float

    def rounded(self, x: NDArray[Any], saturate: bool = False) -> NDArray[Any]:
        """The values that the target would hold, in the type of `x`."""
        if saturate and not self._holds(x):
            wide = x if self.is_for_indices else cast(x, FLOAT64)
            clipped = np.clip(wide, self.target.lowest, self.target.largest)
            return cast(self.rounded(np.where(np.isfinite(wide), clipped, wide)), x.dtype)
        return cast(cast(x, self.target, **self.options), x.dtype)

    def _holds(self, x: NDArray[Any]) -> bool:
        """Whether all of `x` is in the target's range. NaN is not."""
        if not x.size:
            return True
        return self.target.lowest <= x.min().item() and x.max().item() <= self.target.largest

    def apply(self, x: NDArray[Any]) -> tuple[NDArray[Any], CastReport]:
        is_large = x.size > LARGE and x.dtype == np.float32
        if is_large and self.target.kind == "float" and self._holds(x):
            after = self.rounded(x)
            return after, _tally(x, after, self.target)
        return cast_and_report(x, self.target, **self.options)

    def damage(self, x: NDArray[Any]) -> tuple[CastReport, float, float]:
        """The report, the value that is furthest from zero, and the loss."""
        is_finite = np.isfinite(x)
        is_all_finite = is_finite.all()
        if not is_all_finite:  # what was infinite or NaN already is not the cast's doing
            harmless = 0 if self.scheme else 1  # 0 moves no scale, and every type holds 1
            x = np.where(is_finite, x, np.array(harmless).astype(x.dtype))
        after, report = self.apply(x)
        before, after = numbers(x), numbers(after)
        if not is_all_finite:
            before, after = np.where(is_finite, before, 0), np.where(is_finite, after, 0)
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
        self.has_axis = options.get("axis") is not None
        self.scheme = self.blocks.name if self.blocks else _scheme_name(self.target, options)
        *_, usual = self.damage(np.random.default_rng(0).standard_normal((32, 32), np.float32))
        self.notable = max(NOTABLE_LOSS, TIMES_THE_USUAL_LOSS * usual)

    def apply(self, x: NDArray[Any]) -> tuple[NDArray[Any], CastReport]:
        x, options = cast(np.atleast_1d(x), FLOAT32), dict(self.options)
        if isinstance(axis := options.get("axis"), int) and not -x.ndim <= axis < x.ndim:
            options["axis"] = None
        after = dequantize(quantize(x, self.to, **options))
        return after, _tally(x, after, self.target)


def _tally(before: NDArray[Any], after: NDArray[Any], target: Format) -> CastReport:
    """The report for float32 values that stay in range, much quicker than `cast_report`."""
    exact = flushed = 0
    largest_relative = 0.0
    worst: list[tuple[float, int]] = []  # each error with its place
    flat_before, flat_after = before.reshape(-1), after.reshape(-1)
    for start in range(0, before.size, RUN):
        x, y = flat_before[start : start + RUN], flat_after[start : start + RUN]
        gaps = abs(y - x)
        exact += int(np.count_nonzero(gaps == 0))
        flushed += int(np.count_nonzero((y == 0) & (x != 0)))
        with np.errstate(all="ignore"):
            largest_relative = float(np.fmax.reduce(gaps / abs(x), initial=largest_relative))
        while gaps.max() > (worst[-1][0] if len(worst) == WORST_KEPT else 0):
            place = int(gaps.argmax())
            worst.append((float(gaps[place]), start + place))
            worst = sorted(worst, key=lambda entry: -entry[0])[:WORST_KEPT]
            gaps[place] = 0
    return replace(
        cast_and_report(np.empty(0, np.float32), target)[1],
        exact=exact,
        flushed=flushed,
        rounded=before.size - exact - flushed,
        max_abs_error=worst[0][0] if worst else 0.0,
        max_rel_error=largest_relative,
        worst=tuple(index_of(place, before.shape) for _, place in worst),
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
