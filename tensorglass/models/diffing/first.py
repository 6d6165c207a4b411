"""The first place where two models part, as the user gets it: made from what the search proved."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.explanation import Explanation
from tensorglass.models.dataflow import GraphStep, Line
from tensorglass.models.diffing import advice
from tensorglass.models.diffing.search.cuts import Gap, Sides
from tensorglass.models.diffing.search.edits import Edit
from tensorglass.models.diffing.search.pairing import FEW, Partner
from tensorglass.models.diffing.search.parts import first_foreign
from tensorglass.models.diffing.search.precision import distance
from tensorglass.models.diffing.search.proof import outcome_of, own_value
from tensorglass.models.diffing.search.search import Blame
from tensorglass.models.diffing.search.window import MOST_BEHIND
from tensorglass.models.diffing.side_by_side import Row, agreeing, lined_up
from tensorglass.models.diffing.step_text import called

Steps = tuple[GraphStep, ...]


@dataclass(frozen=True, repr=False)
class First:
    """The candidate's earliest tensor that is wrong by more than its precision explains.

    If `proved`, `change` was made and run, and the next tensors then agreed. Otherwise `cause` is
    empty, `change` is a suspicion, and the mistake is most likely in one of `suspects`.
    """

    tensor: str
    reference: str  # the tensor's name there, or for a torch module its submodule's
    explanation: Explanation
    node: str
    error: float  # relative RMS, on right inputs
    cause: str  # a clause on how the step differs from the reference's
    change: str
    suspects: tuple[str, ...]  # the names of the steps that the mistake is in
    around: Steps  # the step and its neighbours
    is_only: bool  # whether all that follows fits once it is put right
    is_module: bool  # whether the reference is a torch model
    proved: bool
    line: Line | None  # of the step, if the candidate is a torch model
    module: str  # and the submodule that it ran in
    # The reference's and the candidate's, from the last agreement to the first disagreement.
    steps: tuple[Steps, Steps]
    rows: tuple[Row, ...] = field(compare=False)  # those lined up, under the last two that agree

    def __str__(self) -> str:
        if self.proved or len(self.suspects) == 1:
            return f"{self.place}: {self.cause or self.explanation.what}"
        suspects = [step for step in self.steps[1] if step.name in self.suspects] or self.steps[1]
        where = advice.extent(suspects)
        return f"The models begin to differ somewhere in {len(self.suspects)} steps{where}"

    __repr__ = __str__

    @property
    def place(self) -> str:
        if self.line is None:
            return self.node
        within = f" in the submodule {self.module!r}" if self.module else ""
        return f"{self.line.quoted}{within}"

    def as_dict(self) -> dict[str, Any]:
        shown = "tensor", "reference", "node", "error", "cause", "change", "suspects", "is_only"
        found = self.explanation
        return {key: getattr(self, key) for key in (*shown, "proved")} | {
            "explanation": {"kind": found.kind, "code": found.code, "text": str(found)},
            "line": self.line and self.line._asdict(),
            "steps": [list(map(_step_as_dict, side)) for side in self.steps],
        }


def _step_as_dict(step: GraphStep) -> dict[str, Any]:
    return {
        "name": step.name,
        "call": called(step),
        "inputs": step.inputs,
        "outputs": step.outputs,
        "module": step.module,
        "line": step.line and step.line._asdict(),
    }


def first_of(blame: Blame) -> First:
    """The proved edit's step and words; or with none, the suspects between the last two pairs."""
    blame = _unless_it_covers_up(blame)
    sides, replay = blame.sides, blame.sides.replay
    flow, reference = replay.flow, replay.reference
    edits = sorted(blame.fix.edits if blame.fix else (), key=lambda edit: flow.places[edit.step])
    tensor, partner = _first_fixed(blame, edits[0]) if edits else blame.cut[:2]
    run = own_value(replay, tensor)
    got, expected = run.own[tensor], replay.pairing.values(partner)
    error, allowed = distance(got, expected), run.seen[tensor].allowed
    gap = _shown(sides, tensor, partner, edits)
    if edits:
        step, suspects = edits[0].step, [edit.step for edit in edits]
        if edits[0].kind == "outputs":
            expected, got = _joined(blame, edits[0], run.own)
        explanation = advice.explained(expected, got, allowed)
        cause, change = advice.proved_words(edits, explanation)
        if unchecked := _unchecked_before(blame, step):
            steps = f"{len(unchecked)} steps" if unchecked[1:] else "step"
            change += (
                f" The reference has nothing like the {steps} before it"
                f"{advice.extent(unchecked)}, so this may only make up for a mistake there."
            )
    else:
        suspects = _suspects(sides, gap) or [flow.origin(tensor)]
        step = suspects[-1]
        if passed := _passed_over(sides, gap):
            suspects = flow.ordered({*passed, *suspects})
            gap = gap._replace(ours=flow.ordered({*passed, *gap.ours}))
        foreign = first_foreign(sides, sides.gap([tensor], [partner.name]))
        step = foreign or step
        explanation = advice.explained(expected, got, allowed)
        cause, change = "", advice.suspicion(blame, gap, step, explanation)
        if foreign and suspects[1:] and not blame.lead:
            change = f"{advice.where_to_begin(foreign)} {change}"
    producer = reference.flow.producers.get(partner.name)
    is_module = not any(each.node for each in reference.flow.steps)
    blamed = [*suspects, *(edit.donor for edit in edits if edit.kind == "lost" and edit.donor)]
    differing = [edit.step for edit in edits if edit.kind != "lost"]
    records = reference.record, replay.model
    rows = lined_up((gap.theirs, gap.ours), records, blamed if edits else (), differing)
    context = [agreeing(last, records)] if (last := _last_agreement(sides, gap)) else []
    return First(
        tensor=tensor,
        reference=producer.module if producer and is_module else partner.name,
        explanation=explanation,
        node=step.name,
        error=error,
        cause=cause,
        change=change,
        suspects=tuple(dict.fromkeys(each.name for each in suspects)),
        around=_detached(_around(sides, tensor)),
        is_only=blame.outcome.is_whole,
        is_module=is_module,
        proved=bool(edits),
        line=step.line,
        module=step.module,
        steps=(_detached(gap.theirs), _detached(gap.ours)),
        rows=(*context, *rows),
    )


