"""How long each piece of a split is: the four forms, and the four rules for a count."""

from collections.abc import Callable, Sized
from itertools import pairwise
from typing import Any

from toolkit.errors import brief, one_of, refusal, whole_number

MOST_PIECES = 1_000_000


def onnx_sizes(length: int, parts: int) -> list[int] | None:
    """Round up, and give the last piece what is left. Nothing may be owed."""
    size = -(-length // parts)
    last = length - size * (parts - 1)
    return [size] * (parts - 1) + [last] if last >= 0 else None


def balanced_sizes(length: int, parts: int) -> list[int]:
    """Round down, and give the first pieces one more each."""
    size, spare = divmod(length, parts)
    return [size + 1] * spare + [size] * (parts - spare)


def chunk_sizes(length: int, parts: int) -> list[int]:
    """Round up, and stop when the elements run out."""
    return sizes_every(length, -(-length // parts)) if length else [0] * parts


def equal_sizes(length: int, parts: int) -> list[int] | None:
    return None if length % parts else [length // parts] * parts


def sizes_every(length: int, size: int) -> list[int]:
    full, rest = divmod(length, size)
    _check_count(-(-length // size))
    return [size] * full + ([rest] if rest or not full else [])


RULES: dict[str, Callable[[int, int], list[int] | None]] = {
    "onnx": onnx_sizes,
    "balanced": balanced_sizes,
    "chunk": chunk_sizes,
    "equal": equal_sizes,
}


def piece_sizes(
    length: int, axis: int, parts: object, sizes: object, at: object, every: object, rule: str
) -> list[int]:
    """Each piece's length, from whichever one of the four forms was given."""
    one_of("split", "rule", rule, RULES)
    forms = {"parts": parts, "sizes": sizes, "at": at, "every": every}
    given = [name for name, value in forms.items() if value is not None]
    if len(given) != 1:
        raise refusal(
            "split",
            "give exactly one of parts (a count), sizes= (each piece's length), at= (where to "
            "cut) and every= (one length for all).",
            f"You gave {' and '.join(given) or 'none'}.",
        )
    if parts is not None:
        return _from_count(length, axis, parts, rule)
    if sizes is not None:
        return _from_sizes(length, axis, sizes)
    if at is not None:
        return _from_positions(length, axis, at)
    return sizes_every(length, whole_number("split", "every", every, least=1))


def _from_count(length: int, axis: int, parts: object, rule: str) -> list[int]:
    """The lengths of `parts` pieces under `rule`, or an error that offers lengths that work."""
    if type(parts) is not int and _is_list(parts):
        raise refusal(
            "split",
            f"parts is a count, but you gave {brief(parts)}. torch would read that as sizes and "
            "NumPy as cut positions.",
            "Say which you mean, with sizes= or at=.",
        )
    count = whole_number("split", "parts", parts, least=1)
    _check_count(count)
    found = RULES[rule](length, count)
    if found is not None:
        return found
    size = -(-length // count)
    cause = (
        f"ONNX rounds each piece up to {size}, and the first {count - 1} alone would need "
        f"{size * (count - 1)}"
        if rule == "onnx"
        else f"Rule 'equal' needs a multiple of {count}"
    )
    raise refusal(
        "split",
        f"axis {axis} has length {length}, which cannot go into {count} parts. {cause}.",
        f"Pass sizes={brief(balanced_sizes(length, count))}, or rule='balanced'.",
    )


def _from_sizes(length: int, axis: int, sizes: object) -> list[int]:
    if not _is_list(sizes):
        raise refusal(
            "split",
            f"sizes must list each piece's length, not be {brief(sizes)}.",
            "For pieces of one length, use every=.",
        )
    found = _numbers("sizes", sizes, least=0)
    if not found:
        raise refusal("split", "sizes is empty.", f"For one piece, pass sizes=[{length}].")
    if sum(found) != length:
        raise refusal(
            "split",
            f"sizes {brief(found)} add up to {sum(found)}, but axis {axis} has length {length}.",
            f"Make them add up to {length}, or use at= if they are cut positions.",
        )
    return found


def _from_positions(length: int, axis: int, at: object) -> list[int]:
    given = _numbers("at", at if _is_list(at) else [at])
    _check_count(len(given) + 1)
    for cut in given:
        if abs(cut) > length:
            raise refusal(
                "split",
                f"position {cut} is outside axis {axis}, of length {length}.",
                f"Cut between 0 and {length}.",
            )
    edges = [0, *(cut + length if cut < 0 else cut for cut in given), length]
    for start, stop in pairwise(edges):
        if stop < start:
            raise refusal(
                "split",
                f"at={brief(given)} goes back from {start} to {stop}, which would repeat elements.",
                "Sort the positions, or use sizes= if they are lengths.",
            )
    return [stop - start for start, stop in pairwise(edges)]


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _numbers(name: str, values: Any, least: int | None = None) -> list[int]:
    counted: Sized = values[: MOST_PIECES + 1] if isinstance(values, range) else values
    _check_count(len(counted))
    return [whole_number("split", f"each of {name}=", value, least) for value in values]


def _check_count(count: int) -> None:
    if count > MOST_PIECES:
        raise refusal(
            "split",
            f"that is more than {MOST_PIECES:,} pieces, the limit.",
            "Ask for fewer, or reshape the tensor and index it.",
        )
