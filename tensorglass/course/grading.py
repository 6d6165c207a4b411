"""Marks handed-in notebooks with the instructor's checks.

Every file gets a row. Wherever a student may expect a mark that is not given, its note says why.
"""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import NamedTuple

from tensorglass.course.notebook_runner import Mark, NotebookRunner, Statement
from tensorglass.course.saved_notebooks import SavedCell, own_checks_in, saved_verdicts
from tensorglass.course.source import Exercise, Lesson, exercises, exercises_in, lessons, title_of
from tensorglass.course.submissions import Submission, submissions_in
from toolkit.errors import counted, refusal
from toolkit.progress import progress
from toolkit.tables import Document, Report, Table, printable

MOST_WORKERS = 8  # each is a Python with Numba loaded, so memory runs out before cores do
MOST_ERRORS = 4  # told in one note: the first error in a notebook often causes the rest
MOST_MISTAKES = 10  # in the summary


class Row(NamedTuple):
    file: str
    marks: dict[str, Mark]  # for each exercise of its own lesson
    note: str

    def score(self, exercise: str) -> int:
        mark = self.marks.get(exercise)
        return 1 if mark and mark.kind == "right" else 0


@dataclass(frozen=True, repr=False)
class Marks(Report):
    exercises: list[str]
    rows: list[Row]

    def csv(self) -> bytes:
        """UTF-8 with a byte-order mark, without which Excel garbles a name such as José."""
        text = io.StringIO()
        csv.writer(text).writerow(["file", *self.exercises, "total", "note"])
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        for row in self.rows:
            scores = [row.score(name) for name in self.exercises]
            writer.writerow([_as_text(row.file), *scores, sum(scores), _as_text(row.note)])
        return text.getvalue().encode("utf-8-sig")

    def document(self) -> Document:
        """The exercises with the most missed first, the commonest mistakes, and the notes."""
        given = [(name, mark) for row in self.rows for name, mark in row.marks.items()]
        counts = []
        for name in self.exercises:
            kinds = Counter(mark.kind for other, mark in given if other == name)
            right, blank = kinds["right"], kinds["unanswered"]
            counts.append((name, right, kinds.total() - right - blank, blank))
        missed = {name: wrong + blank for name, _, wrong, blank in counts}
        counts.sort(key=lambda count: -missed[count[0]])
        parts: Document = [Table(["exercise", "right", "wrong", "unanswered"], counts)]
        if named := Counter((name, mark.mistake) for name, mark in given if mark.mistake):
            common = [(count, *mistake) for mistake, count in named.most_common(MOST_MISTAKES)]
            parts.append(Table(["times", "exercise", "commonest mistakes"], common))
        if noted := [(row.file, row.note) for row in self.rows if row.note]:
            parts.append(Table(["file", "note"], noted))
        marked = [row for row in self.rows if row.marks]
        return [*parts, f"Marked {len(marked)} of {counted(len(self.rows), 'file')}."]


def _as_text(words: str) -> str:
    """A spreadsheet would take a cell that begins with one of these signs for a formula."""
    words = printable(words)
    return f"'{words}" if words.lstrip().startswith(("=", "+", "-", "@")) else words


def grade(
    handed_in: Path, own: Lesson | None, seconds: float, leave_out: Path | None = None
) -> Marks:
    """Mark a notebook, a folder or a zip, by `own` or else by the course's lessons."""
    files = submissions_in(handed_in, leave_out) if handed_in.exists() else []
    if not files:
        cause = f"there is no notebook in {handed_in}."
        raise refusal("grade", cause, "Give a folder or a zip of them.")
    cancelled = Event()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(min(cores or 1, MOST_WORKERS)) as pool:
        try:
            jobs = [pool.submit(_row, file, own, seconds, cancelled) for file in files]
            rows = [job.result() for job in progress(jobs, "grade", "files")]
        finally:
            cancelled.set()
    if own:
        return Marks([task.name for task in exercises_in(own)], rows)
    columns = [name for name in exercises() if any(name in row.marks for row in rows)]
    if not columns and all(file.cells for file in files):
        cause = "no notebook here is one of the course's lessons."
        raise refusal("grade", cause, "For a lesson of your own, add --from and its Markdown file.")
    return Marks(columns, rows)


def _row(file: Submission, own: Lesson | None, seconds: float, cancelled: Event) -> Row:
    if file.cells is None:
        return Row(file.name, {}, file.why_not)
    if own is None and own_checks_in(file.cells) is not None:
        return Row(file.name, {}, "not marked: it is a lesson of your own, so give --from")
    code = [cell.source if cell.kind == "code" else "" for cell in file.cells]
    runner = NotebookRunner(code, exercises_in(own) if own else _tasks_in(file.cells), seconds)
    if runner.tasks:
        runner.run(cancelled)
    marks = {task.name: Mark("unanswered") for task in runner.tasks} | runner.marks
    notes = [*_troubles(runner), *_lost_marks(runner, marks, file.cells)]
    if not runner.marks:
        notes.append("it holds none of the exercises")
    return Row(file.name, marks, "; ".join(notes))


def _troubles(runner: NotebookRunner) -> Iterator[str]:
    """Each step that was cut short, and then the first few errors in the student's cells."""

    def told(step: Statement) -> str:
        place = step.exercise or f"cell {step.cell + 1}"
        return f"{place} {runner.troubles[step]}"

    errors = [
        step for step in runner.troubles if step not in runner.cut_short and not step.exercise
    ]
    yield from dict.fromkeys(told(step) for step in runner.troubles if step not in errors)
    yield from map(told, errors[:MOST_ERRORS])
    if len(errors) > MOST_ERRORS:
        yield counted(len(errors) - MOST_ERRORS, "more error")


def _lost_marks(
    runner: NotebookRunner, marks: dict[str, Mark], cells: list[SavedCell]
) -> Iterator[str]:
    """Why there is no mark, for each exercise whose student has reason to expect one."""
    saved = saved_verdicts(cells)
    prose = "\n".join(cell.source for cell in cells if cell.kind != "code")
    for name, mark in marks.items():
        if mark.kind == "right":
            continue
        right_in = [tried.cell for tried in runner.tries_at(name) if tried.kind == "right"]
        if mark.kind == "endless loop":
            yield f"{name} never ends"
        if right_in:
            yield (
                f"{name} was right in cell {right_in[-1] + 1}, but a later try in cell "
                f"{mark.cell + 1} is not, and the last counts"
            )
        elif saved.get(name) == "right":
            yield f"{name} is ticked in the file, but run from the top it gets '{mark.kind}'"
        elif mark.kind == "unanswered" and _has_answer(prose, name):
            yield f"{name} is answered in a cell that is not code, so it was not run"


def _has_answer(text: str, name: str) -> bool:
    return bool(re.search(rf"^(def {name} *\(|{name} *=)", text, re.M))


def _tasks_in(cells: list[SavedCell]) -> list[Exercise]:
    """The exercises of each lesson whose title or checks are here, or else whose answers are."""
    text = "\n".join(cell.source for cell in cells)
    checked = {exercise for cell in cells for exercise in cell.checked}
    by_check, by_answer = [], []
    for lesson in lessons().values():
        tasks = exercises_in(lesson)
        if f"# {title_of(lesson)}\n" in text or any(task.name in checked for task in tasks):
            by_check += tasks
        if any(_has_answer(text, task.name) for task in tasks):
            by_answer += tasks
    return by_check or by_answer
