"""Settles the entries of a table that values leave open, by the pattern of the others.

Rows of zeros, dead neurons and tokens that were never trained are all alike. Any of them gives the
same tensor today, but only the right one converts another checkpoint.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tensorglass.checkpoints.mapping.lines import Indices

Mask = NDArray[np.bool_]
SHORT_LAGS = 16  # all are tried; longer ones only if they divide the table's length
MOST_RULES = 4
LEAST_SHARE = 0.4  # of the entries that a rule must hold for: two joined tensors may have one each


def rules(table: Indices, is_sure: Mask) -> list[tuple[int, int]]:
    """Pairs (lag, step) such that mostly `table[i + lag] == table[i] + step`, best first.

    >>> table = np.array([0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11])
    >>> rules(table, table >= 0)[0]
    (4, 4)
    """
    count = len(table)
    lags = [lag for lag in range(1, count // 2 + 1) if lag <= SHORT_LAGS or count % lag == 0]
    found = []
    for lag in lags:
        steps = (table[lag:] - table[:-lag])[is_sure[lag:] & is_sure[:-lag]]
        if len(steps) > 1:
            values, counts = np.unique(steps, return_counts=True)
            share = counts.max() / (len(steps) + 1)  # a rule seen more often is the safer
            if share >= LEAST_SHARE:
                found.append((-share, lag, int(values[counts.argmax()])))
    return [(lag, step) for _, lag, step in sorted(found)[:MOST_RULES]]


def _continued(table: Indices, is_sure: Mask, lag: int, step: int) -> tuple[Indices, Indices]:
    """The open places that have a sure one some lags before them, and what the rule puts there."""
    places = np.arange(len(table))
    sure_places = np.append(np.where(is_sure, places, -1), np.full(-len(table) % lag, -1))
    before = np.maximum.accumulate(sure_places.reshape(-1, lag), axis=0).ravel()[: len(table)]
    places = places[~is_sure & (before >= 0)]
    return places, table[before[places]] + (places - before[places]) // lag * step


def settle(table: Indices, is_sure: Mask, fits: Callable[[Indices, Indices], Mask]) -> None:
    """Fill open entries in place, where `fits(places, entries)` says that the values allow it."""
    if is_sure.all():
        return

    def adopt(places: Indices, entries: Indices) -> None:
        good = fits(places, entries)
        table[places[good]] = entries[good]
        is_sure[places[good]] = True

    for lag, step in [*rules(table, is_sure), (1, 1)]:
        adopt(*_continued(table, is_sure, lag, step))
        places, entries = _continued(table[::-1], is_sure[::-1], lag, -step)
        adopt(len(table) - 1 - places, entries)
    still_open = np.flatnonzero(~is_sure)
    adopt(still_open, still_open)  # with nothing else to go by, they have not moved
