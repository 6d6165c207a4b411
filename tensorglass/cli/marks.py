"""`tensorglass grade`."""

from argparse import Namespace

from tensorglass.course import authoring, grading
from tensorglass.files import write_whole
from toolkit.errors import refusal


def grade(options: Namespace) -> None:
    table = options.csv
    if table and (table.suffix.lower() != ".csv" or not table.parent.is_dir()):
        raise refusal("grade", f"cannot write {table}.", "Name a .csv in a folder that exists.")
    if not 0 < options.timeout <= 3600:
        raise refusal("grade", f"--timeout is {options.timeout}.", "Give up to 3600 seconds.")
    own = authoring.own_lesson(options.own) if options.own else None
    marks = grading.grade(options.handed_in, own, options.timeout, leave_out=table)
    print(marks)
    if table:
        write_whole(table, marks.csv())
        print(f"The marks are in {table}.")
