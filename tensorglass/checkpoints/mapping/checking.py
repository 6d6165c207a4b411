"""Completes a draft with factors and casts, and keeps it only if it gives the candidate's tensor.

Nearness is not enough, since weights that were trained further are near too. What is left must be
nothing at all, or the last place of a float, or rounding to a grid.
"""

from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensorglass.checkpoints.mapping.factors import VectorFinder, fit
from tensorglass.checkpoints.mapping.layout import Draft
from tensorglass.checkpoints.mapping.lines import Array, chunks, finite
from tensorglass.checkpoints.mapping.recipe import Part, Recipe, run
from tensorglass.checkpoints.mapping.steps import (
    Arithmetic,
    Cast,
    NamedVector,
    Spelling,
    Step,
    Take,
    Tensors,
)
from tensorglass.explaining.rounding import find_rounding
from toolkit.formats import format_of

FLOAT32 = np.dtype(np.float32)
HALVES = [np.dtype(ml_dtypes.bfloat16), np.dtype(np.float16)]  # fewest digits first
FLOAT32_ERROR = 1e-6  # a few roundings, in the converter's arithmetic and in ours
COARSEST_PLACE = 2.0**-7  # bfloat16's
SHORTEST_BLOCK = 16  # of the elements that share a scale in any stored layout
# Rounding to the nearest level leaves 0.29 of a step, and GPTQ's error feedback somewhat more.
MOST_STEPS, MOST_STEPS_IN_A_LINE = 0.45, 1.0
LISTING = Spelling(str, lambda table: table.tobytes().hex())


class Miss(NamedTuple):
    """The moves gave something near the tensor, but not the tensor."""

    recipe: Recipe
    distance: float  # the relative RMS error
    differing: int  # elements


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


def _is_float(dtype: np.dtype) -> bool:
    fmt = format_of(dtype)
    return fmt is not None and fmt.is_float


def _survives(x: Array, *dtypes: np.dtype, as_: Array) -> bool:
    casts = [Cast(dtype) for dtype in (*dtypes, as_.dtype)]
    return all(are_equal(run(casts, made, {}), got) for made, got in _pieces(x, as_))


def _holds(dtype: np.dtype, x: Array) -> bool:
    return x.dtype == dtype or _survives(x, dtype, as_=x)


def _casts(made: Array, got: Array) -> list[Step] | None:
    """The casts that turn `made` into `got` exactly, if any do."""
    # A cast to an integer cuts the fraction off, and is taken only if it loses nothing.
    if not _is_float(got.dtype) and not _holds(got.dtype, made):
        return None
    last: list[Step] = [] if made.dtype == got.dtype else [Cast(got.dtype)]
    if _survives(made, as_=got):
        return last
    for dtype in (*HALVES, FLOAT32):
        if _is_float(got.dtype) and _survives(made, dtype, as_=got):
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


