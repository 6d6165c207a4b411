"""Completes a draft with factors and casts, and keeps it only if it gives the candidate's tensor.

Nearness is not enough, since weights that were trained further are near too. What is left must be
nothing at all, or the last place of a float, or rounding to a grid.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.factors import VectorFinder, fit
from tensorglass.checkpoints.mapping.layout import Draft
from tensorglass.checkpoints.mapping.leftovers import (
    FLOAT32,
    FLOAT32_ERROR,
    count_differences,
    distance,
    exact_casts,
    float_rounding,
    has_few_levels,
    is_float,
    is_float_arithmetic,
    is_within_steps,
)
from tensorglass.checkpoints.mapping.lines import Array
from tensorglass.checkpoints.mapping.recipe import Part, Recipe
from tensorglass.checkpoints.mapping.steps import (
    Cast,
    Spelling,
    Take,
    Tensors,
)
from tensorglass.explaining.rounding import find_rounding

COARSEST_PLACE = 2.0**-7  # bfloat16's
# Their makers search for the levels, and may not pick the nearest.
LOOSE_LAYOUTS = re.compile(r"GPTQ|AWQ|compressed|Q\d_K|IQ\d", re.IGNORECASE)
LISTING = Spelling(str, lambda table: table.tobytes().hex())


class Miss(NamedTuple):
    """The moves gave something near the tensor, but not the tensor."""

    recipe: Recipe
    distance: float  # the relative RMS error
    differing: int  # elements


def _rounding(made: Array, got: Array, leeway: float = 0.0) -> str:
    """How `made` was rounded to give `got`, in words. Empty if it was not."""
    return str(find_rounding(made, got, leeway) or "")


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
        """The draft with factors and offsets fitted to each part, if that gives the tensor."""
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
        differing = count_differences(as_stored, self.got)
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
        if (casts := exact_casts(made, got)) is not None:
            return replace(recipe, finish=(*recipe.finish, *casts))
        noise = distance(made, got)
        if is_float(got.dtype):
            words = float_rounding(made, got) if not leeway and noise < COARSEST_PLACE else ""
            if words or (leeway and is_float_arithmetic(recipe, self.weights, made, got, leeway)):
                casts = [] if made.dtype == got.dtype else [Cast(got.dtype)]
                return replace(recipe, finish=(*recipe.finish, *casts), noise=noise, rounding=words)
        words = _rounding(made, got, leeway) or self._parts_rounding(recipe, draft, leeway)
        is_loose = LOOSE_LAYOUTS.search(self.stored_as) or (
            recipe.has_fitted_numbers and has_few_levels(got)
        )
        if not words and is_loose and is_within_steps(made, got):
            how = f"stored as {self.stored_as}" if self.stored_as else "rounded to a grid"
            words = f"{how}, and as near as its steps allow (a smaller change would not show)"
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
            if exact_casts(made, target) is None:
                found.append(_part_rounding(moves, made, target, leeway))
                if not found[-1]:
                    return ""
        return f"{' or '.join(dict.fromkeys(found))}, before it was moved" if found else ""
