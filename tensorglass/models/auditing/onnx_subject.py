"""An ONNX model under audit. It runs a node at a time, and imitates a narrow type by rounding."""

import re
from collections.abc import Callable, Sequence, Set
from typing import Any

import onnx
import onnx.inliner

from tensorglass.models.auditing.narrowing import Narrowing
from tensorglass.models.auditing.outcome import is_float
from tensorglass.models.auditing.subject import Array, Arrays, Layer, Place, See, Touch, WeightUses
from tensorglass.models.capture import Stepper, blaming_seeded_feeds
from tensorglass.models.dataflow import RESHAPES, GraphStep, last_uses, steps_in
from tensorglass.models.graph import STANDARD_DOMAINS, constant_of
from toolkit.errors import brief
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.onnx_graphs import subgraphs

# These only pick or move the values of their first input, so to round after them is the same.
MOVES = (*RESHAPES, "Split", "Slice", "Expand", "Tile", "Gather", "Cast", "CastLike", "Dropout")
READS_NO_VALUES = ("Shape", "Size")
CONSTANTS = ("Constant", "ConstantOfShape")
OTHER_PRODUCTS = ("Einsum", "LSTM", "GRU", "RNN", "DeformConv")
IMITATION = (
    "This is an imitation, since ONNX Runtime cannot compute in most narrow types on a CPU: "
    "each {} was rounded to {}, and constants were saturated, as converters do. Inside a node "
    "the arithmetic was wide."
)

# Makes a step's outputs from its inputs.
Rule = Callable[[GraphStep, list[Any]], list[Any]]


