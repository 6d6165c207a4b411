"""Proposes sources for a bias or a norm, whose single elements are too short to be recognised.

A vector is another one whole; or it was moved as some weight's rows were; or its values are found
exactly, in runs or one by one.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.alignment import APART, CLEARLY_WORSE, FLOAT_ERROR
from tensorglass.checkpoints.mapping.catalog import Catalog, likeness
from tensorglass.checkpoints.mapping.lines import (
    NOWHERE,
    Array,
    Indices,
    LineMatch,
    LineSource,
    View,
    finite,
)
from tensorglass.checkpoints.mapping.patterns import settle
from toolkit.ops.arrays import Shape

WORST_ERROR = 0.2  # 1 - |correlation|, for a vector to be worth checking
SHORTEST_RUN = 4  # distinct values: fewer are found in a row by chance
MOST_RUNS = 64
LEAST_UNIQUE = 0.9  # of the values, for a vector to be traced one element at a time
TIED = "other vectors have the same values, so the names decided"


class Proposal(NamedTuple):
    match: LineMatch
    doubt: str = ""
    error: float = 0.0


class _Table(NamedTuple):
    """How a weight's rows were moved, and the weights that were moved so, with their sources."""

    source_of: Indices
    line_of: Indices
    lengths: tuple[int, ...]
    users: dict[str, list[str]]


def _centred(rows: Array) -> Array:
    rows = finite(rows).astype(np.float64)
    return rows - rows.mean(-1, keepdims=True)


def _errors(rows: Array, wanted: Array) -> Array:
    """1 - |correlation| for each row. It is 0 only if they are equal, or constants 1 apart."""
    with np.errstate(all="ignore"):
        centred, centre = _centred(rows), _centred(wanted)
        sizes = np.linalg.norm(centred, axis=1) * np.linalg.norm(centre)
        errors = np.where(sizes > 0, 1 - abs(centred @ centre) / sizes, 1).clip(FLOAT_ERROR)
        errors[(abs(finite(rows) - finite(wanted)) == 1).all(1)] = FLOAT_ERROR
        errors[(rows.astype(wanted.dtype) == wanted).all(1)] = 0
    return errors


