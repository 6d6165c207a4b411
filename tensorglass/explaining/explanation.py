"""`tk.explain`: names what turned one tensor into another, and checks each claim by applying it."""

import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

import toolkit as tk
from tensorglass.explaining import wording
from tensorglass.explaining.closeness import (
    Closeness,
    check_tolerance,
    default_tolerance,
    half_type,
    measure,
    number_format,
    overflowing,
)
from tensorglass.explaining.conversions import narrowing, rereading, rescalings
from tensorglass.explaining.orders import Digit, Order
from tensorglass.explaining.shuffles import Shuffle
from toolkit.errors import brief, counted, refusal
from toolkit.formats import STRING, Format, format_of
from toolkit.on_demand import imported
from toolkit.ops.arrays import as_array, is_torch, plain

LIMIT = 1 << 26  # elements
Kind = Literal["same", "moved", "cast", "bitcast", "scaled"]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """`code` is an expression in `got`, `np` and `tk` that gives `expected`, if there is one."""

    expected: NDArray[Any]
    got: NDArray[Any]
    kind: Kind | None = None
    what: str = ""  # a clause about got, with no capital and no full stop
    code: str | None = None
    through: Format | None = None  # the type of a cast
    order: Order | None = None  # of a move with a pattern

    def __str__(self) -> str:
        return f"{self.what[0].upper()}{self.what[1:]}."

    def __repr__(self) -> str:
        return f"{self} To mend it: {self.code}" if self.code not in (None, "got") else str(self)

    @cached_property
    def picture(self) -> Any:
        return imported("tensorglass.explaining.picture").picture_of(self)

    def _repr_html_(self) -> str:
        return self.picture._repr_html_()

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return self.picture._repr_png_()

    def code_for(self, name: str) -> str | None:
        """The code, with `name` in place of `got`."""
        return self.code and re.sub(r"\bgot\b", lambda _: name, self.code)


def explain(expected: ArrayLike, got: ArrayLike, *, tolerance: float | None = None) -> Explanation:
    """Say what turned `expected` into `got`, and give the code that turns it back.

    `.kind` is "same", "moved", "cast", "bitcast" or "scaled", or None where nothing that was tried
    fits. `tolerance` is relative; the default suits the dtypes.

    >>> qkv = np.arange(384).reshape(2, 192)
    >>> found = explain(qkv, qkv[:, np.r_[0:64, 128:192, 64:128]])
    >>> print(found)
    The last axis has its second and third pieces of 64 exchanged.
    >>> found.code
    'got[:, np.r_[0:64, 128:192, 64:128]]'
    """
    check_tolerance("explain", tolerance)
    case = _Case(_taken(expected, "expected"), _taken(got, "got"), got, tolerance)
    with np.errstate(all="ignore"):
        return case.same() or case.bitcast() or case.moved() or case.in_place() or case.unknown()


def _taken(value: ArrayLike, name: str) -> NDArray[Any]:
    array = as_array("explain", value, name)
    if array.size > LIMIT:
        raise refusal(
            "explain",
            f"{name} has {array.size:,} elements, and the limit is {LIMIT:,}.",
            "Pass the same part of each, such as one sample: expected[:1], got[:1].",
        )
    is_text = array.dtype != object or all(isinstance(x, str | bytes) for x in array.flat)
    if not is_text or not (format_of(array.dtype) or array.dtype.kind == "c"):
        raise refusal("explain", f"{name} holds {array.dtype}.", "Pass numbers or text.")
    return array


