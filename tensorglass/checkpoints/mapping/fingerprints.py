"""Finds which of the reference's tensors hold lines like a given few.

A line's fingerprint is 256 bits. Each says which of two of its elements is the greater. A positive
factor or an offset changes no bit, a negative factor changes all, and rounding can only turn a
comparison into a tie, which is then left out. At 32 bytes a line, all of them fit in memory.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.checkpoints.mapping.lines import Array, Indices, LineSource, chunks

BITS = 256
# Unrelated lines differ in half of their bits, give or take 0.03. Even wild factors on each column
# flip under a quarter.
FARTHEST = 0.25
FIRST_WORD_SLACK = 8  # bits: the nearest line by all words need not be the nearest by the first
NEARLY_AS_NEAR = 0.02
MOST_RIVALS = 3  # tensors to try for one line
FEW_ELEMENTS = 1 << 17  # so few that trying every tensor is quick, and short lines need that

Words = NDArray[np.uint64]  # (BITS / 64, lines)


class Nominee(NamedTuple):
    distance: float  # the share of bits that differ
    source: LineSource


@lru_cache(256)
def _compared_places(width: int) -> Indices:
    """Each is compared with the next."""
    generator = np.random.default_rng(width)
    rounds = [generator.permutation(width) for _ in range(BITS // width + 1)]
    return np.concatenate(rounds)[: BITS + 1]


def _packed(bits: NDArray[np.bool_]) -> Words:
    return np.packbits(np.ascontiguousarray(bits), axis=1).view(np.uint64).T


def _picked(lines: Array) -> NDArray[np.float32]:
    with np.errstate(all="ignore"):
        return lines[:, _compared_places(lines.shape[1])].astype(np.float32)


def fingerprints(lines: Array) -> Words:
    words = np.empty((BITS // 64, len(lines)), np.uint64)
    for part in chunks(len(lines), BITS):
        picked = _picked(lines[part])
        words[:, part] = _packed(picked[:, 1:] > picked[:, :-1])
    return words


class _Shelf:
    """The fingerprints of all lines of one width."""

    def __init__(self) -> None:
        self.sources: list[LineSource] = []
        self.ends: list[int] = []
        self.parts: list[Words] = []
        self._answers: dict[bytes, list[Nominee]] = {}

    def add(self, source: LineSource, lines: Array) -> None:
        self._answers.clear()
        self.sources.append(source)
        self.ends.append(len(lines) + (self.ends[-1] if self.ends else 0))
        self.parts.append(fingerprints(lines))

    def nearest(self, greater: Words, untied: Words) -> list[Nominee]:
        """The few tensors that hold the lines nearest to one fingerprint."""
        key = greater.tobytes() + untied.tobytes()
        if key not in self._answers:
            self._answers[key] = self._search(greater, untied) if untied.any() else []
        return self._answers[key]

    def _search(self, greater: Words, untied: Words) -> list[Nominee]:
        if len(self.parts) > 1:
            self.parts = [np.concatenate(self.parts, axis=1)]
        words, counts = self.parts[0], np.bitwise_count(untied)
        # One word rules out nearly every line.
        differing = np.empty(words.shape[1], np.uint8)
        for part in chunks(len(differing), 4):
            np.bitwise_count((words[0, part] ^ greater[0]) & untied[0], out=differing[part])
        np.minimum(differing, counts[0] - differing, out=differing)
        kept = np.flatnonzero(differing <= differing.min() + FIRST_WORD_SLACK)
        differing = np.bitwise_count((words[:, kept] ^ greater[:, None]) & untied[:, None]).sum(0)
        shares = differing / counts.sum()
        distances = np.minimum(shares, 1 - shares)
        is_near = distances <= min(FARTHEST, distances.min(initial=1) + NEARLY_AS_NEAR)
        kept, distances = kept[is_near], distances[is_near]
        order = np.argsort(distances, kind="stable")
        owners = np.searchsorted(self.ends, kept[order], side="right")
        firsts = np.sort(np.unique(owners, return_index=True)[1])[:MOST_RIVALS]
        return [Nominee(distances[order[k]], self.sources[owners[k]]) for k in firsts]


class FingerprintIndex:
    def __init__(self) -> None:
        self._shelves: dict[int, _Shelf] = defaultdict(_Shelf)

    @property
    def widths(self) -> list[int]:
        return list(self._shelves)

    def add(self, source: LineSource, tensor: Array) -> None:
        self._shelves[source.view.width].add(source, source.view.lines(tensor))

    def nominees(self, probes: Array) -> list[Nominee]:
        """The tensors that may hold these lines, likeliest first."""
        width = probes.shape[1]
        if width not in self._shelves:
            return []
        shelf = self._shelves[width]
        picked = _picked(probes)
        greater = _packed(picked[:, 1:] > picked[:, :-1]).T
        untied = _packed(picked[:, 1:] != picked[:, :-1]).T
        found = [
            each for pair in zip(greater, untied, strict=True) for each in shelf.nearest(*pair)
        ]
        if shelf.ends[-1] * width <= FEW_ELEMENTS:
            found += [Nominee(FARTHEST, source) for source in shelf.sources]
        nearest: dict[LineSource, Nominee] = {}
        for nominee in sorted(found, key=lambda each: each.distance):
            nearest.setdefault(nominee.source, nominee)
        return list(nearest.values())
