"""Finds, for each line of a tensor, the line of the reference's that it is.

Equal lines are found by hashing. Others are found by correlation, which ignores a factor and an
offset on each line and is hardly changed by rounding. A line's *error* is 1 - |correlation|.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from tensorglass.checkpoints.mapping.fingerprints import FingerprintIndex
from tensorglass.checkpoints.mapping.lines import (
    NOWHERE,
    Array,
    Indices,
    LineMatch,
    LineSource,
    View,
    chunks,
    finite,
    spread_over,
)
from tensorglass.checkpoints.mapping.patterns import Mask, settle

Floats = NDArray[np.float32]

SKETCH = 128  # long lines are compared through a random projection to this many numbers
PROBES = 3  # lines to look up in the index at a time
WORST_ERROR = 0.4  # a line with more has no source; rounding to 4 bits gives about 0.01
WORST_PROBE_ERROR = 0.12  # for a source to be looked into. Trained rows are often fairly alike
CHANCE = 0.02  # how often a line with no source may be given one, for the check to throw out
FLOAT_ERROR = 1e-6  # float32 cannot tell smaller errors apart
CAST_ERROR = 1e-4  # lines with more are not equal, even after a cast to 16 bits
CLEARLY_WORSE = 2.0  # a rival with this many times the error is no rival
MANY_PAIRS = 1 << 16  # of lines: worth trying first whether they lie in the same order
USUAL_SPREAD = 3.0  # times the usual error: rounding treats some lines worse than others
FAINT = 0.5  # of the usual size: a line so small may have been rounded to nothing
APART = 1 << 40  # between the sources' lines, when all are numbered in one table


@lru_cache(16)
def _projection(width: int) -> Floats:
    return np.random.default_rng(width).standard_normal((width, SKETCH), np.float32)


def _unit(rows: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows


class Lines:
    """A matrix whose rows are to be compared. If `levelled`, each column is given the same size."""

    def __init__(self, values: Array, levelled: bool = False) -> None:
        self.values = np.ascontiguousarray(values)
        self.count, self.width = values.shape
        self.weights = None
        if levelled:
            sample = _unit(finite(self.values[spread_over(np.arange(self.count), 1024)]))
            sizes = abs(sample).mean(0)
            self.weights = 1 / np.where(sizes > 0, sizes, 1)

    def centred(self, which: Indices | slice) -> Floats:
        rows = finite(self.values[which])
        if self.weights is not None:
            rows *= self.weights
        rows -= rows.mean(1, keepdims=True)
        return rows

    def sketches(self, which: Indices) -> Floats:
        """Short rows of length 1, whose products are nearly the lines' correlations."""
        parts = []
        for part in chunks(len(which), self.width):
            rows = self.centred(which[part])
            parts.append(rows @ _projection(self.width) if self.width > SKETCH else rows)
        return _unit(np.concatenate(parts))

    @cached_property
    def is_blank(self) -> Mask:
        """Which lines hold one value throughout."""
        blank = self.values[:, 0] == self.values[:, -1]
        maybe = np.flatnonzero(blank)
        for part in chunks(len(maybe), self.width):
            rows = self.values[maybe[part]]
            blank[maybe[part]] = (rows == rows[:, :1]).all(1)
        return blank

    @cached_property
    def chance_error(self) -> float:
        """An error that an unrelated line would seldom get under. Short lines correlate by luck."""
        if self.width <= 2:
            return FLOAT_ERROR
        unexplained = (CHANCE / self.count) ** (2 / (self.width - 2))
        return max(1 - (1 - unexplained) ** 0.5, 2 * FLOAT_ERROR)

    def correlations(self, probes: Floats) -> Floats:
        """Of each line with each of a few that are centred and of length 1, without the sign."""
        parts = chunks(self.count, self.width)
        return abs(np.concatenate([_unit(self.centred(part)) @ probes.T for part in parts]))

    def is_faint(self, which: Indices) -> Mask:
        sample = spread_over(np.arange(self.count), 256)
        usual = np.median(self.centred(sample).std(1))
        return self.centred(which).std(1) <= FAINT * usual

    def hashes(self, dtype: np.dtype) -> list[int]:
        found = []
        for part in chunks(self.count, self.width):
            with np.errstate(all="ignore"):
                found += [
                    hash(row.tobytes()) for row in self.values[part].astype(dtype, copy=False)
                ]
        return found