class _Case:
    """Each method tries one kind of explanation."""

    def __init__(
        self, expected: NDArray[Any], got: NDArray[Any], given: object, tolerance: float | None
    ) -> None:
        self.raw, self.given = (expected, got), given if is_torch(given) else got
        self.expected, self.got, self.tolerance = plain(expected), plain(got), tolerance
        self.found = partial(Explanation, self.expected, self.got)
        self.rows = number_format(expected), number_format(got)
        self.is_numeric = STRING not in self.rows
        self.is_real = self.is_numeric and "c" not in (expected.dtype.kind, got.dtype.kind)
        self.is_aligned = expected.shape == got.shape

    @cached_property
    def closeness(self) -> Closeness:
        return measure(self.expected, self.got, self.tolerance)

    @cached_property
    def precision(self) -> Format | None:
        """A half type that all of got's values fit, though neither dtype says so."""
        row = half_type(self.got) if self.tolerance is None else None
        return None if row and half_type(self.expected) else row

    def mends(self, code: str, exactly: bool = False) -> bool:
        mended = plain(as_array("explain", eval(code, {"got": self.given, "np": np, "tk": tk})))
        tolerance = 0 if exactly else self.tolerance
        is_aligned = mended.shape == self.expected.shape
        return is_aligned and measure(self.expected, mended, tolerance, self.precision).agrees

    @cached_property
    def cast(self) -> tuple[Format, str, bool] | None:
        is_possible = self.is_aligned and self.is_real and self.got.size
        return narrowing(self.expected, self.got) if is_possible else None

    def same(self) -> Explanation | None:
        if not self.is_aligned or self._is_far_off or not self.closeness.agrees:
            return None
        if self.tolerance is None and self.cast:
            row, what, left_range = self.cast
            if left_range or row is not self.rows[1] or not row.is_float or row.bits <= 8:
                return self.found("cast", what, through=row)
        # The measure lets a value beyond a type's range agree with that type's limit.
        if self.is_real and (count := overflowing(self.expected, row := self.rows[1])):
            what = f"the values went through {row.name}: {counted(count, 'element')} overflowed"
            return self.found("cast", what, through=row)
        # The coarsest types allow anything.
        if self.tolerance is None and self.closeness.rms > 0.25:
            return None
        if self.closeness.worst is None:
            return self.found("same", "they are the same", "got")
        # Neighbours in a long ramp are within the tolerance of each other, yet can be moved.
        if self.tolerance is None and (moved := self.moved(exactly=True)):
            return moved
        what = f"they are the same within {self.closeness.tolerance:.1g} ({self.closeness})"
        return self.found("same", what, "got")

    @cached_property
    def _is_far_off(self) -> bool:
        """Whether a sample shows as much, which spares measuring a large tensor."""
        step = self.got.size // 4096 | 1
        expected, got = (x.reshape(-1)[::step] for x in (self.expected, self.got))
        return step > 100 and measure(expected, got, self.tolerance).share > 0.5

    def bitcast(self) -> Explanation | None:
        found = rereading(*self.raw, is_torch(self.given)) if self.is_numeric else None
        flat = self.expected.ravel(), self.got.ravel()
        if not found or (flat[0].size == flat[1].size and measure(*flat).agrees):  # a reshape
            return None
        return self.found("bitcast", *found) if self.mends(found[1], exactly=True) else None

    def moved(self, exactly: bool = False) -> Explanation | None:
        shapes = self.expected.shape, self.got.shape
        if self.expected.size != self.got.size or self.rows.count(STRING) == 1:
            return None

        def code(order: Order) -> str:
            return wording.code(order, *shapes, is_torch(self.given))

        def named(order: Order, caveat: str = "") -> Explanation:
            return self.found(
                "moved", wording.words(order, *shapes) + caveat, code(order), order=order
            )

        if self.got.size < 2:
            return named(()) if not self.is_aligned and self.mends(code(())) else None
        default = default_tolerance(*self.rows, self.precision or self.rows[0])
        tolerance = self.tolerance if default and self.tolerance is not None else default
        shuffle = Shuffle(self.expected, self.got, 0 if exactly else tolerance)
        in_order, is_exact = (Digit.whole(self.got.size, 1),), shuffle.is_exact
        if not self.is_aligned and self.mends(code(in_order), is_exact):
            return named(in_order)
        if not shuffle.is_possible:
            return None
        if not is_exact and not self._is_far_off and (cast := self.narrowed()):
            return cast
        if found := shuffle.order(lambda to: to != in_order and self.mends(code(to), is_exact)):
            rivals = " (the simplest move that fits: with so many equal values, others do too)"
            return named(found[0], rivals if found[1] else "")
        # With noise, a few wrong values among many that are in place would look like a shuffle.
        share = self.closeness.share if self.is_aligned else 1
        if exactly or not shuffle.is_certain or (share < 0.5 and not is_exact):
            return None
        which = f"{round(share * self.got.size):,} of the" if 0 < share < 0.5 else "the same"
        return self.found("moved", f"{which} elements are in other places, in no pattern found")

    def narrowed(self) -> Explanation | None:
        if self.cast:
            return self.found("cast", self.cast[1], through=self.cast[0])
        row = self.precision
        if self.is_aligned and row and measure(self.expected, self.got, None, row).agrees:
            what = f"the values went through {row.name}: all fit it, and agree as far as it allows"
            return self.found("cast", what, through=row)
        return None

    def in_place(self) -> Explanation | None:
        if not (self.is_aligned and self.is_real):
            return None
        if self.cast:
            return self.narrowed()
        for what, code in rescalings(self.expected, self.got):
            if code != "got" and self.mends(code):
                return self.found("scaled", what, code)
        return self.narrowed()

    def unknown(self) -> Explanation:
        expected, got = self.expected, self.got
        if not self.is_aligned:
            how = f"{got.size:,} elements against {expected.size:,}"
            how = "no order that was tried fits" if got.size == expected.size else how
            return self.found(None, f"the shape is {got.shape} in place of {expected.shape}: {how}")
        near, index = self.closeness, self.closeness.worst or ()
        extent = (
            f"they differ in {round(near.share * got.size):,} of {counted(got.size, 'element')}"
        )
        if near.column:
            extent = f"index {near.column[1]} of axis {near.column[0]} is wrong for its size"
        rms = f", with a relative RMS error of {near.rms:.2g}" if near.rms < np.inf else ""
        spelt = str if self.is_numeric else lambda text: brief(str(text))
        worst = f"The worst is at {index}: {spelt(got[index])} in place of {spelt(expected[index])}"
        return self.found(None, f"{extent}{rms}. {worst}. No move, cast or scale was found to fit")
