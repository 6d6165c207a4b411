"""Casts to and from strings, a block at a time so that the bytes in between stay small."""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import FLOAT32, FLOAT64, INT64, STRING, UINT64, Format
from toolkit.kernels import cpu
from toolkit.kernels.machine import words
from toolkit.kernels.routes import DEFAULTS, Options, codec_of, route
from toolkit.kernels.text import parsing, printing
from toolkit.kernels.text.decimals import powers_of_ten
from toolkit.ops.arrays import allocate, index_of, plain

BLOCK = 1 << 13  # elements: under 3 MB of text, even at the longest


def convert(x: np.ndarray, source: Format, target: Format, options: Options) -> np.ndarray:
    if source is not STRING:
        return _print(x, source)
    if target is STRING:
        result = allocate("cast", x.shape, STRING.dtype)
        result.reshape(-1)[:] = _texts(x, x.reshape(-1), 0)
        return result
    values, _ = parse(x, target)
    return _numbers(values, FLOAT64 if target.is_float else INT64, target, options)


def _numbers(
    x: np.ndarray, source: Format, target: Format, options: Options = DEFAULTS
) -> np.ndarray:
    if source is target:
        return x
    result = allocate("cast", x.shape, target.dtype)
    cpu.run_cast(x, result, route(source, target, options))
    return result


def _print(x: np.ndarray, source: Format) -> np.ndarray:
    if source.is_float:
        carrier = FLOAT64 if source is FLOAT64 else FLOAT32
    else:
        carrier = UINT64 if source is UINT64 else INT64
    result = allocate("cast", x.shape, STRING.dtype)
    codec = np.array(codec_of(carrier), np.int32)
    before, after = plain(x, "cast").reshape(-1), result.reshape(-1)
    text = np.empty(min(x.size, BLOCK) * printing.LONGEST_TEXT, np.uint8)
    for start in range(0, x.size, BLOCK):
        values = _numbers(before[start : start + BLOCK], source, carrier)
        bits = words(words(values).astype(np.uint64, copy=False))
        length = printing.print_all(bits, codec, powers_of_ten(), text)
        texts = str(text[: length - 1].data, "ascii").split(" ")
        after[start : start + BLOCK] = np.fromiter(texts, object, len(texts))
    return result


def parse(x: np.ndarray, target: Format) -> tuple[np.ndarray, np.ndarray]:
    """Each text as a float64 or int64 from which `target` follows exactly, and which are inexact.

    For a float narrower than float64 the value is rounded to odd, so it is not rounded twice.
    """
    limits = np.zeros(2, np.uint64)
    if target.is_float:
        wanted = parsing.NEAREST_FLOAT if target is FLOAT64 else parsing.ODD_FLOAT
    else:
        wanted = parsing.INTEGER if target.is_integer else parsing.TRUTH
        limits[0], limits[1] = target.largest, -target.lowest
    results, statuses = allocate("cast", [x.size], INT64.dtype), np.empty(x.size, np.uint8)
    flat = x.reshape(-1)
    for start in range(0, x.size, BLOCK):
        block = slice(start, start + BLOCK)
        text, width = _ascii(x, flat[block], start)
        parsing.parse_all(
            words(text), width, wanted, limits, powers_of_ten(), results[block], statuses[block]
        )
        for index in (start + np.flatnonzero(statuses[block] >= parsing.TOO_CLOSE)).tolist():
            (item,) = _texts(x, flat[index : index + 1], index)
            if statuses[index] != parsing.TOO_CLOSE:
                raise _refusal(_where(x, index), item, statuses[index], target)
            results[index], statuses[index] = _parse_every_digit(item, target is not FLOAT64)
    values = results.view(np.float64) if target.is_float else results
    return values.reshape(x.shape), statuses.view(np.bool_).reshape(x.shape)


def _ascii(x: np.ndarray, block: np.ndarray, start: int) -> tuple[np.ndarray, int]:
    """The block as bytes in the parser's layout. What is not ASCII becomes what is no digit."""
    if block.dtype.kind == "S" and block.itemsize:
        return plain(block).view(np.uint8), block.itemsize
    if block.dtype.kind == "U" and block.itemsize:
        codes = plain(block).view(np.uint32)
        codes = codes if codes.max() < 256 else np.minimum(codes, 255)
        return codes.astype(np.uint8), block.itemsize // 4
    try:
        joined = "\0".join(block.tolist())
    except TypeError:
        joined = ""
    text = np.frombuffer((joined + "\0").encode("ascii", "replace"), np.uint8)
    if not joined or len(text) - np.count_nonzero(text) != len(block):
        joined = "".join(item.replace("\0", "?") + "\0" for item in _texts(x, block, start))
        text = np.frombuffer(joined.encode("ascii", "replace"), np.uint8)
    return text, 0


def _texts(x: np.ndarray, block: np.ndarray, start: int) -> list[str]:
    items = block.tolist()
    for index, item in enumerate(items):
        if type(item) is not str:
            items[index] = _as_str(item, x, start + index)
    return items


def _as_str(item: Any, x: np.ndarray, index: int) -> str:
    if isinstance(item, str):
        return str(item)
    try:
        return str(item, "utf-8")
    except UnicodeDecodeError:
        cause, fix = "which is not UTF-8", "Decode it with its own encoding first."
    except TypeError:
        cause = "but an object array must hold text alone"
        fix = "Give numbers a numeric dtype, or use str()."
    raise refusal("cast", f"{_where(x, index)} is {brief(item)}, {cause}.", fix)


def _parse_every_digit(item: str, to_odd: bool) -> tuple[int, bool]:
    """For the rare text whose 20th digit or beyond decides its rounding."""
    exact = Decimal(item.strip())
    value = float(exact)
    inexact = Decimal(value) != exact
    if to_odd and inexact and Decimal(abs(value)) > exact.copy_abs():
        value = math.nextafter(value, 0)
    bits = int(np.float64(value).view(np.int64))
    return bits | 1 if to_odd and inexact else bits, inexact


def _where(x: np.ndarray, index: int) -> str:
    if not x.ndim:
        return "the input"
    place = index_of(index, x.shape)
    return f"the element at index {place[0] if len(place) == 1 else place}"


def _refusal(where: str, item: str, status: int, target: Format) -> ToolkitError:
    if status == parsing.DOES_NOT_FIT:
        return refusal(
            "cast",
            f"{where} is {brief(item)}, which does not fit {target.name} ({target.lowest} to "
            f"{target.largest}).",
            "Cast to a wider type or to a float.",
        )
    words = "true, false, " if target.kind == "bool" else ""
    return refusal(
        "cast",
        f"{where} is {brief(item)}, which is not a number.",
        f"Write {words}12, -1.5, 2e-3, inf or nan, with no separators or units.",
    )
