"""Reads and checks the arguments of `name_axes`."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from tensorglass.following.factors import Axis, Factor, Layout
from tensorglass.following.steps import FlowStep
from toolkit.errors import ToolkitError, brief, counted, known_names, refusal, whole_number

_AXIS = re.compile(r"\([^()]*\)|[^\s()]+|[()]")
EXAMPLE = 'Write one name for each axis, as in x="batch tokens (heads dim)", heads=4.'


class GivenNames(NamedTuple):
    layouts: dict[FlowStep, Layout]
    lengths: dict[str, int]  # which name any new axis that is as long


def read_names(given: Mapping[str, object], steps: Sequence[FlowStep]) -> GivenNames:
    """A string names the axes of the first tensor of that name. A number is a named length."""
    texts = {name: value for name, value in given.items() if isinstance(value, str)}
    lengths = {}
    for name, value in given.items():
        if name not in texts:
            if isinstance(value, list | tuple):
                raise _error(f"{name} is {brief(value)}, and not one string.")
            lengths[_checked(name)] = whole_number("name_axes", name, value, least=1)

    layouts = {}
    for name, text in texts.items():
        called = [step for step in steps if name in (step.name, step.own_name)]
        if not called:
            known_names("name_axes", "tensor", [name], {step.own_name: step for step in steps})
        axes = [word.strip("()").split() or [word] for word in _AXIS.findall(text)]
        step = next((step for step in called if len(step.shape) == len(axes)), None)
        if step is None:
            count = counted(len(axes), "name")
            raise _error(f"{name} has shape {called[0].shape}, but {brief(text)} has {count}.")
        layouts[step] = tuple(
            _axis(names, length, lengths) for names, length in zip(axes, step.shape, strict=True)
        )
    return GivenNames(layouts, lengths)


def _axis(names: list[str], length: int, lengths: Mapping[str, int]) -> Axis:
    """As in einops, the length of one name in brackets may be left out."""
    if names == ["1"] and length == 1:
        return ()
    unknown = [name for name in map(_checked, names) if name not in lengths]
    if len(unknown) > 1:
        raise _error(f"the lengths in ({' '.join(names)}) are not known.")
    known = prod(lengths.get(name, 1) for name in names)
    if length % known or (not unknown and known != length):
        stated = ", ".join(f"{name}={lengths[name]}" for name in names if name in lengths)
        cause = f"{stated} does not fit an axis of length {length}."
        raise refusal("name_axes", cause, "Check the lengths, and the order of the names.")
    return tuple(Factor(name, lengths.get(name, length // known)) for name in names)


def _checked(name: str) -> str:
    """The names that einops takes."""
    if not name.isidentifier() or name != name.strip("_"):
        raise _error(f"{brief(name)} cannot be the name of an axis.")
    return name


def _error(cause: str) -> ToolkitError:
    return refusal("name_axes", cause, EXAMPLE)
