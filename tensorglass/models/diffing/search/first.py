"""The search itself: replay, find a cut, check it, and walk back to the first wrong tensor."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining import explanation as explaining
from tensorglass.explaining.closeness import relative_error
from tensorglass.explaining.explanation import Explanation
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.search.locating import (
    Place,
    anchors,
    earliest_cut,
    exchanged,
    misfed,
    unhealed,
)
from tensorglass.models.diffing.search.lockstep import Cause, Lockstep
from tensorglass.models.diffing.search.precision import CLIPPED, UNRECOGNISABLE
from tensorglass.models.diffing.search.reference import OnnxSource, flat
from tensorglass.models.diffing.search.replay import Put, Replay
from toolkit.errors import ToolkitError
from toolkit.progress import progress

MOST_EXCUSED, SECOND_OPINIONS = 8, 6
MARGIN = 2  # over what precision explains, before a tensor is called wrong


class Pair(NamedTuple):
    """`error` is the relative RMS error in an ordinary run, and `own_error` on right inputs."""

    tensor: str
    reference: str
    node: str
    error: float
    own_error: float


@dataclass(frozen=True, repr=False)
class First:
    """The candidate's earliest tensor that is wrong by more than its precision explains."""

    tensor: str
    reference: str  # the tensor's name there, or for a torch module its submodule's
    explanation: Explanation
    node: str
    error: float  # relative RMS, on right inputs
    cause: str  # a clause on how the node differs from the reference's, if that is known
    change: str
    suspects: tuple[str, ...]  # the nodes since the last right tensor: the mistake is in one
    around: tuple[GraphStep, ...]  # the node and its neighbours
    is_only: bool  # whether all that follows fits once it is put right
    is_module: bool

    def __str__(self) -> str:
        return f"{self.node}: {self.cause or self.explanation.what}"

    __repr__ = __str__

    def as_dict(self) -> dict[str, Any]:
        shown = "tensor", "reference", "node", "error", "cause", "change", "suspects", "is_only"
        found = self.explanation
        explanation = {"kind": found.kind, "code": found.code, "text": str(found)}
        return {key: getattr(self, key) for key in shown} | {"explanation": explanation}


@dataclass(frozen=True)
class SearchResult:
    first: First | None
    pairs: tuple[Pair, ...]
    held: Mapping[str, str | None]  # the reference's tensor that each output holds, if any
    doubts: tuple[str, ...]  # tensors of which it cannot be told whether they are wrong


def search(replay: Replay, is_ruined: bool) -> SearchResult:
    """`is_ruined` says that the outputs are so far off that even rounding is to be blamed."""
    excused: dict[str, Put] = {}
    doubts: list[str] = []
    _run(replay, excused)
    while cut := earliest_cut(replay):
        value, error, allowed = _measured(replay, cut, excused)
        seen, role = replay.seen[cut.tensor], replay.reference.sketches[cut.put.name]
        # If an ordinary run does much better, the error came from a tensor that was swapped in.
        ordinary = relative_error(seen.sample, role.sample) if role.size == seen.size else np.inf
        is_ours = ordinary < error / 2 < np.inf
        is_far = error > MARGIN * allowed or (
            error > UNRECOGNISABLE and (error > allowed or is_ruined or error == np.inf)
        )
        if (is_far and not is_ours) or replay.loses_column(cut.tensor, value, cut.put.name, seen):
            held = _held(replay)
            return _result(replay, _first(replay, cut, excused), held, doubts)
        if (error > min(allowed, CLIPPED) and not is_ours) or len(excused) == MOST_EXCUSED:
            doubts.append(cut.tensor)
        if len(excused) == MOST_EXCUSED:
            break
        excused[cut.tensor] = cut.put
        _run(replay, excused)
    return _result(replay, None, _held(replay), doubts + unhealed(replay, replay.seen, ())[:1])


def _run(replay: Replay, forced: Mapping[str, Put]) -> None:
    replay.whole(progress(replay.flow.steps, "diff", "nodes"), forced)


def _measured(
    replay: Replay, place: Place, forced: Mapping[str, Put]
) -> tuple[NDArray[Any], float, float]:
    """The tensor on right inputs, its error, and what precision explains."""
    allowed = replay.seen[place.tensor].allowed
    # One perturbation says little about a small tensor.
    for seed in range(SECOND_OPINIONS if replay.seen[place.tensor].size < 4096 else 1):
        made = replay.part([place.tensor], forced, seed)
        seen, value = next((seen, x) for name, seen, x in made if name == place.tensor)
        allowed = max(allowed, seen.allowed)
    return value, relative_error(flat(value), flat(replay.reference.value(place.put.name))), allowed


