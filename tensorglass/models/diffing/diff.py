"""`tk.diff`: two models on the same feeds. If their outputs differ, it finds where that begins."""

import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import check_tolerance, default_tolerance, numbers
from tensorglass.explaining.match_report import Match
from tensorglass.explaining.matching import match_within
from tensorglass.feeds import seeded_feeds
from tensorglass.models.capture import LIMIT, SEEDED, WIDENED, blaming_seeded_feeds, narrowest_half
from tensorglass.models.diffing.diff_report import Diff
from tensorglass.models.diffing.looking_inside import inlined, searched
from tensorglass.models.diffing.search.first import Pair
from tensorglass.models.diffing.search.reference import OnnxSource
from tensorglass.models.graph import formats_in
from tensorglass.nesting import flattened, top_level
from toolkit.errors import ToolkitError, brief, flag, refusal, whole_number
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
    second, notes = as_model(candidate), [SEEDED] if feeds is None else []
    torch, half = sys.modules.get("torch"), narrowest_half(formats_in(second.file))
    with blaming_seeded_feeds(feeds is None):
        if is_module := torch is not None and isinstance(reference, torch.nn.Module):
            from tensorglass.models.diffing.search.torch_source import TorchSource

            fed = _module_feeds(second, feeds)
            module = TorchSource(reference, fed)
            ours, half = module.run(), narrowest_half([half, *module.formats])
        else:
            reference = as_model(reference)
            given = seeded_feeds(reference.inputs) if feeds is None else feeds
            fed = {port.name: x for port, x in reference.feed(given).items()}
            ours, half = reference.run(fed), narrowest_half([half, *formats_in(reference.file)])
        adapted = _adapted(fed, second, notes)
        theirs = second.run(adapted)
    if half:
        allowed = default_tolerance(half) if tolerance is None else tolerance
        notes += [f"A model computes in {half.name}. The tolerance is {allowed!s:.6}.", WIDENED]
    match = match_within(ours, theirs, tolerance, half, trust_names=True)
    opened = None if match.is_flattened else tuple  # as the match has them
    wanted, got = ([x.value for x in flattened(top_level(y, ""), opened)] for y in (ours, theirs))
    limits: dict[str, Any] = {"tolerance": tolerance, "limit": limit}
    found = Diff(
        **{field.name: getattr(match, field.name) for field in fields(match)},
        differences=tuple(_gap(x, match, i, got) for i, x in enumerate(wanted)),
        notes=tuple(notes),
        pairs=_output_pairs(match),
        partners=match.order,
        candidate=second.file,
        again=partial(diff, reference if is_module else reference.file, feeds=fed, **limits),
    )
    if not (always_search or match.unmatched or match.mislabelled or match.overflowed):
        return found
    try:
        source = module if is_module else OnnxSource("diff", inlined(reference.file), fed)
        return searched(found, source, OnnxSource("diff", inlined(second.file), adapted), **limits)
    except ToolkitError as error:
        return replace(found, doubt=f"The search could not be finished: {error.cause}")


def _output_pairs(match: Match) -> tuple[Pair, ...]:
    ours, theirs = match.reference_names, match.candidate_names or ()
    return tuple(
        Pair(theirs[j], ours[i] if ours else str(i), theirs[j], near.rms, near.rms)
        for i, (j, near) in enumerate(zip(match.order, match.closeness, strict=True))
        if j is not None and near
    )


def _module_feeds(model: Model, feeds: Any) -> dict[str, Any]:
    """Under the candidate's names, if they come with none."""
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
    for port in (port for port in model.inputs if port.format):
        adapted[port.name], report = cast_and_report(adapted[port.name], port.format)
        if report.exact < report.size:
            notes.append(f"The candidate's input {port.name!r} had to be cast: {report}")
    return adapted


def _gap(a: Any, match: Match, i: int, theirs: list[Any]) -> float | None:
    j = match.namesakes.get(i) if match.order[i] is None else match.order[i]
    if j is None or not all(hasattr(x, "shape") for x in (a, theirs[j])):
        return None
    a, b = as_array("diff", a), theirs[j]
    if a.shape != b.shape or {a.dtype.kind, b.dtype.kind} & {*"Oc"}:
        return None
    a, b = (numbers(x).astype(np.float64) for x in (a, b))
    with np.errstate(invalid="ignore"):
        return float(np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b)).max(initial=0))
