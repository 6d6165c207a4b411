"""Words and NumPy code for a list of indices along one axis. Start at `axis_move`.

The list is cut into a few pieces. Each piece counts through nested loops, as a strided view does:
0, 4, 1, 5, 2, 6, 3, 7 is an outer loop of 4 steps of 1 around an inner loop of 2 steps of 4. That
one form covers slices, flips, repeats and interleaving. Shards need one more idea: the pieces take
turns, each giving its next share.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MOST_NUMBERS = 32  # to write a move down. A longer account is no pattern that a reader could use
ALWAYS_LISTED = 4  # so short a list is worth spelling out, pattern or not
MOST_SHARDS = 256  # a fused weight may be dealt out head by head
NARROWEST_SHARD = 8  # narrower shares are called interleaved, since nobody shards so finely


class Loop(NamedTuple):
    extent: int
    stride: int


class Piece(NamedTuple):
    """Indices that count from `start` through `loops`, the outermost first."""

    start: int
    loops: tuple[Loop, ...]

    @property
    def size(self) -> int:
        return prod(loop.extent for loop in self.loops)

    @property
    def span(self) -> range:
        """From the least index that it reads to the greatest."""
        reaches = [(loop.extent - 1) * loop.stride for loop in self.loops]
        below = sum(reach for reach in reaches if reach < 0)
        above = sum(reach for reach in reaches if reach > 0)
        return range(self.start + below, self.start + above + 1)

    @property
    def is_plain(self) -> bool:
        """Whether it is a slice with a step of 1."""
        return all(loop.stride == 1 for loop in self.loops) and len(self.loops) < 2

    @property
    def is_dense(self) -> bool:
        """Whether it reads all of its span, so that a reshape and a transpose can make it."""
        inner = 1
        for loop in sorted(self.loops, key=lambda loop: abs(loop.stride)):
            if loop.stride:
                if abs(loop.stride) != inner:
                    return False
                inner *= loop.extent
        return True

    @property
    def cost(self) -> int:
        """About how many numbers it takes to write down."""
        if self.is_plain:
            return 2
        # Runs in reverse order read better as slices, while they are few.
        backward_runs = sum(loop.stride < -1 for loop in self.loops)
        return max(3, 1 + len(self.loops)) + 2 * backward_runs


@dataclass(frozen=True)
class AxisMove:
    """`pieces` end to end; or, with several `shards`, a share of each piece for each shard."""

    pieces: tuple[Piece, ...]
    shards: int
    length: int  # of the source's axis

    @property
    def is_identity(self) -> bool:
        first = self.pieces[0]
        return len(self.pieces) == 1 and first.is_plain and first.size == self.length

    @property
    def index_code(self) -> str:
        """What goes between the brackets: a slice, or an expression in `np` for the indices."""
        if self.shards > 1:
            shares = (
                f"{_array_code(piece).removesuffix('.ravel()')}.reshape({self.shards}, -1)"
                for piece in self.pieces
            )
            return f"np.hstack([{', '.join(shares)}]).ravel()"
        if len(self.pieces) > 1 and sum(piece.size for piece in self.pieces) <= 8:
            return str([int(k) for piece in self.pieces for k in _indices(piece)])
        items = [_slice_code(piece) or _array_code(piece) for piece in self.pieces]
        return items[0] if len(items) == 1 else f"np.r_[{', '.join(items)}]"

    def code(self, name: str, axis: int = 0) -> str:
        """The expression that makes the result from the array or torch tensor called `name`."""
        if self.is_identity:
            return name
        before = "..., " if axis == -1 else ":, " * axis
        return f"{name}[{before}{self.index_code}]"

    def words(self, parts: Mapping[str, int] | None = None) -> str:
        """A clause that says what was done, with no capital and no full stop.

        `parts` gives the name and length of each tensor that was joined to make the source. The
        clause then uses those names in place of numbers, where it can.
        """
        if self.is_identity:
            return "nothing is moved"
        spans = [piece.span for piece in self.pieces]
        names = [_span_name(span, parts or {}) for span in spans]
        starts, stops = [span.start for span in spans], [span.stop for span in spans]
        is_in_order = [*starts, self.length] == [0, *stops]
        clauses = []
        if self.shards > 1:
            clauses.append(
                f"{self.shards} shards are joined whole, not piece by piece: "
                f"each holds its share of {_listed(names)}"
            )
        elif not is_in_order and len(spans) == 1:
            clauses.append(f"only {names[0]} is taken")
        elif not is_in_order:
            clauses.append(f"the pieces are in the order {', '.join(names)}")
        for piece, name in zip(self.pieces, names, strict=True):
            if not piece.is_plain:
                place = f"in {name}, " if len(spans) > 1 else ""
                clauses.append(place + _piece_words(piece))
        return "; ".join(clauses)


def axis_move(sources: ArrayLike, length: int | None = None) -> AxisMove | None:
    """The simplest account of `result = source[sources]`, or None if the list has no pattern.

    `sources[i]` is the index in the source of the result's index `i`. Indices may be left out or
    repeated. `length` is that of the source's axis; by default it ends at the greatest index.
    For the move that undoes a permutation, pass `np.argsort(sources)`.

    >>> move = axis_move([0, 4, 1, 5, 2, 6, 3, 7, *range(8, 24)])
    >>> move.words({"q": 8, "v": 16})
    'in q, the two halves are interleaved'
    >>> move.code("w", axis=1)
    'w[:, np.r_[np.arange(8).reshape(2, 4).T.ravel(), 8:24]]'
    """
    indices = np.asarray(sources, np.int64)
    if not indices.size:
        return None
    length = int(indices.max()) + 1 if length is None else length
    # Any list can be written with about as many numbers as it has, so a pattern must take fewer.
    is_short = len(indices) <= ALWAYS_LISTED
    budget = MOST_NUMBERS if is_short else min(MOST_NUMBERS, max(5, len(indices) // 2))
    best = None
    for shards in range(1, min(MOST_SHARDS, max(1, len(indices) // 2)) + 1):
        if len(indices) % shards:
            continue
        pieces = _cut(indices, budget) if shards == 1 else _cut_shards(indices, shards, budget)
        if pieces:
            best = AxisMove(pieces, shards, length)
            budget = sum(piece.cost for piece in pieces) - 1
    return best


def _cut(indices: NDArray[Any], budget: int) -> tuple[Piece, ...]:
    """The cheapest pieces that make up `indices`, as a shortest path. Empty past `budget`."""
    if len(np.unique(np.diff(indices))) > 2 * budget:  # a loop or a cut adds one kind of step
        return ()
    waiting: list[tuple[int, int, tuple[Piece, ...]]] = [(0, 0, ())]
    seen = set()
    while waiting:
        cost, done, pieces = heappop(waiting)
        if done == len(indices):
            return pieces
        if done in seen:
            continue
        seen.add(done)
        for piece in _first_pieces(indices[done:]):
            if cost + piece.cost <= budget:
                heappush(waiting, (cost + piece.cost, done + piece.size, (*pieces, piece)))
    return ()


def _first_pieces(indices: NDArray[Any]) -> Iterator[Piece]:
    """The pieces that `indices` may begin with: one index, then with each loop around the last."""
    piece = Piece(int(indices[0]), ())
    yield piece
    while (count := len(indices) // piece.size) > 1:
        rows = indices[: count * piece.size].reshape(count, -1)
        stride = int(rows[1, 0] - rows[0, 0])
        extent = 1 + _leading((np.diff(rows, axis=0) == stride).all(1))
        if extent == 1:
            return
        inner = piece
        piece = Piece(inner.start, (Loop(extent, stride), *inner.loops))
        yield piece
        # A slice runs on into the next piece, if that one's first run happens to be in place.
        if piece.is_plain:
            next_run = 1 + _leading(np.diff(indices[extent:]) == 1)
            if extent - next_run > 1:
                yield Piece(piece.start, (Loop(extent - next_run, 1),))


def _leading(truths: NDArray[np.bool_]) -> int:
    return len(truths) if truths.all() else int(truths.argmin())


def _cut_shards(indices: NDArray[Any], shards: int, budget: int) -> tuple[Piece, ...]:
    """Pieces that take turns: from one shard to the next, each goes on by its share's length."""
    rows = indices.reshape(shards, -1)
    shares = rows[1] - rows[0]
    if (np.diff(rows, axis=0) != shares).any():
        return ()
    pieces: list[Piece] = []
    done = 0
    while done < len(shares):
        share = int(shares[done])
        if share < 1 or done + share > len(shares) or (shares[done : done + share] != share).any():
            return ()
        found = _cut(rows[:, done : done + share].ravel(), budget)
        if len(found) != 1 or (budget := budget - found[0].cost) < 0:
            return ()
        pieces += found
        done += share
    are_apart = len({piece.start for piece in pieces}) == len(pieces) > 1
    return tuple(pieces) if are_apart else ()


