"""Named axes. An axis is a product of factors, as `heads·dim` is, with the outermost first."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from math import prod
from string import ascii_lowercase
from typing import NamedTuple

COPIES, MIXED = "copies", "mixed"  # what a repeat adds; an axis of uneven pieces of others


class Factor(NamedTuple):
    name: str
    length: int
    whole: "Factor | None" = None  # that it was split from
    is_guess: bool = False  # in an axis of several, that was named by its length alone


Axis = tuple[Factor, ...]  # one with no factors has length 1
Layout = tuple[Axis, ...]


def axis_text(axis: Sequence[Factor]) -> str:
    return "·".join(factor.name for factor in axis) or "1"


def length_of(axis: Sequence[Factor]) -> int:
    return prod(factor.length for factor in axis)


def factors_of(layout: Layout) -> list[Factor]:
    return [factor for axis in layout for factor in axis]


def fused(axis: Axis) -> Axis:
    """As one factor, which may be split anywhere."""
    return (Factor(axis_text(axis), length_of(axis)),) if len(axis) > 1 else axis


def name_for(length: int, declared: Mapping[str, int]) -> str | None:
    """The one name that the user gave to this length."""
    names = [name for name, known in declared.items() if known == length]
    return names[0] if len(names) == 1 else None


def split(factor: Factor, lengths: Sequence[int], declared: Mapping[str, int]) -> list[Factor]:
    """Its parts. They take the `declared` names if each has one, and otherwise letters.

    >>> [part.name for part in split(Factor("dim", 8), [2, 4], {})]
    ['dim_a', 'dim_b']
    """
    if len(lengths) == 1:
        return [factor]
    names = [name_for(length, declared) or "" for length in lengths]
    if all(names) and len(set(names)) == len(names):
        return [Factor(name, length) for name, length in zip(names, lengths, strict=True)]
    stem = factor.name.replace("·", "_") + ("" if factor.name[-1].isdigit() else "_")
    letters = zip(ascii_lowercase, lengths, strict=False)
    return [Factor(stem + letter, length, factor) for letter, length in letters]


def rejoined(axis: Sequence[Factor]) -> Axis:
    """With each factor whole again, if all its parts are side by side and in order."""
    joined: list[Factor] = []
    for whole, group in groupby(axis, lambda factor: factor.whole):
        parts = list(group)
        names = [part.name for part in parts]
        is_complete = whole and length_of(parts) == whole.length and names == sorted(set(names))
        joined += [whole] if whole and is_complete else parts
    return tuple(joined) if len(joined) == len(axis) else rejoined(joined)
