"""Reads a saved notebook's cells, and the verdicts that its checks showed. Nothing is run."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

Shown = Literal["right", "wrong", "unanswered", "unseen"]

_CHECK = re.compile(
    r"""\b(?:tk|toolkit|tensorglass)\.check\(\s*(?:exercise\s*=\s*)?["'](\w+)["']"""
)
_ADOPTION = re.compile(r"toolkit\.course\.source import adopt\b(.*)", re.S)
# How a verdict begins, in every release. The first that fits is taken.
_OPENINGS: dict[str, Shown] = {
    "✓ Right": "right",
    "Not answered yet": "unanswered",
    "✗ The bug is still there": "unanswered",
    "✗ ": "wrong",
}


class SavedCell(NamedTuple):
    kind: str
    source: str
    printed: str

    @property
    def checked(self) -> list[str]:
        """The exercise of each call to `tk.check`, in order."""
        return _CHECK.findall(re.sub("#.*", "", self.source))


def cells_in(content: bytes) -> list[SavedCell] | None:
    """None if it is no notebook. Asks less of the file than nbformat does, to lose less of it."""
    try:
        cells = json.loads(content)["cells"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    if not isinstance(cells, list):
        return None
    return [
        SavedCell(_text(cell, "cell_type"), _text(cell, "source"), _printed(cell)) for cell in cells
    ]


def cells_of(path: Path) -> list[SavedCell] | None:
    try:
        return cells_in(path.read_bytes())
    except OSError:
        return None


def _field(holder: object, key: str) -> object:
    return holder.get(key) if isinstance(holder, dict) else None


def _text(holder: object, key: str) -> str:
    """A notebook keeps text as one string, or as a list of lines."""
    value = _field(holder, key)
    return "".join(map(str, value)) if isinstance(value, list | str) else ""


def _printed(cell: object) -> str:
    outputs = _field(cell, "outputs")
    if not isinstance(outputs, list):
        return ""
    texts = [_text(out, "text") + _text(_field(out, "data"), "text/plain") for out in outputs]
    return "\n".join(texts)


def own_checks_in(cells: Sequence[SavedCell]) -> str | None:
    """The checks that an instructor's own lesson carries. Each copy of it has the same text."""
    for cell in cells:
        if cell.kind == "code" and (found := _ADOPTION.search(cell.source)):
            return found[1].strip()
    return None


def saved_verdicts(cells: Sequence[SavedCell]) -> dict[str, Shown]:
    """For each exercise that is checked, the last verdict on an answer that was not blank."""
    verdicts: dict[str, Shown] = {}
    for cell in cells:
        for exercise, shown in _verdicts_under(cell) if cell.kind == "code" else ():
            if shown in ("right", "wrong") or verdicts.get(exercise, "unanswered") == "unanswered":
                verdicts[exercise] = shown
    return verdicts


def _verdicts_under(cell: SavedCell) -> Iterator[tuple[str, Shown]]:
    """Jupyter shows only a cell's last value, so it is the earlier checks that go unseen."""
    exercises = cell.checked
    shown = [kind for line in cell.printed.splitlines() if (kind := _kind_of(line))]
    if len(set(exercises)) == 1:  # perhaps in a loop
        exercises = exercises[:1] * max(len(shown), 1)
    filler: Shown = "unseen" if shown else "unanswered"
    padded = [filler] * len(exercises) + shown
    return zip(exercises, padded[len(shown) :], strict=True)


def _kind_of(line: str) -> Shown | None:
    return next((kind for opening, kind in _OPENINGS.items() if line.startswith(opening)), None)
