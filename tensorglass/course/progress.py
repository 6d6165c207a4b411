"""Counts the exercises that are ticked in a learner's saved notebooks."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from tensorglass.course.saved_notebooks import cells_of, own_checks_in, saved_verdicts
from tensorglass.course.source import exercises_in, lessons
from toolkit.tables import Document, Report, Table


@dataclass(frozen=True, repr=False)
class Progress(Report):
    """`ticks[lesson][exercise]` says whether it was right, when some copy was last saved."""

    ticks: dict[str, dict[str, bool]]
    damaged: list[str]
    unseen: list[str] = field(default_factory=list)  # checked, but with no verdict shown

    def document(self) -> Document:
        rows = []
        for lesson, ticks in self.ticks.items():
            to_do = [exercise for exercise, is_ticked in ticks.items() if not is_ticked]
            rows.append([lesson, f"{len(ticks) - len(to_do)} of {len(ticks)}", "".join(to_do[:1])])
        every = [tick for ticks in self.ticks.values() for tick in ticks.values()]
        return [
            Table(["notebook", "ticked", "next"], rows),
            f"{sum(every)} of {len(every)} exercises are ticked, in the notebooks as last saved.",
            *(f"{name}.ipynb cannot be read." for name in self.damaged),
            *(f"{name} shows no verdict. Put its check last in a cell." for name in self.unseen),
        ]


def progress(folder: str | Path = ".") -> Progress:
    """What has been ticked in a folder's notebooks. Nothing is run.

    An exercise counts once, under its own lesson, however many copies of that there are.
    """
    ticks = {
        name: {task.name: False for task in exercises_in(lesson)}
        for name, lesson in lessons().items()
    }
    course_lesson = {exercise: name for name, row in ticks.items() for exercise in row}
    own_lessons: dict[Hashable, str] = {}
    damaged, unseen = [], []
    # A copy has a longer name than its original, which then gives its name to the row.
    for path in sorted(Path(folder).glob("[!.]*.ipynb"), key=lambda p: (len(p.name), p.name)):
        cells = cells_of(path)
        if cells is None:
            damaged.append(path.stem)
            continue
        verdicts, own_checks = saved_verdicts(cells), own_checks_in(cells)
        is_own = own_checks is not None or not verdicts.keys() & course_lesson.keys()
        own_name = own_lessons.setdefault(own_checks or frozenset(verdicts), path.stem)
        for exercise, shown in verdicts.items():
            if lesson := own_name if is_own else course_lesson.get(exercise):
                row = ticks.setdefault(lesson, {})
                row[exercise] = row.get(exercise, False) or shown == "right"
                if shown == "unseen":
                    unseen.append((lesson, exercise))
    still_unseen = {exercise for lesson, exercise in unseen if not ticks[lesson][exercise]}
    with_exercises = {name: row for name, row in ticks.items() if row}
    return Progress(with_exercises, sorted(damaged), sorted(still_unseen))