def _is_float_arithmetic(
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


def _float_rounding(made: Array, got: Array) -> str:
    """Words for a loss of digits that is no plain cast of `made`. Empty if it is not one."""
    if _casts(got, made) is not None:
        return f"it is the reference that is rounded, to {_precision(made).name}"
    precision = _precision(got)
    if precision == FLOAT32 or _holds(precision, made):
        return ""
    is_inward = all((abs(finite(b)) <= abs(finite(a))).all() for a, b in _pieces(made, got))
    if is_inward and _is_within_last_place(made, got, float(ml_dtypes.finfo(precision).eps)):
        return f"cut off to {precision.name}, not rounded to the nearest"
    return ""


def _is_within_stored_steps(made: Array, got: Array) -> bool:
    """For a tensor that its file holds quantised, on a grid that `find_rounding` does not know.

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


def _rounding(made: Array, got: Array, leeway: float = 0.0) -> str:
    """How `made` was rounded to give `got`, in words. Empty if it was not."""
    if found := find_rounding(made, got, leeway):
        return str(found)
    return ""


def _in_source_order(part: Part, x: Array) -> Array:
    """Blocks that shared a scale lie together again, if the moves came after the rounding."""
    if all(isinstance(step, Take) for step in part.steps):
        for step in part.steps:
            assert isinstance(step, Take)
            x = x.take(np.argsort(step.indices, kind="stable"), step.axis)
    return x


def _part_rounding(part: Part, made: Array, target: Array, leeway: float) -> str:
    words = _rounding(made, target, leeway)
    if not words and part.steps:
        words = _rounding(_in_source_order(part, made), _in_source_order(part, target), leeway)
    return words


class Checker:
    """Tests drafts of one of the candidate's tensors."""

    def __init__(
        self, got: Array, weights: Tensors, find_vector: VectorFinder, stored_as: str = ""
    ) -> None:
        self.got, self.weights, self.find_vector = got, weights, find_vector
        self._misses: dict[tuple[object, ...], Miss] = {}
        self.stored_as = stored_as  # the layout, if the file holds it quantised

    def check(self, draft: Draft) -> Recipe | Miss:
        """The draft as it is; or else with factors and offsets; or else how far off it is."""
        recipe = self._with_one_type(draft.recipe)
        # By rows or by columns, two searches often come to the same recipe.
        key = (recipe.sources, recipe.axis, *(step.code("", LISTING) for step in recipe.steps))
        if key not in self._misses:
            if found := self._finished(recipe, draft, 0.0) or self._scaled(draft):
                return found
            self._misses[key] = self._miss(recipe)
        return self._misses[key]

    def confirm(self, recipe: Recipe) -> Recipe | None:
        """The recipe with its casts, if its own arithmetic gives the tensor."""
        return self._finished(recipe, Draft(recipe, [self.got]), FLOAT32_ERROR)

    def _scaled(self, draft: Draft) -> Recipe | None:
        fits = [
            list(fit(part.apply(self.weights), target, self.find_vector))
            for part, target in zip(draft.recipe.parts, draft.targets, strict=True)
        ]
        for attempt in zip(*fits, strict=False):
            if not any(each.steps for each in attempt):
                continue
            widen = Cast(FLOAT32, is_for_arithmetic=True)
            parts = []
            for part, each in zip(draft.recipe.parts, attempt, strict=True):
                is_wide = self._dtype_of(part) in (np.float32, np.float64)
                steps = [*part.steps, *([] if is_wide else [widen]), *each.steps]
                parts.append(part._replace(steps=tuple(steps)))
            scaled = replace(draft.recipe, parts=tuple(parts))
            if found := self._finished(scaled, draft, max(each.leeway for each in attempt)):
                return found
        return None

    def _miss(self, recipe: Recipe) -> Miss:
        made = recipe.apply(self.weights)
        as_stored = Cast(self.got.dtype).apply(made, {})
        differing = sum(int(_differences(*pair).sum()) for pair in _pieces(as_stored, self.got))
        return Miss(recipe, distance(made, self.got), differing)

    def _dtype_of(self, part: Part) -> np.dtype | None:
        return None if part.source is None else self.weights[part.source].dtype

    def _with_one_type(self, recipe: Recipe) -> Recipe:
        """NumPy cannot join float16 with bfloat16."""
        if len({self._dtype_of(part) for part in recipe.parts} - {None}) == 1:
            return recipe
        widen = Cast(FLOAT32, is_for_arithmetic=True)
        parts = tuple(part._replace(steps=(*part.steps, widen)) for part in recipe.parts)
        return replace(recipe, parts=parts)

    def _finished(self, recipe: Recipe, draft: Draft, leeway: float) -> Recipe | None:
        """The recipe with its casts and its rounding, if those explain all that is left.

        A `leeway` means that it has fitted numbers, which may be off by that much.
        """
        got, made = self.got, recipe.apply(self.weights)
        if (casts := _casts(made, got)) is not None:
            return replace(recipe, finish=(*recipe.finish, *casts))
        noise = distance(made, got)
        if _is_float(got.dtype):
            words = _float_rounding(made, got) if not leeway and noise < COARSEST_PLACE else ""
            if words or (leeway and _is_float_arithmetic(recipe, self.weights, made, got, leeway)):
                casts = [] if made.dtype == got.dtype else [Cast(got.dtype)]
                return replace(recipe, finish=(*recipe.finish, *casts), noise=noise, rounding=words)
        words = _rounding(made, got, leeway) or self._parts_rounding(recipe, draft, leeway)
        if not words and self.stored_as and _is_within_stored_steps(made, got):
            words = f"stored as {self.stored_as}, with the error that its steps give"
        if not words and not leeway and (words := _rounding(got, made)):
            words = f"it is the reference that is {words}"
        return replace(recipe, noise=noise, rounding=words) if words else None

    def _parts_rounding(self, recipe: Recipe, draft: Draft, leeway: float) -> str:
        """Each part may have been rounded by itself, or not at all, before it was moved."""
        if not any(recipe.steps) and len(recipe.parts) == 1:
            return ""
        found = []
        for part, moves, target in zip(
            recipe.parts, draft.recipe.parts, draft.targets, strict=True
        ):
            made = part.apply(self.weights)
            if _casts(made, target) is None:
                found.append(_part_rounding(moves, made, target, leeway))
                if not found[-1]:
                    return ""
        return f"{' or '.join(dict.fromkeys(found))}, before it was moved" if found else ""
