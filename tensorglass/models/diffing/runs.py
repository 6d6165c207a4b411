"""One ordinary run of each model, ONNX or torch, on the same feeds."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from tensorglass.feeds import seeded_feeds
from tensorglass.models.capture import is_torch_model, narrowest_half
from tensorglass.models.dataflow import Dataflow, steps_in
from tensorglass.models.graph import constant_of, formats_in
from tensorglass.models.record import Record, onnx_record
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import BY_ONNX_NUMBER, Format
from toolkit.inference.model import Model, as_model
from toolkit.inference.onnx_files import OnnxFile
from toolkit.inference.onnx_graphs import subgraphs
from toolkit.inference.outputs import Outputs
from toolkit.ops.arrays import as_array
from toolkit.ops.report import cast_and_report


class ModelRun(NamedTuple):
    model: Any  # an OnnxFile, or a torch module or function
    label: str
    feeds: Any
    outputs: Any
    half: Format | None  # the 16-bit float that it computes in, if any
    record: Callable[[], Record]  # an ONNX model's is made only for a search
    narrow_outputs: Callable[[], list[bool]]  # whether a 16-bit float has a part in each


def both_runs(
    reference: Any, candidate: Any, feeds: Any, notes: list[str]
) -> tuple[ModelRun, ModelRun]:
    """Whatever had to be done to the feeds is added to `notes`."""
    ours = None if is_torch_model(candidate) else as_model(candidate)
    if is_torch_model(reference):
        theirs = _run_torch(reference, _torch_feeds(ours, feeds))
    else:
        model = as_model(reference)
        given = seeded_feeds(model.inputs) if feeds is None else feeds
        fed = {port.name: value for port, value in model.feed(given).items()}
        theirs = _run_onnx("reference", model, fed)
    if ours is None:
        return theirs, _run_torch(candidate, theirs.feeds)
    return theirs, _run_onnx("candidate", ours, _adapted(theirs.feeds, ours, notes))


def _run_torch(model: Any, feeds: Any) -> ModelRun:
    from tensorglass.models.torch_record import torch_run

    outputs, record, formats = torch_run(model, feeds)
    label = getattr(model, "__name__", type(model).__name__)
    narrow = [name for name, fmt in formats.items() if narrowest_half([fmt])]
    half = narrowest_half(formats.values())
    return ModelRun(
        model, label, feeds, outputs, half, lambda: record, partial(_reached, record.flow, narrow)
    )


def _run_onnx(role: str, model: Model, feeds: dict[str, Any]) -> ModelRun:
    try:
        outputs = model.run(feeds)
    except ToolkitError as error:
        if "Reshape" not in error.detail:
            raise
        raise refusal(
            error.call,
            f"the {role} cannot run on these feeds. {error.cause}",
            "A length may have been fixed in a Reshape when it was exported: tk.inspect(model) "
            "names such a node.",
            detail=error.detail,
        ) from None
    file = model.file
    half, record = narrowest_half(formats_in(file)), cache(partial(onnx_record, file, feeds))
    return ModelRun(file, file.label, feeds, outputs, half, record, partial(_narrow_outputs, file))


def _narrow_outputs(file: OnnxFile) -> list[bool]:
    graph = file.proto.graph
    types = [(tensor.name, tensor.data_type) for tensor in graph.initializer]
    types += [(info.name, info.type.tensor_type.elem_type) for info in graph.input]
    steps = steps_in(graph)
    hidden: list[str] = []
    for step in steps:
        assert step.node
        stored = constant_of(step.node)
        number = stored.data_type if stored else step.attributes.get("to")
        types += [(name, number) for name in step.outputs if isinstance(number, int)]
        if any(subgraphs(step.node)) or step.node.domain:  # it may compute in any type inside
            hidden += step.outputs
    narrow = [name for name, number in types if narrowest_half([BY_ONNX_NUMBER.get(number)])]
    return _reached(Dataflow(steps, (), (info.name for info in graph.output)), narrow + hidden)


def _reached(flow: Dataflow, tensors: Iterable[str]) -> list[bool]:
    """For each output, whether it is one of `tensors` or comes from one."""
    found = set(tensors)
    found.update(name for step in flow.after(found) for name in step.outputs)
    return [name in found for name in flow.outputs]


def _torch_feeds(candidate: Model | None, feeds: Any) -> Any:
    """The feeds for a torch reference. An ONNX candidate names them, if they have no names."""
    if candidate is None:
        if feeds is None:
            raise refusal(
                "diff",
                "a torch model does not say what it takes, so feeds cannot be made up.",
                "Pass a tensor, a tuple of them, or a dict by name.",
            )
        return feeds
    if feeds is None:
        return seeded_feeds(candidate.inputs)
    if not isinstance(feeds, Mapping | Outputs):
        given = feeds if isinstance(feeds, tuple) else [feeds]
        if len(given) != len(candidate.inputs):
            raise refusal(
                "diff",
                f"the candidate's inputs are {brief(list(candidate.input_names))}.",
                "Pass a dict from each name to its tensor, or a tuple of them.",
            )
        feeds = dict(zip(candidate.input_names, given, strict=True))
    return {name: as_array("diff", x, f"feed {brief(name)}") for name, x in feeds.items()}


def _adapted(fed: dict[str, Any], model: Model, notes: list[str]) -> dict[str, Any]:
    """The reference's feeds, under the candidate's names and in its types. It adds to `notes`."""
    spare = [name for name in fed if name not in model.input_names]
    renamed = [name for name in model.input_names if name not in fed]
    if renamed and len(renamed) != len(spare):
        raise refusal(
            "diff",
            f"the reference takes {brief(list(fed))} but the candidate takes "
            f"{brief(list(model.input_names))}.",
            "Run each yourself, and use tk.match_outputs.",
        )
    sources = dict(zip(renamed, spare, strict=False))
    notes += [f"The candidate's input {new!r} was fed {old!r}." for new, old in sources.items()]
    adapted = {port.name: fed[sources.get(port.name, port.name)] for port in model.inputs}
    for port in model.inputs:
        if port.format is None:
            continue
        adapted[port.name], report = cast_and_report(adapted[port.name], port.format)
        if report.exact < report.size:
            notes.append(f"The candidate's input {port.name!r} had to be cast: {report}")
    return adapted
