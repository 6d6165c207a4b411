"""The steps of a recipe. Each can be run, written as NumPy code, and said in words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.lines import Array, Indices
from tensorglass.explaining.axis_moves import AxisMove, axis_move
from toolkit.ops.arrays import Shape

Tensors = Mapping[str, Array]
AWQ_ORDER = np.array([0, 2, 4, 6, 1, 3, 5, 7])
HEAD_SIZES = range(16, 513, 8)
MOST_RUNS = 4  # of equal factors, to be spelled out: as when only the q of a fused qkv is scaled
NEW_AXIS = ", None"


class _Operator(NamedTuple):
    run: np.ufunc
    verb: str


OPERATORS = {
    "*": _Operator(np.multiply, "times"),
    "+": _Operator(np.add, "plus"),
    "-": _Operator(np.subtract, "minus"),
}


class Spelling(NamedTuple):
    """How code is to refer to one of the reference's tensors, and to a long list of numbers."""

    tensor: Callable[[str], str]
    table: Callable[[Array], str]


class Step:
    def apply(self, x: Array, weights: Tensors) -> Array:
        raise NotImplementedError

    def code(self, x: str, spelling: Spelling) -> str:
        raise NotImplementedError

    def words(self) -> str:
        raise NotImplementedError


def dtype_code(dtype: np.dtype) -> str:
    if dtype.kind == "b":
        return "bool"
    return f"np.{dtype.name}" if hasattr(np, dtype.name) else f"ml_dtypes.{dtype.name}"


@dataclass(frozen=True)
class Transpose(Step):
    axes: tuple[int, ...]

    def apply(self, x: Array, weights: Tensors) -> Array:
        return x.transpose(self.axes)

    def code(self, x: str, spelling: Spelling) -> str:
        return f"{x}.T" if self.axes == (1, 0) else f"{x}.transpose{self.axes}"

    def words(self) -> str:
        return "transposed" if self.axes == (1, 0) else f"its axes put in the order {self.axes}"


@dataclass(frozen=True)
class Reshape(Step):
    shape: Shape

    def apply(self, x: Array, weights: Tensors) -> Array:
        return x.reshape(self.shape)

    def code(self, x: str, spelling: Spelling) -> str:
        return f"{x}.reshape({', '.join(map(str, self.shape)) or '()'})"

    def words(self) -> str:
        return f"reshaped to {self.shape}"


@lru_cache(64)
def _move(indices: bytes, length: int) -> AxisMove | None:
    """Cached, since every layer asks for the same."""
    return axis_move(np.frombuffer(indices, np.intp), length)


@dataclass(frozen=True, eq=False)
class Take(Step):
    """Index i of the result, along `axis`, is index `indices[i]` of the `length` there were."""

    axis: int
    indices: Indices
    length: int

    @cached_property
    def move(self) -> AxisMove | None:
        return _move(self.indices.astype(np.intp).tobytes(), self.length)

    def apply(self, x: Array, weights: Tensors) -> Array:
        return x[(slice(None),) * self.axis + (self.indices,)]

    def code(self, x: str, spelling: Spelling) -> str:
        if self.move:
            return self.move.code(x, self.axis)
        return f"{x}[{':, ' * self.axis}{spelling.table(self.indices)}]"

    def words(self, parts: Mapping[str, int] | None = None) -> str:
        if self.move:
            return f"on axis {self.axis}, {self.move.words(parts)}{self._known_as()}"
        if np.array_equal(np.sort(self.indices), np.arange(self.length)):
            return f"axis {self.axis} is shuffled, with no pattern"
        count = f"{len(self.indices):,} of {self.length:,}"
        return f"on axis {self.axis}, {count} indices are picked, with no pattern"

    def _known_as(self) -> str:
        """The field's name for the order, if it has one."""
        order = self.indices - self.indices[0]
        if _is_within_groups(order, AWQ_ORDER):
            return " (AWQ's packing order)"
        for size in HEAD_SIZES:
            if _is_within_groups(order, np.arange(size).reshape(2, -1).T.ravel()):
                return " (each head's halves, as for rotary embeddings)"
        return ""


def _is_within_groups(order: Indices, group: Indices) -> bool:
    """Whether `order` does that to each of several groups, or undoes it."""
    size = len(group)
    if len(order) % size or len(order) == size:
        return False
    within = order.reshape(-1, size) - np.arange(0, len(order), size)[:, None]
    return bool((within == group).all() or (within == np.argsort(group)).all())


@dataclass(frozen=True)
class Pad(Step):
    widths: tuple[tuple[int, int], ...]

    def apply(self, x: Array, weights: Tensors) -> Array:
        return np.pad(x, self.widths)

    def code(self, x: str, spelling: Spelling) -> str:
        return f"np.pad({x}, {self.widths})"

    def words(self) -> str:
        return f"padded with zeros, by {self.widths}"


