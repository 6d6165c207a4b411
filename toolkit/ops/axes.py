"""Axes by number, or by letter under a layout such as "NHWC"."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from toolkit.errors import brief, counted, refusal, whole_number


def layout_letters(call: str, layout: str | None, shape: tuple[int, ...]) -> str:
    """One capital for each stored axis, or "" with no layout."""
    if layout is None:
        return ""
    is_word = isinstance(layout, str) and layout.isascii() and layout.isalpha()
    if not is_word or len(set(layout.upper())) != len(layout):
        raise refusal(
            call, f"layout is {brief(layout)}.", "Give each axis a letter of its own, as in 'NHWC'."
        )
    if len(layout) != len(shape):
        raise refusal(
            call,
            f"layout {layout!r} has {counted(len(layout), 'letter')}, but shape {shape} has rank "
            f"{len(shape)}.",
            "Give one letter for each axis.",
        )
    return layout.upper()


def resolve_axis(call: str, axis: object, layout: str | None, shape: tuple[int, ...]) -> int:
    """The stored axis, counted from 0.

    >>> resolve_axis("split", "C", "NHWC", (1, 8, 8, 3)), resolve_axis("split", -2, None, (4, 5))
    (3, 0)
    """
    rank = len(shape)
    if rank == 0:
        raise refusal(call, "a 0-d tensor has no axis.", "Give it one with x.reshape(1).")
    letters = layout_letters(call, layout, shape)
    if isinstance(axis, str):
        if not letters:
            raise refusal(
                call,
                f"axis {brief(axis)} is text, but no layout names the axes.",
                "Pass one, such as layout='NCHW', or give the axis as a number.",
            )
        if len(axis) != 1 or axis.upper() not in letters:
            raise refusal(
                call, f"layout {letters!r} has no axis {brief(axis)}.", "Use one of its letters."
            )
        return letters.index(axis.upper())
    number = whole_number(call, "axis", axis)
    if not -rank <= number < rank:
        raise refusal(
            call, f"shape {shape} has no axis {number}.", f"Choose from {-rank} to {rank - 1}."
        )
    return number % rank


def slices(axis: int, lengths: Sequence[int]) -> list[tuple[slice, ...]]:
    """The index of each piece within the whole."""
    edges = pairwise(accumulate(lengths, initial=0))
    return [(*[slice(None)] * axis, slice(start, stop)) for start, stop in edges]