class OnnxSubject:
    """See `Subject`. Functions are inlined, and the branch that an If takes is stepped into."""

    def __init__(self, file: OnnxFile, feeds: object, narrowing: Narrowing) -> None:
        self.label, self.narrowing = file.label, narrowing
        if file.proto.functions:
            file = OnnxFile(onnx.inliner.inline_local_functions(file.proto), file.path)
        self.stepper = Stepper("audit", file, feeds)
        self.notes: list[str] = []
        self.layers: list[Layer] = []
        self.passed_over: dict[str, int] = {}
        self.read_wide: list[str] = []  # a converter keeps a wide node's constants wide itself
        self.places: list[Place] = []
        self.unseen = ""
        what = (
            "64-bit integer tensor, and no float,"
            if narrowing.is_for_indices
            else "input, weight and result"
        )
        self.cast_method = IMITATION.format(what, narrowing.target.name)
        self._stored = dict(self.stepper.weights)  # with those of branches and Constant nodes
        self._branches: dict[tuple[GraphStep, bool], tuple[list[GraphStep], list[str]]] = {}
        self._producers = dict(self.stepper.flow.producers)

    def run(self, weights: Arrays | None = None, see: See | None = None) -> Arrays:
        if weights is not None:
            return self._play(self.stepper.run, weights, see)
        finder = _LayerFinder(self)
        outputs = self._play(finder.step, {}, see)
        self.layers, self.passed_over = finder.found.layers, finder.found.passed_over
        return outputs

    def run_cast(self, see: See) -> Arrays:
        return self.run_wide(frozenset(), see)

    def run_wide(
        self, wide: Set[Place], see: See | None = None, touch: Touch | None = None
    ) -> Arrays:
        rounder = _Rounder(self, wide, touch)
        outputs = self._play(rounder.step, {}, see, rounder.pass_on)
        self.places = self.places or list(rounder.places)
        return {name: rounder.output(name, x) for name, x in outputs.items()}

    def weight(self, layer: Layer) -> Array:
        return self.stepper.file.read(self._stored[layer.place.name])

    def is_stored(self, tensor: str) -> bool:
        return tensor in self._stored and tensor not in self.stepper.feeds

    def where(self, tensor: str) -> str:
        """An exporter's own names, such as val_218, gain the submodule that it recorded."""
        flow = self.stepper.flow
        step = self._producers.get(tensor) or next(iter(flow.consumers.get(tensor, ())), None)
        if step is None or "." in tensor or tensor in (*flow.inputs, *flow.outputs):
            return tensor
        if scope := _scope(step):
            return f"{tensor} ({step.op} in {scope})"
        return tensor

    def _play(
        self,
        rule: Rule,
        weights: Arrays,
        see: See | None,
        pass_on: Callable[[str, str], None] = lambda _source, _name: None,
    ) -> Arrays:
        """One run. `pass_on` is told when a branch's output becomes that of its If."""

        def given(name: str) -> Any:
            if name in weights:
                return weights[name]
            if self.is_stored(name):
                return self.stepper.file.read(self._stored[name])
            return self.stepper.given(name)

        def play(
            steps: Sequence[GraphStep], ends: Sequence[str], live: dict[str, Any]
        ) -> list[Any]:
            """Run a graph, or the taken branch of an If, and return the tensors named in `ends`."""
            spent = last_uses(steps)
            for step in steps:
                if step.node and (constant := constant_of(step.node)) is not None:
                    self._stored[step.outputs[0]] = constant
                    continue
                live |= {name: given(name) for name in step.inputs if name not in live}
                inputs = [live[name] for name in step.inputs]
                if step.op == "If":
                    inner, inner_ends = self._branch(step, bool(inputs[0]))
                    made = play(inner, inner_ends, dict(live))
                    for source, name in zip(inner_ends, step.outputs, strict=True):
                        pass_on(source, name)
                else:
                    made = rule(step, inputs)
                    self._note_unseen(step, [*inputs, *made])
                for name, value in zip(step.outputs, made, strict=True):
                    live[name] = value
                    if see and (step.op == "Cast" or step.op not in MOVES):
                        see(name, value)
                for name in set(spent[step]).difference(ends):
                    del live[name]
            return [live[name] if name in live else given(name) for name in ends]

        flow = self.stepper.flow
        with blaming_seeded_feeds(self.stepper.is_seeded):
            return dict(zip(flow.outputs, play(flow.steps, flow.outputs, {}), strict=True))

    def _branch(self, step: GraphStep, is_true: bool) -> tuple[list[GraphStep], list[str]]:
        if (step, is_true) not in self._branches:
            graph = step.attributes["then_branch" if is_true else "else_branch"]
            steps = steps_in(graph)
            self._stored |= {tensor.name: tensor for tensor in graph.initializer}
            self._producers |= {name: inner for inner in steps for name in inner.outputs}
            self._branches[step, is_true] = steps, [info.name for info in graph.output]
        return self._branches[step, is_true]

    def _note_unseen(self, step: GraphStep, values: list[Any]) -> None:
        if step.node and any(subgraphs(step.node)) and any(map(self.narrowing.applies_to, values)):
            self.unseen = f"The inside of the {step.op} {brief(step.name)} stayed as it is."


def _scope(step: GraphStep) -> str:
    """The submodule that torch's exporter recorded for a node, or ""."""
    for entry in step.node.metadata_props if step.node else ():
        if entry.key == "pkg.torch.onnx.name_scopes":
            scopes = re.findall(r"'([^']*)'", entry.value)  # the last is the node's own name
            return "".join(scopes[-2:-1])
    return ""


