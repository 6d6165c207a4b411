"""Runs a torch module or function on feeds, and tells of each torch call that it makes.

This module imports torch, so import it only once `is_torch_model` has said yes.
"""

import inspect
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorglass.models.dataflow import Line
from tensorglass.nesting import Leaf, flattened, map_leaves, tensors_in, top_level, with_tensors
from tensorglass.saved_state import SavedState
from tensorglass.user_code import is_ours, package_of
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.inference.outputs import Outputs
from toolkit.ops.arrays import to_torch

_PLUMBING = ("torch", "einops")  # a call is put down to the line that called into these


class Call(NamedTuple):
    """One call of a torch function or of a tensor's method."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    op: str  # such as "linear" or "add_"; "div" for `/`; "T" for that attribute
    module: str  # the dotted name of the submodule that it ran in, or ""
    line: Line | None
    offset: int = -1  # of the instruction, which tells two calls on one line apart

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


class CallWatcher(torch.overrides.TorchFunctionMode):
    """Inside `with watcher:`, each torch call goes through `on_call`. Override that.

    Calls that `on_call` itself makes are not watched, and nor is the inside of a scripted module.
    """

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[Any, dict[Any, str]] = {}  # of the submodules of each outermost module

    def on_call(self, call: Call) -> Any:
        """Returns what the model gets as the call's result."""
        return call.run()

    def outermost_modules(self) -> set[Any]:
        """Those seen so far. A function may call several."""
        return set(self._names)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        frames = list(_model_frames(sys._getframe(1)))
        where = self._submodule(frames), *_line_and_offset(frames)
        return self.on_call(Call(function, args, kwargs or {}, _op_of(function), *where))

    def _submodule(self, frames: list[FrameType]) -> str:
        """Read from the stack, so that the user's module needs no hooks."""
        calls = (frame for frame in frames if frame.f_code.co_name == "_call_impl")
        running = [frame.f_locals.get("self") for frame in calls]
        if not running or not isinstance(root := running[-1], torch.nn.Module):
            return ""
        if root not in self._names:
            self._names[root] = {module: name for name, module in root.named_modules()}
        names = self._names[root]
        name = next(names[module] for module in running if module in names)
        return name.replace("_orig_mod.", "").removesuffix("_orig_mod").rstrip(".")


def _op_of(function: Any) -> str:
    name = getattr(function, "__name__", "call")
    if name == "__get__":
        return getattr(function.__self__, "__name__", "attribute")
    return name.strip("_") if name.startswith("__") else name


def _model_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """The stack, innermost first, as far out as the call of the model."""
    while frame and frame.f_code is not call_model.__code__:
        yield frame
        frame = frame.f_back


def _line_and_offset(frames: list[FrameType]) -> tuple[Line | None, int]:
    """The innermost line of the model's own code. A model made of torch's layers alone has none."""
    for frame in filter(_is_the_models_own, frames):
        return _line_of(frame, frame.f_lineno), frame.f_lasti
    return None, -1


def _is_the_models_own(frame: FrameType) -> bool:
    home = frame.f_globals.get("__name__")
    return package_of(home) not in _PLUMBING and not is_ours(home)


def _line_of(frame: FrameType, number: int) -> Line:
    file = frame.f_code.co_filename
    return Line(file, number, linecache.getline(file, number, frame.f_globals).strip())


def modules_of(model: Any) -> list[Any]:
    return list(model.modules()) if isinstance(model, torch.nn.Module) else []


def eval_may_change_weights(model: Any) -> bool:
    """A train() of the user's may do so, as one that merges an adapter does."""
    modules = modules_of(model)
    has_own_train = any(type(module).train is not torch.nn.Module.train for module in modules)
    return has_own_train and any(module.training for module in modules)


@contextmanager
def evaluating(model: Any) -> Iterator[SavedState]:
    """No gradients, no compiling, and a module in eval mode. All is put back afterwards.

    A result may be one of the model's own buffers, so pass it through `.unshared` before leaving.
    """
    # Parameters may be huge, and a forward pass only reads them.
    modules, saves_parameters = modules_of(model), eval_may_change_weights(model)
    saved = SavedState(
        model, should_copy=lambda x: saves_parameters or not isinstance(x, torch.nn.Parameter)
    )
    with ExitStack() as undo, torch.no_grad():
        undo.callback(saved.restore)
        for module in modules:  # a scripted module keeps its mode outside Python
            undo.callback(setattr, module, "training", module.training)
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        if any(module.training for module in modules):
            model.eval()
        yield saved


def torch_feeds(model: Any, feeds: Any) -> dict[str, Any] | tuple[Any, ...]:
    """Copies of `feeds` as torch tensors: a dict if they have names, and otherwise a tuple.

    For a module, they go to its device, and floats take the type that it computes in.
    """
    weights = model.parameters() if isinstance(model, torch.nn.Module) else ()
    # An 8-bit weight is only stored so.
    like = next((w for w in weights if w.is_floating_point() and w.element_size() > 1), None)

    def converted(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = to_torch(value.copy())
        elif isinstance(value, torch.Tensor):
            value = value.detach().clone()
        else:  # such as a cache, which the run may add to
            return with_tensors(value, {id(x): converted(x) for _, x in tensors_in(value)})
        if like is None:
            return value
        return value.to(like.device, like.dtype if value.is_floating_point() else value.dtype)

    if isinstance(feeds, Mapping | Outputs):
        return map_leaves(converted, dict(feeds.items()))
    return map_leaves(converted, tuple(feeds) if isinstance(feeds, tuple) else (feeds,))


def call_model(call: str, model: Any, feeds: dict[str, Any] | tuple[Any, ...]) -> Any:
    """Call it on what `torch_feeds` gave: by name if it takes those names, and else in order."""
    is_named = isinstance(feeds, dict)
    try:
        if isinstance(feeds, dict) and _takes(model, feeds):
            return model(**feeds)
        return model(*(feeds.values() if isinstance(feeds, dict) else feeds))
    except ToolkitError:
        raise
    except Exception as error:  # the user's own code
        raise _failure(call, model, list(feeds) if is_named else [], error) from error


def _failure(call: str, model: Any, names: list[str], error: Exception) -> ToolkitError:
    """At the model's own line, if it got as far as one."""
    label = getattr(model, "__name__", type(model).__name__)
    cause = f"{label} failed on the feeds{f' {brief(names)}' if names else ''}: {error!r}."
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _is_the_models_own(frame):
            line = _line_of(frame, number)
            return refusal(call, cause, f"Look at {line}")
    fix = (
        "Check the feeds' shapes. Name them as its arguments are named, or give them in its order."
    )
    return refusal(call, cause, fix)


def _takes(model: Any, feeds: Mapping[str, Any]) -> bool:
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    try:
        inspect.signature(getattr(model, "forward", model)).bind(**feeds)
    except (TypeError, ValueError):  # a traced module has no signature
        return False
    return True


def output_leaves(result: Any) -> list[Leaf]:
    """Each output with its path, as an export would flatten them."""
    return flattened(top_level(result, "result"))


def torch_tensors_in(value: object) -> list[Any]:
    """Those in a call's arguments or result."""
    return [x for _, x in tensors_in(value, read_attributes=False) if isinstance(x, torch.Tensor)]