def _indices(piece: Piece) -> NDArray[Any]:
    steps = [np.arange(loop.extent) * loop.stride for loop in piece.loops]
    return np.ravel(sum(np.ix_(*steps), piece.start))


def _slice_code(piece: Piece) -> str | None:
    """Only rising slices, since torch takes no others."""
    if piece.is_plain:
        return f"{piece.start}:{piece.span.stop}"
    if len(piece.loops) == 1 and piece.loops[0].stride > 0:
        return f"{piece.start}:{piece.span.stop}:{piece.loops[0].stride}"
    return None


def _arange(start: int, loop: Loop) -> str:
    stop = start + loop.extent * loop.stride
    if not loop.stride:
        return f"np.full({loop.extent}, {start})"
    if loop.stride != 1:
        return f"np.arange({start}, {stop}, {loop.stride})"
    return f"np.arange({start}, {stop})" if start else f"np.arange({stop})"


def _array_code(piece: Piece) -> str:
    """The piece's indices: its span, reshaped and transposed; or else its loops, added up."""
    loops = piece.loops or (Loop(1, 1),)
    if len(loops) == 1:
        return _arange(piece.start, loops[0])
    if not piece.is_dense:
        text = _arange(piece.start, loops[0])
        for loop in loops[1:]:
            text = f"np.add.outer({text}, {_arange(0, loop)})"
        return f"{text}.ravel()"
    moving = [loop for loop in loops if loop.stride]
    falling = iter(sorted(moving, key=lambda loop: -abs(loop.stride)))
    stored = [next(falling) if loop.stride else Loop(1, 0) for loop in loops]
    order = [stored.index(loop) if loop.stride else k for k, loop in enumerate(loops)]
    text = _arange(piece.span.start, Loop(len(piece.span), 1))
    text += f".reshape{tuple(loop.extent for loop in stored)}"
    if order != sorted(order):
        text += ".T" if len(order) == 2 else f".transpose{tuple(order)}"
    if any(loop.stride < 0 for loop in loops):
        text += f"[{', '.join('::-1' if loop.stride < 0 else ':' for loop in loops)}]"
    for axis, loop in enumerate(loops):
        if not loop.stride:
            text += f".repeat({loop.extent}, {axis})"
    return f"{text}.ravel()"


