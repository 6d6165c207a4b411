"""The two ways to run an @njit answer: as plain Python, where it is safe, and then compiled."""

import threading
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from tensorglass.course import watchdog
from toolkit.on_demand import imported


class ndarray(np.ndarray):  # named so, because its name shows in a learner's errors
    """Integers widen when they are read and wrap when they are stored, as in compiled code."""

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        return np.int64(value) if isinstance(value, np.integer) and self.itemsize < 8 else value

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, np.asarray(value).astype(self.dtype))


def as_python(kernel: Any) -> Callable[..., object]:
    """An @njit function and its helpers as plain Python, where a bad index cannot crash."""
    return _rebuilt(kernel, lambda function: function, {})


def like_compiled(arguments: Sequence[object]) -> list[object]:
    return [x.view(ndarray) if isinstance(x, np.ndarray) else x for x in arguments]


def as_compiled(kernel: Any, cases: Sequence[Sequence[object]]) -> Callable[..., None]:
    """Compiled with its indices checked. Machine code cannot be stopped, only left behind."""
    numba = imported("numba")
    function = _rebuilt(kernel, numba.njit(boundscheck=True, nogil=True), {})
    for case in cases:
        function.compile(tuple(map(numba.typeof, case)))

    def call(*arguments: object) -> None:
        errors: list[BaseException] = []

        def work() -> None:
            try:
                function(*arguments)
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(watchdog.MOST_SECONDS)
        if thread.is_alive() or errors:
            raise errors[0] if errors else watchdog.Endless

    return call


def is_njit(value: object) -> bool:
    return type(value).__name__ == "CPUDispatcher"


def _rebuilt(value: Any, wrap: Callable[[FunctionType], Any], done: dict[object, Any]) -> Any:
    """A copy of an @njit function, and of each that it calls, with `wrap` in place of @njit."""
    if not is_njit(value):
        return value
    if value in done:
        return done[value]
    old = value.py_func
    old_cells = old.__closure__ or ()
    variables, cells = dict(old.__globals__), tuple(CellType() for _ in old_cells)
    # Recorded before its helpers are copied, because one of them may call it back.
    done[value] = wrap(FunctionType(old.__code__, variables, None, old.__defaults__, cells))
    for name in old.__code__.co_names:
        if name in variables:
            variables[name] = _rebuilt(variables[name], wrap, done)
    for cell, old_cell in zip(cells, old_cells, strict=True):
        cell.cell_contents = _rebuilt(old_cell.cell_contents, wrap, done)
    return done[value]