def _unless_it_covers_up(blame: Blame) -> Blame:
    """An inserted step is no fix if those before it may be a faulty copy of that very step.

    A second norm hides any mistake in the first.
    """
    edits = blame.fix.edits if blame.fix else ()
    if not any(edit.kind == "lost" and _unchecked_before(blame, edit.step) for edit in edits):
        return blame
    cut = blame.cut
    return Blame(blame.sides, cut, outcome_of(blame.sides, {}, {cut.tensor: cut.partner}))


def _unchecked_before(blame: Blame, step: GraphStep) -> list[GraphStep]:
    """The steps that lead to a fixed one, if even then their arithmetic has no partner."""
    fixed = Sides(blame.sides.replay, blame.outcome.seen)
    read = [name for name in fixed.lone_among(step.inputs) if name not in blame.sides.vouched]
    steps = fixed.gap([name for name in read if not fixed.is_table(name)], []).ours
    return steps if fixed.lone(each for each in steps if not each.is_move) else []


def _first_fixed(blame: Blame, edit: Edit) -> tuple[str, Partner]:
    """The earliest tensor that the edit puts right, and what it then holds."""
    sides, flow = blame.sides, blame.sides.replay.flow
    for name in (name for name in flow.made_from(edit.step) if name in sides.seen):
        old, new = sides.seen[name], blame.outcome.seen[name]
        if new.fits and new.partner and (not old.fits or old.partner != new.partner):
            return name, new.partner
        if name == blame.cut.tensor:
            break
    return blame.cut.tensor, blame.cut.partner


