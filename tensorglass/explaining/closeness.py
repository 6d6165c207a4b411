"""The one measure of how close two tensors are. Matching, diff and explain all use it."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.errors import brief, refusal
from toolkit.formats import BFLOAT16, FLOAT32, FLOAT64, FORMATS, STRING, Format, format_of
from toolkit.ops.arrays import index_of
from toolkit.ops.cast import cast

# Rounding has long tails, so a large healthy tensor always has a few elements over the tolerance.
STRAYS = 0.002  # the share that may be over it,
FAR = 16  # by up to this many times
SAMPLED = 1 << 15
MASKED = -9e3  # attention masks are -10,000 or lower, and bfloat16 rounds that to -9,984
HALVES = BFLOAT16, FORMATS["float16"]  # the coarser first


@dataclass(frozen=True)
class Closeness:
    """An element's error is |a - b| / (|a| + the typical size of the expected tensor)."""

    agrees: bool
    tolerance: float
    rms: float = 0.0  # of the differences, over that of the expected values
    share: float = 0.0  # of the elements, whose error is over the tolerance
    error: float = 0.0  # the largest of any element
    worst: tuple[int, ...] | None = None  # where that is
    column: tuple[int, int] | None = None  # the axis and index of a small slice that is lost

    def __str__(self) -> str:
        if self.worst is None:
            return "equal"
        text = f"relative RMS error {self.rms:.2g}, {self.share * 100:.3g}% over the tolerance"
        if self.column:
            text += f", column {self.column[1]} of axis {self.column[0]} is wrong for its size"
        return f"{text}, worst at {self.worst}"


def check_tolerance(call: str, tolerance: object) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and float(tolerance) >= 0):
        raise refusal(call, f"tolerance is {brief(tolerance)}.", "Give a number, 0 or more.")


def default_tolerance(*rows: Format) -> float:
    """Half of the coarsest type's digits: a whole model's rounding builds up to about that.

    >>> [f"{default_tolerance(FORMATS[t], FLOAT64):.0e}" for t in ("float32", "float16")]
    ['2e-04', '2e-02']
    """
    steps = [2.0**-row.mantissa_bits for row in rows if row.is_float]
    return max(max(steps), max(steps) ** 0.5 / 2) if steps else 0.0


def measure(
    expected: NDArray[Any],
    got: NDArray[Any],
    tolerance: float | None = None,
    precision: Format | None = None,
) -> Closeness:
    """Compare two arrays of one shape. Two of integers, or two of text, must be equal.

    A `tolerance` binds every element. The default suits the coarsest of the two dtypes and
    `precision`, a type that the values went through, and it lets a few elements stray.

    >>> boxes = np.float32([[320, 240, 0.9], [500, 400, 0.8]])
    >>> measure(boxes, boxes.astype("float16")).agrees
    True
    >>> print(measure(boxes, (boxes * [1, 1, 0]).astype("float16")))
    relative RMS error 0.0016, 0% over the tolerance, column 2 of axis 1 is wrong for its size, worst at (0, 2)
    """  # noqa: E501
    rows = [row_of(expected), row_of(got)]
    floats = [] if STRING in rows else [row for row in rows if row.is_float]
    floats += [precision] if floats and precision else []
    is_strict = tolerance is not None
    if tolerance is None or not floats:
        tolerance = default_tolerance(*floats)
    if not expected.size or (expected.dtype == got.dtype and np.array_equal(expected, got)):
        return Closeness(True, tolerance)
    if not floats:
        return _exactly(expected, got)
    a, b = numbers(expected), numbers(got)
    typical = typical_size(a)
    gaps, sizes = gaps_and_sizes(a, b, floats)
    with np.errstate(all="ignore"):
        errors = np.fmax(gaps / (sizes + typical), 0)  # fmax turns 0 / 0 into 0
    worst = int(errors.argmax())
    if not (error := float(errors.flat[worst])):
        return Closeness(True, tolerance)
    share = float(np.count_nonzero(errors > tolerance) / errors.size)
    fits = error <= tolerance or (not is_strict and share <= STRAYS and error <= FAR * tolerance)
    if (is_masked := a.real <= MASKED).any():  # a mask would swamp the rest
        sizes[is_masked & (errors <= tolerance)] = 0
    column = _lost_column(sizes, gaps, b, tolerance, typical) if fits else None
    index = index_of(worst, expected.shape)
    rms = _relative_rms(gaps, sizes)
    return Closeness(fits and not column, tolerance, rms, share, error, index, column)


def row_of(x: NDArray[Any]) -> Format:
    return format_of(x.real.dtype if x.dtype.kind == "c" else x.dtype) or FLOAT64


def half_type(x: NDArray[Any]) -> Format | None:
    """The 16-bit float that a wider array's values went through, if they show that they did."""
    flat = x.reshape(-1)
    for row in HALVES if x.dtype in (np.float32, np.float64) else ():
        with np.errstate(all="ignore"):
            if all(((y.astype(row.dtype) == y) | (y != y)).all() for y in (flat[:256], flat)):
                # Whole numbers and halves fit too, but they leave the type's last bits unused.
                uses_last_bits = flat.astype(row.dtype).view(np.uint16) & 3 > 0
                return row if np.count_nonzero(uses_last_bits & (flat % 1 > 0)) >= 2 else None
    return None


def numbers(x: NDArray[Any]) -> NDArray[Any]:
    """`x` in a type that NumPy computes with quickly, with one axis or more."""
    x = np.atleast_1d(x)
    if x.dtype.kind == "c" or (x.dtype.kind == "f" and x.itemsize >= 4):
        return x
    return cast(x, FLOAT32 if x.itemsize <= 2 else FLOAT64)


