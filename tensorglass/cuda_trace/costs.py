"""What a kernel's accesses cost: transactions in global memory, and passes in shared memory.

A warp makes one *request* for each load or store that its threads take together. Global memory
serves a request in aligned 32-byte sectors. Shared memory is dealt out to 32 banks, a 4-byte word
to each in turn, and a bank gives one word in each pass.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from math import ceil
from typing import NamedTuple

from tensorglass.cuda_trace.records import WARP, Access, Log, Note, Region

SECTOR_BYTES = 32
BANKS, WORD_BYTES = 32, 4

Request = list[Access]


class Traffic(NamedTuple):
    """One global array's reads or writes."""

    array: str
    kind: str
    requests: int
    transactions: int
    fewest: int  # if each request's elements had lain side by side


class BankUse(NamedTuple):
    """One shared array's reads or writes."""

    array: str
    kind: str
    requests: int
    passes: int
    fewest: int  # with no conflicts
    ways: int  # the most words that one bank was asked for at once; 1 is no conflict


class BankLoad(NamedTuple):
    """Lanes that shared memory serves together, and the accesses to each word of each bank."""

    first: Access
    banks: dict[int, dict[int, list[Access]]]

    @property
    def ways(self) -> int:
        return max(map(len, self.banks.values()))


def with_moments(log: Log) -> Iterator[tuple[Access, Hashable]]:
    """Each access, with a key that is equal for those which a block's threads make together.

    They are at one instruction, in the same turn of each loop. One instruction may touch many
    elements, as `out[:] = 0` does, so its accesses are numbered too.
    """
    earlier: Counter[Hashable] = Counter()
    for access in log.accesses:
        step = access.block, access.instruction, access.turns, access.array, access.kind
        yield access, (step, earlier[access.thread, step])
        earlier[access.thread, step] += 1


def _requests(log: Log) -> dict[tuple[str, str], list[Request]]:
    """For each array and kind of access, in the order of the arrays."""
    together: dict[Hashable, Request] = defaultdict(list)
    for access, moment in with_moments(log):
        if access.memory:
            together[access.warp, moment].append(access)
    requests = defaultdict(list)
    for request in together.values():
        requests[request[0].array, request[0].kind].append(request)
    names = list(log.arrays)
    order = sorted(requests, key=lambda key: (names.index(key[0]), key[1]))
    return {key: requests[key] for key in order}


def costs_in(log: Log) -> tuple[tuple[Traffic, ...], tuple[BankUse, ...], list[BankLoad]]:
    """The global arrays' traffic, the shared arrays' passes, and the worst load of each."""
    traffic, bank_uses, worst_loads = [], [], []
    for (name, kind), requests in _requests(log).items():
        region = log.arrays[name]
        if region.space == "global":
            traffic.append(Traffic(name, kind, len(requests), *_transactions(region, requests)))
        elif region.is_shared:
            loads = [load for request in requests for load in _bank_loads(region, request)]
            worst = max(loads, key=lambda load: load.ways)
            passes = sum(load.ways for load in loads)
            bank_uses.append(BankUse(name, kind, len(requests), passes, len(loads), worst.ways))
            worst_loads.append(worst)
    return tuple(traffic), tuple(bank_uses), worst_loads


def _transactions(region: Region, requests: list[Request]) -> tuple[int, int]:
    """How many they take, and the fewest that they could. The array starts a sector."""
    taken = fewest = 0
    for request in requests:
        spans = {access.memory for access in request}
        taken += len({(span.start - region.address) // SECTOR_BYTES for span in spans})
        fewest += ceil(sum(map(len, spans)) / SECTOR_BYTES)
    return taken, fewest


def _bank_loads(region: Region, request: Request) -> list[BankLoad]:
    """One for the warp. Elements of 8 bytes are served by half warps, and of 16 by quarters."""
    width = len(request[0].memory)
    words_each = ceil(width / WORD_BYTES)
    loads: dict[int, BankLoad] = {}
    for access in request:
        load = loads.setdefault(access.lane // (WARP // words_each), BankLoad(access, {}))
        first_word = region.offset_of(access) // WORD_BYTES
        for word in range(first_word, first_word + words_each):
            load.banks.setdefault(word % BANKS, {}).setdefault(word, []).append(access)
    return list(loads.values())


def conflict_notes(log: Log, worst_loads: list[BankLoad]) -> Iterator[Note]:
    for load in worst_loads:
        if load.ways == 1:
            continue
        access = load.first
        words = (
            f"At {access.site}, a warp {access.verb} {load.ways} different words of "
            f"{access.array} in one bank. That is a {load.ways}-way bank conflict: the values are "
            f"right, but it takes {load.ways} passes where one would do."
        )
        message = f"{words} {_cure(log, load)}"
        yield Note.of("bank conflict", message, access.array, line=access.line)


def _cure(log: Log, load: BankLoad) -> str:
    """Padding is advised only if these same indices then have no conflict."""
    region = log.arrays[load.first.array]
    words = [accesses for bank in load.banks.values() for accesses in bank.values()]
    request = [access for accesses in words for access in accesses]
    if len(region.shape) > 1 and len(load.first.memory) == region.itemsize:
        for padding in range(1, BANKS):
            wider = region._replace(shape=(*region.shape[:-1], region.shape[-1] + padding))
            moved = [_moved(access, region, wider) for access in request]
            if all(other.ways == 1 for other in _bank_loads(wider, moved)):
                return f"With rows padded to the shape {wider.shape}, this access has none."
    return "Let neighbouring threads take neighbouring elements."


def _moved(access: Access, region: Region, wider: Region) -> Access:
    row, column = divmod(access.element or 0, region.shape[-1])
    return access._replace(element=row * wider.shape[-1] + column)
