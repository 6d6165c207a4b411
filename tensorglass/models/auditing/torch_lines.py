"""Runs a float32 torch module as if it were narrow, but for chosen lines.

A tensor is *held* if the model takes it for narrow while we keep it wide. The weights and feeds
start so, and so does each result of a wide line. A narrow line gets a narrowed copy of them.
"""

from collections import Counter
from collections.abc import Iterable, Set
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorglass.models.auditing.subject import Array, Place, See, Touch
from tensorglass.models.torch_calls import Call, CallWatcher, torch_tensors_in
from tensorglass.nesting import map_leaves
from toolkit.ops.arrays import as_array, to_torch

PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "conv1d", "conv2d", "conv3d")
CASTS = {name: getattr(torch, name) for name in ("half", "bfloat16", "float", "double")}
# These read no values.
_QUERIES = (
    "size",
    "dim",
    "numel",
    "stride",
    "len",
    "is_contiguous",
    "is_floating_point",
    "data_ptr",
)


def is_dense_float(x: object) -> bool:
    if not isinstance(x, torch.Tensor) or x.is_nested or x.layout != torch.strided:
        return False
    return x.is_floating_point() and x.element_size() > 1


@cache
def _is_view(op: str) -> bool:
    """By torch's own schemas. `to` is a view only when it does nothing."""
    overloads: Any = getattr(torch.ops.aten, op, None)
    if op in ("to", "type_as") or not hasattr(overloads, "overloads"):
        return op == "getitem"
    return any(getattr(overloads, name).is_view for name in overloads.overloads())


def only_moves(call: Call) -> bool:
    """Whether it makes a view or asks a question, and so is the same in any type."""
    is_attribute = getattr(call.function, "__name__", "") in ("__get__", "__set__")
    return is_attribute or call.op in _QUERIES or _is_view(call.op)


def _written(call: Call) -> Any:
    """The tensor that it changes in place, or None."""
    is_augmented = call.op in ("iadd", "isub", "imul", "idiv", "itruediv", "ipow", "setitem")
    if call.args and (is_augmented or call.op.endswith("_") or call.kwargs.get("inplace")):
        return call.args[0]
    return call.kwargs.get("out")


class Tracer(CallWatcher):
    """Shows each float result to `see`, named for its submodule, operator and line."""

    def __init__(self, see: See | None) -> None:
        super().__init__()
        self.see, self._counts = see, Counter[str]()

    def on_call(self, call: Call) -> Any:
        # An exported graph calls "linear.default", from a file that is renamed at each copy.
        if call.line and call.line.file.startswith("<eval_with_key>"):
            call = call._replace(line=call.line._replace(file="<graph>"))
        return self.handle(call._replace(op=call.op.partition(".")[0]))

    def handle(self, call: Call) -> Any:
        result = call.run()
        if not only_moves(call):
            self.show(call, result)
        return result

    def show(self, call: Call, result: Any) -> None:
        if not self.see:
            return
        stem = f"{call.op} in {call.module}" if call.module else call.op
        if call.line:
            stem += f", {Path(call.line.file).name}:{call.line.number}"
        for x in filter(is_dense_float, torch_tensors_in(result)):
            self._counts[stem] += 1
            count = self._counts[stem]
            self.shown(stem if count == 1 else f"{stem} #{count}", x)

    def shown(self, name: str, x: Any) -> None:
        if self.see:
            self.see(name, as_array("audit", x))