def errors(wanted: Lines, places: Indices, offered: Lines, entries: Indices) -> Floats:
    """The error of each pair of lines, from all of their elements."""
    found = np.empty(len(places), np.float32)
    for part in chunks(len(places), wanted.width):
        first, second = _unit(wanted.centred(places[part])), _unit(offered.centred(entries[part]))
        found[part] = 1 - abs(np.einsum("ij,ij->i", first, second))
    return found.clip(FLOAT_ERROR)


def nearest(wanted: Floats, offered: Floats) -> tuple[Indices, Mask]:
    """For each sketch the nearest that is offered, and whether the next is clearly worse."""
    best, is_clear = np.empty(len(wanted), np.intp), np.empty(len(wanted), bool)
    for part in chunks(len(wanted), min(len(offered) // 8, 1024)):
        scores = wanted[part] @ offered.T
        np.abs(scores, out=scores)
        best[part] = scores.argmax(1)
        at = (np.arange(len(scores)), best[part])
        least_error = (1 - scores[at]).clip(FLOAT_ERROR)
        scores[at] = 0
        is_clear[part] = 1 - scores.max(1) > CLEARLY_WORSE * least_error
    return best, is_clear


class Alignment:
    """The best line found so far for each of `wanted`, among the sources that were offered."""

    def __init__(self, wanted: Lines) -> None:
        self.wanted = wanted
        self.offered: list[Lines] = []
        self.table = np.full(wanted.count, NOWHERE, np.intp)  # source * APART + line
        self.error = np.full(wanted.count, WORST_ERROR, np.float32)  # 0 only if equal
        self.is_sure = np.zeros(wanted.count, bool)

    @property
    def inexact(self) -> Indices:
        return np.flatnonzero((self.error > 0) & ~self.wanted.is_blank)

    def consider(self, offered: Lines, probes: Indices) -> bool:
        """Offer a source only if one of these few lines would gain by it."""
        least = 1 - offered.correlations(_unit(self.wanted.centred(probes))).max(0)
        is_better = (CLEARLY_WORSE * least < self.error[probes]) | (self.table[probes] == NOWHERE)
        # Levelling is rough, since a fused weight's columns are sized by all of its sources.
        worst = WORST_PROBE_ERROR if offered.weights is None else WORST_ERROR
        is_possible = least < min(offered.chance_error, worst)
        if not ((is_better & is_possible) | (least <= FLOAT_ERROR)).any():
            return False
        return self.offer(offered, may_be_equal=least.min() <= CAST_ERROR)

    def offer(self, offered: Lines, may_be_equal: bool = True) -> bool:
        """Take the lines of one more source that are the best so far. Say whether any were."""
        self.offered.append(offered)
        if may_be_equal:
            self._take_equal()
        places = self.inexact
        if len(places) * offered.count > MANY_PAIRS:
            places = np.setdiff1d(places, self._take_in_order(places), assume_unique=True)
        if len(places):
            sketches = offered.sketches(np.arange(offered.count))
            entries, is_clear = nearest(self.wanted.sketches(places), sketches)
            self._take(places, entries, errors(self.wanted, places, offered, entries), is_clear)
        if (self.table // APART == len(self.offered) - 1).any():
            return True
        self.offered.pop()
        return False

    def _take(self, places: Indices, entries: Indices, error: Floats, is_clear: Mask) -> None:
        before = self.error[places]
        better = error < np.minimum(before, self.offered[-1].chance_error)
        is_close_call = np.maximum(error, before) < CLEARLY_WORSE * np.minimum(error, before)
        is_close_call &= self.table[places] != NOWHERE
        self.is_sure[places[better]] = is_clear[better]
        self.is_sure[places[is_close_call]] = False
        self.table[places[better]] = (len(self.offered) - 1) * APART + entries[better]
        self.error[places[better]] = error[better]

    @cached_property
    def _hashes(self) -> list[int]:
        return self.wanted.hashes(self.wanted.values.dtype)

    def _take_equal(self) -> None:
        holders: dict[int, list[int]] = {}
        for line, key in enumerate(self.offered[-1].hashes(self.wanted.values.dtype)):
            holders.setdefault(key, []).append(line)
        places = [place for place in self.inexact.tolist() if self._hashes[place] in holders]
        found = [holders[self._hashes[place]] for place in places]
        entries = np.array([lines[0] for lines in found], np.intp)
        is_only = np.array([len(lines) == 1 for lines in found], bool)
        self._take(np.array(places, np.intp), entries, np.zeros(len(places), np.float32), is_only)

    def _take_in_order(self, places: Indices) -> Indices:
        """Most lines follow their neighbours. Take those that do, without comparing all pairs."""
        offered = self.offered[-1]
        anchors = spread_over(places, 16)
        scores = offered.correlations(_unit(self.wanted.centred(anchors)))
        shifts, anchor_errors = scores.argmax(0) - anchors, 1 - scores.max(0)
        shift = shifts[anchor_errors.argmin()]
        places = places[(places + shift >= 0) & (places + shift < offered.count)]
        error = errors(self.wanted, places, offered, places + shift)
        usual = max(np.median(anchor_errors[shifts == shift]), FLOAT_ERROR)
        fits = error <= min(USUAL_SPREAD * usual, WORST_ERROR)
        if 2 * fits.sum() < len(places):
            return places[:0]
        self._take(places, places + shift, error, fits)
        return places[fits]

    def _fits(self, places: Indices, entries: Indices) -> Mask:
        """Whether each entry is about as good as the best that was found for its place."""
        good = np.zeros(len(places), bool)
        for number, offered in enumerate(self.offered):
            lines = entries - number * APART
            here = np.flatnonzero((lines >= 0) & (lines < offered.count))
            if not len(here):
                continue
            at, lines = places[here], lines[here]
            error = errors(self.wanted, at, offered, lines)
            is_near = error <= np.minimum(CLEARLY_WORSE * self.error[at], 2 * WORST_ERROR)
            with np.errstate(all="ignore"):
                as_stored = offered.values[lines].astype(self.wanted.values.dtype)
            is_equal = (as_stored == self.wanted.values[at]).all(1)
            is_lost = self.wanted.is_blank[at] & offered.is_faint(lines)
            good[here] = is_equal | is_near | (is_lost & (self.error[self.is_sure] > 0).any())
        return good

    def settled(self) -> Indices:
        settle(self.table, self.is_sure, self._fits)
        return self.table

    def worst_lines(self) -> Indices:
        """The lines likeliest to come from a source that has not been offered."""
        places = self.inexact
        if not len(places):
            return places
        error = self.error[places]
        return spread_over(places[error >= error.max() / CLEARLY_WORSE], PROBES)


def align(
    lines: Array, view: View, index: FingerprintIndex, read: Callable[[str], Array], levelled: bool
) -> LineMatch | None:
    """Where `lines` came from. Each round looks up those that fit worst, to find a new source."""
    alignment = Alignment(Lines(lines, levelled))
    sources: list[LineSource] = []
    is_gaining = True
    while is_gaining and len(probes := alignment.worst_lines()):
        is_gaining = False
        for _, source in index.nominees(lines[probes]):
            if source in sources or not alignment.error[probes].any():
                continue
            offered = Lines(source.view.lines(read(source.name)), levelled)
            if alignment.consider(offered, probes):
                sources.append(source)
                is_gaining = True
    if not sources:
        return None
    table = alignment.settled()
    is_found = table != NOWHERE
    numbers, renumbered = np.unique(table[is_found] // APART, return_inverse=True)
    source_of = np.full(len(table), NOWHERE, np.intp)
    source_of[is_found] = renumbered
    has_ties = bool((is_found & ~alignment.is_sure & (alignment.error == 0)).any())
    line_of = np.where(is_found, table % APART, NOWHERE)
    return LineMatch(view, [sources[k] for k in numbers], source_of, line_of, has_ties=has_ties)
