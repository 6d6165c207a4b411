"""Says how an answer's value differs from the one that was expected, whatever style it is in."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorglass.explaining.closeness import differences
from tensorglass.nesting import is_tensor, map_leaves, tensors_in
from tensorglass.scene.labels import typed_shape
from toolkit.errors import brief, counted
from toolkit.ops.arrays import as_array, index_of, is_torch

MOST_SPELLED = 12  # the elements of an array, or items of a list, that a message spells out
LONGEST_RANGE = 10_000  # that is made into a list, to be compared
RELATIVE_TOLERANCE = 1e-5  # for float32 and wider: another order of arithmetic is not a mistake


class Difference(NamedTuple):
    words: str
    arrays: tuple[np.ndarray, np.ndarray] | None = None  # expected and got, if arrays differ


def snapshot(value: Any, copy: bool = True, depth: int = 8) -> Any:
    """Its containers and arrays afresh, with each torch tensor as a NumPy array."""

    def afresh(leaf: Any) -> Any:
        if is_tensor(leaf):
            array = as_array("check", leaf) if is_torch(leaf) else np.asarray(leaf)
            return array.copy(order="K") if copy else array
        return list(leaf) if isinstance(leaf, range) and len(leaf) < LONGEST_RANGE else leaf

    return map_leaves(afresh, value, depth)


def is_unchanged(before: object, after: Any) -> bool:
    """Whether they are the same to the bit, and a dict's keys are in the same order."""
    if isinstance(before, np.ndarray):
        is_alike = (before.shape, before.dtype) == (after.shape, after.dtype)
        return is_alike and before.tobytes() == after.tobytes()
    if isinstance(before, dict):
        return is_unchanged([*before.items()], [*after.items()])
    if isinstance(before, list | tuple):
        return len(before) == len(after) and all(
            isinstance(new, type(old)) and is_unchanged(old, new)
            for old, new in zip(before, after, strict=True)
        )
    return before is after or (np.isscalar(before) and bool(before == after))


def arrays_in(value: object) -> list[np.ndarray]:
    return [x for _, x in tensors_in(value, read_attributes=False) if isinstance(x, np.ndarray)]


def described(value: object, depth: int = 0) -> str:
    """A dict keeps its order and a number all its digits: they may be what a case is about."""
    if isinstance(value, np.generic | np.ndarray):
        return _described_array(np.asarray(value), is_inside=depth > 0)
    if isinstance(value, dict | list | tuple) and depth < 3:
        return _described_container(value, depth + 1)
    return brief(value) if value is None or np.isscalar(value) else f"a {type(value).__name__}"


def _described_array(x: np.ndarray, is_inside: bool) -> str:
    if x.ndim == 0:
        return _spelled(x[()])
    if not 0 < x.size <= MOST_SPELLED:
        return f"an array, {typed_shape(x)}"
    return f"array({_spelled(x)})" if is_inside else f"array({_spelled(x)}, {x.dtype})"


def _spelled(x: Any) -> str:
    if isinstance(x, np.ndarray):
        return f"[{', '.join(map(_spelled, x))}]"
    if isinstance(x, np.float16) and float(x).is_integer():
        return str(float(x))  # NumPy prints 65504 as 6.55e+04
    # A float32 prints as the fewest digits that are its own, and not as the float64 nearest to it.
    return str(x) if isinstance(x, np.floating) else brief(np.asarray(x).item())


def _described_container(value: dict[Any, Any] | list[Any] | tuple[Any, ...], depth: int) -> str:
    first = list(value)[:MOST_SPELLED]
    if isinstance(value, dict):
        items = [f"{described(key, depth)}: {described(value[key], depth)}" for key in first]
    else:
        items = [described(item, depth) for item in first]
    inner = ", ".join([*items, "..."] if len(value) > MOST_SPELLED else items)
    if isinstance(value, tuple):
        return f"({inner},)" if len(value) == 1 else f"({inner})"
    return f"{{{inner}}}" if isinstance(value, dict) else f"[{inner}]"


def difference(got: Any, want: Any, names: Sequence[str] = ()) -> Difference | None:
    """None if they are the same. A list, or an array that unpacks alike, may stand for a tuple."""
    if got is None and want is not None:
        return Difference("It gave None. Is a return missing?")
    if isinstance(want, Mapping):
        if not hasattr(got, "keys") or set(got.keys()) != set(want):
            return Difference(f"Expected a dict with the keys {brief(list(want))}.")
        return difference([got[key] for key in want], list(want.values()), [*map(repr, want)])
    if isinstance(want, list | tuple):
        return _sequence_difference(got, want, names)
    if not isinstance(want, np.ndarray):
        return _scalar_difference(got[()] if isinstance(got, np.ndarray) else got, want)
    if not isinstance(got, np.ndarray | np.generic):
        return Difference(f"Expected an array but got a {type(got).__name__}.")
    words = _array_difference(np.asarray(got), want)
    return Difference(words, (want, np.asarray(got))) if words else None


def _scalar_difference(got: Any, want: Any) -> Difference | None:
    is_single = np.isscalar(got) or got is None or isinstance(got, np.generic)
    if is_single and not isinstance(got, np.void):
        both_nan = got != got and want != want
        if got == want or both_nan:
            return None
    return Difference(f"Expected {described(want)} but got {described(got)}.")


def _array_difference(got: np.ndarray, want: np.ndarray) -> str:
    if got.shape != want.shape:
        is_rearranged = got.ndim == want.ndim > 1 and got.size == want.size
        question = " Is it the wrong axis?" if is_rearranged else ""
        return f"Expected shape {want.shape} but got {got.shape}.{question}"
    if got.dtype != want.dtype and not (got.dtype.kind in "UO" and want.dtype.kind in "UO"):
        return f"Expected dtype {want.dtype} but got {got.dtype}."
    wrong = differences(got, want)
    if want.dtype.kind == "f" and want.itemsize >= 4:
        wrong &= ~np.isclose(got, want, rtol=RELATIVE_TOLERANCE, atol=0)
    if not wrong.any():
        return ""
    if want.dtype.kind in "iuf" and np.array_equal(np.sort(got, None), np.sort(want, None)):
        return "The right values are in the wrong places."
    first = index_of(np.argmax(wrong), want.shape)
    return (
        f"Wrong values: {wrong.sum()} of {want.size}. "
        f"At {list(first)}, expected {_spelled(want[first])} but got {_spelled(got[first])}."
    )


def _sequence_difference(
    got: Any, want: Sequence[object], names: Sequence[str]
) -> Difference | None:
    """`names` says what to call each item, in place of its number."""
    is_flat = all(map(np.isscalar, want))
    if isinstance(want, tuple) and isinstance(got, np.ndarray) and got.shape[:1] == (len(want),):
        got = list(got)
    if not isinstance(got, list | tuple) and not (is_flat and getattr(got, "ndim", 0) == 1):
        return Difference(f"Expected a tuple or list of {len(want)}, but got {described(got)}.")
    found = [(k, each) for k, each in enumerate(map(difference, got, want)) if each]
    if not found and len(got) == len(want):
        return None
    if is_flat:
        return Difference(f"Expected {described(list(want))} but got {described(list(got))}.")
    if len(got) != len(want):
        return Difference(f"Expected {counted(len(want), 'item')} but got {len(got)}.")
    if all(any(not difference(item, want[k]) for item in got) for k, _ in found):
        return Difference("The right items are in the wrong order.")
    k, first = found[0]
    return first._replace(words=f"In {names[k] if names else f'item {k}'}: {first.words}")
