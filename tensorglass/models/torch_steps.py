"""What one torch call is as a step: its operator, its attributes, and how to run it again."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorglass.models.attention import FUSED, attention_settings
from tensorglass.models.torch_calls import Call, torch_tensors_in
from tensorglass.nesting import map_leaves
from toolkit.errors import ToolkitError, refusal
from toolkit.ops.arrays import as_array, to_torch

# The torch functions that are like each ONNX operator. Any other is like its name with a capital.
_LIKE = {
    "MatMul": "matmul bmm mm linear",
    "Conv": "conv1d conv2d conv3d",
    "LayerNormalization": "layer_norm",
    "Add": "radd iadd",
    "Mul": "rmul imul",
    "Div": "truediv itruediv",
    "Transpose": "permute t T mT swapaxes movedim",
    "Reshape": "view view_as reshape_as unflatten",
    "Split": "chunk unbind tensor_split",
    "Concat": "cat stack",
    "Slice": "getitem narrow select",
    "Expand": "expand_as repeat repeat_interleave tile",
    "Identity": "contiguous clone detach data",
    "Cast": "to type type_as float double half bfloat16",
}
_ONNX_OPS = {name: op for op, names in _LIKE.items() for name in names.split()}
_AUGMENTED = ("iadd", "isub", "imul", "itruediv", "idiv", "ipow", "iand", "ior", "ixor", "setitem")
_UNTOLD = ("_stacklevel", "device", "inplace", "out")  # arguments that change no value


def onnx_op_of(call: Call) -> str:
    op = call.op.removesuffix("_")
    return _ONNX_OPS.get(op, op.capitalize())


def settings_of(call: Call) -> dict[str, Any]:
    """The arguments that are not tensors. One that has no name goes by its position."""
    if call.op == FUSED:
        return attention_settings(call.kwargs)
    arguments = {str(k): x for k, x in enumerate(call.args)} | call.kwargs
    return {
        key: value
        for key, value in arguments.items()
        if key not in _UNTOLD and not torch_tensors_in(value)
    }


def written_by(call: Call) -> Any:
    """The tensor that it changes in place, or None."""
    is_in_place = call.op.endswith("_") or call.op in _AUGMENTED or call.kwargs.get("inplace")
    target = call.args[0] if is_in_place and call.args else call.kwargs.get("out")
    return target if isinstance(target, torch.Tensor) else None


def as_value(tensor: Any) -> Any:
    """An array, unless it is sparse, quantised or nested."""
    try:
        return as_array("diff", tensor)
    except ToolkitError:
        return tensor


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return to_torch(value if min(value.strides, default=0) >= 0 else value.copy())


class _Hole(NamedTuple):
    """Where a call had a tensor."""

    device: Any


class Repeatable:
    """A call without its tensors. Call it with arrays in their place."""

    def __init__(self, call: Call, random_state: Any) -> None:
        args, kwargs = map_leaves(self._emptied, (call.args, call.kwargs))
        self.call, self.random_state = call._replace(args=args, kwargs=kwargs), random_state

    @staticmethod
    def _emptied(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _Hole(value.device)
        if isinstance(value, tuple) and torch_tensors_in(value):  # such as what `max` returns
            return map_leaves(Repeatable._emptied, tuple(value))
        return value

    def with_arguments(self, changes: Mapping[str, Any]) -> "Repeatable":
        """The same call with other arguments, which are named as `settings_of` names them."""
        args = tuple(changes.get(str(k), x) for k, x in enumerate(self.call.args))
        kwargs = {key: changes.get(key, x) for key, x in self.call.kwargs.items()}
        return Repeatable(self.call._replace(args=args, kwargs=kwargs), self.random_state)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                return list(map(as_value, self._run(inputs)))
        except Exception as error:  # torch's have no base class
            cause = f"torch's {self.call.op} failed when it was run by itself: {error}."
            raise refusal("diff", cause, "Compare the parts of the model one at a time.") from None

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        tensors = map(_as_tensor, inputs)

        def filled(value: Any) -> Any:
            return next(tensors).to(value.device) if isinstance(value, _Hole) else value

        args, kwargs = map_leaves(filled, (self.call.args, self.call.kwargs))
        call = self.call._replace(args=args, kwargs=kwargs)
        if (target := written_by(call)) is not None:
            copy = target.clone()
            args, kwargs = map_leaves(lambda x: copy if x is target else x, (args, kwargs))
            call, target = call._replace(args=args, kwargs=kwargs), copy
        elif call.op.startswith("view"):  # another step's result may lie otherwise in memory
            call = call._replace(args=(args[0].contiguous(), *args[1:]))
        with torch.random.fork_rng([], enabled=self.random_state is not None):
            if self.random_state is not None:
                torch.set_rng_state(self.random_state)
            result = call.run()
        return torch_tensors_in(result) if target is None else [target]


class Geometry(NamedTuple):
    """Where a tensor's elements lie in its memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Any) -> "Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def places(self) -> np.ndarray:
        indices = np.indices(self.shape, sparse=True)
        steps = (index * stride for index, stride in zip(indices, self.strides, strict=True))
        return np.asarray(sum(steps, self.offset))


def written_through(read: Geometry, written: Geometry, inputs: Sequence[Any]) -> list[Any]:
    """What a tensor holds, once another view of its memory has been written to."""
    before, new = inputs
    if (np.shape(before), np.shape(new)) != (read.shape, written.shape):
        raise refusal("diff", "a view has changed its shape.", "Do without writes in place.")
    ours, theirs = read.places(), written.places()
    memory = np.empty(max(ours.max(initial=0), theirs.max(initial=0)) + 1, before.dtype)
    memory[ours] = before
    memory[theirs] = new
    return [np.asarray(memory[ours])]
