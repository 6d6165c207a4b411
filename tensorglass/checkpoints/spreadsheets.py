"""Tables of numbers in text, as spreadsheets, pandas and `np.savetxt` save them.

The file is cut into cells. What is not data is set aside: a title, empty rows and columns, row
numbers and headings. The rest is cast from text. Where a file can be read in two ways, it says so.
"""

import csv
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import BOOL, FLOAT64, INT64, STRING, UINT64, Format
from toolkit.ops.cast import cast

Rows = dict[int, list[str]]  # the cells of each line, by its number

_HAS_ONE_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_DIGITS_THAT_FIT_INT64 = 18
_MOST_GAPS_LISTED = 9


@dataclass(frozen=True)
class _Sheet:
    """Cells of text, with the line and the column of the file that each came from."""

    cells: np.ndarray
    lines: list[int]
    columns: list[int]

    def part(self, rows: slice = slice(None), columns: slice = slice(None)) -> "_Sheet":
        return _Sheet(self.cells[rows, columns], self.lines[rows], self.columns[columns])


def read_table(file: Path, fmt: Format | None) -> np.ndarray | dict[str, np.ndarray]:
    """A 2-d array; or, under a row of headings, a dict of named columns."""
    rows, separator = _rows(file)
    is_text = fmt is STRING
    grid = _grid(file, rows, separator, may_have_title=not is_text)
    cells = grid.cells
    has_row_numbers = cells.size > 0 and cells[0, 0] == "" and _counts_up(cells[1:, 0])  # pandas'
    if has_row_numbers:
        grid = grid.part(columns=slice(1, None))
    first = grid.cells[0].tolist()
    has_headings = has_row_numbers or (not is_text and _are_words(first))
    body = grid.part(rows=slice(1, None)) if has_headings else grid
    if not body.cells.size:
        raise refusal("load", f"{file.name} has no rows of numbers.", "Check how it was saved.")

    if gaps := _gaps(rows, grid):
        _warn(f"left out as empty, so what follows has moved: {', '.join(gaps)}.")
    if not has_headings and _counts_up(first) and not _counts_up(body.cells.ravel()):
        _warn("the first row, 0, 1, ..., is read as data. If not, use to_csv(header=False).")
    may_have_fractions = fmt is None or fmt.is_float
    if separator == "," and may_have_fractions and not has_headings and _may_be_one_column(body):
        _warn(
            f"{file.name} is read as two columns, but its commas may be decimal commas, as in "
            f"{','.join(first)}. If they are, write points. If not, give an integer dtype=."
        )
    if separator != "," and not is_text:
        body = _with_decimal_points(body)

    if not has_headings or _counts_up(first):
        return _typed(file, body, fmt)
    if len(set(first)) < len(first):
        raise refusal("load", f"{file.name} repeats a heading, {brief(first)}.", "Rename one.")
    return {
        heading: _typed(file, body.part(columns=slice(k, k + 1)), fmt)[:, 0]
        for k, heading in enumerate(first)
    }


def _warn(message: str) -> None:
    warnings.warn(f"load: {message}", stacklevel=4)  # at the call of tk.load


