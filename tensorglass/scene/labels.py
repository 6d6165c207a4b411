"""Values, shapes and axes as short text."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorglass.scene import theme
from tensorglass.scene.lettering import fitted
from toolkit.errors import brief, refusal
from toolkit.formats import format_of, type_name

FLOAT32_DIGITS, FLOAT64_DIGITS = 9, 17  # enough to tell any two values of the type apart
LONGEST_TEXT = 40
LONGEST_AXIS_NAME = 120  # pixels
WHOLE_DIGITS = 6  # a whole number of no more digits than this is never rounded


def label(value: Any, digits: int = 3) -> str:
    """A float gets at most `digits` digits, and no more than tell it from its float32 neighbours.

    >>> label(np.float32(0.1), 9), label(2049.0), label(1e-7), label(2**53 + 1), label("a")
    ('0.1', '2049', '1e-7', '9007199254740993', "'a'")
    """
    if isinstance(value, np.integer):
        return str(value)
    if isinstance(value, str | bytes):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        return repr(text if len(text) <= LONGEST_TEXT else f"{text[:26]}…{text[-13:]}")
    if isinstance(value, float):
        value = np.float64(value)
    fmt = format_of(value.dtype) if isinstance(value, np.generic) else None
    if fmt is not None and fmt.is_float:
        return _float_label(float(value), fmt.bits, digits)
    return f"{value:.{digits}g}" if np.iscomplexobj(value) else str(value)[:LONGEST_TEXT]


def exact(value: Any) -> str:
    """With every digit that it takes."""
    return label(value, FLOAT64_DIGITS)


def digits_apart(first: float, second: float, least: int) -> int:
    """How many digits, of at `least` so many, tell two different numbers apart.

    >>> digits_apart(0.3, 0.3125, 3), digits_apart(2**53 + 1, 2**53, 9)
    (3, 17)
    """
    for digits in range(least, FLOAT32_DIGITS + 1):
        if f"{first:.{digits}g}" != f"{second:.{digits}g}":
            return digits
    return FLOAT64_DIGITS


def short_digits(value: Any) -> int:
    """For a small cell: 0.044 and 2989, not 0.0441 and 2.99e3."""
    text = label(value, WHOLE_DIGITS).lstrip("-")
    whole, point, fraction = text.partition(".")
    if not (point and whole.isdigit() and fraction.isdigit()):
        return 3
    return 2 if whole == "0" else max(len(whole), 3)


def short(value: Any) -> str:
    return label(value, short_digits(value))


def _float_label(number: float, bits: int, digits: int) -> str:
    if not math.isfinite(number):
        return str(number).replace("nan", "NaN")
    if number.is_integer() and abs(number) < 10 ** max(digits, WHOLE_DIGITS):
        return f"{number:.0f}"
    # As a float64, the float32 nearest to 0.1 would print as 0.10000000149.
    shortest = number if bits == 64 else float(str(np.float32(number)))
    text = f"{shortest:.{digits}g}"
    if float(text) == shortest:
        text = min(text, repr(shortest), key=len)
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def type_label(dtype: np.dtype) -> str:
    return type_name(dtype).replace("object", "string")


def typed_shape(x: np.ndarray) -> str:
    return f"{brief(tuple(x.shape))} {type_label(x.dtype)}"


def axis_name(axis: int, letters: Sequence[str]) -> str:
    return f"axis {axis} ({letters[axis]})" if letters else f"axis {axis}"


def names_of_axes(call: str, names: object, letters: str, rank: int) -> Sequence[str]:
    """The words that were given for the axes, or else a layout's `letters`.

    >>> names_of_axes("show", "batch tokens dim", "", 3)
    ('batch', 'tokens', 'dim')
    """
    if names is None:
        return letters
    words = names.replace(",", " ").split() if isinstance(names, str) else names
    is_text = isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)
    if not (isinstance(words, list | tuple) and is_text and len(words) == rank):
        raise refusal(
            call,
            f"axis_names is {brief(names)}, for a tensor of rank {rank}.",
            "Give one word for each axis, as in 'batch tokens dim'.",
        )
    return tuple(fitted(word, LONGEST_AXIS_NAME, theme.SMALL) for word in words)


def subscript(index: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, index)) or '()'}]"


def short_name(name: object, longest: int = 16) -> str:
    """The end of a tensor's name, since names in one model mostly differ there."""
    text = str(name)
    return text if len(text) <= longest else f"…{text[1 - longest :]}"
