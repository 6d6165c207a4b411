"""How close two tensors are. Every error formula of the package is here, once.

- `relative_error` is one figure for a whole tensor: the RMS of the differences over that of the
  expected values.
- `element_errors` is one for each element: |a - b| / (|a| + the tensor's typical size). The typical
  size keeps a value near zero from looking wrong for its noise.
- `measure` uses both to say whether two tensors agree. `differences` allows no error at all.
"""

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
SAMPLED = 1 << 15  # elements that give a tensor's typical size
MASKED = -9e3  # attention masks are -10,000 or lower, and bfloat16 rounds that to -9,984
HUGE = 1e30  # a value beyond this stands for infinity, and says nothing of a tensor's size
HALVES = BFLOAT16, FORMATS["float16"]  # the coarser first
FEW_SLICES = 16  # an axis this short may hold unlike things, such as a box's corners and its score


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


def default_tolerance(*formats: Format) -> float:
    """Half of the coarsest type's digits: a whole model's rounding builds up to about that.

    >>> [f"{default_tolerance(FORMATS[t], FLOAT64):.0e}" for t in ("float32", "float16")]
    ['2e-04', '2e-02']
    """
    step = max((2.0**-fmt.mantissa_bits for fmt in formats if fmt.is_float), default=0.0)
    return max(step, step**0.5 / 2)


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
    floats = _float_formats(expected, got, tolerance, precision)
    is_strict = tolerance is not None
    if tolerance is None or not floats:
        tolerance = default_tolerance(*floats)
    if not expected.size or (expected.dtype == got.dtype and np.array_equal(expected, got)):
        return Closeness(True, tolerance)
    if not floats:
        return _exactly(expected, got)
    a, b = numbers(expected), numbers(got)
    typical = typical_size(a, b)
    gaps, sizes = gaps_and_sizes(a, b, floats)
    errors = element_errors(gaps, sizes, typical)
    worst = int(errors.argmax())
    error = float(errors.flat[worst])
    if not error:
        return Closeness(True, tolerance)
    share = float(np.count_nonzero(errors > tolerance) / errors.size)
    has_only_strays = not is_strict and share <= STRAYS and error <= FAR * tolerance
    fits = error <= tolerance or has_only_strays
    column = None
    if (is_mask := shared_masks(a, b)).any():  # a mask would swamp the rest
        is_mask &= errors <= tolerance
        gaps[is_mask] = sizes[is_mask] = 0
    if fits:
        column = _lost_column(sizes, gaps, b, tolerance, typical)
    index = index_of(worst, expected.shape)
    overall = _relative_rms(gaps, sizes)
    return Closeness(fits and not column, tolerance, overall, share, error, index, column)


def over_tolerance(
    expected: NDArray[Any], got: NDArray[Any], tolerance: float | None = None
) -> NDArray[np.bool_]:
    """The elements that `measure` counts as wrong."""
    floats = _float_formats(expected, got, tolerance, None)
    if not floats:
        return _unequal(expected, got).reshape(got.shape)
    a, b = numbers(expected), numbers(got)
    errors = element_errors(*gaps_and_sizes(a, b, floats), typical_size(a, b))
    limit = default_tolerance(*floats) if tolerance is None else tolerance
    return (errors > limit).reshape(got.shape)


def _float_formats(
    expected: NDArray[Any], got: NDArray[Any], tolerance: float | None, precision: Format | None
) -> list[Format]:
    """The types whose rounding may excuse a difference. With none, the two must be equal."""
    formats = [number_format(expected), number_format(got)]
    floats = [fmt for fmt in formats if fmt.is_float]
    if STRING in formats or not floats:
        return []
    is_mixed = len(floats) == 1
    if precision:
        floats.append(precision)
    if is_mixed and tolerance is None and _are_exact_whole_numbers(expected, got, floats):
        return []
    return floats


def _are_exact_whole_numbers(a: NDArray[Any], b: NDArray[Any], floats: list[Format]) -> bool:
    """Whether both hold only whole numbers that no type had to round, such as token ids."""
    reach = min(min(2.0 ** (fmt.mantissa_bits + 1), fmt.largest) for fmt in floats)
    if "c" in (a.dtype.kind, b.dtype.kind) or any(fmt.kind == "scale" for fmt in floats):
        return False
    integers, others = (b, a) if number_format(a).is_float else (a, b)
    integers, others = numbers(integers), numbers(others)
    if not (np.isfinite(others) & (others == np.rint(others))).all():
        return False
    # Past its reach, a float still holds some whole numbers. If it holds all of these, it is exact.
    large = integers[abs(integers) > reach]
    with np.errstate(all="ignore"):
        are_held = all((large.astype(fmt.dtype).astype(float) == large).all() for fmt in floats)
    return are_held and bool((abs(large) < 2.0**53).all())


