"""Barriers, shuffles and votes: the calls at which threads wait for one another."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorglass.cuda_trace.arithmetic import Undefined
from tensorglass.cuda_trace.records import WARP
from tensorglass.cuda_trace.watched import Thread


class Meeting(NamedTuple):
    name: str
    arguments: tuple[Any, ...]


Waiting = dict[Thread, Meeting]

BARRIERS: dict[str, Callable[[list[bool]], object]] = {
    "syncthreads": lambda votes: None,
    "syncthreads_count": sum,
    "syncthreads_and": all,
    "syncthreads_or": any,
}
# The lane that each lane reads. Outside the warp, it keeps its own value.
_SHUFFLES: dict[str, Callable[[int, int], int]] = {
    "shfl_sync": lambda lane, source: source,
    "shfl_up_sync": lambda lane, distance: lane - distance,
    "shfl_down_sync": lambda lane, distance: lane + distance,
    "shfl_xor_sync": lambda lane, flipped: lane ^ flipped,
}
# From one lane's value, and each lane's.
_VOTES: dict[str, Callable[[Any, dict[int, Any]], object]] = {
    "all_sync": lambda own, lanes: all(lanes.values()),
    "any_sync": lambda own, lanes: any(lanes.values()),
    "eq_sync": lambda own, lanes: all(lanes.values()) or not any(lanes.values()),
    "ballot_sync": lambda own, lanes: sum(1 << k for k, value in lanes.items() if value),
    "match_any_sync": lambda own, lanes: sum(1 << k for k, value in lanes.items() if value == own),
    "activemask": lambda own, lanes: sum(1 << k for k in lanes),
    "syncwarp": lambda own, lanes: None,
}
WARP_CALLS = *_SHUFFLES, *_VOTES


def released(waiting: Waiting, block: list[Thread]) -> dict[Thread, object]:
    """Who may go on, and with what result. Every thread of the block is waiting, or has ended."""
    groups = defaultdict(list)
    alive: dict[int, int] = defaultdict(int)  # a mask for each warp
    for thread, (name, arguments) in waiting.items():
        warp = thread.rank // WARP
        alive[warp] |= 1 << thread.lane
        if name == "activemask":
            groups[warp, name, 0, thread.instruction].append(thread)
        elif name in WARP_CALLS:
            mask = int(arguments[0]) if arguments else -1
            if not mask >> thread.lane & 1:
                words = f"calls cuda.{name} at {{site}}, but the mask leaves out its own lane."
                raise thread.stopped("divergent warp", words)
            groups[warp, name, mask % 2**WARP, 0].append(thread)
    if not groups:
        return _past_the_barrier(waiting, block) if waiting else {}
    results: dict[Thread, object] = {}
    for (warp, name, mask, _), threads in groups.items():
        if not mask & alive[warp] & ~sum(1 << thread.lane for thread in threads):
            results |= _exchange(name, threads, waiting)
    if not results:
        (_, name, _, _), (thread, *_) = next(iter(groups.items()))
        raise thread.stopped(
            "divergent warp",
            f"waits at {{site}} for lanes that never come. Every lane in the mask must make the "
            f"same call to cuda.{name}, so move it out of the if.",
        )
    return results


def _exchange(name: str, threads: list[Thread], waiting: Waiting) -> dict[Thread, object]:
    if name == "syncwarp":
        known = map(max, zip(*(thread.syncwarps for thread in threads), strict=True))
        lanes = {thread.lane for thread in threads}
        counts = tuple(count + (lane in lanes) for lane, count in enumerate(known))
        for thread in threads:
            thread.syncwarps = counts
    values = {t.lane: next(iter(waiting[t].arguments[1:]), None) for t in threads}
    if name in _VOTES:
        return {thread: _VOTES[name](values[thread.lane], values) for thread in threads}

    def shuffled(thread: Thread) -> object:
        source = _SHUFFLES[name](thread.lane, int(waiting[thread].arguments[2]) % WARP)
        absent = Undefined(f"a shuffle from lane {source}, which had ended or was not in the mask")
        return values.get(source if 0 <= source < WARP else thread.lane, absent)

    return {thread: shuffled(thread) for thread in threads}


def _past_the_barrier(waiting: Waiting, block: list[Thread]) -> dict[Thread, object]:
    first = min(waiting, key=lambda thread: thread.rank)
    for other in block:
        if where := _elsewhere(other, first) if other in waiting else "ends without reaching it":
            raise first.stopped(
                "divergent barrier",
                f"waits at the barrier at {{site}}, but thread {other.number} {where}. All of a "
                "block's threads must reach the same cuda.syncthreads(), or a GPU may hang. Put "
                "it outside any if, and return only after it.",
            )
        other.phase += 1
    votes = [any(meeting.arguments) for meeting in waiting.values()]
    return dict.fromkeys(block, BARRIERS[waiting[first].name](votes))


def _elsewhere(thread: Thread, first: Thread) -> str:
    if thread.site != first.site:
        return f"waits at another, at line {thread.site.line}"
    if thread.instruction != first.instruction:
        return "comes to it by another call"
    return "comes to it in another turn of the loop" if thread.turns != first.turns else ""