def _span_name(span: range, parts: Mapping[str, int]) -> str:
    edges = [0, *accumulate(parts.values())]
    if span.start in edges and span.stop in edges:
        return _listed([*parts][edges.index(span.start) : edges.index(span.stop)])
    for name, (start, stop) in zip(parts, pairwise(edges), strict=True):
        if start <= span.start and span.stop <= stop:
            return f"{name}[{span.start - start}:{span.stop - start}]"
    return f"{span.start}:{span.stop}"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _piece_words(piece: Piece) -> str:
    """What the loops do, apart from runs that stay whole and groups that stay in place."""
    loops, unit, within = list(piece.loops), 1, ""
    if loops[-1].stride == 1:
        unit = loops.pop().extent
    group = len(Piece(0, piece.loops[1:]).span)
    if len(loops) > 1 and loops[0].stride == group:
        loops.pop(0)
        within = f" within each {group}"
    things = "indices" if unit == 1 else f"runs of {unit}"
    outer, inner = loops[0], loops[-1]
    if len(loops) == 1 and not outer.stride:
        if not within:
            return f"the whole is tiled {outer.extent} times"
        return f"each {'index' if unit == 1 else f'run of {unit}'} is repeated {outer.extent} times"
    if len(loops) == 1 and outer.stride == -unit:
        if outer.extent == 2 and unit > 1:
            return f"the two halves are exchanged{within}"
        return f"the {things} are in reverse order{within}"
    if len(loops) == 1 and outer.stride > unit:
        return f"{unit} of every {outer.stride} {'is' if unit == 1 else 'are'} taken"
    if len(loops) == 2 and (outer.stride, inner.stride) == (unit, unit * outer.extent):
        return _interleaving_words(inner.extent, outer.extent, unit, within)
    extents, strides = zip(*piece.loops, strict=True)
    return f"the indices are read with the shape {extents} and the strides {strides}"


def _interleaving_words(count: int, shares: int, unit: int, within: str) -> str:
    """`count` equal parts each give one run of `unit`, and do so `shares` times over."""
    if unit == 1 and count == 2:
        return f"the two halves are interleaved{within}"
    if unit == 1 and shares == 2:
        return f"the even indices come before the odd ones{within}"
    words = f"{count} equal parts are interleaved{within}"
    if unit > 1:
        words += f", {unit} at a time"
    if unit >= NARROWEST_SHARD and not within:
        words += f", as when {shares} shards are joined whole, not piece by piece"
    return words
