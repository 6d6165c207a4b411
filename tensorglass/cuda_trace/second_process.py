"""Traces in a second Python, for when Numba's compiler is switched off in this one.

NUMBA_ENABLE_CUDASIM=1 puts the simulator in the compiler's place for the life of a process.
"""

import atexit
import ctypes
import io
import linecache
import os
import pickle
import subprocess
import sys
import threading
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import cloudpickle, cuda
from numba.core.typing.templates import builtin_registry
from numba.extending import register_jitable
from numpy.lib.array_utils import byte_bounds

from tensorglass.cuda_trace.records import Log
from tensorglass.nesting import tensors_in
from tensorglass.user_code import is_library
from toolkit.errors import refusal

_SWITCHES = {"NUMBA_ENABLE_CUDASIM": "0", "NUMBA_DISABLE_JIT": "0"}
_one_at_a_time = threading.Lock()


def is_needed() -> bool:
    return bool(numba.config.DISABLE_JIT) or cuda.jit.__module__.endswith("simulator.api")


def launched(
    function: FunctionType, grid: object, block: object, arguments: dict[str, Any], shared: object
) -> Log:
    """As `launching.launched`. The arrays go there as copies, and their results are copied back."""
    arrays = [array for _, array in tensors_in(arguments) if array.size]
    try:
        log, results = _ask(arrays, function, grid, block, arguments, shared)
    except (TypeError, pickle.PickleError, EOFError, OSError) as error:
        raise refusal(
            "trace",
            f"{function.__name__} could not be handed to the second Python that compiles it.",
            "Let it name only numbers, arrays and functions, or unset NUMBA_ENABLE_CUDASIM and "
            "NUMBA_DISABLE_JIT.",
            detail=str(error),
        ) from None
    for array, result in zip(arrays, results, strict=True):
        if array.flags.writeable:
            array[...] = result
    return log


def _ask(arrays: list[np.ndarray], *launch: object) -> tuple[Log, list[np.ndarray]]:
    request = io.BytesIO()
    _Pickler(request, arrays).dump((arrays, *launch))
    cells = {k: v for k, v in linecache.cache.items() if len(v) > 1 and not is_library(k)}
    with _one_at_a_time:
        worker = _worker()
        try:
            pickle.dump((sys.path, cells, request.getvalue()), worker.stdin)
            worker.stdin.flush()
            return pickle.load(worker.stdout)
        except BaseException:  # after an interrupt, its answer would go to the next question
            worker.kill()
            _worker.cache_clear()
            raise


class _Pickler(cloudpickle.Pickler):
    """Arrays that overlap here overlap there, and simulated functions become real ones."""

    def __init__(self, file: io.BytesIO, arrays: list[np.ndarray]) -> None:
        super().__init__(file)
        spans: list[list[int]] = []  # runs of memory that no array crosses
        for low, high in sorted(map(byte_bounds, arrays)):
            if not spans or low >= spans[-1][1]:
                spans.append([low - low % 16, high])  # so that the copy is aligned alike
            spans[-1][1] = max(spans[-1][1], high)
        self.arrays = set(map(id, arrays))
        self.memory = {
            range(low, high): np.frombuffer(ctypes.string_at(low, high - low), np.uint8).copy()
            for low, high in spans
        }
        self.jitable = {id(function) for function, _ in builtin_registry.globals}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.arrays:
            span = next(span for span in reversed(self.memory) if value.ctypes.data in span)
            where = self.memory[span], value.ctypes.data - span.start, value.strides
            return _view, (value.flags.writeable, value.shape, value.dtype, *where)
        if type(value).__name__ == "FakeCUDAKernel":
            return _device_function, (value.fn,)
        reduced = super().reducer_override(value)
        is_jitable = id(value) in self.jitable and isinstance(value, FunctionType)
        if is_jitable and reduced != NotImplemented:  # sent by value, it must be registered again
            return _jitable, reduced[:2], *reduced[2:]
        return reduced


def _view(is_writable: bool, *layout: Any) -> np.ndarray:
    array = np.ndarray(*layout)
    array.flags.writeable = is_writable
    return array


def _device_function(function: FunctionType) -> object:
    return cuda.jit(device=True)(function)


def _jitable(make: Any, parts: tuple[object, ...]) -> FunctionType:
    return register_jitable(make(*parts))


@cache
def _worker() -> Any:
    start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve()"
    worker = subprocess.Popen(
        [sys.executable, "-c", start],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _SWITCHES,
        start_new_session=True,  # out of reach of a notebook's interrupt; it ends with its input
    )
    atexit.register(worker.kill)
    return worker


def serve() -> None:
    """The second Python's loop: a pickled launch comes in, and its log and arrays go out."""
    from tensorglass.cuda_trace import launching

    questions, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while questions.peek(1):  # type: ignore[union-attr]
        sys.path[:], cells, request = pickle.load(questions)
        linecache.cache.update(cells)
        arrays, *launch = pickle.loads(request)
        pickle.dump((launching.launched(*launch), arrays), answers)
        answers.flush()
