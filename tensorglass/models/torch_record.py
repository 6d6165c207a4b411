"""The record of a torch module's or function's run. Every torch call is a step.

A step keeps the function and its arguments, with a hole for each tensor. A write in place is
recorded as a step that makes a new tensor, so that a step never changes its inputs.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from tensorglass.models import torch_calls
from tensorglass.models.attention import FUSED, attention_arguments
from tensorglass.models.dataflow import Dataflow, GraphStep
from tensorglass.models.record import UNSEEN, Record
from tensorglass.models.torch_calls import Call, CallWatcher, torch_tensors_in
from tensorglass.models.torch_steps import (
    Geometry,
    Repeatable,
    as_value,
    onnx_op_of,
    settings_of,
    written_by,
    written_through,
)
from tensorglass.nesting import tensors_in
from toolkit.formats import FORMATS, Format


class TorchRun(NamedTuple):
    outputs: Any
    record: Record
    formats: dict[str, Format | None]  # of each tensor


def torch_run(model: Any, feeds: Any) -> TorchRun:
    """Run it once, in eval mode and on copies of the feeds. It is left as it was."""
    given = torch_calls.torch_feeds(model, feeds)
    recorder = _Recorder(model)
    named = given.items() if isinstance(given, dict) else enumerate(given)
    for key, value in named:
        for name, tensor in tensors_in(value, key if isinstance(key, str) else f"input {key}"):
            recorder.store(name, tensor)
    inputs = list(recorder.stored)
    with torch_calls.evaluating(model) as saved:
        with recorder:
            result = torch_calls.call_model("diff", model, given)
        outputs = [recorder.output(leaf.value) for leaf in torch_calls.output_leaves(result)]
        result = saved.unshared(result)
    stored = recorder.stored
    record = Record(Dataflow(recorder.steps, inputs, outputs), lambda name: as_value(stored[name]))
    return TorchRun(result, record, recorder.formats)


class _Known(NamedTuple):
    """A tensor that has a name, and how many writes its memory had had by then."""

    tensor: weakref.ref[Any]
    name: str
    writes: int


class _Recorder(CallWatcher):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.steps: list[GraphStep] = []
        self.stored: dict[str, Any] = {}  # feeds and weights, as they were when first read
        self.formats: dict[str, Format | None] = {}
        self._known: dict[int, _Known] = {}
        self._outputs: set[str] = set()
        # By the address of each memory: the stored tensors on it, and the steps that wrote to it.
        self._stored_on: dict[int, list[str]] = defaultdict(list)
        self._writes: dict[int, list[tuple[GraphStep, str, Geometry]]] = defaultdict(list)
        modules = torch_calls.modules_of(model)
        self._has_scripts = any(isinstance(each, torch.jit.ScriptModule) for each in modules)
        self._copies_weights = torch_calls.eval_may_change_weights(model)
        self._weight_names: dict[int, str] = {}
        self._named_modules: set[Any] = set()

    def on_call(self, call: Call) -> Any:
        """Make the call, and record it as a step if it makes or changes a tensor."""
        if call.op == FUSED:
            call = call._replace(args=(), kwargs=attention_arguments(call.args, call.kwargs))
        tensors = torch_tensors_in([call.args, call.kwargs])
        target = written_by(call)
        if target is not None:  # what is stored must not change under us
            for tensor in tensors:
                self._name_of(tensor, call)
            for name in self._stored_on.pop(_address(target), ()):
                self.stored[name] = self.stored[name].clone()
        random_state = torch.get_rng_state()
        result = call.run()
        made = torch_tensors_in(result) if target is None else [target]
        if not made:
            return result
        inputs = tuple(self._name_of(tensor, call) for tensor in tensors)
        is_random = not torch.equal(random_state, torch.get_rng_state())
        step = GraphStep(
            f"{call.module}.{call.op}#{len(self.steps)}".lstrip("."),
            call.op,
            inputs,
            (),
            onnx_op=onnx_op_of(call),
            module=call.module,
            line=call.line,
            overwrites="" if target is None else self._name_of(target),
            site=call.line and (call.line, call.offset, call.op),
            settings=settings_of(call),
            run=Repeatable(call, random_state if is_random else None),
        )
        step = self._add(step, made)
        if target is not None:
            self._writes[_address(target)].append((step, step.outputs[0], Geometry.of(target)))
            self._name(target, step.outputs[0])
        return result

    def store(self, name: str, tensor: Any) -> str:
        self.stored[name] = tensor.detach().clone() if self._copies_weights else tensor.detach()
        self._stored_on[_address(tensor)].append(name)
        self._name(tensor, name)
        return name

    def output(self, value: Any) -> str:
        """Its name. Each output has a step of its own, even if it is a feed or is given twice."""
        if not isinstance(value, torch.Tensor):
            return self._add(self._plain_step(UNSEEN, (), lambda _: [value]), [None]).outputs[0]
        name = self._name_of(value)
        if name in self.stored or name in self._outputs:
            step = replace(self._plain_step("output", (name,), list), onnx_op="Identity")
            (name,) = self._add(step, [value]).outputs
        self._outputs.add(name)
        return name

    def _plain_step(
        self, op: str, inputs: tuple[str, ...], run: Callable[[Sequence[Any]], list[Any]]
    ) -> GraphStep:
        return GraphStep(f"{op}#{len(self.steps)}", op, inputs, (), settings={}, run=run)

    def _add(self, step: GraphStep, made: list[Any]) -> GraphStep:
        names = [f"{step.name}[{k}]" for k in range(len(made))] if made[1:] else [step.name]
        self.steps.append(replace(step, outputs=tuple(names)))
        for name, tensor in zip(names, made, strict=True):
            if tensor is not None:
                self._name(tensor, name)
        return self.steps[-1]

    def _name(self, tensor: Any, name: str) -> None:
        writes = len(self._writes.get(_address(tensor), ()))
        self._known[id(tensor)] = _Known(weakref.ref(tensor), name, writes)
        self.formats[name] = FORMATS.get(str(tensor.dtype).removeprefix("torch."))

    def _name_of(self, tensor: Any, call: Call | None = None) -> str:
        """The name of what it holds now, which a write through another view may have changed."""
        known = self._known.get(id(tensor))
        if known is None or known.tensor() is not tensor:
            return self._first_seen(tensor, call)
        name = known.name
        for writer, written, geometry in self._writes.get(_address(tensor), [])[known.writes :]:
            run = partial(written_through, Geometry.of(tensor), geometry)
            step = self._plain_step("write", (name, written), run)
            step = replace(step, module=writer.module, line=writer.line)
            (name,) = self._add(step, [tensor]).outputs
        return name

    def _first_seen(self, tensor: Any, call: Call | None) -> str:
        """A tensor that no watched call made is a weight, unless a scripted module made it."""
        for root in self.outermost_modules() - self._named_modules:
            self._named_modules.add(root)
            for name, weight in (*root.named_parameters(), *root.named_buffers()):
                self._weight_names[id(weight)] = name.replace("_orig_mod.", "")
        name = self._weight_names.get(id(tensor))
        if name is None and self._has_scripts:
            value = as_value(tensor.clone())
            return self._add(self._plain_step(UNSEEN, (), lambda _: [value]), [tensor]).name
        if name is None or name in self.stored:
            stem = name or f"{call.module if call else ''}.tensor".lstrip(".")
            name = f"{stem}#{len(self.stored)}"
        return self.store(name, tensor)


def _address(tensor: Any) -> int:
    """Of its memory. A sparse or wrapped tensor has none of its own, and stands for itself."""
    try:
        return tensor.untyped_storage().data_ptr() or id(tensor)
    except (RuntimeError, NotImplementedError):
        return id(tensor)
