"""Values, shapes and axes as short text."""

import math
from typing import Any

import numpy as np

from toolkit.errors import brief
from toolkit.formats import format_of, type_name


def label(value: Any, digits: int = 3) -> str:
    """A float gets at most `digits` digits, and no more than tell it from its float32 neighbours.

    >>> label(np.float32(0.1), 9), label(2049.0), label(1e-7), label(2**53 + 1), label("a")
    ('0.1', '2049', '1e-7', '9007199254740993', "'a'")
    """
    if isinstance(value, np.integer):
        return str(value)
    if isinstance(value, str | bytes):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        return repr(text if len(text) <= 40 else f"{text[:26]}…{text[-13:]}")
    value = np.asarray(value)[()] if isinstance(value, float) else value
    row = format_of(value.dtype) if isinstance(value, np.generic) else None
    if row is None or not row.is_float:
        return f"{value:.{digits}g}" if np.iscomplexobj(value) else str(value)[:40]
    number = float(value)
    if not math.isfinite(number):
        return str(number).replace("nan", "NaN")
    if number.is_integer() and abs(number) < 10 ** max(digits, 6):
        return f"{number:.0f}"
    shortest = number if row.bits == 64 else float(str(np.float32(number)))
    text = f"{shortest:.{digits}g}"
    text = min(text, repr(shortest), key=len) if float(text) == shortest else text
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def typed_shape(x: np.ndarray) -> str:
    return f"{brief(tuple(x.shape))} {type_name(x.dtype).replace('object', 'string')}"


def axis_name(axis: int, letters: str) -> str:
    return f"axis {axis} ({letters[axis]})" if letters else f"axis {axis}"


def subscript(index: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, index)) or '()'}]"
