"""The search itself: pair the tensors, find a cut, check it, and prove an edit."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from tensorglass.models.diffing.search.cuts import (
    Cut,
    Sides,
    cuts_before_loose_fits,
    cuts_before_outputs,
)
from tensorglass.models.diffing.search.precision import (
    CLIPPED,
    UNRECOGNISABLE,
    distance,
    loses_column,
)
from tensorglass.models.diffing.search.proof import Fix, Outcome, Prover, outcome_of, own_value
from tensorglass.models.diffing.search.replay import Replay

MOST_EXCUSED = 8  # tensors that are put down to rounding, each at the cost of another whole run
MOST_PROOFS = 3  # that are tried at cuts which are not firm
MARGIN = 2  # over what precision explains, before a tensor is called wrong
SMALL, SECOND_OPINIONS = 4096, 6  # one perturbation says little about fewer elements than this


class Blame(NamedTuple):
    """Where the two part. `fix` is what was proved; `lead` helped there, but did not suffice."""

    sides: Sides
    cut: Cut
    outcome: Outcome  # of the fix, or else of giving the cut the reference's values
    fix: Fix | None = None
    lead: Fix | None = None

    @property
    def place(self) -> int:
        """Of the earliest step that it blames."""
        flow = self.sides.replay.flow
        edited = [flow.places[edit.step] for edit in self.fix.edits] if self.fix else []
        return min([flow.place(self.cut.tensor), *edited])


@dataclass(frozen=True)
class SearchResult:
    blame: Blame | None
    doubts: tuple[str, ...]  # tensors of which it cannot be told whether they are wrong


class Measured(NamedTuple):
    """A cut's tensor, made from right inputs."""

    error: float
    allowed: float  # what precision explains
    is_wrong: bool
    is_doubtful: bool


def search(replay: Replay, is_ruined: bool) -> SearchResult:
    """`is_ruined` says that the outputs are so far off that even rounding is to be blamed."""
    doubts: list[str] = []
    while True:
        replay.whole()
        sides = Sides(replay)
        found = _blame_outputs(sides, is_ruined)
        if not isinstance(found, Cut):
            break
        # Rounding may explain this cut. Take it to fit, and see what lies beyond.
        if measured(replay, found, is_ruined).is_doubtful or len(replay.excused) == MOST_EXCUSED:
            doubts.append(found.tensor)
        if len(replay.excused) == MOST_EXCUSED:
            return SearchResult(None, tuple(doubts))
        replay.excused[found.tensor] = found.partner
    if found and replay.model.is_quantised:
        # Rounding may have carried the mistake through loose fits, far from where it was made.
        found = _blame_loose_fits(sides, found.place) or found
    if blame := found or _blame_loose_fits(sides, inf):
        return SearchResult(blame, tuple(doubts))
    return SearchResult(None, (*doubts, *_unexplained(sides)[:1]))


def _blame_outputs(sides: Sides, is_ruined: bool) -> Blame | Cut | None:
    """Why an output does not fit. It is a bare cut if that is not clearly wrong."""
    lead, proofs = None, 0
    for cut in cuts_before_outputs(sides):
        is_wrong = measured(sides.replay, cut, is_ruined).is_wrong
        if cut.is_firm and not is_wrong:
            return cut
        if not cut.is_firm and (not is_wrong or (proofs := proofs + 1) > MOST_PROOFS):
            continue
        if not cut.is_firm and proofs == 1 and sides.replay.model.is_quantised:
            # This is weak evidence and slow to disprove. There may be better, further back.
            earlier = _blame_loose_fits(sides, sides.replay.flow.place(cut.tensor))
            if earlier and earlier.fix:
                return earlier
        fix = Prover(sides, cut, spares_rounding=False).fix()
        if fix and (cut.is_firm or fix.outcome.is_whole):
            return Blame(sides, cut, fix.outcome, fix)
        if cut.is_firm:
            return Blame(sides, cut, outcome_of(sides, {}, {cut.tensor: cut.partner}), None, lead)
        lead = lead or fix
    return None


def _blame_loose_fits(sides: Sides, end: float) -> Blame | None:
    """That takes a proof, or in a quantised model an error beyond what clipping could make."""
    replay, proofs = sides.replay, 0
    explained: set[str] = set()  # by rounding, against some partner. A worse one does not count
    for cut in (cut for cut in cuts_before_loose_fits(sides, end) if cut.is_firm):
        found = measured(replay, cut, False)
        is_far = replay.model.is_quantised and found.error > CLIPPED
        if not found.is_wrong:
            explained.add(cut.tensor)
        if not (found.is_wrong or is_far):
            continue
        if fix := Prover(sides, cut, spares_rounding=True).fix():
            return Blame(sides, cut, fix.outcome, fix)
        if is_far and cut.tensor not in explained:
            return Blame(sides, cut, outcome_of(sides, {}, {cut.tensor: cut.partner}))
        if (proofs := proofs + 1) == MOST_PROOFS:
            break
    return None


def measured(replay: Replay, cut: Cut, is_ruined: bool) -> Measured:
    seen, right = replay.seen[cut.tensor], replay.pairing.values(cut.partner)
    seeds = range(SECOND_OPINIONS if seen.sketch.size < SMALL and seen.noise else 1)
    runs = [own_value(replay, cut.tensor, seed) for seed in seeds]
    allowed = max(seen.allowed, *(run.seen[cut.tensor].allowed for run in runs))
    value = runs[0].own[cut.tensor]
    error = distance(value, right)
    if _comes_of_swapping(replay, cut):
        return Measured(error, allowed, False, False)
    is_lost = error > UNRECOGNISABLE and (error > allowed or is_ruined or error == np.inf)
    is_hidden = cut.tensor in replay.ends and bool(error) and loses_column(value, right)
    is_wrong = error > MARGIN * allowed or is_lost or is_hidden
    return Measured(error, allowed, is_wrong, error > min(allowed, CLIPPED))


def _comes_of_swapping(replay: Replay, cut: Cut) -> bool:
    """If an ordinary run does much better, the error came from a tensor that was swapped in."""
    own, ordinary = replay.seen[cut.tensor].sketch, replay.ordinary[cut.tensor]
    right = replay.reference.sketches[cut.partner.name]
    if cut.partner.layout or not own.size == ordinary.size == right.size:
        return False
    return bool(right.distances(ordinary.sample) < right.distances(own.sample) / 2)


def _unexplained(sides: Sides) -> list[str]:
    """The tensors with no partner that lead to a fit which is worse than rounding would have it."""
    holds = sides.replay.holds
    # A product that awaits its bias fits the reference's sum badly, but then the sum fits well.
    sound = {holds(name) for name, seen in sides.seen.items() if seen.fits and not seen.is_doubtful}
    doubtful = [n for n, seen in sides.seen.items() if seen.is_doubtful and holds(n) not in sound]
    return sides.lone(sides.gap(doubtful, []).ours)
