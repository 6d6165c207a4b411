"""Finds a length that the inputs leave free, but that an export wrote into a Reshape.

The model's shapes are worked out at one set of lengths, and again with each free axis doubled. A
Reshape whose source grows and whose target does not follow is the suspect. It is named only if a
real run at those lengths goes wrong too.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from math import prod
from typing import NamedTuple

from tensorglass.feeds import seeded_feeds
from tensorglass.models.capture import Stepper
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.inspecting.shape_run import Reshaping, Shape, Shaped, ShapeRun, run_shapes
from toolkit.errors import ToolkitError
from toolkit.inference.ports import Port, input_ports

Lengths = Mapping[str, int]  # by the name of the free axis
MOST_FREE_AXES = 8  # each costs a run on shapes


class FixedLength(NamedTuple):
    reshape: str  # the node's name
    axes: tuple[str, ...]  # the free axes that it does not follow
    sentence: str


def find_fixed_length(model: Stepper) -> FixedLength | None:
    """The first such Reshape. The trials start from the lengths of the model's feeds."""
    inputs = [port for port in input_ports(model.file.proto.graph) if port.format and port.shape]
    lengths: dict[str, int] = {}
    for port in inputs:
        fed = model.feeds[port.name]
        if fed is not None:
            lengths |= {name: fed.shape[axis] for axis, name in _free_axes(port)}
    if not lengths or not any(step.op == "Reshape" for step in model.flow.steps):
        return None
    try:
        return _Trials(model, lengths).first_fixed_length()
    except ToolkitError:  # no feeds can be made up at the other lengths
        return None


def _free_axes(port: Port) -> Iterator[tuple[int, str]]:
    for axis, length in enumerate(port.shape or ()):
        if not isinstance(length, int):
            yield axis, length or f"axis {axis}"


def _shape_at(port: Port, lengths: Lengths) -> Shape:
    """An axis that no input names, as an output's may be, gives -1."""
    shape = [length if isinstance(length, int) else -1 for length in port.shape or ()]
    for axis, name in _free_axes(port):
        shape[axis] = lengths.get(name, -1)
    return tuple(shape)


@dataclass(frozen=True)
class _Trial:
    lengths: Lengths
    run: ShapeRun