def _first(replay: Replay, cut: Place, excused: Mapping[str, Put]) -> First:
    flow, reference, lockstep = replay.flow, replay.reference, Lockstep(replay)
    path, swap = lockstep.back_from(cut), exchanged(replay, cut)
    if not swap and not replay.seen[path[0].tensor].holds:
        earlier = next(
            filter(None, (misfed(replay, end) for end in dict.fromkeys([cut, path[0]]))), None
        )
        path = [*lockstep.back_from(earlier), cut] if earlier else path
    place = swap[0] if swap else path[0]
    got, error, allowed = _measured(replay, place, excused)
    expected, step = reference.value(place.put.name), flow.origin(place.tensor)
    if got.size == expected.size and got.ndim != expected.ndim:  # as for a Gemm, which takes rows
        got = got.reshape(expected.shape)
    steps = [step]
    if swap:
        slots = (step.outputs.index(p.tensor) for p in swap)
        cause: Cause | None = Cause.exchanged("outputs", *slots)
        other = reference.value(swap[1].put.name).reshape(got.shape)
        pieces, axis = [expected.reshape(got.shape), other], step.attributes.get("axis", 0)
        expected, got = np.concatenate(pieces, axis), np.concatenate(pieces[::-1], axis)
    elif not (cause := lockstep.cause(place)):
        steps = _suspects(replay, place.tensor, expected, got, allowed)
        step = flow.origin(steps[-1].outputs[0])
    explanation = _explained(expected, got, error, allowed)
    if swap and cause:
        explanation = replace(explanation, what=f"{cause.what} (they are joined here)")
    if cause is None and step.is_carrier and error <= allowed:
        cause = Cause(f"rounding ruins it: {explanation.what}", "Keep it in a wider type.")
    suspects = tuple(dict.fromkeys(flow.origin(s.outputs[0]).name for s in steps)) or (step.name,)
    producer = reference.flow.producers.get(place.put.name)
    return First(
        tensor=place.tensor,
        reference=producer.name if producer and not producer.node else place.put.name,
        explanation=explanation,
        node=step.name,
        error=error,
        cause=cause.what if cause else "",
        change=cause.change if cause else _advice(explanation, suspects),
        suspects=suspects,
        is_module=not isinstance(reference.source, OnnxSource),
        around=_around(replay, place.tensor),
        is_only=_is_fixed(replay, excused, [cut, *(swap or path)]),
    )


def _suspects(
    replay: Replay, tensor: str, expected: NDArray[Any], got: NDArray[Any], allowed: float
) -> list[GraphStep]:
    """The nodes since the last right tensor. Of a product and its bias, the values tell which."""
    *earlier, last = anchors(replay, tensor)[0]
    seen = [(step, replay.seen.get(step.outputs[0])) for step in earlier]
    steps = [step for step, found in seen if found and found.size > 1 and not step.is_carrier]
    if len(steps) != 1 or not replay.flow.awaits_bias(steps[0].outputs[0]) or got.ndim < 2:
        return [*steps, last]
    if expected.size != got.size or got.size < 4 * max(got.shape[1], got.shape[-1]):
        return [*steps, last]
    gaps = (flat(got) - flat(expected)).reshape(got.shape)
    for axis in (1, got.ndim - 1):
        bias = gaps.mean(tuple(k for k in range(got.ndim) if k != axis), keepdims=True)
        if relative_error((gaps - bias).ravel() + flat(expected), flat(expected)) <= allowed:
            return [last]
    return steps


def _explained(
    expected: NDArray[Any], got: NDArray[Any], error: float, allowed: float
) -> Explanation:
    if max(expected.size, got.size) > explaining.LIMIT:
        return Explanation(got[:0], got[:0], what=f"its relative RMS error is {error:.2g}")
    # A tolerance binds the worst element, which is several times the RMS.
    if allowed > (0.01 if got.itemsize == 2 else 0.001):
        found = explaining.explain(expected, got, tolerance=min(1, 2.5 * allowed))
        if found.kind != "same":
            return found
    found = explaining.explain(expected, got)
    return explaining.explain(expected, got, tolerance=0) if found.kind == "same" else found


def _advice(explanation: Explanation, suspects: Sequence[str]) -> str:
    if fix := explanation.fix_for("got"):
        return f"If `got` is that tensor, it should be {fix}."
    if explanation.through:
        return f"Keep it in a type that is wider than {explanation.through.name}."
    which = "this node" if len(suspects) == 1 else "those nodes"
    return f"Compare the weights, scales and attributes of {which} with the reference's."


def _around(replay: Replay, tensor: str) -> tuple[GraphStep, ...]:
    flow = replay.flow
    step = flow.producers[tensor]
    before = [flow.producers[n] for n in step.inputs if n in flow.producers and n in flow.varying]
    after = [consumer for name in step.outputs for consumer in flow.consumers.get(name, ())]
    near = {s for s in (*before, *after) if s.outputs and s.outputs[0] not in replay.extents}
    return tuple(flow.ordered({step, *near}))


def _is_fixed(replay: Replay, excused: Mapping[str, Put], places: Sequence[Place]) -> bool:
    """Run on past the mistake. That also pairs the later tensors, for the drift."""
    for forced in (places, places[:1]):
        with suppress(ToolkitError):
            _run(replay, {**excused, **dict(forced)})
            outputs = [name for name in replay.roles if name in replay.seen]
            return all(replay.seen[n].partner or not replay.free_roles(n) for n in outputs)
    return False


def _held(replay: Replay) -> dict[str, str | None]:
    return {name: replay.seen[name].holds for name in replay.roles if name in replay.seen}


def _result(
    replay: Replay, first: First | None, held: Mapping[str, str | None], doubts: Sequence[str]
) -> SearchResult:
    pairs: list[Pair] = []
    least: dict[str, float] = {}  # by partner, the drift of the best that comes later
    for name, seen in reversed(replay.seen.items()):
        is_first = first is not None and name == first.tensor
        # A product that awaits its bias is near the reference's sum, but is not meant to be it.
        is_whole = seen.is_replaced and not least.get(seen.partner or "", np.inf) < seen.drift / 2
        if seen.partner and (is_first or is_whole or name in replay.roles):
            own = first.error if first and is_first else seen.error
            pairs.append(Pair(name, seen.partner, replay.flow.origin(name).name, seen.drift, own))
            least[seen.partner] = min(seen.drift, least.get(seen.partner, np.inf))
    return SearchResult(first, tuple(pairs[::-1]), held, tuple(doubts))
