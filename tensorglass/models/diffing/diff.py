"""`tk.diff`: two models on the same feeds. If their outputs differ, it finds where that begins."""

import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorglass.explaining.closeness import (
    check_tolerance,
    default_tolerance,
    largest_difference,
    numbers,
)
from tensorglass.explaining.match_report import Match
from tensorglass.explaining.matching import match_within
from tensorglass.feeds import seeded_feeds
from tensorglass.models.capture import LIMIT, SEEDED, WIDENED, blaming_seeded_feeds, narrowest_half
from tensorglass.models.diffing.diff_report import Diff
from tensorglass.models.diffing.search.first import Pair
from tensorglass.models.diffing.search.reference import OnnxSource, Source
from tensorglass.models.diffing.searching import inlined, searched
from tensorglass.models.graph import formats_in
from tensorglass.nesting import flattened, top_level
from toolkit.errors import ToolkitError, brief, flag, refusal, whole_number
from toolkit.formats import Format
from toolkit.inference.model import Model, as_model
from toolkit.inference.outputs import Outputs
from toolkit.ops.arrays import as_array
from toolkit.ops.report import cast_and_report


def diff(
    reference: Any,
    candidate: object,
    feeds: Any = None,
    *,
    tolerance: float | None = None,
    limit: int = LIMIT,
    always_search: bool = False,
) -> Diff:
    """Run two models on the same feeds, match their outputs, and find the first wrong tensor.

    `reference` is an ONNX model or a torch module. Inputs pair up by name, and the rest in order.
    At most `limit` bytes of its tensors are kept at once. Outputs that agree need no search, unless
    `always_search` asks for the drift inside.

    >>> import toolkit as tk
    >>> print(diff(tk.samples.model(), tk.samples.broken_export()).first.tensor)
    shrunk
    """
    check_tolerance("diff", tolerance)
    limit = whole_number("diff", "limit", limit, least=0)
    always_search = flag("diff", "always_search", always_search)
    model = as_model(candidate)
    notes = [SEEDED] if feeds is None else []
    with blaming_seeded_feeds(feeds is None):
        if _is_torch_module(reference):
            run = _run_module(reference, _module_feeds(model, feeds))
        else:
            run = _run_onnx(as_model(reference), feeds)
        candidate_feeds = _adapted(run.feeds, model, notes)
        ours, theirs = run.outputs, model.run(candidate_feeds)
    half = narrowest_half(run.formats | formats_in(model.file))
    if half:
        allowed = default_tolerance(half) if tolerance is None else tolerance
        notes += [f"A model computes in {half.name}. The tolerance is {allowed!s:.6}.", WIDENED]
    match = match_within(ours, theirs, tolerance, half, trust_names=True)
    opened = None if match.is_flattened else tuple  # as the match has them
    wanted, got = ([x.value for x in flattened(top_level(y, ""), opened)] for y in (ours, theirs))
    found = Diff(
        **{field.name: getattr(match, field.name) for field in fields(match)},
        differences=tuple(
            _largest_difference(x, _counterpart(match, i, got)) for i, x in enumerate(wanted)
        ),
        notes=tuple(notes),
        pairs=_output_pairs(match),
        partners=match.order,
        candidate=model.file,
        again=partial(diff, run.model, feeds=run.feeds, tolerance=tolerance, limit=limit),
    )
    if not (always_search or match.unmatched or match.mislabelled or match.overflowed):
        return found
    try:
        source = run.source or OnnxSource("diff", inlined(run.model), run.feeds)
        stepper = OnnxSource("diff", inlined(model.file), candidate_feeds)
        return searched(found, source, stepper, tolerance, limit)
    except ToolkitError as error:
        return replace(found, doubt=f"The search could not be finished: {error.cause}")


class _ReferenceRun(NamedTuple):
    """One ordinary run of the reference."""

    model: Any  # an OnnxFile or a torch module
    feeds: dict[str, Any]
    outputs: Any
    formats: set[Format | None]  # the types that it computes in
    source: Source | None = None  # a module's; an ONNX model's is made only for a search


def _is_torch_module(value: object) -> bool:
    torch = sys.modules.get("torch")  # nobody has a module without importing torch
    return torch is not None and isinstance(value, torch.nn.Module)


def _run_module(module: Any, feeds: dict[str, Any]) -> _ReferenceRun:
    from tensorglass.models.diffing.search.torch_source import TorchSource

    source = TorchSource(module, feeds)
    return _ReferenceRun(module, feeds, source.run(), source.formats, source)


def _run_onnx(model: Model, feeds: Any) -> _ReferenceRun:
    given = seeded_feeds(model.inputs) if feeds is None else feeds
    fed = {port.name: value for port, value in model.feed(given).items()}
    return _ReferenceRun(model.file, fed, model.run(fed), formats_in(model.file))


def _output_pairs(match: Match) -> tuple[Pair, ...]:
    """The drift of the matched outputs, which is all that is known without a search."""
    ours, theirs = match.reference_names, match.candidate_names or ()
    pairs = []
    for i, (j, closeness) in enumerate(zip(match.order, match.closeness, strict=True)):
        if j is not None and closeness:
            reference = ours[i] if ours else str(i)
            pairs.append(Pair(theirs[j], reference, theirs[j], closeness.rms, closeness.rms))
    return tuple(pairs)


def _module_feeds(model: Model, feeds: Any) -> dict[str, Any]:
    """The feeds for a torch module, under the candidate's names if they come with none."""
    if feeds is None:
        return seeded_feeds(model.inputs)
    if not isinstance(feeds, Mapping | Outputs):
        given = feeds if isinstance(feeds, tuple) else [feeds]
        if len(given) != len(model.inputs):
            raise refusal(
                "diff",
                f"the candidate's inputs are {brief(list(model.input_names))}.",
                "Pass a dict from each name to its tensor, or a tuple of them.",
            )
        feeds = dict(zip(model.input_names, given, strict=True))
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


def _counterpart(match: Match, i: int, got: list[Any]) -> Any:
    """The candidate's output that matches the reference's output `i`, or else that has its name."""
    j = match.namesakes.get(i) if match.order[i] is None else match.order[i]
    return None if j is None else got[j]


def _largest_difference(wanted: Any, got: Any) -> float | None:
    """None unless both are tensors of real numbers, of one shape."""
    if not (hasattr(wanted, "shape") and hasattr(got, "shape")):
        return None
    wanted = as_array("diff", wanted)
    if wanted.shape != got.shape or wanted.dtype.kind in "Oc" or got.dtype.kind in "Oc":
        return None
    return largest_difference(numbers(wanted).astype(np.float64), numbers(got).astype(np.float64))
