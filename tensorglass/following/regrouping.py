"""Judges a reshape by its lengths: does it only regroup the axes, or does it cut across them?

A reshape is *clean* if it only splits axes, or joins whole neighbours: (6, 4) to (2, 3, 4).
One that joins a piece of an axis to another axis may be meant too, as (6, 4) to (2, 12) is in a
group norm. It is in doubt if the same lengths would be clean with the axes in another order.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

from tensorglass.following.digits import is_chain, strides_of

MOST_AXES = 8  # that are tried in other orders; the search grows as their factorial
Order = dict[int, tuple[int, ...]]  # for each new axis, the old ones that it is made from


class Doubt(NamedTuple):
    cut: int  # the first old axis that it cuts
    is_even: bool  # whether every cut divides its axis
    other_order: Order | None  # in which the lengths are clean


def doubt_about(old: Sequence[int], new: Sequence[int]) -> Doubt | None:
    """None for a reshape from `old` to `new` lengths that looks meant.

    >>> doubt_about((2, 4, 8), (4, 16))
    Doubt(cut=1, is_even=True, other_order={0: (1,), 1: (0, 2)})
    >>> doubt_about((6, 5, 5), (2, 75))
    """
    order: Order = {}
    cuts = []
    for olds, news in _blocks(old, new):
        if min(len(olds), len(news)) == 1:
            order |= dict.fromkeys(news, tuple(olds))
        else:
            cuts += olds
    if not cuts:
        return None

    old_strides, new_strides = strides_of(old), strides_of(new)
    is_even = is_chain([*old_strides, *new_strides])
    cut = next(k for k in cuts if any(1 < s / old_strides[k] < old[k] for s in new_strides))
    # An axis that is kept as it is, such as the batch, would fit elsewhere only by chance.
    kept = {k: olds for k, olds in order.items() if len(olds) == 1 and old[olds[0]] == new[k]}
    free_old = [k for k, n in enumerate(old) if n > 1 and (k,) not in kept.values()]
    free_new = [k for k, n in enumerate(new) if n > 1 and k not in kept]
    other = None
    if max(len(free_old), len(free_new)) <= MOST_AXES:
        other = next(_clean_orders(old, new, free_old, free_new), None)
    if other is None:
        return None if is_even else Doubt(cut, is_even, None)
    return Doubt(cut, is_even, dict(sorted((kept | other).items())))


def _blocks(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that hold the same elements."""
    waiting = [k for k, n in enumerate(new) if n > 1]
    olds: list[int] = []
    news: list[int] = []
    for axis in (k for k, n in enumerate(old) if n > 1):
        olds.append(axis)
        size = prod(old[k] for k in olds)
        while prod(new[k] for k in news) < size:
            news.append(waiting.pop(0))
        if prod(new[k] for k in news) == size:
            yield olds, news
            olds, news = [], []


def _clean_orders(
    old: Sequence[int], new: Sequence[int], olds: list[int], news: list[int]
) -> Iterator[Order]:
    """Each way to make the `news` by joining whole `olds`, or by splitting one."""
    if not news or not olds:
        if not news and not olds:
            yield {}
        return
    first, *rest = news
    groups = [(joined, [first]) for joined in _subsets(olds)]
    groups += [([axis], [first, *others]) for axis in olds for others in _subsets(rest)]
    for taken, made in groups:
        if prod(old[k] for k in taken) == prod(new[k] for k in made):
            left = [k for k in olds if k not in taken], [k for k in news if k not in made]
            for order in _clean_orders(old, new, *left):
                yield order | dict.fromkeys(made, tuple(taken))


def _subsets(axes: list[int]) -> list[list[int]]:
    return [list(some) for count in range(len(axes)) for some in combinations(axes, count + 1)]
