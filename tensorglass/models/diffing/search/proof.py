"""Runs each proposed edit. One is proved if it makes the cut's witness, the next pair, agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from tensorglass.models.dataflow import Dataflow, GraphStep
from tensorglass.models.diffing.search import edits, guesses, rewiring
from tensorglass.models.diffing.search.cuts import Cut, Sides
from tensorglass.models.diffing.search.edits import Edit, Patch
from tensorglass.models.diffing.search.pairing import Partner, Seen
from tensorglass.models.diffing.search.precision import distance
from tensorglass.models.diffing.search.reference import Sketch, is_numeric
from tensorglass.models.diffing.search.replay import Replay, Run
from tensorglass.models.diffing.search.window import Window
from tensorglass.models.record import run_step
from toolkit.errors import ToolkitError

# Where two kinds of edit would both do, the earlier is the plainer account.
OWN_STEPS = (
    edits.other_attributes,
    edits.other_weights,
    rewiring.exchanged_slots,
    rewiring.exchanged_tensors,
    rewiring.stray_steps,
    edits.other_operators,
    rewiring.other_sources,
    guesses.other_numbers,
    guesses.rearranged_weights,
)
# These bring in a whole step of the reference's, so they make a new pair even if they are wrong.
BORROWED_STEPS = edits.other_steps, rewiring.lost_steps
MOST_OF_A_KIND = 4000  # steps that are run, to try the edits of one kind
MOST_RUNS = 4  # to the end of the model, to choose among the edits that were proved
MOST_LAID_OUT = 4  # rebuilt weights that get a second. Alone, Q's and K's help alike in both places
NEARER = 0.8  # of the witness's error. An edit that leaves more is not worth a careful run
MOST_GROWTH = 16  # times the window's largest tensor. Past that, an edit has broadcast by mistake


class Outcome(NamedTuple):
    """Every tensor, after a change and a run to the end."""

    seen: Mapping[str, Seen]
    is_whole: bool  # whether every output fits
    pairs: int  # the reference's values that are held


class Fix(NamedTuple):
    edits: tuple[Edit, ...]  # one, or two that are both needed
    outcome: Outcome


class _Trial(NamedTuple):
    edits: tuple[Edit, ...]
    passes: bool
    left: int  # tensors of either side's window that still have no partner


def outcome_of(sides: Sides, patch: Patch, forced: Mapping[str, Partner]) -> Outcome:
    """Run all that follows these changes."""
    replay, flow = sides.replay, sides.replay.flow
    changed = {*patch, *(flow.producers[name] for name in forced)}
    later = flow.after(name for step in changed for name in step.outputs)
    run = Run(replay, forced)
    try:
        run.through(_patched(flow.ordered(changed | later), patch))
    except ToolkitError:
        return Outcome(replay.seen | run.seen, False, 0)
    seen = replay.seen | run.seen
    is_whole = not Sides(replay, seen).wrong_outputs()
    values = {replay.holds(name, seen) for name in seen if seen[name].fits}
    return Outcome(seen, is_whole, len(values))


def _patched(steps: Iterable[GraphStep], patch: Patch) -> list[GraphStep]:
    return [new for step in steps for new in patch.get(step, (step,))]


def own_value(replay: Replay, name: str, seed: int = 0) -> Run:
    """A run that ends with the step that makes this tensor, on right inputs."""
    run = Run(replay, seed=seed)
    for step in replay.making(name):
        run.step(step)
    return run


class Prover:
    """Looks for the edit that fixes a cut. With `spares_rounding`, none that only widens a type."""

    def __init__(self, sides: Sides, cut: Cut, spares_rounding: bool) -> None:
        assert cut.fit.partner
        self.sides, self.replay, self.cut = sides, sides.replay, cut
        self.window, self.spares_rounding = Window(sides, cut), spares_rounding
        self.right = self.replay.pairing.values(cut.fit.partner)
        self.wrong = distance(own_value(self.replay, cut.witness).own[cut.witness], self.right)
        self.bar = min(self.wrong / 2, 2 * cut.fit.error + cut.fit.allowed)
        # The stretch: every step from the window's first to the witness.
        flow, start = (
            self.replay.flow,
            min(map(self.replay.flow.places.__getitem__, self.window.ours)),
        )
        self.stretch = flow.ordered(flow.before([cut.witness], lambda n: flow.place(n) < start))
        made = (sides.seen.get(name) for step in self.stretch for name in step.outputs)
        self.largest = max(self.right.size, *(seen.sketch.size for seen in made if seen))
        # What has no partner, on each side. An edit helps if it makes a pair of two of them.
        self.ours = sides.lone(self.window.gap.ours)
        theirs = (name for step in self.window.gap.theirs for name in step.outputs)
        self.lacking = set(filter(None, map(sides.reference.same.get, theirs))) - sides.held
        self.most_left = len(self.ours) + len(self.lacking) - 1

    def fix(self) -> Fix | None:
        """The first that fixes the outputs too, or else the one that gets furthest."""
        best: Fix | None = None
        for trial in islice(self._passing(), MOST_RUNS):
            outcome = outcome_of(self.sides, _merged(trial.edits), {})
            if outcome.is_whole:
                return Fix(trial.edits, outcome)
            if best is None or outcome.pairs > best.outcome.pairs:
                best = Fix(trial.edits, outcome)
        return best

    def _passing(self) -> Iterator[_Trial]:
        """Single edits, kind by kind. If none will do, each beside one that helped most."""
        helpful, has_passed = [], False
        for kind in (*OWN_STEPS, *BORROWED_STEPS):
            for trial in self._ranked(kind(self.window), ()):
                has_passed |= trial.passes
                if trial.passes:
                    yield trial
                elif kind in OWN_STEPS:
                    helpful.append((trial, kind))
        if has_passed or not helpful or not self.cut.is_firm:  # pairs take the most time
            return
        helpful.sort(key=lambda found: found[0].left)
        first, its_kind = helpful[0]
        pairs = [(first, kind) for kind in dict.fromkeys([its_kind, *OWN_STEPS])]
        # A conversion that lays one weight out wrongly does the same to its neighbour.
        laid_out = [found for found in helpful[1:] if found[1] is guesses.rearranged_weights]
        for first, kind in [*laid_out[:MOST_LAID_OUT], *pairs]:
            trials = self._ranked(kind(self.window), first.edits)
            yield from (trial for trial in trials if trial.passes)

    def _ranked(self, proposed: Iterable[Edit], beside: tuple[Edit, ...]) -> Iterator[_Trial]:
        """Those that pass or help, the best first. One that leaves nothing over need not wait."""
        found, failed, budget = [], set(), MOST_OF_A_KIND
        for edit in proposed:
            # A change to a whole line may be, within the stretch, just the change to one call.
            key = edit.cause, edit.change, frozenset(edit.patch).intersection(self.stretch)
            is_barred = self._is_barred(edit)
            if is_barred or edit.patch.keys() & _merged(beside).keys():
                continue
            if edit.step.site and edit.kind != "weight" and key in failed:
                continue
            trial = self._try((*beside, edit)) if self._is_promising(beside, edit) else None
            if trial and trial.passes and not trial.left:
                yield trial
            elif trial and (trial.passes or trial.left < self.most_left):
                found.append(trial)
            else:
                failed.add(key)
            if (budget := budget - len(self._stale(edit.patch))) <= 0:
                break
        yield from sorted(found, key=lambda trial: (not trial.passes, trial.left))

    def _is_barred(self, edit: Edit) -> bool:
        """In int8, so much is allowed that dropping a whole wrong branch after the cut may pass."""
        flow = self.replay.flow
        is_after = flow.places[edit.step] > flow.place(self.cut.tensor)
        if self.replay.model.is_quantised and is_after and edit.kind != "weight":
            return True
        return self.spares_rounding and edit.undoes_rounding

    def _is_promising(self, beside: tuple[Edit, ...], edit: Edit) -> bool:
        """A quick run with no pairing: does it near the witness, or make a lacking tensor?"""
        live: dict[str, Any] = {}
        has_new_weight = any(each.kind == "weight" for each in (*beside, edit))
        most = inf if has_new_weight else MOST_GROWTH * self.largest
        for step in self._stale(_merged([*beside, edit])):
            inputs = [live[n] if n in live else self.replay.tracks(n).value for n in step.inputs]
            try:
                made = run_step(step, inputs)
            except ToolkitError:
                return False
            is_huge = any(getattr(x, "size", 0) > most for x in made)
            if is_huge or len(made) != len(step.outputs):
                return False
            live.update(zip(step.outputs, made, strict=True))
        got = live.get(self.cut.witness)
        if got is not None and is_numeric(got) and distance(got, self.right) < NEARER * self.wrong:
            return True
        # With a weight of zeros or ones, a step's wrong result has a partner.
        own = (live.get(n) for n in edit.step.outputs if has_new_weight or n in self.ours)
        return not beside and any(is_numeric(x) and self._is_lacking(x) for x in own)

    def _is_lacking(self, value: Any) -> bool:
        """Whether it may be, in some layout, one of the reference's that has no partner."""
        alike = self.replay.reference.as_large(Sketch.of(value), self.cut.fit.allowed)
        return not self.lacking.isdisjoint(alike)

    def _try(self, made: tuple[Edit, ...]) -> _Trial | None:
        """None if the edited steps cannot run, or do not lead to the witness."""
        replay, witness, run = self.replay, self.cut.witness, Run(self.replay)
        got = None
        for step in self._stale(_merged(made)):
            try:
                run.step(step)
            except ToolkitError:
                return None
            got = run.own.get(witness, got)
            # An output that fits only by the allowance for clipping would hide a wrong edit.
            seen = filter(None, map(run.seen.get, step.outputs))
            if not step.is_carrier and any(x.fits and x.error > x.allowed for x in seen):
                return None
        if got is None or witness not in run.seen:
            return None
        passes = distance(got, self.right) <= self.bar and run.seen[witness].fits
        still_lone = [name for name in self.ours if not run.seen.get(name, replay.seen[name]).fits]
        lacking = self.lacking - {replay.holds(name, run.seen) for name in run.seen}
        # An edit after the cut may only make up for it, and then the cut's partner is never made.
        wanted = replay.reference.same[self.cut.partner.name]
        now = run.seen.get(self.cut.tensor)
        is_moved = bool(now and now.partner and now.partner.layout)  # it may pair with any order
        passes &= is_moved or wanted not in lacking or wanted in map(replay.holds, self.ours)
        if passes and _makes_loop(replay.flow, _merged(made)):
            return None
        return _Trial(made, passes, len(still_lone) + len(lacking))

    def _stale(self, patch: Patch) -> list[GraphStep]:
        """The stretch's steps that are edited, or read what an edit may have changed."""
        changed: set[str] = set()
        stale = []
        for step in self.stretch:
            if step in patch or not changed.isdisjoint(step.inputs):
                changed.update(step.outputs)
                stale.append(step)
        return _patched(stale, patch)


def _makes_loop(flow: Dataflow, patch: Patch) -> bool:
    """Whether a step would read what comes of its own result. A trial would use the old values."""
    for step, new in patch.items():
        added = {name for each in new for name in each.inputs} - set(step.inputs)
        if added and not added.isdisjoint(flow.made_from(step)):
            return True
    return False


def _merged(made: Sequence[Edit]) -> dict[GraphStep, tuple[GraphStep, ...]]:
    return {step: new for edit in made for step, new in edit.patch.items()}
