"""Finds a recipe for each of the candidate's tensors: proposes tables, and checks each in turn.

Weights go first, by the quick search. Those that are left get the slower searches, which then need
to look only at what no recipe has used. Vectors go last, since they follow their weights.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from math import prod

import numpy as np

from tensorglass.checkpoints.mapping.alignment import PROBES, align
from tensorglass.checkpoints.mapping.batch_norms import folded_biases
from tensorglass.checkpoints.mapping.catalog import LONGEST_VECTOR, Catalog
from tensorglass.checkpoints.mapping.checking import Checker, Miss
from tensorglass.checkpoints.mapping.checkpoint import Checkpoint, Held, has_real_numbers
from tensorglass.checkpoints.mapping.crossed import CrossedSearch
from tensorglass.checkpoints.mapping.fingerprints import FARTHEST, FingerprintIndex
from tensorglass.checkpoints.mapping.layers import skeleton_of
from tensorglass.checkpoints.mapping.layout import draft
from tensorglass.checkpoints.mapping.lines import (
    NOWHERE,
    Array,
    LineMatch,
    LineSource,
    View,
    axis_views,
    cut_views,
    finite,
    is_vector,
    spread_over,
)
from tensorglass.checkpoints.mapping.recipe import Recipe, listed
from tensorglass.checkpoints.mapping.steps import Arithmetic, Pad, Take
from tensorglass.checkpoints.mapping.vectors import TIED, Proposal, VectorSearch
from toolkit.errors import counted
from toolkit.formats import FORMATS
from toolkit.ops.arrays import Shape
from toolkit.progress import progress

NEAR = 0.35  # relative RMS error. Anything further off is not worth a mention
SHORTEST_LINE = 4  # shorter lines are found only if they are equal
TELLING_WIDTH = 16  # and from this width on, a likeness is no accident
TELLING_VALUES = 3  # a tensor with fewer distinct values says little about where it came from
MOST_FAILURES = 3  # layers in which a slow search may fail, before it skips the others
FEW = 0.1  # of the elements: if no more differ, the rest is said to be equal
MOVES_GAIN = 1.1  # a note names a change of order only if that comes so much nearer
MOST_MISSING = 0.75  # of the lines, for the others to be worth a note
SMALL = 64  # elements. A larger tensor, such as a mask, can tell by its pattern

Proposer = Callable[[str, Array, Held], Iterator[Proposal]]


class RecipeSearch:
    """`recipes` and `notes` are the result. A note says what was seen where no recipe was found."""

    def __init__(self, reference: Checkpoint, candidate: Checkpoint) -> None:
        self.reference, self.candidate = reference, candidate
        self.catalog = Catalog(reference)
        self.vectors = VectorSearch(self.catalog)
        self.shapes: dict[str, Shape] = {}
        self.recipes: dict[str, Recipe] = {}
        self.notes: dict[str, str] = {}
        self._misses: dict[str, float] = {}  # how far off the subject of each note is
        self._constants: set[str] = set()  # names with a recipe, but no telling values
        self._is_backed = False  # whether any recipe rests on telling values

    def run(self) -> None:
        """Fill `recipes` and `notes`, reading the candidate one tensor at a time."""
        vectors, weights = [], []
        for name in progress(self.candidate, "Mapping", "tensors"):
            got = self.candidate[name]
            self.shapes[name] = got.shape
            if not has_real_numbers(got):
                self.notes[name] = "it holds no real numbers"
            elif is_vector(got.shape) and got.size <= LONGEST_VECTOR:
                vectors.append(name)
            else:
                weights.append(name)
                self._solve(name, got, self._plain)
        lost = self._lost(weights)
        self.catalog.cut_index(width for name in lost for width in self._widths(name))
        for proposer in (self._cut, self._crossed):
            self._search_further(self._lost(weights), proposer)
        for name in self._lost(weights):
            self._solve_without_border(name, self.candidate[name])
        for name in progress(vectors, "Mapping vectors", "tensors"):
            got = self.candidate[name]
            self._solve(name, got, self._vector)
            if name not in self.recipes and got.ndim == 1 and _is_telling(got):
                self._solve_folded_bias(name, got)
        self._drop_empty_guesses()
        self.recipes = {name: self.recipes[name] for name in self.shapes if name in self.recipes}

    def _drop_empty_guesses(self) -> None:
        """Any two models have norms of ones and biases of zeros. Those alone relate nothing.

        And zeros are taken for a norm less 1 only if no other tensor claims that norm.
        """
        readers = Counter(name for recipe in self.recipes.values() for name in recipe.sources)
        is_unrelated = not self._is_backed and len(self.recipes) < len(self.shapes)
        for name, recipe in list(self.recipes.items()):
            is_shifted = any(isinstance(step, Arithmetic) for step in recipe.steps)
            is_claimed = any(readers[source] > 1 for source in recipe.sources)
            if is_unrelated or (name in self._constants and is_shifted and is_claimed):
                del self.recipes[name]
                self.notes[name] = "its values are too plain to tell"

    def _search_further(self, names: list[str], proposer: Proposer) -> None:
        """A slow search that has failed on the same tensor in a few layers is spared the rest."""
        failures: Counter[tuple[object, Shape]] = Counter()
        successes = set()
        for name in progress(names, "Searching further", "tensors"):
            kind = (skeleton_of(name), self.shapes[name])
            if failures[kind] < MOST_FAILURES or kind in successes:
                self._solve(name, self.candidate[name], proposer)
                if name in self.recipes:
                    successes.add(kind)
                else:
                    failures[kind] += 1

    def _lost(self, names: list[str]) -> list[str]:
        """Those with no recipe, and with nothing near either."""
        left = [name for name in names if name not in self.recipes]
        return [name for name in left if self._misses.get(name, np.inf) > NEAR]

    def _widths(self, name: str) -> list[int]:
        return [length for length in self.shapes[name] if length >= SHORTEST_LINE]

    def _solve(self, name: str, got: Array, proposer: Proposer) -> None:
        """Keep the first proposal that gives the tensor, or else a note of the nearest."""
        held = Held(self.reference)
        checker = Checker(got, held, self.catalog.find_vector, self._stored_as(name))
        for match, doubt, _ in proposer(name, got, held):
            if self._is_partial(name, got, match):
                continue
            doubt = self._choose_twins(name, match) or doubt
            found = checker.check(draft(match, got, held[match.sources[0].name].dtype))
            if isinstance(found, Recipe):
                self._keep(name, got, match, replace(found, doubt=doubt))
                return
            self._note_miss(name, got, found, match.view.width)
            is_in_order = not any(isinstance(step, Take) for step in found.recipe.steps)
            if found.distance <= NEAR and is_in_order and match.view.width > 1:
                return  # any other search would come to the same place

    def _stored_as(self, name: str) -> str:
        """The layout, if the file holds this tensor quantised."""
        layout = self.candidate.stored_as.get(name, "")
        return "" if layout in FORMATS else layout

    def _keep(self, name: str, got: Array, match: LineMatch, recipe: Recipe) -> None:
        if _is_telling(got):
            # Any two models may share a mask, or a list of positions.
            self._is_backed |= not _is_index(got)
        else:
            self._constants.add(name)
            doubt = recipe.doubt or "so few distinct values could be equal by chance"
            recipe = replace(recipe, doubt=doubt)
        if match.has_ties and not recipe.doubt:
            recipe = replace(recipe, doubt="some lines are equal, so their order is not known")
        self.recipes[name] = recipe
        self.notes.pop(name, None)
        for number, source in enumerate(match.sources):
            lines = int(np.count_nonzero(match.source_of == number))
            self.catalog.read_count[source.name] += lines * match.view.width
        if match.view.width > 1:
            self.vectors.learn(name, match)

    def _choose_twins(self, name: str, match: LineMatch) -> str:
        """Names break a tie between equal tensors, such as tied embeddings. Returns any doubt."""
        doubt = ""
        for number, source in enumerate(match.sources):
            twins = self.catalog.twins.get(source.name, [])
            if len(twins) > 1:
                if not is_vector(self.shapes[name]) or match.view.width > 1:
                    match.sources[number] = source._replace(name=self.catalog.choose(twins, name))
                doubt = f"{listed(twins)} are equal, so the names decided"
        return doubt

    def _note(self, name: str, distance: float, note: str) -> None:
        if distance < self._misses.get(name, np.inf):
            self._misses[name], self.notes[name] = distance, note

    def _note_miss(self, name: str, got: Array, miss: Miss, width: int) -> None:
        moves = f"({miss.recipe.moves})" if miss.recipe.moves else ""
        nearest = " ".join(filter(None, [listed(miss.recipe.sources), moves]))
        if miss.distance > NEAR:
            if width >= TELLING_WIDTH:
                self._note(name, 1.0, f"like {nearest} line by line, but no factor gives it")
            return
        note = f"{percent(miss.distance)} away from {nearest}, and not by rounding"
        if FEW * got.size > miss.differing or miss.differing == 1:
            note = f"equal to {nearest} in all but {counted(miss.differing, 'element')}"
        has_moves = any(isinstance(step, Take) for step in miss.recipe.steps)
        self._note(name, min(miss.distance * (MOVES_GAIN if has_moves else 1), NEAR), note)

    def _is_partial(self, name: str, got: Array, match: LineMatch) -> bool:
        """Whether some lines have no source and are not padding. If many do have one, note that."""
        missing = np.flatnonzero(match.source_of == NOWHERE)
        if not len(missing):
            return False
        rest = match.view.lines(got)[missing]
        is_new = (rest != rest[0, 0]).any(1)
        if not is_new.any():
            return False
        share = len(missing) / len(match.source_of)
        if share < MOST_MISSING and match.view in axis_views(got.shape):
            noun = ("column", "row")[match.view.axes[-1]] if got.ndim == 2 else "line"
            span = f"{missing[0]}:{missing[-1] + 1}"
            sources = listed([source.name for source in match.sources])
            lost = f"{counted(len(missing), noun)} in {span} with no source"
            self._note(name, share**0.5, f"{lost}; the rest are like {sources}")
        return True

    def _aligned(
        self, got: Array, views: list[View], index: FingerprintIndex, held: Held
    ) -> Iterator[Proposal]:
        """A table for each view whose lines the index knows, the likeliest first."""

        def nearness(view: View) -> float:
            lines = view.lines(got)
            probes = lines[spread_over(np.arange(len(lines)), PROBES)]
            found = [
                min((n.distance for n in index.nominees(line[None])), default=1) for line in probes
            ]
            return float(np.mean(found))

        nearnesses = {view: nearness(view) for view in views}
        # Rounded, so that rows go before columns when both are found.
        views = sorted(
            views, key=lambda view: (round(nearnesses[view], 1), view.width < TELLING_WIDTH)
        )
        for levelled in (False, True):
            for view in views:
                if levelled and nearnesses[view] > FARTHEST:
                    continue
                if match := align(view.lines(got), view, index, held.__getitem__, levelled):
                    yield Proposal(match)
                    yield from _straightened(match)

    def _plain(self, name: str, got: Array, held: Held) -> Iterator[Proposal]:
        """The tensor whole, or lines along one of its axes that are lines of the reference's."""
        view = View.along(got.ndim - 1, got.shape)
        lines = np.arange(got.size // view.width)
        for equal in self.catalog.like(got):
            yield Proposal(LineMatch(view, [LineSource(equal, got.shape, view)], 0 * lines, lines))
        yield from self._aligned(got, axis_views(got.shape), self.catalog.index, held)

    def _cut(self, name: str, got: Array, held: Held) -> Iterator[Proposal]:
        """Lines that are pieces of the reference's lines; then the other way round."""
        yield from self._aligned(got, axis_views(got.shape), self.catalog.cut_index([]), held)
        yield from self._aligned(got, self._pieces(got.shape), self.catalog.index, held)

    def _pieces(self, shape: Shape) -> list[View]:
        widths = [width for width in self.catalog.index.widths if width >= SHORTEST_LINE]
        views = [view for width in widths for view in cut_views(shape, width)]
        return [view for view in views if view.start is None]

    @cached_property
    def _crossed_search(self) -> CrossedSearch:
        return CrossedSearch(self.catalog)

    def _crossed(self, name: str, got: Array, held: Held) -> Iterator[Proposal]:
        for view in axis_views(got.shape):
            lines = view.lines(got)
            for order in self._crossed_search.orders(lines):
                put_back = lines[:, np.argsort(order)]
                if match := align(put_back, view, self.catalog.index, held.__getitem__, False):
                    yield Proposal(replace(match, columns=order))

    def _vector(self, name: str, got: Array, held: Held) -> Iterator[Proposal]:
        """A vector of the reference's vectors; or else a line of a matrix, or a flattened one."""
        yield from self.vectors.proposals(name, got)
        if _is_telling(got) and self._lost([name]):
            views = [*axis_views(got.shape), *self._pieces(got.shape)]
            yield from self._aligned(got, views, self.catalog.index, held)

    def _solve_folded_bias(self, name: str, got: Array) -> None:
        """With each batch norm that was found folded into a weight."""
        used = (by for recipe in self.recipes.values() for by in recipe.named_vectors)
        scales = dict.fromkeys(by for by in used if by.variance is not None)
        checker = Checker(got, Held(self.reference), self.catalog.find_vector)
        for recipe in folded_biases(self.catalog.vectors, scales, got):
            if found := checker.confirm(recipe):
                has_twins = any(len(self.catalog.twins[source]) > 1 for source in found.sources)
                self.recipes[name] = replace(found, doubt=TIED if has_twins else "")
                return

    def _solve_without_border(self, name: str, got: Array) -> None:
        """Zeros added on two axes change every line. What they surround may still be found."""
        is_filled = got != 0
        spans = []
        for axis in range(got.ndim):
            filled = np.flatnonzero(is_filled.any(tuple(k for k in range(got.ndim) if k != axis)))
            spans.append(slice(filled[0], filled[-1] + 1) if len(filled) else slice(0, 0))
        inside = got[tuple(spans)]
        if 0 < inside.size < got.size and not is_vector(inside.shape):
            self._solve(name, inside, lambda *args: chain(self._plain(*args), self._cut(*args)))
            if recipe := self.recipes.get(name):
                ends = zip(spans, got.shape, strict=True)
                pad = Pad(
                    tuple((int(span.start), int(length - span.stop)) for span, length in ends)
                )
                self.recipes[name] = replace(recipe, shape=got.shape, finish=(*recipe.finish, pad))


def _straightened(match: LineMatch) -> Iterator[Proposal]:
    """Training can make a line more like its neighbour than itself. That is not a move."""
    source, lines = match.sources[0], np.arange(len(match.line_of))
    moved = np.count_nonzero((match.line_of != lines) | (match.source_of != 0))
    if 0 < moved < FEW * len(lines) and prod(source.view.outer_shape(source.shape)) == len(lines):
        yield Proposal(LineMatch(match.view, [source], 0 * lines, lines))


def _is_telling(tensor: Array) -> bool:
    """Whether equal values would be more than a coincidence."""
    if tensor.size > SMALL:
        return bool((tensor != tensor.flat[0]).any())
    values = np.unique(finite(tensor))
    return len(values) >= TELLING_VALUES or bool((values != values.round(4)).any())


def _is_index(tensor: Array) -> bool:
    """Whether it is a mask, or a vector that counts from 0."""
    sample = finite(tensor.flat[: SMALL**2])
    return len(np.unique(sample)) <= 2 < sample.size or (
        is_vector(tensor.shape) and np.array_equal(sample, np.arange(sample.size))
    )


def percent(share: float) -> str:
    """
    >>> percent(0.0857), percent(0.00012), percent(0.3)
    ('8.6%', '0.012%', '30%')
    """
    return f"{100 * share:.2g}%"