@dataclass(frozen=True)
class Fill(Step):
    """Begins a part that has no source."""

    shape: Shape
    value: float
    dtype: np.dtype

    def apply(self, x: Array, weights: Tensors) -> Array:
        return np.full(self.shape, self.value, self.dtype)

    def code(self, x: str, spelling: Spelling) -> str:
        if not self.value:
            return f"np.zeros({self.shape}, {dtype_code(self.dtype)})"
        value = repr(self.value) if np.isfinite(self.value) else f"float('{self.value}')"
        return f"np.full({self.shape}, {value}, {dtype_code(self.dtype)})"

    def words(self) -> str:
        return f"padding of {self.value:g}" if self.value else "zeros"


@dataclass(frozen=True)
class Cast(Step):
    dtype: np.dtype
    is_for_arithmetic: bool = False  # widening before a factor is not worth a reader's time

    def apply(self, x: Array, weights: Tensors) -> Array:
        with np.errstate(all="ignore"):
            return x.astype(self.dtype)

    def code(self, x: str, spelling: Spelling) -> str:
        return f"{x}.astype({dtype_code(self.dtype)})"

    def words(self) -> str:
        return "" if self.is_for_arithmetic else f"cast to {self.dtype.name}"


@dataclass(frozen=True)
class NamedVector:
    """One of the reference's vectors. With a `variance`, it is a batch norm's scale."""

    name: str
    variance: str | None = None
    epsilon: float = 0.0

    @property
    def names(self) -> list[str]:
        return [self.name] if self.variance is None else [self.name, self.variance]

    def values(self, weights: Tensors) -> Array:
        first, *rest = (weights[name].astype(np.float32).ravel() for name in self.names)
        with np.errstate(all="ignore"):
            return first / np.sqrt(rest[0] + self.epsilon) if rest else first

    def code(self, spelling: Spelling) -> str:
        first, *rest = (f"np.float32({spelling.tensor(name)}).ravel()" for name in self.names)
        return f"({first} / np.sqrt({rest[0]} + {self.epsilon!r}))" if rest else first

    def words(self) -> str:
        if self.variance is None:
            return f"its element of {self.name}"
        return f"{self.name} / sqrt({self.variance} + {self.epsilon:g}), as a batch norm"


@dataclass(frozen=True, eq=False)
class Arithmetic(Step):
    """Multiplies, adds or subtracts: one number, or one for each index of `axis`.

    Those were fitted; or they are a vector of the reference's, as for a norm that was folded in.
    """

    sign: str  # a key of OPERATORS
    by: float | Array | NamedVector
    axis: int = 0
    rank: int = 1
    is_rough: bool = False  # it was estimated through rounding

    @property
    def is_fitted(self) -> bool:
        return isinstance(self.by, np.ndarray) and not self._runs()

    def _runs(self) -> tuple[list[float], list[int]] | None:
        """Values and counts, if the numbers change only a few times."""
        values = np.asarray(self.by)
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        if len(starts) > MOST_RUNS:
            return None
        counts = np.diff(starts, append=len(values)).tolist()
        return [float(str(value)) for value in values[starts]], counts

    def apply(self, x: Array, weights: Tensors) -> Array:
        by = self.by
        if not isinstance(by, float):
            numbers = by.values(weights) if isinstance(by, NamedVector) else by
            by = numbers.astype(np.float32).reshape(-1, *[1] * (self.rank - 1 - self.axis))
        with np.errstate(all="ignore"):
            return OPERATORS[self.sign].run(x, by)

    def code(self, x: str, spelling: Spelling) -> str:
        if isinstance(self.by, float):
            if self.sign == "+" and self.by < 0:
                return f"({x} - {-self.by!r})"
            return f"({x} {self.sign} {self.by!r})"
        if isinstance(self.by, NamedVector):
            numbers = self.by.code(spelling)
        elif runs := self._runs():
            numbers = f"np.float32({runs[0]}).repeat({runs[1]})"
        else:
            numbers = spelling.table(self.by)
        later_axes = self.rank - 1 - self.axis
        return f"({x} {self.sign} {numbers}{f'[:{later_axes * NEW_AXIS}]' if later_axes else ''})"

    def words(self) -> str:
        verb = OPERATORS[self.sign].verb
        about = "about " if self.is_rough else ""
        if isinstance(self.by, float):
            is_minus = self.sign == "+" and self.by < 0
            return f"minus {about}{-self.by:.6g}" if is_minus else f"{verb} {about}{self.by:.6g}"
        each = ("row", "column")[self.axis] if self.rank == 2 else f"index of axis {self.axis}"
        if isinstance(self.by, NamedVector):
            words = f"{verb} {self.by.words()}"
            return words if self.rank == 1 else f"each {each} {words}"
        if runs := self._runs():
            stops = np.cumsum(runs[1]).tolist()
            neutral = 1 if self.sign == "*" else 0
            spans = zip(*runs, stops, strict=True)
            changed = [f"{b - n}:{b} {verb} {about}{by:.6g}" for by, n, b in spans if by != neutral]
            return f"on axis {self.axis}, {', '.join(changed)}"
        return f"each {each} {verb} its own {'factor' if self.sign == '*' else 'offset'}"
