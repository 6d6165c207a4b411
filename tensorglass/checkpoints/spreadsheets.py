"""Tables of numbers in text, as spreadsheets, pandas and `np.savetxt` save them."""

import csv
import re
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import BOOL, FLOAT64, INT64, STRING, UINT64, Format
from toolkit.ops.cast import cast

_DECIMAL_COMMA = re.compile(r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?\d+,\d+([eE][+-]?\d+)?")  # not 1,000
_warn = partial(warnings.warn, stacklevel=3)


def read_table(file: Path, row: Format | None) -> np.ndarray | dict[str, np.ndarray]:
    """A 2-d array; or, under a row of headings, a dict of named columns."""
    found, mark = _cells(file)
    width = max(map(len, found.values()), default=0)
    columns = [k for k in range(width) if any(any(cells[k : k + 1]) for cells in found.values())]
    lines = [n for n, cells in found.items() if any(cells)]
    while row is not STRING and lines[1:] and _is_title(found[lines[0]], found[lines[1]], mark):
        del found[lines.pop(0)]
    if short := [n for n in lines if len(found[n]) <= columns[-1]]:
        cause = f"line {short[0]} of {file.name} has fewer cells than the others."
        raise refusal("load", cause, "Fill it in, or remove it. Write any decimals with a point.")
    table = np.array([[found[n][k] for k in columns] for n in lines] or [[]], object)
    if table.size and table[0, 0] == "" and _counts_up(table[1:, 0]):  # pandas' row numbers
        table, columns, has_headings = table[:, 1:], columns[1:], True
    else:
        has_headings = row is not STRING and _are_words(table[0])
    first, body, places = table[0].tolist(), table[int(has_headings) :], lines[has_headings:]
    if not body.size:
        raise refusal("load", f"{file.name} has no rows of numbers.", "Check how it was saved.")
    gaps = [f"line {n}" for n in found if lines[0] < n < lines[-1] and not any(found[n])]
    gaps += [f"column {k + 1}" for k in range(columns[0], columns[-1]) if k not in columns]
    if gaps:
        _warn(f"load: left out as empty, so what follows has moved: {', '.join(gaps[:9])}.")
    if not has_headings and _counts_up(first) and not _counts_up(body.ravel()):
        _warn("load: the first row, 0, 1, ..., is read as data. If not, use to_csv(header=False).")
    has_points = any("." in cell and _is_figures(cell) for cell in body.flat)  # perhaps thousands
    has_commas = mark != "," and any(map(_DECIMAL_COMMA.fullmatch, body.flat))
    if has_commas and not has_points and row is not STRING:
        body = np.frompyfunc(lambda c: c.replace(",", ".") if _is_figures(c) else c, 1, 1)(body)
    if not has_headings or _counts_up(first):
        return _typed(file, body, row, places, columns)
    if len(set(first)) < len(first):
        raise refusal("load", f"{file.name} repeats a heading, {brief(first)}.", "Rename one.")
    each = (_typed(file, body[:, [k]], row, places, columns[k:])[:, 0] for k in range(len(first)))
    return dict(zip(first, each, strict=True))


def _cells(file: Path) -> tuple[dict[int, list[str]], str]:
    """By line number; and the separator, which is the one that most lines have."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
        full = [line.strip(" ") for line in lines if line.strip()]
        may_be_spaced = file.suffix.lower() == ".txt" or _is_figures("".join(full[-1:]))
        marks = "\t;, " if may_be_spaced else "\t;,"
        mark = next((m for m in marks if 2 * sum(m in line for line in full) > len(full)), ",")
        rows = csv.reader(
            (re.sub(r"^sep=.$|^# ", "", line).strip(" ") for line in lines),
            delimiter=mark, skipinitialspace=True, strict=True,
        )  # fmt: skip
        found = {n: [cell.strip() for cell in cells] for n, cells in enumerate(rows, 1)}
    except (UnicodeError, csv.Error) as error:
        cause = f"{file.name} is not a whole table in UTF-8; it may be UTF-16 ({error})."
        raise refusal("load", cause, "Save it as 'CSV UTF-8'.") from None
    is_one_column = all(len(cells) < 2 for cells in found.values())  # where a blank line is a gap
    return {n: cells for n, cells in found.items() if cells or is_one_column}, mark


def _is_title(cells: list[str], below: list[str], mark: str) -> bool:
    """Not if it may be too few headings, as over `1,5`: one number, with a decimal comma."""
    count, may_be_one = sum(map(bool, cells)), re.fullmatch(r"[+-]?\d+,\d+", mark.join(below))
    is_clear = mark == " " or _are_words(below) or (count == 1 and not may_be_one)
    is_narrower = cells[0] and count < sum(map(bool, below))
    return bool(is_narrower and is_clear) and not any(map(_is_figures, cells))


def _are_words(cells: list[str] | np.ndarray) -> bool:
    return not any(_fits(cell.replace(",", ""), BOOL) for cell in cells)


def _is_figures(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)([-+.,e\d ]|nan|inf)+", text) and text.strip("-+.,eE "))


def _counts_up(cells: list[str] | np.ndarray) -> bool:
    return len(cells) > 0 and all(cell == str(k) for k, cell in enumerate(cells))


def _fits(cell: str, row: Format) -> bool:
    with suppress(ToolkitError):
        return cast([cell], row) is not None
    return False


def _typed(
    file: Path, text: np.ndarray, row: Format | None, lines: list[int], columns: list[int]
) -> np.ndarray:
    cells = set(text.flat)
    if row is None and all(cell.lstrip("+-").isdecimal() for cell in cells):
        row = INT64 if all(len(cell) < 19 or _fits(cell, INT64) for cell in cells) else UINT64
    elif row is None and all(cell.lower() in ("true", "false") for cell in cells):
        row = BOOL
    elif row is None:
        row = FLOAT64 if any(re.search(r"\d", c) or _fits(c, FLOAT64) for c in cells) else STRING
    with suppress(ToolkitError):
        return cast(text, row)
    (line, place), cell = next(pair for pair in np.ndenumerate(text) if not _fits(pair[1], row))
    what = f"{brief(cell) if cell else 'empty'}, which is not a {row.name}"
    doubt = " A mark in it may be a decimal comma, or for thousands." if "," in cell else ""
    cause = f"line {lines[line]}, column {columns[place] + 1} of {file.name} is {what}.{doubt}"
    raise refusal("load", cause, "Write plain numbers, as in 1234.5, under one row of headings.")
