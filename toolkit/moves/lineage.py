"""Goes through the real run, statement by statement, and makes a step of each new tensor."""

from collections.abc import Sequence

import numpy as np

from toolkit.moves.events import RESULT, Event, Sighting
from toolkit.moves.origins import by_address, by_values
from toolkit.moves.reach import memory_of, overlap
from toolkit.moves.recording import Run
from toolkit.moves.steps import CONSTANT, UNSEEN, Step, Tracked


class Lineage:
    """The `inputs` and the `steps`. `wants_more` says whether more runs would settle a doubt."""

    def __init__(self, real: Run, probes: Sequence[Run]) -> None:
        self.wants_more, self._count = False, 0
        self._all: list[Tracked] = []
        self._latest: dict[int, Tracked] = {}  # by the id of the tensor
        self._outside = [memory_of(tensor) for tensor in real.saved.tensors]
        self.inputs: list[Step] = []
        for number, (key, event) in enumerate(real.events.items()):
            others = [run.events[key].sightings if key in run.events else {} for run in probes]
            self._add(event, others, is_input=not number)
        self.steps = [tensor.step for tensor in self._all[len(self.inputs) :]]

    def _add(self, event: Event, others: list[dict[str, Sighting]], is_input: bool) -> None:
        ids, statement = event.carried, event.statement
        carried = self._all if ids is None else [self._latest[k] for k in ids & self._latest.keys()]
        carried = sorted(carried, key=lambda tensor: -tensor.step.first)
        news = []
        for name, seen in event.sightings.items():
            alike = [sightings.get(name) for sightings in others]
            # Writing zeros over zeros changes nothing, so the other runs have a say.
            is_written = any(other.is_written for other in (seen, *alike) if other)
            if is_written or seen.is_named:
                news.append((is_written, seen, alike))
        made: list[Tracked] = []
        # What was written comes first, since a new name may be a view of it.
        for is_written, seen, alike in sorted(news, key=lambda n: (not n[0], not n[1].is_named)):
            step = Step(seen.name, statement.text, statement.lineno, seen.shot.values, self._count)
            step.scope, step.is_result = event.scope.name, event.scope.key == RESULT
            step.origins, step.is_written = np.full(step.values.size, UNSEEN, np.int32), is_written
            tensor = Tracked(step, event.scope, seen, alike)
            if is_input:
                self.inputs.append(step)
                self._is_alias(tensor, made)
            elif statement.allocates and not is_written:
                step.origins[:] = CONSTANT
            elif seen.name == statement.updated:
                step.origins[tensor.is_constant] = CONSTANT
            elif not self._is_alias(tensor, made):
                self._trace(tensor, carried, [other for other in made if other.step.is_written])
            unseen = np.flatnonzero(step.origins == UNSEEN)
            # Among computed elements of few values, some stay the same by chance.
            self.wants_more |= bool(len(unseen)) and bool((step.origins == CONSTANT).any())
            step.origins[unseen] = self._count + unseen
            self._count += step.values.size
            self._latest[id(seen.shot.tensor)] = tensor
            self._all.append(tensor)
            made.append(tensor)
        _count_dropped([tensor.step for tensor in made])

    def _is_alias(self, tensor: Tracked, siblings: list[Tracked]) -> bool:
        """Whether it is a tensor already seen, and unchanged. If so it takes that one's origins."""
        step, before = tensor.step, self._latest.get(id(tensor.shot.tensor))
        if before is None or before.shot is not tensor.shot:
            return False
        if step.is_written and before not in siblings:
            runs = tensor.runs_with(before)
            if not np.array_equal(tensor.prints(runs), before.prints(runs)):
                return False
        step.origins, step.same_as, step.is_written = before.step.origins, before.step, False
        step.parents = [before.step]
        is_handed_back = before.step.scope and before.scope is not tensor.scope
        step.kind = before.step.kind if is_handed_back else "view"
        return True

    def _trace(self, tensor: Tracked, carried: list[Tracked], written: list[Tracked]) -> None:
        step, before = tensor.step, self._latest.get(id(tensor.shot.tensor))
        owners = [*written[::-1], *([before] if before else []), *carried, *self._all[::-1]]
        is_view = by_address(tensor, owners) and not step.is_written
        if (unseen := step.origins == UNSEEN).any():
            step.origins[unseen & tensor.is_constant] = CONSTANT
        if is_view:
            step.kind = "view"
            return
        sources = [source for source in carried if (source.step.origins >= 0).any()]
        if step.is_written and written and not unseen.any():  # through another of its names
            step.kind, step.doubt = written[0].step.kind, written[0].step.doubt
        elif any(all(run in source.runs for source in carried) for run in tensor.other_shapes):
            step.doubt = "values"
        elif sources and (step.origins == UNSEEN).any():
            self.wants_more |= by_values(tensor, sources)
        elif not step.values.size and carried:
            is_part = getattr(
                tensor.shot.tensor, "base", getattr(tensor.shot.tensor, "_base", None)
            )
            step.kind = "copy" if is_part is None else "view"
        # A bit says so little that it can look constant by chance.
        self.wants_more |= step.dtype == bool and bool(sources)
        if not step.is_written and any(overlap(tensor.memory, other) for other in self._outside):
            step.kind = "view"


def _count_dropped(steps: list[Step]) -> None:
    """One line's tensors count together, so that a split drops nothing."""
    steps = [step for step in steps if not step.is_written and not step.same_as]
    is_whole = not any(step.doubt or step.is_own.any() for step in steps)
    if is_whole and (parents := {parent for step in steps for parent in step.parents}):
        offered = np.concatenate([parent.origins for parent in parents])
        left = np.zeros(offered.max(initial=0) + 1 - CONSTANT, bool)
        left[offered] = True
        for step in steps:
            left[step.origins] = False
        steps[-1].dropped = int(left[:CONSTANT].sum())
