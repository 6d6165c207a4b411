"""The steps of both models around a cut: those that may be edited, and those to borrow from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tensorglass.models.capture import format_in
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.cuts import Cut, Sides, is_idle
from tensorglass.models.diffing.search.pairing import in_format
from tensorglass.models.diffing.search.parts import first_foreign
from tensorglass.models.diffing.search.reference import Sketch, is_numeric
from tensorglass.models.diffing.step_text import called
from tensorglass.models.record import UNSEEN, Record, run_step
from toolkit.formats import Format

MOST_STEPS = 40  # on each side, from the last agreement on
MOST_BEHIND = 20  # and before it


class Window:
    """From the last agreement to the cut's witness, and back to the arithmetic before that.

    A wrong tensor may equal another of the reference's, as when a factor is 1 or two pieces are
    exchanged. So the last agreement may itself be the mistake.
    """

    def __init__(self, sides: Sides, cut: Cut) -> None:
        assert cut.fit.partner
        self.sides, self.replay, self.reference = sides, sides.replay, sides.reference
        self.flow, self.model, self.seen = sides.replay.flow, sides.replay.model, sides.seen
        self.gap = sides.gap([cut.tensor, cut.witness], [cut.partner.name, cut.fit.partner.name])
        # Most likely at fault are the first step that makes foreign values, and what leads to it.
        foreign = first_foreign(sides, self.gap)
        self.likely = set(sides.gap(foreign.outputs, []).ours if foreign else self.gap.ours)
        ours = sorted(self.gap.ours, key=self._unlikeliness)[:MOST_STEPS]
        theirs = self.gap.theirs[-MOST_STEPS:]
        self._wanted = {self.reference.same.get(n) for step in theirs for n in step.inputs}
        self.ours = ours + _behind(self.model, ours, self._is_passed_through)
        theirs += _behind(self.reference.record, theirs, lambda step: step.is_move)
        # A wrong move may lie at the start of a chain of pairs that all differ by it.
        made = (self.seen.get(name) for step in self.ours for name in step.outputs)
        moved = (x.partner.name for x in made if x and x.partner and x.partner.layout)
        theirs += filter(None, map(self.reference.flow.producers.get, moved))
        self.theirs = [step for step in dict.fromkeys(theirs) if step.op != UNSEEN]
        self.our_weight = cache(self.model.weight)
        self.their_weight = cache(self.reference.record.weight)
        self._calls: dict[GraphStep, list[GraphStep]] = {}
        self._holders = defaultdict(list)
        for name in self.seen:
            self._holders[self.replay.holds(name)].append(name)

    def _unlikeliness(self, step: GraphStep) -> tuple[bool, bool]:
        """A side branch that something else has vouched for is the last to be suspected."""
        return step.outputs[0] in self.sides.vouched, step not in self.likely

    def _is_passed_through(self, step: GraphStep) -> bool:
        """Unless it computes, from tensors that agree, just what the reference reads here."""
        made = [self.seen.get(n) for n in step.outputs if self.replay.holds(n) in self._wanted]
        is_firm = any(x and x.is_telling and x.partner and not x.partner.layout for x in made)
        computes = not step.is_move and not is_idle(step, self.seen)
        return not computes or not is_firm or bool(self.sides.lone_among(step.inputs))

    def holders(self, theirs: str) -> list[str]:
        """The candidate's tensors that hold this one of the reference's, the likest first."""
        if theirs not in self.reference.same:
            return []
        shape = self.reference.sketches[theirs].shape
        found = self._holders.get(self.reference.same[theirs], [])
        return sorted(
            found, key=lambda name: (name != theirs, self.seen[name].sketch.shape != shape)
        )

    def sketch(self, ours: str) -> Sketch | None:
        return self.seen[ours].sketch if ours in self.seen else None

    def is_tensor(self, ours: str) -> bool:
        """Whether it holds numbers, as against text or a sequence."""
        return ours in self.seen or (
            ours in self.model.weights and is_numeric(self.our_weight(ours))
        )

    def calls_like(self, step: GraphStep) -> list[GraphStep]:
        """It, and the other calls that its expression made with the same attributes."""

        def form(call: GraphStep) -> tuple[int, int, str]:
            return len(call.inputs), len(call.outputs), called(call)

        if step not in self._calls:
            own = form(step)
            self._calls[step] = [
                s for s in self.flow.sites.get(step.site, [step]) if form(s) == own
            ]
        return self._calls[step]

    def computed(self, step: GraphStep) -> list[str]:
        """Those inputs of one of the candidate's steps that are not weights."""
        return [name for name in step.inputs if name not in self.model.weights]

    def their_computed(self, donor: GraphStep) -> list[str]:
        return [name for name in donor.inputs if name not in self.reference.record.weights]

    def borrowed(
        self,
        donor: GraphStep,
        inputs: Sequence[str | None],
        outputs: Sequence[str],
        formats: Sequence[Format | None],
    ) -> GraphStep:
        """The reference's step, as one of the candidate's. An input of None is its own weight.

        It computes in its own types, and gives its floats in `formats`.
        """

        def theirs(name: str, value: Any) -> Any:
            sketch = self.reference.sketches.get(name)
            return _floats_as(
                value, sketch.format if sketch else format_in(self.their_weight(name))
            )

        def run(values: Sequence[Any]) -> list[Any]:
            given = iter(values)
            filled = [
                self.their_weight(name) if ours is None else theirs(name, next(given))
                for name, ours in zip(donor.inputs, inputs, strict=True)
            ]
            return list(map(_floats_as, run_step(donor, filled), formats))

        return replace(donor, inputs=tuple(filter(None, inputs)), outputs=tuple(outputs), run=run)


def _floats_as(value: Any, fmt: Format | None) -> Any:
    own = format_in(value) if is_numeric(value) else None
    return in_format(value, fmt) if own and fmt and own.is_float and fmt.is_float else value


def _behind(
    record: Record, steps: Sequence[GraphStep], goes_on: Callable[[GraphStep], bool]
) -> list[GraphStep]:
    """The steps that make what `steps` read, nearest first, and on through those that `goes_on`."""
    found: list[GraphStep] = []

    def producers(readers: Iterable[GraphStep]) -> list[GraphStep]:
        read = (name for step in readers for name in step.inputs if name not in record.weights)
        made = dict.fromkeys(filter(None, map(record.flow.producers.get, read)))
        return [step for step in made if step not in steps and step not in found]

    layer = producers(steps)
    while layer and len(found) < MOST_BEHIND:
        found += layer
        layer = producers(step for step in layer if goes_on(step) and step.op != "Shape")
    return found
