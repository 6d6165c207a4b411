"""A GPU's arithmetic, on NumPy scalars of the types that Numba chose. Nothing here raises."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types

Conversion = Callable[[Any], Any]
_LIMITS = {np.dtype(c).type: (np.iinfo(c).min, np.iinfo(c).max) for c in np.typecodes["AllInteger"]}


class Undefined(NamedTuple):
    """A value that a GPU leaves undefined. It spreads through sums, and is a fault once used."""

    origin: str


def same(value: Any) -> Any:
    return value


def number_as(kind: Any, value: Any) -> Any:
    """Integers wrap. A float that does not fit 32 or 64 bits saturates there, and NaN gives 0."""
    if type(value) is kind or type(value) is Undefined:
        return value
    if kind not in _LIMITS:
        return kind(value)
    low, high = _LIMITS[kind]
    if isinstance(value, float | np.floating):
        least, most = (low, high) if high >= 2**31 - 1 else _LIMITS[np.int32]
        value = 0 if math.isnan(value) else min(max(float(value), least), most)
    return kind((int(value) - low) % (high - low + 1) + low)


def conversion_to(kind: types.Type) -> Conversion:
    """A constant in the source has a literal type, and stays a Python number."""
    if isinstance(kind, types.NumberClass):
        return lambda value: np.sctypeDict.get(str(kind.instance_type), value)
    if isinstance(kind, types.Optional):
        inner = conversion_to(kind.type)
        return lambda value: None if value is None else inner(value)
    if isinstance(kind, types.BaseTuple):
        make = kind.instance_class._make if isinstance(kind, types.BaseNamedTuple) else tuple
        each = [conversion_to(item) for item in kind]
        return lambda items: (
            items if type(items) is Undefined else make(map(operator.call, each, items))
        )
    if isinstance(kind, types.Number | types.Boolean) and str(kind) in np.sctypeDict:
        return partial(number_as, np.sctypeDict[str(kind)])
    return same


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, np.integer) and exponent < 0:
        return base**-exponent if abs(base) == 1 else 0
    return base**exponent


def _special(function: Callable[..., float], pole: Callable[..., float]) -> Callable[..., float]:
    """For what NumPy lacks. Where Python raises, a GPU gives infinity or NaN."""

    def apply(*values: float) -> float:
        try:
            return function(*values)
        except OverflowError:
            return math.inf
        except ValueError:
            return pole(*values)

    return apply


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    """On a GPU, min and max pass over a NaN."""

    def apply(*values: Any) -> Any:
        candidates = values if len(values) > 1 else values[0]
        numbers = [x for x in candidates if x == x]  # only a NaN differs from itself
        return choose(numbers, default=math.nan)

    return apply


def _ufuncs_for_math() -> dict[object, np.ufunc]:
    """NumPy's function of the same name gives infinity or NaN, where the math module's raises."""
    ufuncs = {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    return {getattr(math, name): ufunc for name, ufunc in ufuncs.items() if hasattr(math, name)}


# What is run in place of each of these.
FUNCTIONS: dict[object, Callable[..., Any]] = {
    **_ufuncs_for_math(),
    math.remainder: _special(math.remainder, lambda x, y: math.nan),
    math.gamma: _special(math.gamma, lambda x: math.nan if x else math.copysign(math.inf, x)),
    math.lgamma: _special(math.lgamma, lambda x: math.inf),
    operator.pow: _power,
    pow: _power,
    min: _extreme(min),
    max: _extreme(max),
    round: lambda value, digits=0: np.round(value, digits),
    int: same,  # the conversion to the result's type does the work
    float: same,
}
