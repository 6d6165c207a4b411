"""Takes a kernel through Numba's CUDA compiler as far as LLVM, which needs no GPU or toolkit."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partialmethod
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.cuda import compiler, dispatcher, implementation, is_available
from numba.cuda.cudadrv import nvvm

from toolkit.kernels.numba_cuda import prepare_compiler

prepare_compiler()

_DEVICE = SimpleNamespace(compute_capability=(7, 5))  # the oldest that today's CUDA compiles for
_NVVM = SimpleNamespace(
    data_layout="e-i64:64-i128:128-v16:16-v32:32-n16:32:64", get_ir_version=lambda: (2, 0, 3, 1)
)
_Dispatcher = dispatcher.CUDADispatcher
_SHARED_SPACE = 3  # LLVM's number for it


class Compiled(NamedTuple):
    """Numba's intermediate code, with the type of each variable and of each operation."""

    blocks: dict[int, Any]
    types: dict[str, types.Type]
    signatures: dict[object, Any]
    shared_bytes: int


def compiled(
    function: FunctionType, arguments: tuple[types.Type, ...], result: types.Type | None = None
) -> Compiled:
    """Compiled anew if a global that the function names has been set to something else."""
    names = function.__code__.co_names
    return _compiled(
        function, arguments, result, tuple(map(id, map(function.__globals__.get, names)))
    )


@lru_cache(256)
def _compiled(
    function: FunctionType, arguments: tuple[types.Type, ...], result: types.Type | None, _: object
) -> Compiled:
    """The last argument is there only as a part of the cache's key."""
    with global_compiler_lock, _stand_ins(), warnings.catch_warnings(action="ignore"):
        made = compiler.compile_cuda(
            function, result, arguments, nvvm_options={}, cc=_DEVICE.compute_capability
        )
        shared = {
            value.name: made.target_context.get_abi_sizeof(value.value_type)
            for module in made.library.modules
            for value in module.global_values
            if getattr(value, "addrspace", 0) == _SHARED_SPACE
        }
    typed = made.type_annotation
    if implementation == "Built-in":
        _refuse_borrowed_numpy(typed)
    return Compiled(typed.blocks, typed.typemap, typed.calltypes, sum(shared.values()))


def _refuse_borrowed_numpy(typed: Any) -> None:
    """This target takes np.sum and its kin only if the process has already compiled for the CPU."""
    for call in typed.calltypes:
        if getattr(call, "op", "") == "call":
            callee = getattr(typed.typemap[call.func.name], "typing_key", None)
            if isinstance(callee, type(np.sum)):
                raise TypingError(f"function 'numpy.{callee.__name__}' is the CPU's", call.loc)


@contextmanager
def _stand_ins() -> Iterator[None]:
    """The compiler asks the GPU for its generation, and the toolkit for its sizes of types."""
    with ExitStack() as stack:
        if not is_available():
            stack.enter_context(patch.object(dispatcher, "get_current_device", lambda: _DEVICE))
            if implementation == "Built-in":
                folding = partialmethod(_folding, _Dispatcher.get_call_template)
                stack.enter_context(patch.object(_Dispatcher, "get_call_template", folding))
        if not nvvm.is_available():
            stack.enter_context(patch.object(nvvm, "NVVM", lambda: _NVVM))
        yield


def _folding(function: Any, call_template: Callable[..., Any], kinds: Any, keywords: Any) -> Any:
    """Numba's built-in target cannot pass keywords, defaults or *args, and numba-cuda can.

    In Numba 0.68 that takes away min and max. A GPU would be used with numba-cuda, so we follow it.
    """
    _, folded = function._compiler.fold_argument_types(kinds, keywords)
    return call_template(function, tuple(folded), {})
