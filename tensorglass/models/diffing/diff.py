"""`tk.diff`: two models on the same feeds. If their outputs differ, it finds where that begins."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import (
    check_tolerance,
    default_tolerance,
    largest_difference,
    measure,
    numbers,
)
from tensorglass.explaining.match_report import Match, Suspect
from tensorglass.explaining.matching import match_within
from tensorglass.models.capture import LIMIT, SEEDED, WIDENED, blaming_seeded_feeds, narrowest_half
from tensorglass.models.diffing.diff_report import Diff, Pair
from tensorglass.models.diffing.runs import ModelRun, both_runs
from tensorglass.models.diffing.search.precision import holds_ids
from tensorglass.models.diffing.search.reference import is_numeric
from tensorglass.models.diffing.searching import searched
from tensorglass.nesting import flattened, is_tensor, top_level
from toolkit.errors import ToolkitError, flag, whole_number
from toolkit.inference.onnx_files import OnnxFile
from toolkit.ops.arrays import as_array

LARGE_BESIDE_THE_SPREAD = 0.01  # a hundred times what float32's rounding leaves in a deep model


def diff(
    reference: Any,
    candidate: Any,
    feeds: Any = None,
    *,
    tolerance: float | None = None,
    limit: int = LIMIT,
    always_search: bool = False,
) -> Diff:
    """Run two models on the same feeds, match their outputs, and find where they first part.

    Each is an ONNX model, a torch module or a torch function. Inputs pair up by name, and the rest
    in order. At most `limit` bytes of the reference's tensors are kept at once. Outputs that agree
    need no search, unless `always_search` asks for the drift inside.

    >>> import toolkit as tk
    >>> first = diff(tk.samples.model(), tk.samples.broken_export()).first
    >>> first.tensor, first.proved
    ('shrunk', True)
    """
    check_tolerance("diff", tolerance)
    limit = whole_number("diff", "limit", limit, least=0)
    always_search = flag("diff", "always_search", always_search)
    notes = [SEEDED] if feeds is None else []
    with blaming_seeded_feeds(feeds is None):
        theirs, ours = runs = both_runs(reference, candidate, feeds, notes)
    if half := narrowest_half([theirs.half, ours.half]):
        allowed = default_tolerance(half) if tolerance is None else tolerance
        notes.append(f"A model computes in {half.name}. The tolerance is {allowed!s:.6}.")
        notes += [WIDENED] * any(run.half and isinstance(run.model, OnnxFile) for run in runs)
    matched = partial(match_within, theirs.outputs, ours.outputs, tolerance, half, trust_names=True)
    match = replace(matched(most_explained=0), suspects=_SuspectsOnDemand(matched))
    opened = None if match.is_flattened else tuple  # as the match has them
    wanted, got = ([x.value for x in flattened(top_level(r.outputs, ""), opened)] for r in runs)
    differences = [
        _largest_difference(x, _counterpart(match, i, got)) for i, x in enumerate(wanted)
    ]
    if tolerance is None:
        match = _held_to_their_own_types(match, runs, wanted, got)
    found = Diff(
        **{field.name: getattr(match, field.name) for field in fields(match)},
        differences=tuple(differences),
        notes=tuple(notes),
        pairs=_output_pairs(match),
        partners=match.order,
        candidate=ours.model,
        sources=(theirs.label, ours.label),
        again=partial(diff, theirs.model, feeds=theirs.feeds, tolerance=tolerance, limit=limit),
    )
    is_unsettled = bool(match.unmatched or match.mislabelled or match.overflowed)
    if not half and tolerance is None:
        pairs = ((x, _counterpart(match, i, got)) for i, x in enumerate(wanted))
        is_unsettled = is_unsettled or any(_hides_under_an_offset(*pair) for pair in pairs)
    if not (always_search or is_unsettled):
        return found
    try:
        return searched(found, theirs, ours, tolerance, limit)
    except ToolkitError as error:
        return replace(found, doubt=f"The search could not be finished: {error.cause}")


class _SuspectsOnDemand(Mapping[int, Suspect]):
    """Explaining an output can take longer than the search, which most often makes it needless."""

    def __init__(self, matched: Callable[[], Match]) -> None:
        self._matched = matched

    @cached_property
    def _found(self) -> Mapping[int, Suspect]:
        return self._matched().suspects

    def __getitem__(self, position: int) -> Suspect:
        return self._found[position]

    def __iter__(self) -> Iterator[int]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)


def _held_to_their_own_types(
    match: Match, runs: tuple[ModelRun, ModelRun], wanted: list[Any], got: list[Any]
) -> Match:
    """One output's float16 does not excuse another's error, and ids in a float must be equal."""
    is_narrow = []
    for run, outputs in zip(runs, (wanted, got), strict=True):
        each = run.narrow_outputs() if run.half else []
        is_narrow.append(each if len(each) == len(outputs) else [bool(run.half)] * len(outputs))
    order, closeness = list(match.order), list(match.closeness)
    for i, j in enumerate(match.order):
        if j is None or is_narrow[0][i] or is_narrow[1][j] or i in match.through:
            continue
        if not (is_tensor(wanted[i]) and is_tensor(got[j])):
            continue
        a, b = as_array("diff", wanted[i]), as_array("diff", got[j])
        if is_numeric(a) and is_numeric(b) and a.shape == b.shape:
            near = measure(a, b, 0 if holds_ids(a) and holds_ids(b) else None)
            if not near.agrees:
                order[i], closeness[i] = None, near
    errors = tuple(near.error if near else None for near in closeness)
    return replace(match, order=tuple(order), closeness=tuple(closeness), errors=errors)


def _hides_under_an_offset(wanted: Any, got: Any) -> bool:
    """Values near 1,000 may fit a relative tolerance, though all that varies in them is wrong."""
    if not _largest_difference(wanted, got):
        return False
    a, b = (numbers(as_array("diff", x)) for x in (wanted, got))
    is_finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[is_finite], b[is_finite]
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(a.size and (a - b).std() > LARGE_BESIDE_THE_SPREAD * a.std())


def _output_pairs(match: Match) -> tuple[Pair, ...]:
    """The drift of the matched outputs, which is all that is known without a search."""
    pairs = []
    for i, (j, closeness) in enumerate(zip(match.order, match.closeness, strict=True)):
        if j is not None and closeness:
            theirs = match.reference_names[i] if match.reference_names else str(i)
            ours = match.candidate_names[j] if match.candidate_names else str(j)
            pairs.append(Pair(ours, theirs, ours, closeness.rms, closeness.rms))
    return tuple(pairs)


def _counterpart(match: Match, i: int, got: list[Any]) -> Any:
    """The candidate's output that matches the reference's output `i`, or else that has its name."""
    j = match.namesakes.get(i) if match.order[i] is None else match.order[i]
    return None if j is None else got[j]


def _largest_difference(wanted: Any, got: Any) -> float | None:
    """None unless both are tensors of real numbers, of one shape."""
    if not (hasattr(wanted, "shape") and hasattr(got, "shape")):
        return None
    wanted, got = as_array("diff", wanted), as_array("diff", got)
    if wanted.shape != got.shape or wanted.dtype.kind in "Oc" or got.dtype.kind in "Oc":
        return None
    return largest_difference(numbers(wanted).astype(np.float64), numbers(got).astype(np.float64))
