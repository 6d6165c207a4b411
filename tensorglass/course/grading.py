"""Marks handed-in notebooks with the instructor's checks."""

import csv
import io
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import NamedTuple

from tensorglass.course.notebook_runner import Mark, NotebookRunner
from tensorglass.course.progress import CHECKED, Cell, cells_of
from tensorglass.course.source import Exercise, Lesson, exercises, exercises_in, lessons, title_of
from toolkit.errors import counted, refusal
from toolkit.progress import progress
from toolkit.tables import Document, Report, Table, printable

MOST_WORKERS, MOST_NOTES = 8, 4


class Row(NamedTuple):
    file: str
    marks: dict[str, Mark]  # for each exercise of its own lesson
    note: str

    def score(self, exercise: str) -> int:
        return int(exercise in self.marks and self.marks[exercise].kind == "right")


@dataclass(frozen=True, repr=False)
class Marks(Report):
    exercises: list[str]
    rows: list[Row]

    def csv(self) -> bytes:
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
        csv.writer(text).writerow(["file", *self.exercises, "total", "note"])
        for row in self.rows:
            scores = [row.score(name) for name in self.exercises]
            writer.writerow([_as_text(row.file), *scores, sum(scores), _as_text(row.note)])
        return text.getvalue().encode()

    def document(self) -> Document:
        given = [(name, mark) for row in self.rows for name, mark in row.marks.items()]
        counts = []
        for name in self.exercises:
            kinds = Counter(mark.kind for other, mark in given if other == name)
            right, blank = kinds["right"], kinds["unanswered"]
            counts.append((name, right, kinds.total() - right - blank, blank))
        counts.sort(key=lambda count: -count[2] - count[3])
        parts: Document = [Table(["exercise", "right", "wrong", "unanswered"], counts)]
        if named := Counter((name, mark.mistake) for name, mark in given if mark.mistake):
            common = [(count, *mistake) for mistake, count in named.most_common(10)]
            parts.append(Table(["times", "exercise", "commonest mistakes"], common))
        if noted := [(row.file, row.note) for row in self.rows if row.note]:
            parts.append(Table(["file", "note"], noted))
        marked = sum(bool(row.marks) for row in self.rows)
        return [*parts, f"Marked {marked} of {counted(len(self.rows), 'notebook')}."]


def _as_text(words: str) -> str:
    """A spreadsheet would take a cell that begins with one of these signs for a formula."""
    words = printable(words)
    return f"'{words}" if words.lstrip().startswith(("=", "+", "-", "@")) else words


def grade(handed_in: Path, own: Lesson | None, seconds: float) -> Marks:
    """Mark a notebook, or all those under a folder, by `own` or else by the course's lessons."""
    root = handed_in if handed_in.is_dir() else handed_in.parent
    found = sorted(root.rglob("*.[iI][pP][yY][nN][bB]")) if handed_in.is_dir() else [handed_in]
    names = [path.relative_to(root).as_posix() for path in found if path.is_file()]
    if not (names := [name for name in names if "/." not in f"/{name}"]):
        raise refusal("grade", f"there is no notebook in {handed_in}.", "Give a folder of them.")
    cancelled = Event()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(min(cores or 1, MOST_WORKERS)) as pool:
        try:
            jobs = [pool.submit(_row, root, name, own, seconds, cancelled) for name in names]
            rows = [job.result() for job in progress(jobs, "grade", "notebooks")]
        finally:
            cancelled.set()
    known = [task.name for task in exercises_in(own)] if own else exercises()
    columns = [name for name in known if own or any(name in row.marks for row in rows)]
    if not (columns or own) and all(cells_of(root / name) for name in names):
        cause = "no notebook here is one of the course's lessons."
        raise refusal("grade", cause, "For a lesson of your own, add --from and its Markdown file.")
    return Marks(columns, rows)


def _row(root: Path, name: str, own: Lesson | None, seconds: float, cancelled: Event) -> Row:
    if (cells := cells_of(root / name)) is None:
        return Row(name, {}, "damaged: it cannot be read as a notebook")
    code = [cell.source if cell.kind == "code" else "" for cell in cells]
    if own is None and any("toolkit.course.source import adopt" in text for text in code):
        return Row(name, {}, "not marked: it is a lesson of your own, so give --from")
    runner = NotebookRunner(code, exercises_in(own) if own else _set_in(cells), seconds)
    if runner.tasks:
        runner.run(cancelled)
    steps = sorted(runner.troubles, key=lambda step: step not in runner.fatal)
    notes = [f"{s.exercise or f'cell {s.cell + 1}'} {runner.troubles[s]}" for s in steps]
    notes += [f"{k} never ends" for k, m in runner.marks.items() if m.kind == "endless loop"]
    if not runner.marks:
        notes.append("it holds none of the exercises")
    blank = {task.name: Mark("unanswered") for task in runner.tasks}
    return Row(name, blank | runner.marks, "; ".join(notes[:MOST_NOTES]))


def _set_in(cells: list[Cell]) -> list[Exercise]:
    """The exercises of each lesson whose title or checks are here, or else whose answers are."""
    text = "\n".join(cell.source for cell in cells)
    checked, defined = CHECKED.findall(text), re.findall(r"^(?:def )?(\w+) *[(=]", text, re.M)
    by_check, by_answer = [], []
    for lesson in lessons().values():
        tasks = exercises_in(lesson)
        if f"# {title_of(lesson)}\n" in text or any(task.name in checked for task in tasks):
            by_check += tasks
        if any(task.name in defined for task in tasks):
            by_answer += tasks
    return by_check or by_answer
