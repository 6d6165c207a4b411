"""Finds the order within the lines, when a tensor was reordered along two axes at once.

No line is then recognisable as it lies. But its sorted values are as they were. Those pair some of
the lines, well enough to pair the columns; and with the columns put back, the usual search goes on.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tensorglass.checkpoints.mapping.alignment import (
    USUAL_SPREAD,
    WORST_PROBE_ERROR,
    Alignment,
    Lines,
    errors,
    nearest,
)
from tensorglass.checkpoints.mapping.catalog import Catalog
from tensorglass.checkpoints.mapping.lines import (
    Array,
    Indices,
    LineSource,
    axis_views,
    chunks,
    finite,
    is_vector,
    spread_over,
)
from toolkit.progress import progress

BINS = 16  # a line's profile is the mean of each sixteenth of its sorted values
SEEDS = 512  # lines to pair by their profiles
PROBES = 64
MOST_SOURCES = 2
ROUNDS = 3  # of pairing the columns by the lines, and then the lines by the columns
HOPELESS_ERROR = 0.6  # of the best tenth of the lines, after a round. Chance gives about 0.7


def _profiles(lines: Array) -> Array:
    width = lines.shape[1]
    edges = np.unique(np.linspace(0, width, BINS + 1).astype(np.intp))
    sums = [
        np.add.reduceat(np.sort(finite(lines[part])), edges[:-1], axis=1)
        for part in chunks(len(lines), width)
    ]
    return np.concatenate(sums) / np.diff(edges).astype(np.float32)


def _nearest_profiles(wanted: Array, offered: Array) -> tuple[Indices, Array]:
    wanted, offered = wanted.astype(np.float64), offered.astype(np.float64)
    sizes = (offered**2).sum(1)
    best = np.concatenate(
        [
            (sizes - 2 * wanted[part] @ offered.T).argmin(1)
            for part in chunks(len(wanted), len(sizes))
        ]
    )
    return best, ((wanted - offered[best]) ** 2).sum(1)


class CrossedSearch:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._profiles: dict[int, dict[LineSource, Array]] = defaultdict(dict)
        for name in progress(list(catalog.spare()), "Reading the reference again", "tensors"):
            if not is_vector(shape := catalog.shapes[name]):
                tensor = catalog.reference[name]
                for view in axis_views(shape):
                    profiles = _profiles(view.lines(tensor))
                    self._profiles[view.width][LineSource(name, shape, view)] = profiles

    def orders(self, lines: Array) -> Iterator[Indices]:
        """Each says, for each element of a line, where it may have been in the source's line."""
        if shelf := self._profiles.get(lines.shape[1]):
            sample = lines[spread_over(np.arange(len(lines)), SEEDS)]
            profiles = _profiles(sample)
            yield from self._orders(sample, profiles, shelf)
            # A line's size tells much, unless there was a factor too.
            sizeless = {source: _unit(offered) for source, offered in shelf.items()}
            yield from self._orders(sample, _unit(profiles), sizeless)

    def _orders(
        self, sample: Array, profiles: Array, shelf: dict[LineSource, Array]
    ) -> Iterator[Indices]:
        probes = profiles[spread_over(np.arange(len(sample)), PROBES)]
        gaps = np.stack([_nearest_profiles(probes, offered)[1] for offered in shelf.values()])
        votes = np.bincount(gaps.argmin(0), minlength=len(shelf))
        for number in np.argsort(-votes, kind="stable")[:MOST_SOURCES]:
            if not votes[number]:
                return
            source = list(shelf)[number]
            offered = source.view.lines(self.catalog.reference[source.name])
            partners = _nearest_profiles(profiles, shelf[source])[0]
            if (order := _column_order(sample, offered, partners)) is not None:
                yield order


def _column_order(sample: Array, offered: Array, partners: Indices) -> Indices | None:
    """`partners` is a first guess at the line of `offered` that each of `sample` is."""
    width = sample.shape[1]
    some = sample[:, spread_over(np.arange(width), SEEDS)]
    everyone = kept = np.arange(len(sample))
    wanted = Lines(some)
    for _ in range(ROUNDS):
        order = nearest(_unit(some[kept].T), _unit(offered[partners[kept]].T))[0]
        moved = Lines(offered[:, order])
        partners = nearest(wanted.sketches(everyone), moved.sketches(np.arange(moved.count)))[0]
        error = errors(wanted, everyone, moved, partners)
        good = np.quantile(error, 0.1)
        if good > HOPELESS_ERROR:
            return None
        # The lines of a fused weight's other sources fit badly, and are left out.
        kept = np.flatnonzero(error <= max((good + error.max()) / 2, USUAL_SPREAD * good))
    if good > WORST_PROBE_ERROR or (np.diff(order) > 0).all():
        return None
    alignment = Alignment(Lines(sample[kept].T))
    alignment.offer(Lines(offered[partners[kept]].T))
    order = alignment.settled()
    return order if np.array_equal(np.sort(order), np.arange(width)) else None


def _unit(rows: Array) -> Array:
    """Centred, and of length 1."""
    rows = finite(rows)
    rows -= rows.mean(1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
