"""What the names in `numba.cuda` do for one traced thread, however they were imported."""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike

from tensorglass.cuda_trace.arithmetic import Undefined
from tensorglass.cuda_trace.barriers import BARRIERS, WARP_CALLS, Wait
from tensorglass.cuda_trace.records import WARP, Extents
from tensorglass.cuda_trace.watched import Thread, Watched


def _coordinates(flat: int, extents: Extents) -> Extents:
    return flat % extents[0], flat // extents[0] % extents[1], flat // extents[0] // extents[1]


class _Dim3:
    def __init__(self, values: Extents) -> None:
        self.x, self.y, self.z = values


def _ask_about(me: Thread, axes: int) -> None:
    me.launch.log.axes = max(me.launch.log.axes, int(axes))


def _grid(me: Thread, axes: int) -> object:
    _ask_about(me, axes)
    grid, block = me.launch.grid, me.launch.block
    each_axis = zip(_coordinates(me.block, grid), block, _coordinates(me.rank, block), strict=True)
    return _first(axes, [before * extent + offset for before, extent, offset in each_axis])


def _first(axes: int, values: list[int] | np.ndarray) -> object:
    """A number for one axis, and a tuple for more."""
    return values[0] if axes == 1 else tuple(values[:axes])


def _bits(value: int | np.integer) -> str:
    """In two's complement, at the width of its type."""
    width = 8 * getattr(value, "itemsize", 8)
    return f"{int(value) % 2**width:0{width}b}"


def _fma(a: float, b: float, c: float) -> float:
    """`a * b + c`, rounded once."""
    if not np.isfinite([a, b, c, float(a) * float(b) + float(c)]).all():
        return float(a) * float(b) + float(c)
    return float(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))


_REGISTERS: dict[str, Callable[[Thread], object]] = {
    "threadIdx": lambda me: _Dim3(_coordinates(me.rank, me.launch.block)),
    "blockIdx": lambda me: _Dim3(_coordinates(me.block, me.launch.grid)),
    "blockDim": lambda me: _Dim3(me.launch.block),
    "gridDim": lambda me: _Dim3(me.launch.grid),
    "laneid": lambda me: me.lane,
    "warpsize": lambda me: WARP,
}
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "grid": _grid,
    "gridsize": lambda me, axes: _first(axes, np.multiply(me.launch.grid, me.launch.block)),
    "lanemask_lt": lambda me: (1 << me.lane) - 1,
    "popc": lambda me, x: _bits(x).count("1"),
    "clz": lambda me, x: len(_bits(x)) - len(_bits(x).lstrip("0")),
    "ffs": lambda me, x: _bits(x)[::-1].find("1") + 1,
    "brev": lambda me, x: int(_bits(x)[::-1], 2),
    "cbrt": lambda me, x: np.cbrt(x),
    "fma": lambda me, a, b, c: _fma(a, b, c),
    "selp": lambda me, holds, a, b: a if holds else b,
    "const.array_like": lambda me, array: array,
    "atomic.compare_and_swap": lambda me, x, *rest: call(me, "atomic.cas", "", (x, 0, *rest), {}),
    **{f"threadfence{scope}": lambda me: None for scope in ("", "_block", "_system")},
    "nanosleep": lambda me, time: None,
}
_ATOMICS: dict[str, Callable[..., object]] = {
    **{f"atomic.{name}": vars(operator)[name] for name in ("add", "sub", "and_", "or_", "xor")},
    # A NaN that is offered is passed over. Only nanmax and nanmin replace one that is there.
    "atomic.max": lambda old, new: new if new > old else old,
    "atomic.min": lambda old, new: new if new < old else old,
    "atomic.nanmax": np.fmax,
    "atomic.nanmin": np.fmin,
    "atomic.exch": lambda old, new: new,
    "atomic.inc": lambda old, limit: 0 if old >= limit else old + 1,
    "atomic.dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "atomic.cas": lambda old, seen, new: new if old == seen else old,
}
_ARRAYS = "shared.array", "local.array"


def _names_by_id() -> dict[int, str]:
    """By identity, so that `from numba.cuda import grid as g` is known too."""
    names = {}
    for name in (*_REGISTERS, *_FUNCTIONS, *_ATOMICS, *_ARRAYS, *BARRIERS, *WARP_CALLS):
        with suppress(AttributeError):  # this version of Numba lacks it
            names[id(operator.attrgetter(name)(cuda))] = name
    return names


_NAMES = _names_by_id()


def name_of(value: object) -> str:
    return _NAMES.get(id(value), "")


def look_up(me: Thread, name: str, value: object) -> object:
    """A global. An array among them is a constant of the kernel."""
    if register := _REGISTERS.get(name_of(value)):
        return register(me)
    return me.launch.watch(name, value, "constant")


def attribute(me: Thread, owner: object, name: str) -> object:
    if isinstance(owner, _Dim3):
        _ask_about(me, "xyz".index(name) + 1)
    if isinstance(owner, Watched) and not hasattr(owner, name):
        if name not in ("sum", "min", "max", "mean", "prod", "any", "all", "item"):
            raise NotImplementedError
        owner = np.asarray(owner)
    return look_up(me, name, getattr(owner, name))


def say(me: Thread, *values: object) -> None:
    me.launch.log.printed.append(" ".join(map(str, values)))


def refuse_undefined(me: Thread, values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, Undefined):
            raise me.stopped(
                "undefined value",
                f"depends at {{site}} on {value.origin}. On a GPU it could be anything.",
            )


def call(
    me: Thread, name: str, variable: str, values: Sequence[Any], keywords: dict[str, Any]
) -> object:
    """The result; or a Wait, if that depends on other threads."""
    if name in _ARRAYS:
        return _array(me, name.removesuffix(".array"), variable, *values, **keywords)
    if keywords:
        raise NotImplementedError
    is_shuffle = name.startswith("shfl")
    refuse_undefined(me, values[::2] if is_shuffle else values)  # a shuffle only hands its value on
    if name in BARRIERS or name in WARP_CALLS:
        return Wait(name, tuple(values))
    if name in _ATOMICS:
        array, index, *operands = values
        return array.update(index, lambda old: _ATOMICS[name](old, *operands))
    return _FUNCTIONS[name](me, *values)


def _array(
    me: Thread, space: str, variable: str, shape: Any, dtype: DTypeLike, alignment: object = None
) -> Watched:
    """One for each place in the code, and for each block or thread. Dynamic ones all overlap."""
    launch = me.launch
    key = me.step, me.block if space == "shared" else me.number
    if key not in launch.memory:
        name = variable or f"{space} memory"
        if name in launch.log.arrays:
            name = f"{name} ({len(launch.log.arrays) + 1})"
        name = launch.memory.setdefault(("name", me.step), name)
        if space == "shared" and np.prod(shape) == 0:
            space = "dynamic"
            pool = launch.memory.setdefault(("pool", me.block), bytearray(launch.dynamic_bytes))
            data = np.frombuffer(pool, dtype, len(pool) // np.dtype(dtype).itemsize)
        else:
            data = np.zeros(shape, dtype)
        launch.memory[key] = launch.watch(name, data, space)
    return launch.memory[key]