def _rows(file: Path) -> tuple[Rows, str]:
    """The cells, and the separator that was found between them."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
        separator = _separator(file, lines)
        # Excel may name its separator on a line of its own, and np.savetxt puts # before headings.
        bare = (re.sub(r"^sep=.$|^# ", "", line).strip(" ") for line in lines)
        parsed = csv.reader(bare, delimiter=separator, skipinitialspace=True, strict=True)
        rows = {line: [cell.strip() for cell in cells] for line, cells in enumerate(parsed, 1)}
    except (UnicodeError, csv.Error) as error:
        cause = f"{file.name} is not a whole table in UTF-8; it may be UTF-16 ({error})."
        raise refusal("load", cause, "Save it as 'CSV UTF-8'.") from None
    is_one_column = all(len(cells) < 2 for cells in rows.values())  # where a blank line is a gap
    return {line: cells for line, cells in rows.items() if cells or is_one_column}, separator


def _separator(file: Path, lines: list[str]) -> str:
    """The first of the usual ones that most lines have."""
    full = [line.strip(" ") for line in lines if line.strip()]
    may_be_spaced = file.suffix.lower() == ".txt" or (full and _is_figures(full[-1]))
    for separator in "\t;, " if may_be_spaced else "\t;,":
        if len([line for line in full if separator in line]) > len(full) / 2:
            return separator
    return ","


def _grid(file: Path, rows: Rows, separator: str, may_have_title: bool) -> _Sheet:
    """The rows and columns that hold anything, below any title."""
    columns = sorted({k for cells in rows.values() for k, cell in enumerate(cells) if cell})
    lines = [line for line, cells in rows.items() if any(cells)]
    while (
        may_have_title and len(lines) > 1 and _is_title(rows[lines[0]], rows[lines[1]], separator)
    ):
        del lines[0]
    for line in lines:
        if len(rows[line]) <= columns[-1]:
            cause = f"line {line} of {file.name} has fewer cells than the others."
            raise refusal(
                "load", cause, "Fill it in, or remove it. Write any decimals with a point."
            )
    cells = [[rows[line][k] for k in columns] for line in lines]
    return _Sheet(np.array(cells or [[]], object), lines, columns)


def _gaps(rows: Rows, grid: _Sheet) -> list[str]:
    """The empty rows and columns that lie inside the table."""
    inside = range(grid.lines[0], grid.lines[-1])
    gaps = [f"line {line}" for line, cells in rows.items() if line in inside and not any(cells)]
    inside = range(grid.columns[0], grid.columns[-1])
    gaps += [f"column {k + 1}" for k in sorted({*inside} - {*grid.columns})]
    return gaps[:_MOST_GAPS_LISTED]


def _is_title(cells: list[str], below: list[str], separator: str) -> bool:
    """Not if it may be too few headings, as over `1,5`: one number, with a decimal comma."""
    count, count_below = (len([cell for cell in row if cell]) for row in (cells, below))
    if not cells[0] or count >= count_below or any(map(_is_figures, cells)):
        return False
    may_be_one_number = re.fullmatch(r"[+-]?\d+,\d+", separator.join(below))
    return separator == " " or _are_words(below) or (count == 1 and not may_be_one_number)


def _may_be_one_column(body: _Sheet) -> bool:
    """Whether each line could be one number with a decimal comma, as in 1,75."""
    if not all(_HAS_ONE_COMMA.fullmatch(",".join(row)) for row in body.cells):
        return False
    cells = body.cells.ravel()
    is_a_count = _counts_up(cells) or _counts_up(["0", *cells])  # as 1,2 over 3,4 plainly is
    return not is_a_count


def _with_decimal_points(body: _Sheet) -> _Sheet:
    """Commas become points if one of them cannot be for thousands, and no number has a point."""
    has_points = any("." in cell and _is_figures(cell) for cell in body.cells.flat)
    has_decimal_commas = any(
        _HAS_ONE_COMMA.fullmatch(cell) and not _MAY_BE_THOUSANDS.fullmatch(cell)
        for cell in body.cells.flat
    )
    if has_points or not has_decimal_commas:
        return body
    cells = [cell.replace(",", ".") if _is_figures(cell) else cell for cell in body.cells.flat]
    return replace(body, cells=np.array(cells, object).reshape(body.cells.shape))


def _are_words(cells: Iterable[str]) -> bool:
    """Any number can be cast to bool, as can True and False. Other text cannot."""
    return not any(_fits(cell.replace(",", ""), BOOL) for cell in cells)


def _is_figures(text: str) -> bool:
    """Whether it looks like one number or several, whatever its marks mean."""
    return bool(re.fullmatch(r"(?i)([-+.,e\d ]|nan|inf)+", text) and text.strip("-+.,eE "))


def _counts_up(cells: list[str] | np.ndarray) -> bool:
    return len(cells) > 0 and all(cell == str(k) for k, cell in enumerate(cells))


def _fits(cell: str, fmt: Format) -> bool:
    try:
        cast([cell], fmt)
    except ToolkitError:
        return False
    return True


def _natural_type(cells: set[str]) -> Format:
    if all(cell.lstrip("+-").isdecimal() for cell in cells):
        long = [cell for cell in cells if len(cell) > _DIGITS_THAT_FIT_INT64]
        return INT64 if all(_fits(cell, INT64) for cell in long) else UINT64
    if all(cell.lower() in ("true", "false") for cell in cells):
        return BOOL
    has_a_number = any(re.search(r"\d", cell) or _fits(cell, FLOAT64) for cell in cells)
    return FLOAT64 if has_a_number else STRING


def _typed(file: Path, grid: _Sheet, fmt: Format | None) -> np.ndarray:
    """The cells as numbers, or an error that gives the place of the first that is not one."""
    fmt = fmt or _natural_type(set(grid.cells.flat))
    with suppress(ToolkitError):
        return cast(grid.cells, fmt)
    row, column = next(at for at, cell in np.ndenumerate(grid.cells) if not _fits(cell, fmt))
    cell = grid.cells[row, column]
    place = f"line {grid.lines[row]}, column {grid.columns[column] + 1} of {file.name}"
    doubt = " A mark in it may be a decimal comma, or for thousands." if "," in cell else ""
    cause = f"{place} is {brief(cell) if cell else 'empty'}, which is not a {fmt.name}.{doubt}"
    raise refusal("load", cause, "Write plain numbers, as in 1234.5, under one row of headings.")