class _Rounder:
    """The rule for a narrow run. A narrow node rounds what it reads and what it makes."""

    def __init__(self, subject: OnnxSubject, wide: Set[Place], touch: Touch | None) -> None:
        self.subject, self.narrowing, self.wide = subject, subject.narrowing, wide
        self.touch = touch or (lambda _place, _role, x: x)
        self.places: dict[Place, None] = {}
        self._origins: dict[str, str] = {}

    def origin(self, name: str) -> str:
        """Where its values come from: "stored", "fed", or a "wide" or "narrow" node."""
        return self._origins.get(name) or ("stored" if self.subject.is_stored(name) else "fed")

    def pass_on(self, source: str, name: str) -> None:
        self._origins[name] = self.origin(source)

    def step(self, step: GraphStep, inputs: list[Any]) -> list[Any]:
        """Run one node, rounding what it reads and makes unless it is kept wide."""
        run, applies_to = self.subject.stepper.run, self.narrowing.applies_to
        if step.op in (*CONSTANTS, *READS_NO_VALUES):
            self._origins |= dict.fromkeys(step.outputs, "stored")
            return run(step, inputs)
        if step.op in MOVES and applies_to(inputs[0]):
            made = run(step, inputs)
            if applies_to(made[0]):  # and so it is no cast to another kind of type
                self._origins |= dict.fromkeys(step.outputs, self.origin(step.inputs[0]))
                return made
        place = _place(step)
        is_wide = place in self.wide
        read = list(inputs)
        for k, (name, x) in enumerate(zip(step.inputs, inputs, strict=True)):
            is_scales = step.op in ("Resize", "Upsample") and k > 0  # ONNX holds those to float32
            if applies_to(x) and not is_scales:
                read[k] = self.touch(place, "reads", x) if is_wide else self._rounded(name, x)
        made = run(step, read)
        for k, x in enumerate(made):
            if applies_to(x):
                made[k] = self.touch(place, "makes", x) if is_wide else self.narrowing.rounded(x)
        if any(map(applies_to, [*inputs, *made])):
            self.places[place] = None
        self._origins |= dict.fromkeys(step.outputs, "wide" if is_wide else "narrow")
        return made

    def output(self, name: str, x: Any) -> Any:
        is_left = self.origin(name) == "wide" or not self.narrowing.applies_to(x)
        return x if is_left else self._rounded(name, x)

    def _rounded(self, name: str, x: Array) -> Array:
        origin = self.origin(name)
        return x if origin == "narrow" else self.narrowing.rounded(x, saturate=origin == "stored")


def _place(step: GraphStep) -> Place:
    scope = _scope(step)
    text = f"{step.name} ({step.op} in {scope})" if scope else f"{step.name} ({step.op})"
    # Twins differ in their numbers alone. A node's name need not be unique, but an output's is.
    return Place("node", step.name, text, re.sub(r"_?\d+", "", text), key=step.outputs)


class _LayerFinder:
    """The rule for a plain run, which notes the stored tensors that products read."""

    def __init__(self, subject: OnnxSubject) -> None:
        self.subject = subject
        self.found = WeightUses()
        self._views: dict[str, tuple[str, list[int]]] = {}  # a weight, and the order of its axes

    def step(self, step: GraphStep, inputs: list[Any]) -> list[Any]:
        made = self.subject.stepper.run(step, inputs)
        for k, (name, x) in enumerate(zip(step.inputs, inputs, strict=True)):
            if not (is_float(x) and x.ndim > 1 and x.size):
                continue
            if self.subject.is_stored(name):
                self._views[name] = name, list(range(x.ndim))
            if name in self._views:
                self._note(step, k, x, *self._views[name])
        return made

    def _note(self, step: GraphStep, k: int, x: Array, weight: str, axes: list[int]) -> None:
        if step.op == "Transpose":
            order = step.attributes.get("perm") or range(x.ndim)[::-1]
            self._views[step.outputs[0]] = weight, [axes[axis] for axis in order]
        elif step.op in ("Identity", "Cast"):
            self._views[step.outputs[0]] = weight, axes
        elif step.op == "Gather":
            self.found.looked_up.add(weight)
        elif (axis := _output_axis(step, k)) is not None:
            text = weight if "." in weight else f"{weight} (of {_scope(step) or step.name})"
            layer = Layer(Place("layer", weight, text), x.size, 8 * x.itemsize, axes[axis])
            self.found.multiplied.setdefault(weight, layer)
        elif step.op in OTHER_PRODUCTS or (step.node and step.node.domain not in STANDARD_DOMAINS):
            self.found.read[weight] = x.size


def _output_axis(step: GraphStep, k: int) -> int | None:
    """The axis of input `k` that runs along the result's channels, if this is a product."""
    if k > 1:  # a bias
        return None
    if step.op == "MatMul":
        return (-2, -1)[k]
    if step.op == "Gemm":
        return 1 - k if step.attributes.get(("transA", "transB")[k]) else k
    return {"Conv": 0, "ConvTranspose": 1}.get(step.op) if k == 1 else None
