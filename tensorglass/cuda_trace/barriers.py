"""Barriers, shuffles and votes: the calls at which threads wait for one another."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorglass.cuda_trace.arithmetic import Undefined
from tensorglass.cuda_trace.records import WARP
from tensorglass.cuda_trace.watched import Thread


class Wait(NamedTuple):
    """A call at which a thread waits."""

    name: str
    arguments: tuple[Any, ...]


class _WarpCall(NamedTuple):
    """What lanes must share to make one call. Only activemask needs the same instruction."""

    warp: int
    name: str
    mask: int
    instruction: int = 0


Waiting = dict[Thread, Wait]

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
_RULE = "CUDA's rule is that all of a block's threads reach the same cuda.syncthreads()."


def released(waiting: Waiting, block: list[Thread]) -> dict[Thread, object]:
    """Who may go on, and with what result. Every thread of the block is waiting, or has ended."""
    groups = _warp_groups(waiting)
    if not groups:
        return _past_the_barrier(waiting, block) if waiting else {}
    alive: dict[int, int] = defaultdict(int)  # a mask for each warp
    for thread in waiting:
        alive[thread.rank // WARP] |= 1 << thread.lane
    results: dict[Thread, object] = {}
    for group, threads in groups.items():
        arrived = sum(1 << thread.lane for thread in threads)
        awaited = group.mask & alive[group.warp] & ~arrived
        if not awaited:
            results |= _exchange(group.name, threads, waiting)
    if not results:
        group, threads = next(iter(groups.items()))
        raise threads[0].stopped(
            "divergent warp",
            f"waits at {{site}} for lanes that never come. Every lane in the mask must make the "
            f"same call to cuda.{group.name}, so move it out of the if.",
        )
    return results


def _warp_groups(waiting: Waiting) -> dict[_WarpCall, list[Thread]]:
    """The threads that wait at each shuffle or vote."""
    groups = defaultdict(list)
    for thread, (name, arguments) in waiting.items():
        warp = thread.rank // WARP
        if name == "activemask":
            groups[_WarpCall(warp, name, 0, thread.instruction)].append(thread)
        elif name in WARP_CALLS:
            mask = int(arguments[0]) if arguments else -1
            if not mask >> thread.lane & 1:
                words = f"calls cuda.{name} at {{site}}, but the mask leaves out its own lane."
                raise thread.stopped("divergent warp", words)
            groups[_WarpCall(warp, name, mask % 2**WARP)].append(thread)
    return groups


def _pass_syncwarp(threads: list[Thread]) -> None:
    """A vector clock: the lanes pool what they know, and each counts this call."""
    counts = [max(known) for known in zip(*(thread.syncwarps for thread in threads), strict=True)]
    for thread in threads:
        counts[thread.lane] += 1
    for thread in threads:
        thread.syncwarps = tuple(counts)


def _exchange(name: str, threads: list[Thread], waiting: Waiting) -> dict[Thread, object]:
    """What a shuffle or a vote gives each lane. The arguments are a mask, a value and a lane."""
    if name == "syncwarp":
        _pass_syncwarp(threads)
    values = {t.lane: next(iter(waiting[t].arguments[1:]), None) for t in threads}
    if name in _VOTES:
        return {thread: _VOTES[name](values[thread.lane], values) for thread in threads}

    def shuffled(thread: Thread) -> object:
        source = _SHUFFLES[name](thread.lane, int(waiting[thread].arguments[2]) % WARP)
        absent = Undefined(f"a shuffle from lane {source}, which had ended or was not in the mask")
        return values.get(source if 0 <= source < WARP else thread.lane, absent)

    return {thread: shuffled(thread) for thread in threads}


def _past_the_barrier(waiting: Waiting, block: list[Thread]) -> dict[Thread, object]:
    """The PTX ISA releases a barrier that waits only for ended threads, so the trace does too."""
    in_order = [thread for thread in block if thread in waiting]
    first = in_order[0]
    for other in block:
        if other not in waiting:
            _log_missed_barrier(first, other)
        elif where := _elsewhere(other, first):
            raise first.stopped(
                "divergent barrier",
                f"waits at the barrier at {{site}}, but thread {other.number} {where}. {_RULE} "
                "Here a GPU may hang or give wrong values. Put one barrier outside the if.",
            )
    for thread in waiting:
        thread.phase += 1
    votes = [any(wait.arguments) for wait in waiting.values()]
    return dict.fromkeys(in_order, BARRIERS[waiting[first].name](votes))


def _log_missed_barrier(waiter: Thread, ended: Thread) -> None:
    words = (
        f"waits at the barrier at {{site}}, but thread {ended.number} ends without reaching it. "
        f"{_RULE} A GPU stops waiting for a thread that has ended, and so did this trace, but that "
        "thread's later work is never done. Put the barrier outside any if, and return after it."
    )
    stop = waiter.stopped("divergent barrier", words).stop
    waiter.launch.log.missed_barriers.setdefault(waiter.site, stop)


def _elsewhere(thread: Thread, first: Thread) -> str:
    if thread.site != first.site:
        return f"waits at another, at line {thread.site.line}"
    if thread.instruction != first.instruction:
        return "comes to it by another call"
    return "comes to it in another turn of the loop" if thread.turns != first.turns else ""
