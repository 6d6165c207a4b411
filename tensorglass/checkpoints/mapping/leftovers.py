"""Tests of what is left between a recipe's result and the tensor, a chunk at a time."""

import ml_dtypes
import numpy as np

from tensorglass.checkpoints.mapping.lines import CHUNK, Array, chunks, finite
from tensorglass.checkpoints.mapping.recipe import Recipe, run
from tensorglass.checkpoints.mapping.steps import (
    Arithmetic,
    Cast,
    NamedVector,
    Step,
    Tensors,
)
from toolkit.formats import format_of

FLOAT32 = np.dtype(np.float32)
HALVES = [np.dtype(ml_dtypes.bfloat16), np.dtype(np.float16)]  # fewest digits first
FLOAT32_ERROR = 1e-6  # a few roundings, in the converter's arithmetic and in ours
SHORTEST_BLOCK = 16  # of the elements that share a scale in any stored layout
# Rounding to the nearest level leaves 0.29 of a step, and GPTQ's error feedback somewhat more.
MOST_STEPS, MOST_STEPS_IN_A_LINE = 0.45, 1.0
LEAST_TIES = 0.15  # within such a block: 4 bits give about 0.4, and bfloat16 under 0.01


def _pieces(made: Array, got: Array) -> list[tuple[Array, Array]]:
    made, got = np.atleast_1d(made, got)
    return [(made[part], got[part]) for part in chunks(len(got), got[:1].size)]


def _differences(made: Array, got: Array) -> Array:
    with np.errstate(all="ignore"):
        return (made != got) & ((made == made) | (got == got))


def are_equal(made: Array, got: Array) -> bool:
    """Of one shape and type, with NaN equal to NaN."""
    if (made.shape, made.dtype) != (got.shape, got.dtype):
        return False
    return not any(_differences(*pair).any() for pair in _pieces(made, got))


def distance(made: Array, got: Array) -> float:
    """The relative RMS error, a chunk at a time."""
    error = size = 0.0
    for pair in _pieces(made, got):
        first, second = (finite(x).ravel() for x in pair)
        size += float(second @ second)
        first -= second
        error += float(first @ first)
    return (error / size) ** 0.5 if size else float(np.sign(error))


def is_float(dtype: np.dtype) -> bool:
    fmt = format_of(dtype)
    return fmt is not None and fmt.is_float


def _survives(x: Array, *dtypes: np.dtype, as_: Array) -> bool:
    casts = [Cast(dtype) for dtype in (*dtypes, as_.dtype)]
    return all(are_equal(run(casts, made, {}), got) for made, got in _pieces(x, as_))


def _holds(dtype: np.dtype, x: Array) -> bool:
    return x.dtype == dtype or _survives(x, dtype, as_=x)


def exact_casts(made: Array, got: Array) -> list[Step] | None:
    """The casts that turn `made` into `got` exactly, if any do."""
    # A cast to an integer cuts the fraction off, and is taken only if it loses nothing.
    if not is_float(got.dtype) and not _holds(got.dtype, made):
        return None
    last: list[Step] = [] if made.dtype == got.dtype else [Cast(got.dtype)]
    if _survives(made, as_=got):
        return last
    for dtype in (*HALVES, FLOAT32):
        if is_float(got.dtype) and _survives(made, dtype, as_=got):
            return [Cast(dtype), Cast(got.dtype)]
    return None


def _precision(x: Array) -> np.dtype:
    """The narrowest float type that holds these values, whatever their type is now."""
    return next((dtype for dtype in HALVES if _holds(dtype, x)), FLOAT32)


def _is_within_last_place(made: Array, got: Array, share: float, offset: float = 0.0) -> bool:
    """Whether each element is off by no more than that `share` of itself.

    An `offset` makes small results from large numbers, so its size counts too.
    """
    tiniest = float(ml_dtypes.finfo(_precision(got)).smallest_subnormal)
    for pair in _pieces(made, got):
        first, second = (x.astype(np.float32) for x in pair)
        with np.errstate(all="ignore"):
            is_near = abs(first - second) <= share * (abs(second) + offset) + tiniest
        if (_differences(first, second) & ~is_near).any():
            return False
    return True


def is_float_arithmetic(
    recipe: Recipe, weights: Tensors, made: Array, got: Array, leeway: float
) -> bool:
    """Whether no more is left than rounding each product and each sum would leave."""
    steps = [[step for step in part.steps if isinstance(step, Arithmetic)] for part in recipe.parts]
    offsets = [step.by for each in steps for step in each if step.sign == "+"]
    sizes = [np.abs(by.values(weights) if isinstance(by, NamedVector) else by) for by in offsets]
    offset = max((size.max() for size in sizes), default=0)
    half_place = float(ml_dtypes.finfo(_precision(got)).eps) / 2
    share = max(map(len, steps)) * half_place + min(leeway, half_place) + FLOAT32_ERROR
    return _is_within_last_place(made, got, share, float(offset))


def float_rounding(made: Array, got: Array) -> str:
    """Words for a loss of digits that is no plain cast of `made`. Empty if it is not one."""
    if exact_casts(got, made) is not None:
        return f"it is the reference that is rounded, to {_precision(made).name}"
    precision = _precision(got)
    if precision == FLOAT32 or _holds(precision, made):
        return ""
    is_inward = all((abs(finite(b)) <= abs(finite(a))).all() for a, b in _pieces(made, got))
    if is_inward and _is_within_last_place(made, got, float(ml_dtypes.finfo(precision).eps)):
        return f"cut off to {precision.name}, not rounded to the nearest"
    return ""


def has_few_levels(x: Array) -> bool:
    """Whether neighbouring values are often equal, as after rounding to about 4 bits."""
    if x.size < SHORTEST_BLOCK**2:
        return False
    blocks = finite(x.flat[: min(x.size, CHUNK) // SHORTEST_BLOCK * SHORTEST_BLOCK])
    blocks = np.sort(blocks.reshape(-1, SHORTEST_BLOCK))
    return bool(((np.diff(blocks) == 0) & (blocks[:, 1:] != 0)).mean() > LEAST_TIES)


def is_within_steps(made: Array, got: Array) -> bool:
    """For a quantised tensor that cannot be rounded again exactly: is the error of its steps?

    The least gap between a block's values is taken as its step.
    """
    for axis in reversed(range(got.ndim)):
        length = got.shape[axis]
        if length % SHORTEST_BLOCK:
            continue
        first, second = (np.moveaxis(x, axis, -1).reshape(-1, length) for x in (made, got))
        errors, steps = [], []
        for part in chunks(len(second), length):
            lines = finite(second[part])
            gaps = np.diff(np.sort(lines.reshape(len(lines), -1, SHORTEST_BLOCK)))
            least = np.where(gaps > 0, gaps, gaps.max(2, keepdims=True)).min(2)
            steps.append((least**2).mean(1))
            errors.append(((finite(first[part]) - lines) ** 2).mean(1))
        error, step = np.concatenate(errors), np.concatenate(steps)
        is_each_near = (error <= MOST_STEPS_IN_A_LINE**2 * step).all()
        if is_each_near and error.sum() <= MOST_STEPS**2 * step.sum():
            return True
    return False


def count_differences(made: Array, got: Array) -> int:
    return sum(int(_differences(*pair).sum()) for pair in _pieces(made, got))