class VectorSearch:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._tables: dict[int, dict[bytes, _Table]] = defaultdict(dict)
        self._pools: dict[np.dtype, tuple[Array, Indices]] = {}
        self._names: dict[int, list[str]] = defaultdict(list)
        for name, vector in catalog.vectors.items():
            self._names[len(vector)].append(name)
        self._stacks = {
            length: np.stack([catalog.vectors[name].astype(np.float64) for name in names])
            for length, names in self._names.items()
        }

    def learn(self, name: str, match: LineMatch) -> None:
        """Remember how a weight was moved. Its bias was probably moved in the same way."""
        sources = [source.name for source in match.sources]
        lengths = tuple(int(np.prod(s.view.outer_shape(s.shape))) for s in match.sources)
        moves = [(match.source_of, match.line_of, lengths)]
        if match.columns is not None:
            moves.append((0 * match.columns, match.columns, (match.view.width,)))
        for source_of, line_of, lengths in moves:
            is_whole = len(lengths) == 1 and np.array_equal(line_of, np.arange(lengths[0]))
            if not is_whole and all(length in self._stacks for length in lengths):
                key = source_of.tobytes() + line_of.tobytes() + bytes(str(lengths), "ascii")
                table = _Table(source_of, line_of, lengths, {})
                self._tables[len(line_of)].setdefault(key, table).users[name] = sources

    def proposals(self, name: str, got: Array) -> Iterator[Proposal]:
        values = got.ravel()
        found = list(self._by_tables(name, got))
        # Where values cannot tell, a bias follows its own weight, and no other.
        siblings = [proposal for proposal, is_sibling in found if is_sibling]
        others = [proposal for proposal, is_sibling in found if not is_sibling]
        ranked = [*siblings, *self._whole(name, got), *others]
        yield from sorted(ranked, key=lambda proposal: proposal.error)
        if len(np.unique(finite(values))) >= SHORTEST_RUN:
            yield from self._by_values(got)

    def _match(
        self, shape: Shape, names: list[str], source_of: Indices, line_of: Indices
    ) -> LineMatch:
        shapes = [self.catalog.shapes[name] for name in names]
        sources = [
            LineSource(n, s, View.of_elements(s)) for n, s in zip(names, shapes, strict=True)
        ]
        return LineMatch(View.of_elements(shape), sources, source_of, line_of)

    def _best(
        self, length: int, lines: Indices, wanted: Array, hint: str
    ) -> tuple[str, float, str]:
        """The vector of that length whose `lines` are most like `wanted`; its error; any doubt."""
        errors = _errors(self._stacks[length][:, lines], wanted)
        least = errors.min()
        rivals = np.flatnonzero(errors <= CLEARLY_WORSE * least)
        names = [self._names[length][k] for k in rivals if errors[k] <= least + FLOAT_ERROR / 2]
        tied = [twin for name in names for twin in self.catalog.twins[name]]
        doubt = ""
        if len(tied) > 1:
            doubt = TIED
        elif len(rivals) > 1:
            doubt = "another vector is about as near"
        return self.catalog.choose(tied, hint), least, doubt

    def _whole(self, name: str, got: Array) -> Iterator[Proposal]:
        if got.size in self._stacks:
            lines = np.arange(got.size)
            source, error, doubt = self._best(got.size, lines, got.ravel(), name)
            if error <= WORST_ERROR:
                yield Proposal(self._match(got.shape, [source], 0 * lines, lines), doubt, error)

    def _by_tables(self, name: str, got: Array) -> Iterator[tuple[Proposal, bool]]:
        """Each proposal, and whether it follows the weight whose name differs only at the end."""
        values = got.ravel()
        for table in self._tables.get(got.size, {}).values():
            weight = max(table.users, key=lambda user: likeness(user, name))
            found = []
            for number, length in enumerate(table.lengths):
                here = table.source_of == number
                hint = table.users[weight][number]
                found.append(self._best(length, table.line_of[here], values[here], hint))
            names, errors, doubts = zip(*found, strict=True)
            padding = values[table.source_of == NOWHERE]
            if max(errors) <= WORST_ERROR and (padding == padding[:1]).all():
                match = self._match(got.shape, list(names), table.source_of, table.line_of)
                is_sibling = _stem(weight) == _stem(name)
                yield Proposal(match, max(doubts), max(errors)), is_sibling

    def _pool(self, dtype: np.dtype) -> tuple[Array, Indices]:
        """All the vectors' values as that type would hold them, and a number for each place."""
        if dtype not in self._pools:
            vectors = self.catalog.vectors.values()
            with np.errstate(all="ignore"):
                pool = np.concatenate([x.astype(dtype).astype(np.float64) for x in vectors])
            numbers = [k * APART + np.arange(len(x)) for k, x in enumerate(vectors)]
            self._pools[dtype] = pool, np.concatenate(numbers)
        return self._pools[dtype]

    def _by_values(self, got: Array) -> Iterator[Proposal]:
        """Exact values, wherever they lie in the reference's vectors."""
        names = list(self.catalog.vectors)
        if not names:
            return
        pool, numbers = self._pool(got.dtype)
        values = got.ravel().astype(np.float64)
        for trace in (_in_runs, _one_by_one):
            if (table := trace(values, pool, numbers)) is not None:
                is_found = table != NOWHERE
                owners, renumbered = np.unique(table[is_found] // APART, return_inverse=True)
                source_of = np.full(len(table), NOWHERE)
                source_of[is_found] = renumbered
                sources = [names[k] for k in owners]
                yield Proposal(self._match(got.shape, sources, source_of, table % APART))


def _stem(name: str) -> str:
    return name.removesuffix("weight").removesuffix("kernel").removesuffix("bias")


def _in_runs(values: Array, pool: Array, numbers: Indices) -> Indices | None:
    """A few slices, each as long as it can be, and perhaps padding at the end."""
    table, done = np.full(len(values), NOWHERE), 0
    for _ in range(MOST_RUNS):
        if (values[done:] == values[-1]).all() and (done == len(values) or done > 0):
            return table
        runs = []
        for start in _likely_starts(values[done:], pool):
            count = min(len(values) - done, len(pool) - start)
            span = slice(start, start + count)
            fits = pool[span] == values[done : done + count]
            fits &= numbers[span] == numbers[start] + np.arange(count)
            runs.append((np.append(fits, False).argmin(), start))
        length, start = max(runs, default=(0, 0))
        if len(np.unique(values[done : done + length])) < SHORTEST_RUN:
            return None
        table[done : done + length] = numbers[start : start + length]
        done += int(length)
    return None


def _likely_starts(values: Array, pool: Array) -> Indices:
    starts = np.flatnonzero(pool == values[0])
    for ahead in range(1, min(len(values), SHORTEST_RUN)):
        starts = starts[starts + ahead < len(pool)]
        starts = starts[pool[starts + ahead] == values[ahead]]
    return starts[:MOST_RUNS]


def _one_by_one(values: Array, pool: Array, numbers: Indices) -> Indices | None:
    """Any order at all, if the values have digits enough to occur only once."""
    holders = np.isin(pool, values)
    # Chance gives a few equal values in any vector, and a source gives many.
    owners, counts = np.unique(numbers[holders] // APART, return_counts=True)
    is_source = np.isin(
        numbers // APART, owners[counts >= max(SHORTEST_RUN, len(values) // MOST_RUNS)]
    )
    pool, numbers = pool[is_source], numbers[is_source]
    order = np.argsort(pool)
    first, last = (np.searchsorted(pool[order], values, side) for side in ("left", "right"))
    is_sure = last - first == 1
    if (last == first).any() or len(np.unique(values[is_sure])) < LEAST_UNIQUE * len(values):
        return None
    table = numbers[order[first]]

    def fits(places: Indices, entries: Indices) -> Array:
        at = np.searchsorted(numbers, entries).clip(max=len(numbers) - 1)
        return (numbers[at] == entries) & (pool[at] == values[places])

    settle(table, is_sure, fits)
    return table