def _shown(sides: Sides, tensor: str, partner: Partner, edits: Sequence[Edit]) -> Gap:
    """Both sides' steps since the last agreement, without side branches that agree elsewhere."""
    flow, their_flow = sides.replay.flow, sides.reference.flow
    ours, theirs = sides.gap([tensor], [partner.name])
    ours = [s for s in ours if tensor in s.outputs or sides.vouched.isdisjoint(s.outputs)]
    held = [name for name in sides.held if sides.reference.sketches[name].size > FEW]
    passed = their_flow.before(held)
    theirs = [s for s in theirs if partner.name in s.outputs or s not in passed]
    if edits and edits[0].kind == "stray" and tensor in edits[0].step.outputs:
        theirs = []  # its partner is what the stray step read
    ours += [edit.step for edit in edits]
    theirs += [edit.donor for edit in edits if edit.donor]
    return Gap(flow.ordered(set(ours)), their_flow.ordered(set(theirs)))


def _last_agreement(sides: Sides, gap: Gap) -> tuple[GraphStep, GraphStep] | None:
    """The reference's step and the candidate's, that make the latest tensor which the gap reads."""
    flow = sides.replay.flow
    read = [name for step in gap.ours for name in step.inputs if sides.agrees(name)]
    for name in sorted(read, key=flow.place, reverse=True):
        seen, ours = sides.seen[name], flow.producers.get(name)
        theirs = seen.partner and sides.reference.flow.producers.get(seen.partner.name)
        if (
            ours
            and theirs
            and seen.is_telling
            and ours not in gap.ours
            and theirs not in gap.theirs
        ):
            return theirs, ours
    return None


def _suspects(sides: Sides, gap: Gap) -> list[GraphStep]:
    """The steps whose results do not agree. An integer product stands for its scaling too."""
    origins = map(sides.replay.flow.origin, sides.lone(gap.ours))
    return [step for step in origins if not step.is_carrier or step is gap.ours[-1]]


def _passed_over(sides: Sides, gap: Gap) -> list[GraphStep]:
    """Steps that agree, but come after a tensor from which the reference's longer side goes on.

    If a whole block is lost, the norm that follows it agrees at first with the block's own.
    """
    replay, flow = sides.replay, sides.replay.flow
    if len(gap.theirs) <= len(gap.ours):
        return []
    read = [name for step in gap.ours for name in step.inputs]
    wanted = {sides.reference.same.get(name) for step in gap.theirs for name in step.inputs}
    wanted -= {None, *map(replay.holds, read)}
    earlier = flow.before(read)
    made = (name for step in earlier for name in step.outputs)
    starts = [name for name in (*flow.inputs, *made) if replay.holds(name) in wanted]
    passed = earlier & flow.after([max(starts, key=flow.place)]) if starts else set()
    return flow.ordered(passed) if len(passed) <= MOST_BEHIND else []


def _joined(
    blame: Blame, edit: Edit, own: dict[str, NDArray[Any]]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The step's pieces in the right order and in its own. Either piece alone would say nothing."""
    (fixed,) = edit.patch[edit.step]
    if not all(name in own and own[name].ndim for name in fixed.outputs):
        return own[edit.step.outputs[0]], own[edit.step.outputs[0]]
    axis = edit.step.attributes.get("axis", -1)
    expected, got = ([own[name] for name in step.outputs] for step in (fixed, edit.step))
    if len({x.shape for x in got}) > 1 and not edit.step.node:
        expected, got, axis = [x.ravel() for x in expected], [x.ravel() for x in got], 0
    return np.concatenate(expected, axis), np.concatenate(got, axis)


def _around(sides: Sides, tensor: str) -> list[GraphStep]:
    flow = sides.replay.flow
    step = flow.producers[tensor]
    before = [flow.producers[n] for n in step.inputs if n in flow.producers and n in flow.varying]
    after = [consumer for name in step.outputs for consumer in flow.consumers.get(name, ())]
    return flow.ordered({step, *before, *after})


def _detached(steps: Sequence[GraphStep]) -> Steps:
    """A report should not keep the models' sessions and weights alive."""
    return tuple(replace(step, run=None) for step in steps)
