"""The one error class, and the checks on arguments that every layer shares."""

import operator
import reprlib
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 60
_BRIEF.maxlist = _BRIEF.maxtuple = 12


class ToolkitError(ValueError):
    """A refusal. Its message names the call, the cause and the mend."""

    def __init__(self, *message: object, axis: int | None = None) -> None:
        super().__init__(*message)
        self.axis = axis  # the axis at fault, for a picture to mark


def brief(value: object) -> str:
    """A repr short enough for a message, however large the value."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"a number of {value.bit_length()} bits"
    return _BRIEF.repr(value)


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "piece"), counted(2000, "piece")
    ('1 piece', '2,000 pieces')
    """
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, or nothing."""
    nearest = get_close_matches(name[:200], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def whole_number(call: str, name: str, value: Any, least: int | None = None) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise ToolkitError(f"{call}: {name} must be a whole number, not {brief(value)}.") from None
    if number.bit_length() > 63:
        raise ToolkitError(f"{call}: {name} is {brief(number)}. Give a number that fits int64.")
    if least is not None and number < least:
        raise ToolkitError(f"{call}: {name} must be {least} or more, not {number}.")
    return number


def flag(call: str, name: str, value: Any) -> bool:
    """True or False. ONNX attributes spell them 1 and 0, so those pass too."""
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise ToolkitError(f"{call}: {name} must be True or False, not {brief(value)}.")


def one_of(call: str, name: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    raise ToolkitError(f"{call}: {name} is {brief(value)}. Choose one of {listed}.")
