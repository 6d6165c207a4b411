"""CSV and TSV files of numbers, as spreadsheets save them."""

import csv
import warnings
from pathlib import Path

import numpy as np

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import BOOL, FLOAT64, INT64, STRING, UINT64, Format
from toolkit.ops.cast import cast


def read_table(file: Path, row: Format | None) -> np.ndarray | dict[str, np.ndarray]:
    """A 2-d array; or, under a row of headings, a dict of named columns."""
    lines = _cells(file)
    first = next(iter(lines.values()), [])
    has_index = first[:1] == [""] and _counts_up([cells[0] for cells in lines.values()][1:])
    has_headings = has_index or (
        row is not STRING and not any(_is_number(cell, BOOL) for cell in first)
    )
    body = dict(list(lines.items())[has_headings:])
    if not body:
        raise refusal("load", f"{file.name} has no rows of numbers.", "Check how it was saved.")
    for number, cells in body.items():
        if len(cells) != len(first):
            raise refusal(
                "load",
                f"line {number} of {file.name} has {len(cells)} cells, but the first has "
                f"{len(first)}.",
                "Remove any title lines, and use decimal points and not commas.",
            )
    skipped = int(has_index)
    text, first = np.array(list(body.values()), object)[:, skipped:], first[skipped:]
    if not has_headings and _counts_up(first) and not _counts_up(text.ravel().tolist()):
        warnings.warn(
            f"load: the first row of {file.name} counts up from 0, and is read as data. If those "
            "are pandas' column numbers, save it again with header=False.",
            stacklevel=3,
        )
    if not has_headings or _counts_up(first):
        return _numbers(file, text, row, list(body), skipped)
    if len(set(first)) < len(first):
        raise refusal("load", f"{file.name} repeats a heading, {brief(first)}.", "Rename one.")
    return {
        heading: _numbers(file, text[:, k : k + 1], row, list(body), skipped + k)[:, 0]
        for k, heading in enumerate(first)
    }


def _counts_up(cells: list[str]) -> bool:
    """As pandas labels the rows and columns that have no names."""
    return bool(cells) and all(cell == str(k) for k, cell in enumerate(cells))


def _cells(file: Path) -> dict[int, list[str]]:
    """By line number, without the empty rows and columns that spreadsheets leave."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
        if "\0" in lines[0]:
            raise UnicodeError
        first = next((line for line in lines if line.strip()), "")
        separator = next(
            (mark for mark in "\t;" if mark in first),
            "," if file.suffix.lower() == ".csv" else "\t",
        )
        if first.startswith("sep=") and len(first) == 5:
            separator, lines[lines.index(first)] = first[4], ""
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        found = {k: [cell.strip() for cell in cells] for k, cells in enumerate(reader, 1)}
    except UnicodeError:
        raise refusal(
            "load",
            f"{file.name} is not UTF-8 text; it may be UTF-16 or a Windows code page.",
            "Save it as 'CSV UTF-8'.",
        ) from None
    except csv.Error as error:
        raise refusal(
            "load", f"{file.name} is not a whole table ({error}).", "Save it again."
        ) from None
    used = sorted({k for cells in found.values() for k, cell in enumerate(cells) if cell})
    return {
        n: [cells[k] for k in used if k < len(cells)] for n, cells in found.items() if any(cells)
    }


def _is_number(cell: str, row: Format) -> bool:
    try:
        cast([cell], row)
    except ToolkitError:
        return False
    return True


def _numbers(
    file: Path, text: np.ndarray, row: Format | None, lines: list[int], column: int
) -> np.ndarray:
    if row is None:
        cells = text.ravel().tolist()
        row = FLOAT64
        if all(cell.lstrip("+-").isdecimal() for cell in cells):
            row = INT64 if all(len(c) < 19 or _is_number(c, INT64) for c in cells) else UINT64
        elif all(cell.lower() in ("true", "false") for cell in cells):
            row = BOOL
        elif not any(character.isdigit() for cell in cells for character in cell) and not any(
            _is_number(cell, row) for cell in set(cells)
        ):
            row = STRING  # a column of labels or remarks
    try:
        return cast(text, row)
    except ToolkitError:
        (line, place), cell = next(
            pair for pair in np.ndenumerate(text) if not _is_number(pair[1], row)
        )
    mend = "Write plain numbers, with headings in the first row only"
    if "," in cell:
        mend = (
            "Its comma may be a decimal comma or mark thousands. Save plain numbers, as in 1234.5"
        )
    raise refusal(
        "load",
        f"line {lines[line]}, column {column + place + 1} of {file.name} is "
        f"{brief(cell) if cell else 'empty'}, which is not a {row.name}.",
        f"{mend}.",
    )
