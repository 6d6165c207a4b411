"""One record of a run: the model's steps, each of which can be run again on any inputs.

ONNX gives its steps in the file. torch_record.py gets them by watching a torch model run. From
there on, nothing needs to know which it was. Values are NumPy arrays.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import onnx
import onnx.inliner

from tensorglass.models.capture import Stepper
from tensorglass.models.dataflow import RESHAPES, Dataflow, GraphStep, last_uses
from tensorglass.models.graph import STANDARD_DOMAINS, attribute_value, opset_of
from toolkit.inference.onnx_files import OnnxFile
from toolkit.progress import progress

UNSEEN = "unseen"  # the operator of a step that stands for the inside of a scripted torch module


class Record:
    """`given` reads a tensor that no step makes: a feed, or one that the model stores.

    `weights` names the stored tensors, and what only casts, dequantises or reshapes one.
    """

    def __init__(self, flow: Dataflow, given: Callable[[str], Any]) -> None:
        self.flow, self.given = flow, given
        read = {name for step in flow.steps for name in step.inputs}
        self.weights = read - flow.producers.keys() - set(flow.inputs)
        for step in flow.steps:
            keeps_values = step.is_carrier or step.plain_op in (*RESHAPES, "Constant")
            if keeps_values and self.weights.issuperset(step.inputs):
                self.weights.update(step.outputs)
        self.is_quantised = any(step.is_quantised for step in flow.steps)

    def weight(self, name: str) -> Any:
        if (step := self.flow.producers.get(name)) is None:
            return self.given(name)
        return run_step(step, list(map(self.weight, step.inputs)))[step.outputs.index(name)]

    def play(self) -> Iterator[tuple[str, Any]]:
        """Run afresh, and give the feeds and then each tensor that is computed."""
        live = {name: self.given(name) for name in self.flow.inputs}
        yield from live.items()
        spent = last_uses(self.flow.steps)
        for step in progress(self.flow.steps, "diff", "steps"):
            live |= {name: self.given(name) for name in step.inputs if name not in live}
            made = run_step(step, [live[name] for name in step.inputs])
            for name, value in zip(step.outputs, made, strict=True):
                live[name] = value
                if name not in self.weights or name in self.flow.outputs:
                    yield name, value
            for name in spent[step]:
                del live[name]


def run_step(step: GraphStep, inputs: Sequence[Any]) -> list[Any]:
    """Its outputs. It raises a ToolkitError if the inputs do not suit it."""
    assert step.run, "only the steps of a Record can run"
    return step.run(inputs)


def onnx_record(file: OnnxFile, feeds: Mapping[str, Any]) -> Record:
    """Each call of one of the model's functions is replaced by its nodes."""
    if file.proto.functions:
        file = OnnxFile(onnx.inliner.inline_local_functions(file.proto), file.path)
    stepper, opset = Stepper("diff", file, feeds), opset_of(file.proto)

    def recorded(step: GraphStep) -> GraphStep:
        assert step.node
        defaults = _defaults(step.op, opset) if step.node.domain in STANDARD_DOMAINS else {}
        return replace(step, settings=defaults | step.attributes, run=partial(stepper.run, step))

    flow = stepper.flow
    steps = list(map(recorded, flow.steps))
    return Record(Dataflow(steps, flow.inputs, flow.outputs), stepper.given)


@cache
def _defaults(op: str, opset: int) -> dict[str, Any]:
    try:
        attributes = onnx.defs.get_schema(op, opset).attributes
    except onnx.defs.SchemaError:  # one of ONNX Runtime's own
        return {}
    defaults = {name: attribute.default_value for name, attribute in attributes.items()}
    return {name: attribute_value(value) for name, value in defaults.items() if value.type}
