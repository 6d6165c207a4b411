"""Puts an order that was found into code and into words."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.axis_moves import NARROWEST_SHARD, axis_move
from tensorglass.explaining.orders import MOST_PIECES, Digit, Order, inner_sizes, strides_of
from toolkit.ops.arrays import Shape

_FLAT = "the flattened tensor"
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"]
FEW_PIECES = 5  # a reader takes in so many as a list. More are better told as a pattern


def cut_at_axes(order: Order, shape: Shape, of_got: bool = False) -> Order:
    """The same order, with each digit that spans several of a tensor's axes cut between them."""
    cut = []
    for inner, digit in zip(inner_sizes(order), order, strict=True):
        base, done = digit.stride if of_got else inner, 1
        for edge in sorted(strides_of(shape)):
            if digit.step and edge > base and edge % base == 0 == digit.extent % (edge // base):
                cut.append(Digit.whole(edge // base // done, digit.stride * done, digit.step))
                done = edge // base
        if not digit.step:
            cut.append(digit)
        elif done < digit.extent:
            cut.append(Digit.whole(digit.extent // done, digit.stride * done, digit.step))
    return tuple(cut)


def _widened(order: Order) -> Order:
    """The same order, with pieces counted in elements: a roll of pieces is a roll of their axis."""
    wide = list(order[:1])
    for inner, digit in pairwise(order):
        size, runs = inner.extent, digit.runs
        if digit.step < 0 and digit.extent <= 4:
            runs = tuple(range(k, k + 1) for k in runs[0])
        is_cut = len(runs) > 1 and all(run.step == 1 for run in runs)
        if is_cut and inner.step == 1 and digit.stride == inner.stride * size:
            runs = tuple(range(run.start * size, run.stop * size) for run in runs)
            wide[-1] = Digit(digit.extent * size, inner.stride, runs)
        else:
            wide.append(digit)
    return tuple(wide)


def _axes(order: Order, expected: Shape, got: Shape) -> tuple[list[Digit], list[Digit]]:
    """The digits as expected's axes and as got's, with axes of length 1 where those have them."""
    sides = [(list(order[::-1]), expected), (sorted(order, key=lambda d: -d.stride), got)]
    fit = [[d.extent for d in axes] == [n for n in shape if n > 1] for axes, shape in sides]
    ones = got.count(1) if fit[1] else expected.count(1) if fit[0] else 0
    for (axes, shape), fits in zip(sides, fit, strict=True):
        is_exact = fits and shape.count(1) == ones
        for k, at in enumerate(_where(n == 1 for n in shape) if is_exact else range(ones)):
            axes.insert(at, Digit.whole(1, -k))
    return sides[0][0], sides[1][0]


def _where(truths: Iterable[bool]) -> list[int]:
    return [k for k, truth in enumerate(truths) if truth]


def _shape(axes: list[Digit]) -> Shape:
    return tuple(digit.extent for digit in axes)


def _listed(numbers: tuple[int, ...]) -> str:
    return ", ".join(map(str, numbers)) or "()"


def code(order: Order, expected: Shape, got: Shape, for_torch: bool) -> str:
    """The expression in `got` that gives `expected`, in the fewest calls."""
    cuts = cut_at_axes(order, expected), cut_at_axes(order, got, of_got=True)
    ways = [_code(cut, expected, got, for_torch) for cut in (*cuts, *map(_widened, cuts))]
    return min(ways, key=lambda way: way.count("("))


def has_pattern(order: Order) -> bool:
    """Whether its code says more than where each index went."""
    return all(len(digit.runs) <= MOST_PIECES or axis_move(digit.table) for digit in order)


def _code(order: Order, expected: Shape, got: Shape, for_torch: bool) -> str:
    """Reshape got into its digits, put each in order, permute them, and reshape again."""
    wanted, lying = _axes(order, expected, got)
    if wanted == lying and all(digit.step == 1 for digit in order):
        return f"got.reshape({_listed(expected)})"

    def call(name: str, arguments: object) -> str:
        return f"{text}.{name}({arguments})" if for_torch else f"np.{name}({text}, {arguments})"

    text = "got" if _shape(lying) == got else f"got.reshape({_listed(_shape(lying))})"
    if flipped := _where(digit.step < 0 for digit in lying):
        text = call("flip", tuple(flipped) if flipped[1:] else flipped[0])
    for axis in _where(not digit.step for digit in lying):
        runs = lying[axis].runs
        if _is_roll(runs):
            text = call("roll", f"{-_shift(runs)}, {axis}")
        else:
            before = "..., " if 1 < axis == len(lying) - 1 else ":, " * axis
            text += f"[{before}{_index(lying[axis])}]"
    permutation = tuple(map(lying.index, wanted))
    if len(moved := _where(k != axis for k, axis in enumerate(permutation))) == 2:
        text += f".swapaxes({moved[0]}, {moved[1]})"
    elif moved:
        text += f".{'permute' if for_torch else 'transpose'}({_listed(permutation)})"
    return text if _shape(wanted) == expected else f"{text}.reshape({_listed(expected)})"


def _is_roll(runs: tuple[range, ...]) -> bool:
    return [run.step for run in runs] == [1, 1]


def _shift(runs: tuple[range, ...]) -> int:
    """The shorter way round."""
    return min(len(runs[1]), -len(runs[0]), key=abs)


def _index(digit: Digit) -> str:
    """The shortest way to write the digit's table."""
    runs = digit.runs
    slices = (f"{run.start}:{run.stop}" + (":-1" if run.step < 0 else "") for run in runs)
    text = f"np.r_[{', '.join(slices)}]"
    if digit.extent <= 3 * len(runs):
        text = str(digit.table.tolist())
    move = axis_move(digit.table) if len(runs) > FEW_PIECES else None
    return min(text, move.index_code, key=len) if move else text


def words(order: Order, values: NDArray[Any], got: Shape) -> str:
    """What was done to the expected `values`, in terms of their own axes."""
    expected = values.shape
    if expected == got and (tiled := tiling(order, values)):
        return tiled
    order = cut_at_axes(order, expected)
    digits = list(zip(inner_sizes(order), order, strict=True))
    clauses = [_reordered(d, inner, expected) for inner, d in digits[::-1] if d.step != 1]
    if moved := [(inner, digit) for inner, digit in digits if digit.stride != inner]:
        clauses.append(_permuted(order, moved, expected, got))
    elif expected != got:
        reshaped = f"the shape is {got} in place of {expected}"
        ours, theirs = ([n for n in shape if n > 1] for shape in (expected, got))
        if clauses:
            clauses.append(reshaped)
        elif ours != theirs and sorted(ours) == sorted(theirs):
            return f"it is only reshaped, where the shapes suggest a transpose: {reshaped}"
        else:
            return f"the elements are in the right order, but {reshaped}"
    return "; then ".join(clauses)


def tiling(order: Order, expected: NDArray[Any]) -> str | None:
    """Words, if the move only exchanges two digits of one axis, and one of them counts copies."""
    order = cut_at_axes(order, expected.shape)
    digits = zip(inner_sizes(order), order, strict=True)
    moved = [(inner, digit) for inner, digit in digits if digit.stride != inner]
    if len(moved) != 2 or any(digit.step != 1 for digit in order):
        return None
    (inner, fast), (middle, slow) = moved
    axis, stride, groups = _within(inner, middle * slow.extent, expected.shape)
    if middle != inner * fast.extent or (axis == _FLAT and expected.ndim > 1):
        return None
    blocks = expected.reshape(-1, slow.extent, fast.extent, inner)
    each = "index" if inner == stride else f"piece of {inner // stride}"
    if (blocks == blocks[:, :, :1]).all():
        return f"{axis} is tiled {fast.extent} times{groups}, where each {each} should be repeated"
    if (blocks == blocks[:, :1]).all():
        return (
            f"{axis} has each {each} repeated {slow.extent} times{groups}, where it should be tiled"
        )
    return None


def _within(inner: int, outer: int, shape: Shape) -> tuple[str, int, str]:
    """Name the axis that holds runs of `inner` to `outer` elements: its stride, and its groups."""
    for axis, extent in enumerate(shape):
        stride = prod(shape[axis + 1 :])
        if inner % stride == 0 == stride * extent % outer:
            name = "the last axis" if axis == len(shape) - 1 else f"axis {axis}"
            break
    else:
        name, stride, extent = _FLAT, 1, prod(shape)
    return name, stride, f" within each {outer // stride}" if outer < stride * extent else ""


def _reordered(digit: Digit, inner: int, shape: Shape) -> str:
    """Words for a digit that is reversed or in pieces."""
    axis, stride, groups = _within(inner, inner * digit.extent, shape)
    size, runs = inner // stride, digit.runs
    pieces = "elements" if size == 1 else f"pieces of {size}"
    if digit.step and size == 1:
        return f"{axis} is reversed{groups}"
    if digit.step and digit.extent == 2:
        return f"{axis} has its two halves of {size} exchanged{groups}"
    if _is_roll(runs):
        return f"{axis} is rolled by {_shift(runs) * size}{groups}"
    moved = np.flatnonzero(digit.table != np.arange(digit.extent))
    if len(moved) == 2 and digit.extent <= len(_ORDINALS):
        first, second = (_ORDINALS[k] for k in moved)
        return f"{axis} has its {first} and {second} {pieces} exchanged{groups}"
    if digit.step:
        return f"{axis} has its {digit.extent} {pieces} in reverse order{groups}"
    if len(runs) > FEW_PIECES and (pattern := _pattern(digit, size)):
        return f"along {axis}{groups}, {pattern}"
    if len(runs) > MOST_PIECES:
        return f"{axis} has its {pieces} in other places{groups}, in no pattern found"
    starts = [0, *accumulate(len(run) * size for run in runs)]
    spans = [
        f"{starts[k]}:{starts[k + 1]}" + (" backwards" if runs[k].step < 0 else "")
        for k in sorted(range(len(runs)), key=lambda k: runs[k].start)
    ]
    return f"{axis} has its pieces in the order {', '.join(spans)}{groups}"


def _pattern(digit: Digit, size: int) -> str | None:
    """Words that are shorter than a list of the digit's runs. Each index stands for `size`."""
    table = (digit.table[:, None] * size + np.arange(size)).ravel()
    done, undone = axis_move(table.argsort()), axis_move(table)
    if undone and undone.shards > 1 and not (done and done.shards > 1):
        return (
            f"{undone.shards} shards are joined piece by piece, where expected has each one whole"
        )
    return done.words() if done and len(done.pieces) < len(digit.runs) else None


def _permuted(order: Order, moved: list[tuple[int, Digit]], expected: Shape, got: Shape) -> str:
    """Words for digits that changed places: as axes if they are, or else as one axis's layout."""
    wanted, lying = _axes(order, expected, got)
    permutation = tuple(map(wanted.index, lying))
    changed = _where(k != axis for k, axis in enumerate(permutation))
    how = f"the axes are in the order {permutation}"
    if len(changed) == 2:
        how = f"axes {changed[0]} and {changed[1]} are exchanged"
    if _shape(wanted) == expected and _shape(lying) == got:
        return how
    inner, outer = moved[0][0], moved[-1][0] * moved[-1][1].extent
    axis, stride, groups = _within(inner, outer, expected)
    if expected == got and (len(expected) == 1 or axis != _FLAT):
        extents = [digit.extent for _, digit in moved]
        if len(moved) == 2 and inner == stride and 2 in extents:
            if extents[1] == 2:
                return f"{axis} has in neighbouring pairs what belongs in two halves{groups}"
            return f"{axis} has in two halves what belongs in neighbouring pairs{groups}"
        pairs = zip(inner_sizes(order), order, strict=True)
        inside = [digit for at, digit in pairs if stride <= at < outer]
        has, wants = (_shape([d for d in axes if d in inside]) for axes in (lying, wanted))
        if has != wants:
            layout = f"{axis} is laid out as {has} where {wants} was expected{groups}"
            if len(has) == 3 and has[2] == wants[2] >= NARROWEST_SHARD and not groups:
                layout += f", as when {has[0]} shards are joined whole, not piece by piece"
            return layout
    if _shape(wanted) != expected:
        how = f"with expected read as {_shape(wanted)}, {how}"
    if _shape(lying) == got:
        return how
    if len(got) < 2:
        return f"{how}, and the result is flattened"
    return f"{how} in memory, as when a reshape takes the place of a permute"