class WideLines(Tracer):
    """`see` is shown only the results that the model takes for narrow."""

    def __init__(
        self,
        root: Any,
        types: tuple[Any, Any],
        held: Iterable[Any],
        wide: Set[Place],
        see: See | None,
        touch: Touch | None,
    ) -> None:
        super().__init__(see)
        self.wide_type, self.narrow_type = types
        self.wide, self.touch = wide, touch
        self.places: dict[Place, None] = {}
        self._held = WeakIdKeyDictionary(dict.fromkeys(held))
        self._modules = dict(root.named_modules())
        self._read_wide: set[int] = set()  # addresses, so that a view counts for its base

    def has_read_wide(self, x: Any) -> bool:
        return is_dense_float(x) and x.untyped_storage().data_ptr() in self._read_wide

    def shown(self, name: str, x: Any) -> None:
        if self._seems_narrow(x):
            super().shown(name, x)

    def handle(self, call: Call) -> Any:
        if only_moves(call):
            return self._moved(call)
        given = torch_tensors_in([call.args, call.kwargs])
        if not any(map(self._seems_narrow, given)) and self._asked_type(call) != self.narrow_type:
            result = call.run()
        else:
            place = self._place(call)
            self.places[place] = None
            result = self._wide(call, place, given) if place in self.wide else self._narrow(call)
        self.show(call, result)
        return result

    def _seems_narrow(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and (x.dtype == self.narrow_type or x in self._held)

    def _moved(self, call: Call) -> Any:
        source = call.args[0] if call.args else None
        if not (isinstance(source, torch.Tensor) and source in self._held):
            return call.run()
        if call.op == "dtype":
            return self.narrow_type
        if any(isinstance(x, torch.dtype) for x in call.args):  # a view of its bits
            return self._narrow(call)
        result = call.run()
        self._held.update(dict.fromkeys(torch_tensors_in(result)))
        return result

    def _narrow(self, call: Call) -> Any:
        def narrowed(x: Any) -> Any:
            is_held = isinstance(x, torch.Tensor) and x in self._held
            return x.to(self.narrow_type) if is_held else x

        if call.op in PRODUCTS and _written(call) is None:
            return self._product(_with(call, narrowed))
        return self._run(call, _with(call, narrowed))

    def _product(self, call: Call) -> Any:
        """Most CPUs have no 16-bit arithmetic. There torch too adds up in float32, but slowly."""
        given = torch_tensors_in([call.args, call.kwargs])
        if any(x.dtype != self.narrow_type or not x.is_cpu or x.element_size() > 2 for x in given):
            return call.run()
        widened = _with(call, lambda x: x.float() if isinstance(x, torch.Tensor) else x)
        return widened.run().to(self.narrow_type)

    def _wide(self, call: Call, place: Place, given: list[Any]) -> Any:
        """Make the call in the wide type, and hold a result that would have been narrow."""

        def widened(x: Any) -> Any:
            if self._seems_narrow(x):
                if is_dense_float(x):
                    self._read_wide.add(x.untyped_storage().data_ptr())
                return self._touched(place, "reads", x.to(self.wide_type))
            return self.wide_type if x is self.narrow_type else x

        def held(x: Any) -> Any:
            if not (is_dense_float(x) and x.dtype == self.wide_type) or x is _written(call):
                return x
            x = x.detach()  # a new object, since the call may have returned its input
            if would_be_narrow:
                x = self._touched(place, "makes", x)
                self._held[x] = None
            return x

        would_be_narrow = self._would_be_narrow(call, given)
        changed = _with(call, widened)
        if CASTS.get(call.op) == self.narrow_type:
            changed = changed._replace(function=lambda x, **_: x.to(self.wide_type))
        result = self._run(call, changed)
        if isinstance(result, tuple):  # such as what torch.max returns, with its field names
            return type(result)([held(x) for x in result])
        return map_leaves(held, result)

    def _run(self, call: Call, changed: Call) -> Any:
        """What was meant for a tensor in place is written to it, and not only to its copy."""
        result, target, copy = changed.run(), _written(call), _written(changed)
        if isinstance(target, torch.Tensor) and copy is not target:
            target.copy_(copy)
            return target if result is copy else result
        return result

    def _touched(self, place: Place, role: str, x: Any) -> Any:
        if self.touch is None:
            return x
        before: Array = as_array("audit", x)
        after = self.touch(place, role, before)
        return x if after is before else to_torch(after).to(x.device)

    def _asked_type(self, call: Call) -> Any:
        """The type that the call names, or None."""
        other = call.args[1] if call.op in ("to", "type_as") and call.args[1:] else None
        if isinstance(other, torch.Tensor):
            return self.narrow_type if self._seems_narrow(other) else other.dtype
        named = (x for x in (*call.args, *call.kwargs.values()) if isinstance(x, torch.dtype))
        return next(named, CASTS.get(call.op))

    def _would_be_narrow(self, call: Call, given: list[Any]) -> bool:
        """By torch's promotion: a wide tensor with axes makes the result wide."""
        if (asked := self._asked_type(call)) is not None:
            return asked == self.narrow_type
        floats = [x for x in given if x.is_floating_point()]
        return all(map(self._seems_narrow, [x for x in floats if x.ndim] or floats))

    def _place(self, call: Call) -> Place:
        """A line of the model's own code; or one of torch's layers, which has none of that."""
        module = self._modules.get(call.module)
        kind = type(module).__name__
        if call.line and not type(module).__module__.startswith("torch.nn."):
            name = f"{Path(call.line.file).name}:{call.line.number}"
            return Place("line", name, str(call.line), name, call.line)
        text = f"{call.module} ({kind})" if call.module else kind
        return Place("module", call.module, text, f"{kind} {call.line}")


def _with(call: Call, convert: Any) -> Call:
    return call._replace(
        args=map_leaves(convert, call.args), kwargs=map_leaves(convert, call.kwargs)
    )
