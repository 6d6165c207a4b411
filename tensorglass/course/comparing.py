"""Says how an answer's value differs from the one that was expected, whatever style it is in."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorglass.explaining.closeness import differences
from tensorglass.nesting import is_tensor, map_leaves, tensors_in
from tensorglass.scene.labels import typed_shape
from toolkit.errors import brief, counted
from toolkit.ops.arrays import as_array, is_torch


class Difference(NamedTuple):
    words: str
    arrays: tuple[np.ndarray, np.ndarray] | None = None  # expected and got, if arrays differ


def snapshot(value: Any, copy: bool = True, depth: int = 8) -> Any:
    """Its containers and arrays afresh, with each torch tensor as a NumPy array."""

    def afresh(leaf: Any) -> Any:
        if is_tensor(leaf):
            array = as_array("check", leaf) if is_torch(leaf) else np.asarray(leaf)
            return array.copy() if copy else array
        return list(leaf) if isinstance(leaf, range) and len(leaf) < 10_000 else leaf

    return map_leaves(afresh, value, depth)


def is_unchanged(before: object, after: Any) -> bool:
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
    return before is after or before == after


def arrays_in(value: object) -> list[np.ndarray]:
    return [x for _, x in tensors_in(value, read_attributes=False) if isinstance(x, np.ndarray)]


def described(value: object, depth: int = 0) -> str:
    """A dict keeps its order and a number all its digits: they may be what a case is about."""
    if isinstance(value, np.generic | np.ndarray):
        if value.ndim == 0:
            return brief(value.item())
        is_small = depth > 0 and 0 < value.size <= 4
        return (
            f"array({value.tolist()})"
            if is_small
            else f"an array, {typed_shape(np.asarray(value))}"
        )
    if isinstance(value, dict | list | tuple) and depth < 3:
        items = [described(item, depth + 1) for item in list(value)[:12]]
        if isinstance(value, dict):
            items = [
                f"{k}: {described(v, depth + 1)}"
                for k, v in zip(items, value.values(), strict=False)
            ]
        inner = ", ".join([*items, "..."] if len(value) > 12 else items)
        if isinstance(value, tuple):
            return f"({inner},)" if len(value) == 1 else f"({inner})"
        return f"{{{inner}}}" if isinstance(value, dict) else f"[{inner}]"
    return brief(value) if value is None or np.isscalar(value) else f"a {type(value).__name__}"


def difference(got: Any, want: Any, names: Sequence[str] = ()) -> Difference | None:
    """None if they are the same. A list may stand for a tuple."""
    if got is None and want is not None:
        return Difference("It gave None. Is a return missing?")
    if isinstance(want, Mapping):
        if not hasattr(got, "keys") or set(got.keys()) != set(want):
            return Difference(f"Expected a dict with the keys {brief(list(want))}.")
        return difference([got[key] for key in want], list(want.values()), [*map(repr, want)])
    if isinstance(want, list | tuple):
        return _sequence_difference(got, want, names)
    if not isinstance(want, np.ndarray):
        got = got[()] if isinstance(got, np.ndarray) else got
        is_single = np.isscalar(got) or got is None or isinstance(got, np.generic)
        if (
            is_single
            and not isinstance(got, np.void)
            and (got == want or (got != got and want != want))
        ):
            return None
        return Difference(f"Expected {described(want)} but got {described(got)}.")
    if not isinstance(got, np.ndarray | np.generic):
        return Difference(f"Expected an array but got a {type(got).__name__}.")
    words = _array_difference(np.asarray(got), want)
    return Difference(words, (want, np.asarray(got))) if words else None


def _array_difference(got: np.ndarray, want: np.ndarray) -> str:
    if got.shape != want.shape:
        cause = (
            " Is it the wrong axis?" if got.ndim == want.ndim > 1 and got.size == want.size else ""
        )
        return f"Expected shape {want.shape} but got {got.shape}.{cause}"
    if got.dtype != want.dtype and not (got.dtype.kind in "UO" and want.dtype.kind in "UO"):
        return f"Expected dtype {want.dtype} but got {got.dtype}."
    wrong = differences(got, want)
    if want.dtype.kind == "f" and want.itemsize >= 4:
        wrong &= ~np.isclose(got, want, rtol=1e-5, atol=0)
    if not wrong.any():
        return ""
    if want.dtype.kind in "iuf" and np.array_equal(np.sort(got, None), np.sort(want, None)):
        return "The right values are in the wrong places."
    return f"Wrong values: {wrong.sum()} of {want.size}."


def _sequence_difference(
    got: Any, want: Sequence[object], names: Sequence[str]
) -> Difference | None:
    is_flat = all(map(np.isscalar, want))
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
