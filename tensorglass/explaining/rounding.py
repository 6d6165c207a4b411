"""Whether one tensor is another, quantised and dequantised. Start at `find_rounding`.

Nearness proves nothing: two layers' norms can be nearer than a weight and its 4-bit copy. So the
rounding is done again. The tensor is cut into groups that could share a scale. A group's extremes
must lie on levels of the grid, which leaves only a few scales to try. A scale fits if every value
of `got` lies on a level, and that level is the nearest one to the value in `expected`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from math import log2, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import HALVES, numbers, relative_error
from toolkit.errors import counted
from toolkit.formats import FORMATS, Format
from toolkit.ops.arrays import Shape

Floats = NDArray[np.float32]

BLOCKS = (256, 128, 64, 32, 16, 8)  # a block of another size is found as one that divides it
TILES = (128, 64, 32)  # square blocks on the last two axes
SMALL_FLOATS = ("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e4m3fn", "float8_e5m2")
MOST_NOISE = 0.6  # relative RMS. Even two bits leave less
SCALE_ERROR = 2.0**-7  # a scale may be rounded to bfloat16 after the levels are chosen
FLOAT32_ERROR = 2.0**-21  # a few roundings, the quantiser's and ours
# Clipping cuts off a tail. Whatever cuts off more than this, such as a ReLU, is no rounding.
MOST_CLIPPED, MOST_CLIPPED_IN_A_GROUP = 0.02, 0.25
LEAST_EVIDENCE = 32  # bits: how unlikely it must be that the values lie on the grid by chance
MOST_BITS_EACH = 4  # numbers that people type lie on grids far more often than random ones
PROBED = 48  # elements of one group, on which every scale is tried
SHOWN = 200  # elements of one group, for a picture
CHUNK = 1 << 16  # elements checked at a time, so that the work stays in the cache


@dataclass(frozen=True)
class Rounding:
    """`str()` gives a clause such as "rounded to int4 in blocks of 32 along axis 1"."""

    grid: str  # such as "int4", "int8 with zero points" or "float4_e2m1fn"
    groups: str  # what shares a scale, in words
    block: Shape  # the same as a shape: (1, 32) for blocks of 32 along the rows of a matrix
    noise: float  # the relative RMS error
    clipped: int  # how many elements lay well over a step beyond the grid's ends
    example: tuple[Floats, Floats] = field(repr=False, compare=False)  # one group, before and after

    def __str__(self) -> str:
        clipped = f", with {counted(self.clipped, 'element')} clipped" if self.clipped else ""
        groups = self.groups.replace("with", "and") if "with" in self.grid else self.groups
        return f"rounded to {self.grid} {groups}{clipped}"


def find_rounding(
    expected: NDArray[Any], got: NDArray[Any], leeway: float = 0.0
) -> Rounding | None:
    """How `expected` was rounded to give `got`, or None if it was not, or if the two are equal.

    Both hold real numbers, in one shape. `got` is dequantised, and may have been stored in float16
    or bfloat16 since. The grids are integers of 2 to 8 bits, with or without zero points or
    offsets, and floats of 4 to 8 bits. There may be one scale, or one for each channel, block or
    tile. Blocks are looked for as the arrays lie, so pass both in the layout that was quantised.
    A plain cast to a 16-bit float is not a grid: `conversions.narrowing` finds those.

    `leeway` is how far `expected` itself may be off, as a share of each value, if it was fitted.

    >>> weight = np.random.default_rng(0).standard_normal((8, 64))
    >>> step = abs(weight).max(1, keepdims=True) / 7
    >>> found = find_rounding(weight, np.round(weight / step) * step)
    >>> print(found, f"{found.noise:.2f}")
    rounded to int4 with a scale for each index of axis 0 0.12
    >>> print(find_rounding(weight, weight + 0.01 * np.sin(100 * weight)))
    None
    """
    if expected.shape != got.shape or got.size * MOST_BITS_EACH < LEAST_EVIDENCE:
        return None
    with np.errstate(all="ignore"):
        pair = _finite_pair(expected, got)
        if pair is None or not 0 < (noise := relative_error(pair[1], pair[0])) <= MOST_NOISE:
            return None
        precision = _Precision(*_storage_error(pair[1]), leeway)
        worst = int(abs(pair[0] - pair[1]).argmax())
        for shape, block, words in _groupings(got.shape):
            before, after = (x.reshape(shape) for x in pair)
            # One group rules most grids out, and spares rearranging the whole tensor.
            place = np.unravel_index(worst, shape)
            window = tuple(
                slice(k - k % n, k - k % n + n) for k, n in zip(place, block, strict=True)
            )
            group = _Groups.of(before[window], after[window], block=before[window].shape)
            probe = group.probe(0)
            for grid in _grids():
                if not len(_fitting_scales(probe, grid, precision)):
                    continue
                if not _scales_of(_corner(before, after, block), grid, precision):
                    continue
                if found := _fit(_Groups.of(before, after, block), grid, precision):
                    shown = group.part(slice(1), slice(None, None, group.got.size // SHOWN + 1))
                    example = shown.expected[0].copy(), shown.got[0].copy()
                    return Rounding(found[0], words, block, noise, found[1], example)
    return None


def _finite_pair(expected: NDArray[Any], got: NDArray[Any]) -> tuple[Floats, Floats] | None:
    """Both as float32, with 0 for each NaN or infinity. None unless both have those alike."""
    before, after = (np.ascontiguousarray(numbers(x), np.float32) for x in (expected, got))
    is_finite = np.isfinite(before) & np.isfinite(after)
    if is_finite.all():
        return before, after
    if not np.array_equal(before[~is_finite], after[~is_finite], equal_nan=True):
        return None
    return np.where(is_finite, before, 0), np.where(is_finite, after, 0)


class _Precision(NamedTuple):
    relative: float  # how far storing got may have moved a value off its level
    absolute: float  # the same for subnormal values
    leeway: float


def _storage_error(got: Floats) -> tuple[float, float]:
    """By the narrowest type that holds the values, whatever their dtype is now."""
    flat = got.ravel()
    sample = flat[:: len(flat) // CHUNK | 1]
    # Small whole numbers fit every type, and none had to round them.
    for fmt in HALVES if (sample != np.rint(sample)).any() else ():
        if (sample.astype(fmt.dtype).astype(np.float32) == sample).all():
            # Half a last place for the value, and half for the extreme that gives the scale.
            return 2.0**-fmt.mantissa_bits, fmt.tiniest
    return FLOAT32_ERROR, 0.0


def _groupings(shape: Shape) -> Iterator[tuple[Shape, Shape, str]]:
    """The shape to read the tensor in, the shape of a group, and words. The largest come first."""
    rank = len(shape)

    def along(axis: int, size: int) -> Shape:
        return tuple(size if k == axis else 1 for k in range(rank))

    found = {(shape, shape): "with one scale"}
    for axis in range(rank):
        channel = (*shape[:axis], 1, *shape[axis + 1 :])
        found.setdefault((shape, channel), f"with a scale for each index of axis {axis}")
    for axis in reversed(range(rank)):
        for size in (shape[axis], *(n for n in BLOCKS if n < shape[axis])):
            words = f"in blocks of {size} along axis {axis}"
            found.setdefault((shape, along(axis, size)), words)
    for size in TILES:
        if rank > 1 and size < max(shape[-2:]):
            tile = (*[1] * (rank - 2), min(size, shape[-2]), min(size, shape[-1]))
            found.setdefault((shape, tile), f"in blocks of {size} by {size}")
    for size in BLOCKS:
        if shape[-1] % size and prod(shape) % size == 0:
            found[(prod(shape),), (size,)] = f"in blocks of {size} of the flattened tensor"
    for (whole, block), words in sorted(found.items(), key=lambda item: -prod(item[0][1])):
        if prod(block) >= min(BLOCKS):
            yield whole, block, words


class _Groups(NamedTuple):
    """A row for each group, with the least and greatest of its values in `got`."""

    expected: Floats
    got: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, expected: Floats, got: Floats, block: Shape) -> "_Groups":
        expected, got = _as_rows(expected, block), _as_rows(got, block)
        return cls(expected, got, got.min(1, keepdims=True), got.max(1, keepdims=True))

    def part(self, rows: Any, columns: Any = slice(None)) -> "_Groups":
        expected, got = self.expected[rows][:, columns], self.got[rows][:, columns]
        return _Groups(expected, got, self.low[rows], self.high[rows])

    def probe(self, row: int) -> "_Groups":
        """A few of one group's elements. Zeros lie on every grid, so they are passed over."""
        group = self.part(slice(row, row + 1))
        if group.got.size <= PROBED:
            return group
        step = group.got.size // CHUNK | 1
        telling = np.flatnonzero(group.got[0, ::step]) * step
        worst = abs(group.got - group.expected)[0, ::step].argmax() * step
        return group.part(slice(None), np.append(telling[:: len(telling) // PROBED + 1], worst))

    @property
    def peak(self) -> Floats:
        return np.maximum(self.high, -self.low)


def _corner(expected: Floats, got: Floats, block: Shape) -> _Groups:
    """The first few groups along each axis, or a part of the first if groups are large."""
    count = 4 if prod(block) <= CHUNK // 16 else 1
    corner = tuple(slice(count * size) for size in block)
    groups = _Groups.of(expected[corner], got[corner], block)
    return groups if count > 1 else groups.probe(0)


def _as_rows(x: Floats, block: Shape) -> Floats:
    """A short last block is filled with its own elements, which changes none of its extremes."""
    for axis, size in enumerate(block):
        if spare := x.shape[axis] % size:
            whole = x.shape[axis] - spare
            filled = np.append(np.arange(whole), whole + np.arange(size) % spare)
            x = x.take(filled, axis)
    split = [n for extent, size in zip(x.shape, block, strict=True) for n in (extent // size, size)]
    order = [*range(0, len(split), 2), *range(1, len(split), 2)]
    return x.reshape(split).transpose(order).reshape(-1, prod(block))


class _Grid(NamedTuple):
    """Levels, and the ways in which a group's extremes may give the scale, the likeliest first.

    Way k makes the scale `peak * by_peak[k] + (high - low) * by_span[k]`.
    """

    by_peak: Floats
    by_span: Floats
    small_float: Format | None = None  # else the levels are whole numbers
    has_offset: bool = False  # if so, the levels count from the group's least value, not from 0

    def scales(self, groups: _Groups, ways: Any) -> Floats:
        span = groups.high - groups.low
        scales = groups.peak * self.by_peak[ways, None] + span * self.by_span[ways, None]
        return np.maximum(scales, np.finfo(np.float32).tiny)

    def steps(self, levels: Floats) -> Any:
        """The distance from each level to the next one further from 0."""
        if not (fmt := self.small_float):
            return np.float32(1)
        # A power of two may come out just too small, so it is nudged into its own binade.
        nudged = np.maximum(abs(levels) * np.float32(1.03), np.float32(2.0 ** (1 - fmt.bias)))
        binade = (nudged.view(np.uint32) & np.uint32(0x7F800000)).view(np.float32)
        return binade * np.float32(2.0**-fmt.mantissa_bits)


@cache
def _grids() -> list[_Grid]:
    def inverses(tops: Any) -> Floats:
        return np.reciprocal(np.array(tops, np.float32))

    full = [2**bits - 1 for bits in range(2, 9)]
    symmetric = [top for n in full for top in (n // 2, n // 2 + 1)]
    every = list(dict.fromkeys([*full, *range(1, 256)]))
    by_peak = [inverses(symmetric), 0 * inverses(full), inverses(every)]
    by_span = [0 * inverses(symmetric), inverses(full), 0 * inverses(every)]
    grids = [_Grid(np.concatenate(by_peak), np.concatenate(by_span))]
    for name in SMALL_FLOATS:
        fmt = FORMATS[name]
        levels = np.arange(fmt.max_code, 0, -1, dtype=np.uint8).view(fmt.dtype)
        grids.append(_Grid(inverses(levels), 0 * inverses(levels), fmt))
    return [*grids, _Grid(0 * inverses(every), inverses(every), has_offset=True)]


class _Placed(NamedTuple):
    """For each element: is it rounded rightly, is it clipped, and how much would chance explain."""

    fits: NDArray[np.bool_]
    is_clipped: NDArray[np.bool_]
    slack: Floats  # how far from a level still counts as on it
    step: Floats


def _place(groups: _Groups, grid: _Grid, ways: Any, precision: _Precision) -> _Placed:
    """Round again: the test of each element, in each group or else by each of several ways."""
    expected, got, low, high = groups
    scale = grid.scales(groups, ways)
    size, from_origin = abs(got), got - low if grid.has_offset else got
    slack = (2 * groups.peak if grid.has_offset else size) * precision.relative + precision.absolute
    levels = from_origin / scale
    steps = grid.steps(levels)
    levels /= steps
    step = steps * scale
    is_on_grid = abs(levels - np.rint(levels)) * step <= slack

    gap, stored = abs(expected - got), size * (precision.relative / 2) + precision.absolute
    if grid.has_offset:  # which is rounded too, but to float16
        size = (from_origin + abs(low) / 4).astype(np.float32, copy=False)
    beyond_half = size * (SCALE_ERROR + precision.leeway) + step / (16 if precision.leeway else 64)
    is_nearest = gap <= step / 2 + np.minimum(beyond_half, step / 2) + stored
    is_amiss = is_on_grid & ~is_nearest
    if not is_amiss.any():
        return _Placed(is_on_grid, is_amiss, slack, step)
    is_outside = ((got == high) & (expected > high)) | ((got == low) & (expected < low))
    # A symmetric grid ends as far out on both sides, give or take a level.
    is_at_end = (grid.by_span[ways, None] > 0) | (abs(got) >= groups.peak - 1.5 * step)
    is_cut_off = is_outside & is_at_end & (high > low)
    fits = is_on_grid & (is_nearest | is_cut_off)
    return _Placed(fits, is_amiss & is_cut_off & (gap > step + beyond_half + slack), slack, step)


def _fitting_scales(probe: _Groups, grid: _Grid, precision: _Precision) -> NDArray[np.intp]:
    """The ways that fit a few elements of one group."""
    placed = _place(probe, grid, slice(None), precision)
    is_mild = placed.is_clipped.mean(1) <= MOST_CLIPPED_IN_A_GROUP
    return np.flatnonzero(placed.fits.all(1) & is_mild)


def _fit(groups: _Groups, grid: _Grid, precision: _Precision) -> tuple[str, int] | None:
    """The grid's name and how many elements are clipped, if the fit is no accident."""
    if not (found := _scales_of(groups, grid, precision)):
        return None
    ways, clipped = found
    if clipped > MOST_CLIPPED * groups.got.size:
        return None
    if _evidence(groups, grid, ways, precision) < LEAST_EVIDENCE:
        return None
    return _name(groups, grid, ways), clipped


def _scales_of(
    groups: _Groups, grid: _Grid, precision: _Precision
) -> tuple[NDArray[np.intp], int] | None:
    """Each group's way to its scale, and how many elements are clipped, if every group has one.

    The first group that is left suggests a way to its scale, which is then tried on all the rest.
    """
    ways, clipped = np.zeros(len(groups.got), np.intp), 0
    left = np.arange(len(ways))
    while len(left):
        first = left[0]
        for way in _fitting_scales(groups.probe(first), grid, precision)[:4]:
            fits, counts = _try_way(groups, left, grid, way, precision)
            ways[left[fits]] = way
            clipped += int(counts[fits].sum())
            left = left[~fits]
            if fits[0]:
                break
        else:
            return None
    return ways, clipped


def _try_way(
    groups: _Groups, rows: NDArray[np.intp], grid: _Grid, way: int, precision: _Precision
) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """For each of `rows`, whether all of its elements fit, and how many of them are clipped."""
    width = groups.got.shape[1]
    height = max(1, CHUNK // width)
    fits, clipped = np.ones(len(rows), bool), np.zeros(len(rows), np.intp)
    for top in range(0, len(rows), height):
        chunk = slice(top, top + height)
        some = groups.part(rows[chunk])
        for start in range(0, width, CHUNK):
            part = some.part(slice(None), slice(start, start + CHUNK))
            placed = _place(part, grid, [way], precision)
            fits[chunk] &= placed.fits.all(1)
            if placed.is_clipped.any():
                clipped[chunk] += placed.is_clipped.sum(1)
    return fits & (clipped <= MOST_CLIPPED_IN_A_GROUP * width), clipped


def _evidence(groups: _Groups, grid: _Grid, ways: NDArray[np.intp], precision: _Precision) -> float:
    """In bits, for a sample: how unlikely so good a fit is, less what choosing the scales gave."""
    rows = slice(None, None, min(len(ways), groups.got.size // CHUNK + 1))
    sample = groups.part(rows, slice(None, None, groups.got.shape[1] // CHUNK | 1))
    placed = _place(sample, grid, ways[rows], precision)
    bits = np.log2(placed.step / (2 * placed.slack)).clip(0, MOST_BITS_EACH)
    # The extremes set the scale. A value that did not change, or by a whole step, was not rounded.
    is_telling = (sample.low < sample.got) & (sample.got < sample.high) & (sample.got != 0)
    gaps = abs(sample.got - sample.expected)
    is_telling &= (gaps > 0) & (gaps < 0.75 * placed.step)
    kinds = len(np.unique(ways[rows]))
    choices = kinds * log2(len(grid.by_peak)) + len(sample.got) * log2(kinds)
    return float((bits * is_telling).sum()) - choices


def _name(groups: _Groups, grid: _Grid, ways: NDArray[np.intp]) -> str:
    """The narrowest type that has all the levels which were used."""
    if grid.small_float:
        return grid.small_float.name
    scales = grid.scales(groups, ways)
    bits = max(2, round(float(((groups.high - groups.low) / scales).max())).bit_length())
    if grid.has_offset:
        return f"int{bits} with offsets"
    is_lopsided = round(float((groups.peak / scales).max())) > 2 ** (bits - 1)
    return f"int{bits} with zero points" if is_lopsided else f"int{bits}"