def typical_size(values: NDArray[Any]) -> float:
    """The root mean square, without NaN, infinity and the huge negatives that masks use.

    Above 1 the median caps it, so that box corners cannot hide errors in nearby scores.
    """
    if values.size > SAMPLED:  # at random, since an even step can land on one column
        values = values.flat[np.random.default_rng(0).integers(values.size, size=SAMPLED)]
    sizes = abs(values[(values.real > MASKED) & (abs(values) < 1e30)]).astype(np.float64)
    if not sizes.any():
        return 0.0
    return float(min(np.sqrt(np.mean(sizes**2)), max(1, 10 * np.median(sizes[sizes > 0]))))


def gaps_and_sizes(
    a: NDArray[Any], b: NDArray[Any], floats: list[Format]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """|a - b| and |a|, as far as the narrowest of `floats` can tell.

    NaN agrees with NaN alone. What is beyond a type's range agrees with that type's limit.
    """
    limit, floor = min(row.largest for row in floats), max(row.tiniest for row in floats)
    with np.errstate(all="ignore"):
        if "c" not in (a.dtype.kind, b.dtype.kind):
            a, b = (x.clip(-limit, limit) for x in (a, b))
        gaps, sizes = abs(a - b), abs(a)
        gaps[gaps <= floor] = 0
        if (unknown := np.isnan(gaps)).any():
            gaps[unknown] = np.where((np.isnan(a) & np.isnan(b)) | (a == b), 0, np.inf)[unknown]
            sizes[~np.isfinite(sizes)] = 0
    return gaps, sizes


def relative_error(got: NDArray[Any], expected: NDArray[Any]) -> float:
    """The RMS of the differences over that of `expected`. NaN and infinity equal themselves."""
    if got.size != expected.size:
        return np.inf
    with np.errstate(all="ignore"):
        if (error := _relative_rms(gaps := got - expected, expected)) < np.inf:
            return error
        are_alike = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return _relative_rms(gaps[~are_alike], expected[np.isfinite(expected)])


def _relative_rms(gaps: NDArray[Any], sizes: NDArray[Any]) -> float:
    part, whole = (np.einsum("i,i", x.ravel(), x.ravel(), dtype=float) for x in (gaps, sizes))
    if not part:
        return 0.0
    return float(part / whole) ** 0.5 if 0 < whole < np.inf and part == part else np.inf


def overflowing(x: NDArray[Any], row: Format) -> int:
    """How many finite values are clearly beyond the range of the float type `row`."""
    if not row.is_float or row_of(x) is STRING or row_of(x).largest <= row.largest:
        return 0
    sizes, beyond = abs(numbers(x)), np.float64(row.largest * (1 + 2.0 ** -(row.mantissa_bits + 2)))
    return int(np.count_nonzero((sizes > beyond) & (sizes < np.inf)))


def _lost_column(
    sizes: NDArray[Any], gaps: NDArray[Any], got: NDArray[Any], tolerance: float, typical: float
) -> tuple[int, int] | None:
    """A slice that is far off for its own size, though not beside its larger neighbours."""
    floor = tolerance * min(typical, 1) / 4
    if gaps.max() <= floor:
        return None
    squares = [np.square(x, dtype=np.float64) for x in (sizes, gaps)]
    for axis, count in reversed(list(enumerate(gaps.shape))):
        others = tuple(k for k in range(gaps.ndim) if k != axis)
        size, gap = (np.sqrt(x.mean(others)) for x in squares)
        # A slice of few elements can be small by chance, and then its noise looks large.
        chance = (100 * count) ** (count / gaps.size)
        lost = gap > max(tolerance**0.5, tolerance * chance) * size
        if count <= 16 and sizes.all():  # noise seldom lands on exactly zero
            lost |= ~got.any(others)
        if count > 1 and (lost := lost & (gap > floor)).any():
            return axis, int(lost.argmax())
    return None


def _exactly(expected: NDArray[Any], got: NDArray[Any]) -> Closeness:
    is_text = STRING in (row_of(expected), row_of(got))
    # Unequal 64-bit integers can be equal as float64.
    wide = object if is_text or 8 in (expected.itemsize, got.itemsize) else np.int64
    a, b = (x if expected.dtype == got.dtype else x.astype(wide) for x in (expected, got))
    if not (wrong := np.atleast_1d(a != b)).any():
        return Closeness(True, 0.0)
    errors, rms = np.where(wrong, np.inf, 0), np.inf
    if not is_text:
        a, b = numbers(expected), numbers(got)
        errors[wrong] = (abs(a - b)[wrong] / (abs(a)[wrong] + (typical_size(a) or 1))).clip(2e-20)
        rms = _relative_rms(a - b, a)
    worst = index_of(errors.argmax(), expected.shape)
    return Closeness(False, 0.0, rms, float(wrong.mean()), float(errors.max()), worst)


def differences(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Which elements differ. NaN equals NaN, and -0 differs from 0."""
    if got.dtype.kind in "USTO" or want.dtype.kind in "USTO":
        return np.asarray(got.astype(object) != want.astype(object))
    with np.errstate(all="ignore"):
        unequal = (got != want) & ((got == got) | (want == want))
        if (row := format_of(want.dtype)) and row.kind == "float":
            unequal = unequal | ((want == 0) & (np.signbit(got) != np.signbit(want)))
    return np.asarray(unequal)