class _Trials:
    """The model's shapes at the first lengths, and with each free axis in turn twice as long."""

    def __init__(self, model: Stepper, lengths: Lengths) -> None:
        self.model, graph = model, model.file.proto.graph
        self.inputs = input_ports(graph)
        self.outputs = [Port.declared(info) for info in graph.output]
        self.first = self.at(lengths)
        self.doubled = {
            name: self.at({**lengths, name: 2 * length or 1})
            for name, length in islice(lengths.items(), MOST_FREE_AXES)
        }

    def at(self, lengths: Lengths, freed: Mapping[GraphStep, int] | None = None) -> _Trial:
        tensors = {
            port.name: Shaped(_shape_at(port, lengths), port.format.onnx_number)
            for port in self.inputs
            if port.format and port.shape is not None
        }
        return _Trial(lengths, run_shapes(self.model, tensors, freed))

    def first_fixed_length(self) -> FixedLength | None:
        for trial in (self.first, *self.doubled.values()):
            if not (trial.run.stopped_at or self.misshapen_output(trial)):
                continue
            for step in trial.run.reshapings:
                axes = self.axes_not_followed(step, trial)
                if axes and (outcome := self.real_outcome(step, trial)):
                    return FixedLength(step.name, axes, _sentence(step, axes, trial, outcome))
        return None

    def axes_not_followed(self, step: GraphStep, failed: _Trial) -> tuple[str, ...]:
        """The free axes through which this Reshape is the cause of that trial's failure."""
        before = self.first.run.reshapings.get(step)
        after = {name: trial.run.reshapings.get(step) for name, trial in self.doubled.items()}
        changed = {name: each for name, each in after.items() if each}
        if not before or 0 in before.target or 0 in before.source:
            return ()
        if -1 in before.target:
            places = {name: _fixed_place(before, each) for name, each in changed.items()}
            fixed = {name: place for name, place in places.items() if place is not None}
            return tuple(n for n, place in fixed.items() if self.is_cured(failed, step, place))
        if step is not failed.run.stopped_at:
            return ()
        growth = {name: _excess(each) / _excess(before) for name, each in changed.items()}
        # A target that follows another input means that the lengths must suit each other, as a
        # mask's must suit a cache's. A trial that stopped early may be hiding such an input.
        is_computed = step.inputs[1] in self.model.flow.varying
        if is_computed and (len(changed) < len(after) or min(growth.values()) < 1):
            return ()
        return tuple(name for name, factor in growth.items() if factor > 1)

    def is_cured(self, failed: _Trial, step: GraphStep, place: int) -> bool:
        """Whether the run gets further if that length is copied from the source, in each Reshape
        that has it there. This is needed where a -1 lets the Reshape itself succeed."""
        length = failed.run.reshapings[step].target[place]
        alike = {
            other: place
            for other, reshaping in failed.run.reshapings.items()
            if reshaping.target[place : place + 1] == (length,)
        }
        again = self.at(failed.lengths, alike)
        stop, earlier_stop = again.run.stopped_at, failed.run.stopped_at
        if stop and earlier_stop:
            return self.model.flow.places[stop] > self.model.flow.places[earlier_stop]
        return not stop and not self.misshapen_output(again)

    def misshapen_output(self, trial: _Trial) -> Port | None:
        """An output whose shape is not what the model declares for these lengths."""
        for port in self.outputs:
            tensor = trial.run.tensors.get(port.name)
            if tensor and _contradicts(tensor.shape, port, trial.lengths):
                return port
        return None

    def real_outcome(self, reshape: GraphStep, trial: _Trial) -> str:
        """What ONNX Runtime does at the trial's lengths, if that is to fail in the same way."""
        ports = [replace(port, shape=_shape_at(port, trial.lengths)) for port in self.inputs]
        model = Stepper("inspect", self.model.file, seeded_feeds(ports))
        output = None if trial.run.stopped_at else self.misshapen_output(trial)
        for step, live in model.walk():
            is_the_stop = trial.run.stopped_at and step.position == trial.run.stopped_at.position
            try:
                model.advance(step, live)
            except ToolkitError:
                if not is_the_stop:
                    return ""
                if step.position == reshape.position:
                    return "the run stops there"
                return f"the run stops at the {step.op} {step.name!r}"
            if is_the_stop:
                break
            if output and output.name in step.outputs:
                shape = live[output.name].shape
                if _contradicts(shape, output, trial.lengths):
                    return (
                        f"the output {output.name!r} comes back as {shape} with no error, though "
                        f"it is declared as {output.shape_text}"
                    )
        return ""


def _excess(reshaping: Reshaping) -> Fraction:
    return Fraction(prod(reshaping.source), prod(reshaping.target) or 1)


def _fixed_place(before: Reshaping, after: Reshaping) -> int | None:
    """Where the source grew, but the target kept a number and left it to a -1 further on."""
    for place, (old, new) in enumerate(zip(before.source, after.source, strict=False)):
        if old != new:
            is_left = -1 in before.target[place + 1 :]
            return place if is_left and before.target[place] == after.target[place] else None
    return None


def _contradicts(shape: Shape, port: Port, lengths: Lengths) -> bool:
    named = {name: length for name, length in lengths.items() if name in (port.shape or ())}
    declared = _shape_at(port, named)
    return any(want not in (-1, got) for want, got in zip(declared, shape, strict=False))


def _sentence(step: GraphStep, axes: tuple[str, ...], trial: _Trial, outcome: str) -> str:
    source, target = trial.run.reshapings[step]
    setting = ", ".join(f"{name} = {length}" for name, length in trial.lengths.items())
    return (
        f"The Reshape {step.name!r} has a fixed length where the inputs leave "
        f"{' and '.join(map(repr, axes))} free. With {setting}, it is asked to make {target} from "
        f"{source}, and {outcome}. Export it again without turning a length into a plain number, "
        "as int(x.shape[1]) or len(x) does; or declare the length as fixed."
    )
