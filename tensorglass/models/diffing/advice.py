"""The words for what the search found: how a tensor differs, and what to change or suspect."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tensorglass.explaining import explanation as explaining
from tensorglass.explaining.explanation import Explanation
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.cuts import Gap, Sides
from tensorglass.models.diffing.search.edits import Edit
from tensorglass.models.diffing.search.precision import distance
from tensorglass.models.diffing.search.search import Blame
from toolkit.errors import counted

# A tolerance binds the worst element, which is several times as far off as the RMS.
WORST_OVER_RMS = 2.5


def explained(expected: NDArray[Any], got: NDArray[Any], allowed: float = 0) -> Explanation:
    if max(expected.size, got.size) > explaining.LIMIT:
        what = f"its relative RMS error is {distance(got, expected):.2g}"
        return Explanation(got[:0], got[:0], what=what)
    if got.size == expected.size and got.ndim != expected.ndim:  # as for a Gemm, which takes rows
        got = got.reshape(expected.shape)
    if allowed > (0.01 if got.itemsize == 2 else 0.001):  # more than the types' own tolerance
        found = explaining.explain(expected, got, tolerance=min(1, WORST_OVER_RMS * allowed))
        if found.kind not in (None, "same"):
            return found
    found = explaining.explain(expected, got)
    return explaining.explain(expected, got, tolerance=0) if found.kind == "same" else found


def proved_words(edits: Sequence[Edit], explanation: Explanation) -> tuple[str, str]:
    first, *others = edits
    cause, change = _cause(first), first.change
    if first.kind == "stray" and first.step.is_carrier and explanation.through:
        change = f"Remove it, or keep that tensor in a type wider than {explanation.through.name}."
    elif len(first.patch) > 1 and all(step.site == first.step.site for step in first.patch):
        change += " That is for every call that this line makes." if first.step.site else ""
    for edit in others:
        change += f" At {edit.step.line or edit.step.name} too, {_cause(edit)}. {edit.change}"
    return cause, change


def _cause(edit: Edit) -> str:
    if edit.weights is None:
        return edit.cause
    return f"{edit.cause}: {explained(*edit.weights).what}"


def suspicion(blame: Blame, gap: Gap, step: GraphStep, explanation: Explanation) -> str:
    """What may be wrong, given that `step` is the likeliest suspect."""
    if blame.lead:
        edit = blame.lead.edits[0]
        place = edit.step.line or edit.step.name
        return f"Suspect {place} first: {_cause(edit)}. Changing that helped, but not enough."
    flow = blame.sides.replay.flow
    moves = flow.before(step.inputs, lambda name: not flow.producers[name].is_move)
    read = {name for each in (step, *moves) for name in each.inputs}
    for other in gap.ours:
        is_near = other is step or not read.isdisjoint(other.outputs)
        if is_near and (layout := _layout_of(blame.sides, other)):
            return (
                f"{other.name!r} holds the reference's values, but {layout}. Nothing later agrees "
                "again, so suspect that move, or the steps that should allow for it."
            )
    if fix := explanation.fix_for("got"):
        return f"Suspect a step that is lost or stray: that tensor, as `got`, should be {fix}."
    if explanation.through:
        return f"Suspect that it needs a type wider than {explanation.through.name}."
    theirs, ours = (counted(len(steps), "step") for steps in (gap.theirs, gap.ours))
    return f"Compare the two sides: the reference takes {theirs} here, and the candidate {ours}."


def _layout_of(sides: Sides, step: GraphStep) -> str:
    seen = sides.seen.get(step.outputs[0])
    return seen.partner.layout.what if seen and seen.partner and seen.partner.layout else ""


def where_to_begin(foreign: GraphStep) -> str:
    place = foreign.line.quoted if foreign.line else repr(foreign.name)
    return (
        f"Look first at {place}, and at what it reads. It is the first of "
        "these steps whose values were not found in the reference."
    )


def extent(steps: Sequence[GraphStep]) -> str:
    """Where they are, as a clause that begins with a comma."""
    lines = [step.line for step in steps if step.line]
    if not lines or len({line.file for line in lines}) > 1:
        return f", from {steps[0].name!r} to {steps[-1].name!r}"
    numbers = sorted({line.number for line in lines})
    which = f"line{'s' if numbers[1:] else ''} {', '.join(map(str, numbers))}"
    return f", on {which} of {Path(lines[0].file).name}"