def number_format(x: NDArray[Any]) -> Format:
    """The format of an array's elements, or of their real parts."""
    return format_of(x.real.dtype if x.dtype.kind == "c" else x.dtype) or FLOAT64


def half_type(x: NDArray[Any]) -> Format | None:
    """The 16-bit float that a wider array's values went through, if they show that they did."""
    if x.dtype not in (np.float32, np.float64):
        return None
    flat = x.reshape(-1)
    for fmt in HALVES:
        with np.errstate(all="ignore"):
            if _holds(fmt, flat[:256]) and _holds(fmt, flat):
                # Whole numbers and halves fit too, but they leave the type's last bits unused.
                uses_last_bits = (flat.astype(fmt.dtype).view(np.uint16) & 3) > 0
                return fmt if np.count_nonzero(uses_last_bits & (flat % 1 > 0)) >= 2 else None
    return None


def _holds(fmt: Format, values: NDArray[Any]) -> bool:
    return bool(((values.astype(fmt.dtype) == values) | np.isnan(values)).all())


def numbers(x: NDArray[Any]) -> NDArray[Any]:
    """`x` in a type that NumPy computes with quickly, with one axis or more."""
    x = np.atleast_1d(x)
    if x.dtype.kind == "c" or (x.dtype.kind == "f" and x.itemsize >= 4):
        return x
    return cast(x, FLOAT32 if x.itemsize <= 2 else FLOAT64)


