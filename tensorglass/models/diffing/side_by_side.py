"""Two models' steps in two columns, lined up as a text diff lines up two files."""

from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from textwrap import wrap
from typing import NamedTuple

from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.step_text import called, in_full, tail
from tensorglass.models.record import Record
from toolkit.tables import Table

ALIKE, DIFFERENT, ONLY_REFERENCE, ONLY_CANDIDATE = " ", "|", "<", ">"  # as in `diff -y`
LEGEND = "| marks steps that differ, < one that only the reference has, > only the candidate."
MOST_ROWS = 14
LONGEST_NAME, LONGEST_CELL = 22, 58  # characters, so that two columns fit a wide terminal


class Cell(NamedTuple):
    call: str
    where: str  # the node's name, or the file and line
    code: str  # that line's text


class Row(NamedTuple):
    reference: Cell | None
    mark: str
    candidate: Cell | None
    is_blamed: bool = False


def lined_up(
    steps: tuple[Sequence[GraphStep], Sequence[GraphStep]],
    records: tuple[Record, Record],
    blamed: Collection[GraphStep],
    differing: Collection[GraphStep],
) -> tuple[Row, ...]:
    """Each argument's pair is the reference's, and the candidate's.

    `differing` holds steps that are known to differ, though they may read alike.
    """
    left, right = ([step.plain_op for step in side] for side in steps)
    rows = []
    for _, *ends in SequenceMatcher(None, left, right, autojunk=False).get_opcodes():
        for theirs, ours in zip_longest(steps[0][slice(*ends[:2])], steps[1][slice(*ends[2:])]):
            if theirs is None or ours is None:
                mark = ONLY_CANDIDATE if theirs is None else ONLY_REFERENCE
            else:
                is_alike = called(theirs) == called(ours) and ours not in differing
                mark = ALIKE if is_alike else DIFFERENT
            reference = _cell(theirs, records[0]) if theirs else None
            candidate = _cell(ours, records[1]) if ours else None
            rows.append(Row(reference, mark, candidate, theirs in blamed or ours in blamed))
    return tuple(rows)


def agreeing(steps: tuple[GraphStep, GraphStep], records: tuple[Record, Record]) -> Row:
    """Two steps whose results agree, however they are written."""
    return Row(_cell(steps[0], records[0]), ALIKE, _cell(steps[1], records[1]))


def _cell(step: GraphStep, record: Record) -> Cell:
    call, line = in_full(step, record, LONGEST_NAME), step.line
    return Cell(call, line.place, line.text) if line else Cell(call, step.name, "")


def shortened(rows: Sequence[Row]) -> tuple[Sequence[Row], str]:
    """The rows to show, which include the first that is blamed, and a note on any others."""
    if len(rows) <= MOST_ROWS:
        return rows, ""
    blamed = next((k for k, row in enumerate(rows) if row.is_blamed), 0)
    start = min(max(blamed - MOST_ROWS // 2, 0), len(rows) - MOST_ROWS)
    note = (
        f"These are rows {start + 1} to {start + MOST_ROWS} of {len(rows)}: .first.steps has all."
    )
    return rows[start : start + MOST_ROWS], note


def as_table(rows: Sequence[Row]) -> Table:
    """Each step's call, and under that where it is. A line of code is given once for its steps."""
    lines: list[tuple[str, str, str]] = []
    last_places = ["", ""]
    for row in rows:
        texts: tuple[list[str], list[str]] = [], []
        for side, cell in enumerate((row.reference, row.candidate)):
            if cell is None:
                continue
            texts[side].append(_clipped(cell.call))
            if cell.where != last_places[side]:
                texts[side].append(f"  at {tail(cell.where, LONGEST_CELL - 5)}")
                texts[side].extend(f"  {part}" for part in wrap(cell.code, LONGEST_CELL - 2))
            last_places[side] = cell.where
        lines += zip_longest(texts[0], [row.mark], texts[1], fillvalue="")
    return Table(("the reference's steps", "", "the candidate's steps"), lines)


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_CELL else f"{text[: LONGEST_CELL - 1]}…"
