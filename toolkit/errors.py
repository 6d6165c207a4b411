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
    """Input that we cannot take: which `call` it was, the `cause`, and in `mend` the fix."""

    def __init__(self, *message: object, axis: int | None = None) -> None:
        super().__init__(*message)
        self.call, self.cause, self.mend = "", str(self), ""
        self.detail = ""  # another library's own words, if the error began there
        self.axis = axis  # the axis at fault, for a picture to mark


def refusal(
    call: str, cause: str, mend: str = "", *, axis: int | None = None, detail: str = ""
) -> ToolkitError:
    """The error to raise. Its message is made from its fields, and is never taken apart again.

    >>> print(refusal("cat", "the list is empty.", "Pass one tensor or more."))
    cat: the list is empty. Pass one tensor or more.
    """
    message = f"{cause} {mend}".rstrip()
    error = ToolkitError(f"{call}: {message}" if call else message, axis=axis)
    error.call, error.cause, error.mend, error.detail = call, cause, mend, detail
    return error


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
        raise refusal(call, f"{name} must be a whole number, not {brief(value)}.") from None
    if number.bit_length() > 63:
        raise refusal(call, f"{name} is {brief(number)}.", "Give a number that fits int64.")
    if least is not None and number < least:
        raise refusal(call, f"{name} must be {least} or more, not {number}.")
    return number


def flag(call: str, name: str, value: object) -> bool:
    """True or False. ONNX attributes spell them 1 and 0, so those pass too."""
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise refusal(call, f"{name} must be True or False, not {brief(value)}.")


def one_of(call: str, name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    raise refusal(call, f"{name} is {brief(value)}.", f"Choose one of {listed}.")


def known_names(call: str, noun: str, given: Any, known: Collection[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise refusal(
                call,
                f"there is no {noun} {brief(name)}.{suggestion(str(name), known)}",
                f"The {noun}s are {brief(list(known))}.",
            )
    if len(set(names)) < len(names):
        raise refusal(call, f"{brief(names)} names one {noun} twice.", "Name each once.")
    return names
