"""Takes nested outputs apart, as an export does, and keeps the path to each."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from toolkit.errors import brief, refusal
from toolkit.inference.outputs import Outputs


class Leaf(NamedTuple):
    value: Any
    path: tuple[str | int, ...]  # names and positions, from the outside in
    code: str  # the expression that reaches it


def inside(value: Any, code: str = "") -> list[tuple[str | int, str, Any]] | None:
    """The key, code and value of each part of a container. None for a tensor or a number."""
    if hasattr(value, "shape") or np.isscalar(value):
        return None
    if value is None:
        return []
    if isinstance(value, Mapping):
        # The repr of any other key, such as an enum's member, may not be code.
        picks = (
            f"{code}[{key!r}]" if type(key) in (str, int) else f"[*{code}.values()][{k}]"
            for k, key in enumerate(value)
        )
        return list(zip(map(str, value), picks, value.values(), strict=True))
    if is_dataclass(value):
        return [(f.name, f"{code}.{f.name}", getattr(value, f.name)) for f in fields(value)]
    if isinstance(value, list | tuple):
        keys = value.names if isinstance(value, Outputs) else getattr(value, "_fields", None)
        return [(keys[k] if keys else k, f"{code}[{k}]", x) for k, x in enumerate(value)]
    if isinstance(value, Iterable) and not isinstance(value, Iterator | set):  # such as a KV cache
        return [(k, f"[*{code}][{k}]", x) for k, x in enumerate(value)]
    return None


def parts(value: Any, code: str = "") -> list[tuple[str | int, str, Any]] | None:
    """As `inside`, for one output: there a list of numbers is a tensor."""
    return None if _is_numbers(value) else inside(value, code)


def _is_numbers(value: Any) -> bool:
    if type(value) not in (list, tuple):
        return False
    return not value or all(map(np.isscalar, value)) or (
        type(value[0]) is list and _is_numbers(value[0])
    )  # fmt: skip


def top_level(outputs: Any, who: str) -> list[Leaf]:
    if hasattr(outputs, "shape"):
        return [Leaf(outputs, (0,), who)]
    if outputs is None or (found := inside(outputs, who)) is None:
        raise refusal(
            "", f"The {who} is {brief(outputs)}.", "Pass a tuple, list or dict of arrays."
        )
    return [Leaf(value, (key,), code) for key, code, value in found]


def flattened(leaves: Iterable[Leaf], only: type | None = None) -> list[Leaf]:
    """With every container opened, or those of type `only`.

    >>> leaves = flattened(top_level([{"boxes": np.ones(4), "masks": None}], "outputs"))
    >>> names_of(leaves), leaves[0].code
    (('0.boxes',), "outputs[0]['boxes']")
    """
    found = []
    for leaf in leaves:
        within = parts(leaf.value, leaf.code) if only in (None, type(leaf.value)) else None
        if within is None:
            found.append(leaf)
        else:
            found += flattened((Leaf(x, (*leaf.path, key), code) for key, code, x in within), only)
    return found


def names_of(leaves: Iterable[Leaf]) -> tuple[str, ...]:
    return tuple(".".join(map(str, leaf.path)) for leaf in leaves)
