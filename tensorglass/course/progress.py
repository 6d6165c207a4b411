"""Reads saved notebooks, to show which exercises have been ticked."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tensorglass.course.source import exercises_in, lessons
from toolkit.tables import Document, Report, Table

CHECKED = re.compile(r"""^[^#\n]*\btk\.check\(\s*["'](\w+)["']""", re.M)


class Cell(NamedTuple):
    kind: str
    source: str
    printed: str


def cells_of(path: Path) -> list[Cell] | None:
    """None if it is no notebook. Asks less of the file than nbformat does, to lose less of it."""

    def text(holder: object, key: str) -> str:
        value = holder.get(key) if isinstance(holder, dict) else None
        return "".join(map(str, value)) if isinstance(value, list | str) else ""

    def printed(outputs: object) -> str:
        shown = [o for o in outputs if isinstance(o, dict)] if isinstance(outputs, list) else []
        return "\n".join(text(o, "text") + text(o.get("data"), "text/plain") for o in shown)

    try:
        return [
            Cell(text(cell, "cell_type"), text(cell, "source"), printed(cell.get("outputs")))
            for cell in (
                c if isinstance(c, dict) else {} for c in json.loads(path.read_bytes())["cells"]
            )
        ]
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None


@dataclass(frozen=True, repr=False)
class Progress(Report):
    """`ticks[notebook][exercise]` says whether its check was right when the notebook was saved."""

    ticks: dict[str, dict[str, bool]]
    damaged: list[str]

    def document(self) -> Document:
        rows = [
            [name, f"{sum(row.values())} of {len(row)}", next((k for k in row if not row[k]), "")]
            for name, row in self.ticks.items()
        ]
        every = [tick for row in self.ticks.values() for tick in row.values()]
        return [
            Table(["notebook", "ticked", "next"], rows),
            f"{sum(every)} of {len(every)} exercises are ticked, in the notebooks as last saved.",
            *(f"{name}.ipynb cannot be read." for name in self.damaged),
        ]


def progress(folder: str | Path = ".") -> Progress:
    """What has been ticked in a folder's notebooks. Nothing is run."""
    ticks = {k: {task.name: False for task in exercises_in(v)} for k, v in lessons().items()}
    damaged = []
    for path in sorted(Path(folder).glob("[!.]*.ipynb")):
        if (cells := cells_of(path)) is None:
            damaged.append(path.stem)
        row = ticks.setdefault(path.stem, {})
        for cell in (cell for cell in cells or () if cell.kind == "code"):
            names = CHECKED.findall(cell.source)
            is_right = len(re.findall("^✓ Right", cell.printed, re.M)) >= len(names)
            row |= {name: is_right or row.get(name, False) for name in names}
    return Progress({name: row for name, row in ticks.items() if row}, damaged)
