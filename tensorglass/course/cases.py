"""The inputs that an exercise is tried on: its fixed `cases`, and those that `generate` makes.

`generate` is the body of a function that returns one case. It gets its lengths, values and launch
from `pick`, which sees to it that the awkward ones all come up. The cases are seeded with Python's
own generator, so a student and the instructor who marks them get the same ones.
"""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from math import prod
from random import Random
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from tensorglass.course.comparing import is_unchanged
from tensorglass.course.source import Exercise, evaluate

Case = tuple[Any, ...]
Shape = int | Sequence[int]
T = TypeVar("T")

MOST_REDRAWS = 20  # of a case that `generate` rejects, or of a value that an array has already
BLOCK_SIZES = (1, 2, 3, 4, 5, 7, 8, 32)  # odd ones part neighbours that even ones keep together
_STYLES = ("mixed", "wide", "negative", "mixed", "small", "wide", "large")


class Pick:
    """The source of one case's parts: case `number` of `tries`.

    >>> pick = Pick(number=20, tries=40)
    >>> rows, columns = pick.lengths(2)
    >>> rows != columns, pick.values((rows, columns)).shape == (rows, columns)
    (True, True)
    """

    def __init__(self, number: int, tries: int, redraw: int = 0) -> None:
        self._number, self._tries, self._redraw = number, tries, redraw
        self._random = Random(f"case {number} {redraw}")
        self._lengths: list[int] = []
        self._choices = 0

    def length(self, least: int = 0, most: int = 8) -> int:
        """An extent. Most cases have lengths that all differ, and later cases have longer ones.

        The first three cases have every length at its least, at 1, and at its most. After them
        each length in turn is at its least, and then one more, while the others are ordinary.
        """
        turn = 3 + 2 * len(self._lengths)
        edges = {0: least, 1: max(least, 1), 2: most, turn: least, turn + 1: least + 1}
        if self._number in edges:
            length = min(edges[self._number], most)
        else:
            length = self._ordinary_length(least, most)
        self._lengths.append(length)
        return length

    def _ordinary_length(self, least: int, most: int) -> int:
        shortest = min(max(least, 2), most) if most > 3 else least
        growth = (most - shortest) * self._number // self._tries
        options = range(shortest, min(shortest + 2 + growth, most) + 1)
        unused = [length for length in options if length not in self._lengths]
        if not unused:
            unused = [length for length in range(shortest, most + 1) if length not in self._lengths]
        may_repeat = self._number % 8 == 7  # equal lengths have their own mistakes, as `<` for `<=`
        return self._random.choice(options if may_repeat or not unused else unused)

    def lengths(self, count: int, least: int = 0, most: int = 8) -> tuple[int, ...]:
        return tuple(self.length(least, most) for _ in range(count))

    def whole(self, least: int, most: int) -> int:
        """A whole number from `least` to `most`. Those two come up often."""
        between = [self._random.randint(least, most) for _ in range(3)]
        return self._random.choice([least, most, *between])

    def choice(self, options: Sequence[T]) -> T:
        """One of the options. Over the cases, each comes up before any comes up again."""
        self._choices += 1
        round_number, place = divmod(self._number, len(options))
        deck = list(options)
        Random(f"choice {self._choices} {round_number} {self._redraw}").shuffle(deck)
        return deck[place]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self._random.sample(list(items), len(items))

    def values(
        self,
        shape: Shape,
        dtype: DTypeLike = "float32",
        low: float | None = None,
        high: float | None = None,
    ) -> np.ndarray:
        """Finite values: fractional, negative, large and zero, or else between `low` and `high`.

        They differ from one another where they can, so that one in the wrong place is seen.
        """
        dtype, style = np.dtype(dtype), self.choice(_STYLES)
        least, most = _range_of(dtype)
        is_bounded = low is not None and high is not None
        low, high = least if low is None else low, most if high is None else high

        def draw() -> float:
            if _is_whole(dtype) and (is_bounded or style in ("wide", "large")):
                return self.whole(int(low), int(high))
            value = self._between(low, high) if is_bounded else self._styled(style)
            value = round(value) if _is_whole(dtype) else value
            value = value if low <= value <= high else -value
            return min(max(value, low), high)

        return _array_of(draw, shape, dtype)

    def _between(self, low: float, high: float) -> float:
        inside = [float(f"{self._random.uniform(low, high):.4g}") for _ in range(12)]
        return self._random.choice([low, high, min(max(0, low), high), *inside])

    def _styled(self, style: str) -> float:
        """Of four digits at most: short to read, and too many for a 16-bit float to hold."""
        digits = self._random.randint(1, 9999)
        if style == "negative":
            return -digits / 100
        if self._random.random() < 0.1:
            return 0
        exponents = {"mixed": -2, "small": -4, "large": 4, "wide": self._random.randint(-7, 7)}
        return self._random.choice((1, -1)) * float(f"{digits}e{exponents[style]}")

    def output(self, shape: Shape, dtype: DTypeLike = "float32") -> np.ndarray:
        """An array for a kernel to fill. Like fresh memory, it holds rubbish and not zeros."""
        dtype = np.dtype(dtype)
        least, most = _range_of(dtype)
        largest = int(min(most, 9999))

        def draw() -> int:
            size = self._random.randint(largest // 2 + 1, largest)
            return self._random.choice((size, -size)) if least < 0 else size

        return _array_of(draw, shape, dtype)

    def launch(self, count: int, *, enough: bool = False) -> tuple[int, int]:
        """A grid and a block for `count` elements. Unless `enough`, threads may be too few."""
        block = self.choice(BLOCK_SIZES)
        needed = max(1, -(-count // block))
        too_few = [] if enough else [1, min(2, needed), max(1, needed // 2), max(1, needed - 1)]
        return self.choice([needed, needed + 1, *too_few]), block


def _is_whole(dtype: np.dtype) -> bool:
    return dtype.name.startswith(("int", "uint", "bool"))


def _range_of(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    if _is_whole(dtype):
        return ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)


def _array_of(draw: Callable[[], float], shape: Shape, dtype: np.dtype) -> np.ndarray:
    values: list[float] = []
    seen: set[float] = set()
    for _ in range(prod(shape) if isinstance(shape, Sequence) else shape):
        for _ in range(MOST_REDRAWS):
            if (value := draw()) not in seen:
                break
        else:
            seen.clear()  # the range is nearly used up
        seen.add(value)
        values.append(value)
    return np.array(values, dtype).reshape(shape)


def cases_of(task: Exercise) -> Iterator[Case]:
    """Made afresh at each call, since an answer may change its arguments or use them up."""
    if not task.generate:
        yield from evaluate(task.cases or "[()]")
        return
    fixed = evaluate(task.cases or "[]")
    for number, redraw in _order(task):
        if redraw is None:
            yield fixed[number]
        else:
            yield _generator(task.generate)(Pick(number, task.tries, redraw))


@lru_cache(256)
def _generator(body: str) -> Callable[[Pick], Any]:
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return evaluate(f"def generate(pick):\n{body}", "generate")


@lru_cache(256)
def _order(task: Exercise) -> list[tuple[int, int | None]]:
    """Each case's number and redraw, smallest first, without repeats. A fixed one has no redraw."""
    made: dict[tuple[int, int | None], Case] = {}
    for number, case in enumerate(evaluate(task.cases or "[]")):
        made[number, None] = case
    for number in range(task.tries):
        for redraw in range(MOST_REDRAWS):
            case = _generator(task.generate)(Pick(number, task.tries, redraw))
            if case is not None:
                if not any(is_unchanged([other], [case]) for other in made.values()):
                    made[number, redraw] = case
                break
    return sorted(made, key=lambda seed: _size(made[seed]))


def _size(value: object) -> tuple[int, int]:
    """How many elements it holds; then, to break a tie, how large its whole numbers are."""
    if isinstance(value, np.ndarray):
        return value.size, 0
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        sizes = [_size(item) for item in value]
        return sum(count for count, _ in sizes), sum(magnitude for _, magnitude in sizes)
    return 1, abs(value) if isinstance(value, int) else 0