def shared_masks(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """Where both hold the same large negative, up to rounding or to a type's lowest value.

    >>> shared_masks(np.array([-1e4, -1e9, -2e4, -2e4]), np.array([-9984, -65504, -25000, 0]))
    array([ True,  True, False, False])
    """
    is_mask = a.real <= MASKED
    if is_mask.any():
        is_mask &= b.real <= MASKED
        ours, theirs = a.real[is_mask], b.real[is_mask]
        lower, higher = np.minimum(ours, theirs), np.maximum(ours, theirs)
        is_rounded = lower * (1 - 2.0**-BFLOAT16.mantissa_bits) >= higher
        is_saturated = (higher == FORMATS["float16"].lowest) | (lower <= -HUGE)
        is_mask[is_mask] = is_rounded | is_saturated
    return is_mask


def typical_size(values: NDArray[Any], beside: NDArray[Any] | None = None) -> float:
    """The root mean square, without NaN, infinity and the masks that `beside` holds too.

    Above 1 the median caps it, so that box corners cannot hide errors in nearby scores.
    """
    if values.size > SAMPLED:  # at random, since an even step can land on one column
        places = np.random.default_rng(0).integers(values.size, size=SAMPLED)
        values = values.flat[places]
        beside = None if beside is None else beside.flat[places]
    is_ordinary = abs(values) < HUGE
    if beside is not None:
        is_ordinary &= ~shared_masks(values, beside)
    sizes = abs(values[is_ordinary]).astype(np.float64)
    if not sizes.any():
        return 0.0
    return float(min(rms(sizes), max(1, 10 * np.median(sizes[sizes > 0]))))


def gaps_and_sizes(
    a: NDArray[Any], b: NDArray[Any], floats: list[Format]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """|a - b| and |a|, as far as the narrowest of `floats` can tell.

    NaN agrees with NaN alone. What is beyond a type's range agrees with that type's limit, and so
    does a mask's -inf. But +inf does not agree with a number that every type could hold.
    """
    limit = min(fmt.largest for fmt in floats)
    with np.errstate(all="ignore"):
        if "c" in (a.dtype.kind, b.dtype.kind):
            gaps, sizes = abs(a - b), abs(a)
        else:
            within = a.clip(-limit, limit)
            gaps, sizes = abs(within - b.clip(-limit, limit)), abs(within)
            for ours, theirs in (a, b), (b, a):
                if np.fmax.reduce(ours, None, initial=0) == np.inf:
                    gaps[(ours == np.inf) & (theirs <= limit)] = np.inf
        gaps[gaps <= max(fmt.tiniest for fmt in floats)] = 0
        if (unknown := np.isnan(gaps)).any():
            are_alike = (np.isnan(a) & np.isnan(b)) | (a == b)
            gaps[unknown] = np.where(are_alike[unknown], 0, np.inf)
            sizes[~np.isfinite(sizes)] = 0
    return gaps, sizes


def element_errors(gaps: NDArray[Any], sizes: NDArray[Any], typical: float) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.fmax(gaps / (sizes + typical), 0)  # fmax turns 0 / 0 into 0


def rms(x: NDArray[Any], axis: int | tuple[int, ...] | None = None) -> Any:
    """The root mean square."""
    return np.sqrt(np.square(x, dtype=np.float64).mean(axis))


def relative_error(got: NDArray[Any], expected: NDArray[Any]) -> float:
    """The RMS of the differences over that of `expected`. NaN and infinity equal themselves."""
    if got.size != expected.size:
        return np.inf
    with np.errstate(all="ignore"):
        gaps = got - expected
        if (error := _relative_rms(gaps, expected)) < np.inf:
            return error
        are_alike = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return _relative_rms(gaps[~are_alike], expected[np.isfinite(expected)])


def _relative_rms(gaps: NDArray[Any], sizes: NDArray[Any]) -> float:
    part, whole = (np.einsum("i,i", x.ravel(), x.ravel(), dtype=float) for x in (gaps, sizes))
    if not part:
        return 0.0
    return float(part / whole) ** 0.5 if 0 < whole < np.inf and not np.isnan(part) else np.inf


def largest_difference(a: NDArray[Any], b: NDArray[Any]) -> float:
    """The largest |a - b|. NaN and infinity equal themselves."""
    with np.errstate(all="ignore"):
        are_alike = (a == b) | (np.isnan(a) & np.isnan(b))
        return float(np.where(are_alike, 0, abs(a - b)).max(initial=0))


def overflowing(x: NDArray[Any], fmt: Format) -> int:
    """How many finite values are clearly beyond the range of the float type `fmt`."""
    own = number_format(x)
    if not fmt.is_float or own is STRING or own.largest <= fmt.largest:
        return 0
    rounds_to_largest = np.float64(fmt.largest * (1 + 2.0 ** -(fmt.mantissa_bits + 2)))
    sizes = abs(numbers(x))
    return int(np.count_nonzero((sizes > rounds_to_largest) & (sizes < np.inf)))


def _lost_column(
    sizes: NDArray[Any], gaps: NDArray[Any], got: NDArray[Any], tolerance: float, typical: float
) -> tuple[int, int] | None:
    """A slice that is far off for its own size, though not beside its larger neighbours."""
    negligible = tolerance * min(typical, 1) / 4
    if gaps.max() <= negligible:
        return None
    squares = [np.square(x, dtype=np.float64) for x in (sizes, gaps)]
    for axis, count in reversed(list(enumerate(gaps.shape))):
        if count == 1:
            continue
        others = tuple(k for k in range(gaps.ndim) if k != axis)
        size, gap = (np.sqrt(x.mean(others)) for x in squares)
        # A slice of few elements can be small by chance, and then its noise looks large.
        chance = (100 * count) ** (count / gaps.size)
        is_lost = gap > max(tolerance**0.5, tolerance * chance) * size
        if count <= FEW_SLICES and sizes.all():  # noise seldom lands on exactly zero
            is_lost |= ~got.any(others)
        is_lost &= gap > negligible
        if is_lost.any():
            return axis, int(is_lost.argmax())
    return None


def _unequal(expected: NDArray[Any], got: NDArray[Any]) -> NDArray[np.bool_]:
    """For text and whole numbers. Unequal 64-bit integers can be equal as float64."""
    if expected.dtype == got.dtype:
        return np.atleast_1d(expected != got)
    formats = number_format(expected), number_format(got)
    if STRING not in formats and any(fmt.is_float for fmt in formats):
        return numbers(expected) != numbers(got)
    wide = object if STRING in formats or 8 in (expected.itemsize, got.itemsize) else np.int64
    return np.atleast_1d(expected.astype(wide) != got.astype(wide))


def _exactly(expected: NDArray[Any], got: NDArray[Any]) -> Closeness:
    wrong = _unequal(expected, got)
    if not wrong.any():
        return Closeness(True, 0.0)
    errors, overall = np.where(wrong, np.inf, 0), np.inf
    if STRING not in (number_format(expected), number_format(got)):
        a, b = numbers(expected), numbers(got)
        found = element_errors(abs(a - b), abs(a), typical_size(a, b) or 1)
        errors[wrong] = found[wrong].clip(2.0**-65)  # float64 may have lost a 64-bit difference
        overall = _relative_rms(a - b, a)
    worst = index_of(errors.argmax(), expected.shape)
    return Closeness(False, 0.0, overall, float(wrong.mean()), float(errors.max()), worst)


def differences(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Which elements differ. NaN equals NaN, and -0 differs from 0."""
    if got.dtype.kind in "USTO" or want.dtype.kind in "USTO":
        return np.asarray(got.astype(object) != want.astype(object))
    with np.errstate(all="ignore"):
        unequal = (got != want) & ((got == got) | (want == want))
        if (fmt := format_of(want.dtype)) and fmt.kind == "float":
            unequal = unequal | ((want == 0) & (np.signbit(got) != np.signbit(want)))
    return np.asarray(unequal)
