"""Hands a plain function to a compiler, together with the plain functions it calls."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeGuard

import numpy as np

from toolkit.kernels import machine


def _as_float32(bits: int) -> Any:
    return np.int32(bits).view(np.float32)


def _as_float64(bits: int) -> Any:
    return np.int64(bits).view(np.float64)


def _float32_bits(value: float) -> Any:
    return np.float32(value).view(np.int32)


def _float64_bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


def scalar_instructions(jit: Callable[[Any], Any]) -> dict[Any, Any]:
    """What the functions of `machine` become on any target that Numba compiles for."""
    return {
        machine.i32: np.int32,
        machine.i64: np.int64,
        machine.u32: np.uint32,
        machine.u64: np.uint64,
        machine.f32: np.float32,
        machine.f64: np.float64,
        machine.as_float32: jit(_as_float32),
        machine.as_float64: jit(_as_float64),
        machine.float32_bits: jit(_float32_bits),
        machine.float64_bits: jit(_float64_bits),
    }


class Linker:
    """Rebuilds functions so that each helper they name is that helper, compiled for one target."""

    def __init__(self, jit: Callable[[Any], Any], instructions: Mapping[Any, Any]) -> None:
        self._jit = jit
        self._compiled = dict(instructions)

    def link(self, function: Any, name: str, constants: Mapping[str, Any]) -> FunctionType:
        """A copy of `function` under `name`, with `constants` in place of those globals."""
        visible = {**function.__globals__, **constants}
        names = [key for key in function.__code__.co_names if key in visible]
        used = {key: self._helper(visible[key], constants) for key in names}
        linked = FunctionType(function.__code__, {"__name__": function.__module__, **used}, name)
        linked.__qualname__ = name
        return linked

    def _helper(self, value: Any, constants: Mapping[str, Any]) -> Any:
        if not _is_ours(value):
            return value
        if value not in self._compiled and _uses_constants(value, constants):
            return self._jit(self.link(value, value.__name__, constants))
        if value not in self._compiled:
            self._compiled[value] = self._jit(self.link(value, value.__name__, {}))
        return self._compiled[value]


def _uses_constants(function: FunctionType, constants: Mapping[str, Any]) -> bool:
    """Such a helper is compiled afresh for each loop."""
    names = function.__code__.co_names
    helpers = [f for f in map(function.__globals__.get, names) if _is_ours(f) and f is not function]
    return not constants.keys().isdisjoint(names) or any(
        _uses_constants(f, constants) for f in helpers
    )


def _is_ours(value: Any) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and value.__module__.startswith("toolkit.")
