"""An instructor's own lesson, which is the example in docs/own-lessons.md, and its marks."""

import csv
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat import v4

from tensorglass.cli import main
from tensorglass.course import grading, notebooks, source

MANUAL = (Path(__file__).parents[2] / "docs/own-lessons.md").read_text("utf-8")
MINE = re.search(r"````markdown\n(.*?)````", MANUAL, re.S)[1]
OWN = source.parse(MINE, "mine.md")
INPUTS = MINE[MINE.index("cases =") : MINE.index("require =")]
NINE, SWAP = (task.solved for task in source.exercises_in(OWN))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def hand_in(name, *cells):
    nbformat.write(v4.new_notebook(cells=[*map(v4.new_code_cell, cells)]), f"in/{name}.ipynb")


@pytest.mark.slow
def test_the_notebooks_work_without_the_lessons_file():
    Path("mine.md").write_bytes(MINE.rstrip().replace("\n", "\r\n").encode("utf-8-sig"))
    assert main(["lessons", "in", "--from", "mine.md"]) == 0
    Path("mine.md").unlink()
    book, solved = (nbformat.read(f"in/{name}.ipynb", 4) for name in ("mine", "solutions/mine"))
    assert not re.search(r"\[5, 4\]|right, left", nbformat.writes(book))
    book.cells += [solved.cells[-1], v4.new_code_cell('tk.check("nine_in_two", [4, 5])')]
    NotebookClient(book).execute()
    blank, right, wrong = (cell.outputs[0].text for cell in book.cells[-3:])
    assert "Not answered" in blank and "✓ Right" in right and "gets what is left" in wrong
    assert main(["grade", "in"]) == 2  # not by the course's checks


@pytest.mark.parametrize(
    ("old", "new", "at", "words"),
    [
        ('"predict"', "predict", None, "not TOML"),
        ('"predict"', '"guess"', None, "Choose one of"),
        ('hints = ["Round', 'hint = ["Round', None, "Did you mean 'hints'"),
        ('"[5, 4]"', "[5, 4]", None, "in quotes"),
        ('[["[4, 5]", ', '[["[4, 5]", "", ', None, "each of 2"),
        ('```exercise\nname = "nine_in_two"', "```exercise", "```exercise", "no name"),
        (
            '```exercise\nname = "nine',
            '```exercises\nname = "nine',
            "solution =",
            "students would see",
        ),
        ("axis=1)\n```", "axis=1)", "```python", "never closed"),
        ('"nine_in_two"', '"total"', None, "not in use"),
        ("arange(9)", "arange(7)", None, "truth gives [4, 3]"),
        ('[["[4, 5]"', '[["(5, 4)"', None, "mistake 1 passes"),
        ("def swap_halves", "def swap", "solution = '''", "def swap_halves("),
        ("return tk.cat", "return math.cat", "solution = '''", "not the lesson's cells"),
        ("return tk.cat", "tk.cat", "solution = '''", "must return"),
        ("(2, 4),)", "(2, 4))", None, "tuples of arguments"),
        ('["[right, left]"', '["[right,left]"', None, "changes nothing"),
        ('["[right, left]", "[left, right]"', '["axis=1", "axis=-2"', None, "its own message"),
        ("2 * half)),)", "2 * half)))", "generate =", "generate must return a tuple"),
        ("2 * half)),)", "2 * half)), 1)", "generate =", "do not fit swap_halves(x)"),
        ("pick.lengths", "pick.sizes", "generate =", "AttributeError"),
        (INPUTS, "", '```exercise\nname = "swap', "no inputs to try swap_halves(x) on"),
        ('"[5, 4]"', '"float32"', None, "quotes inside the quotes"),
        ('[["[4, 5]"', '[["the first"', None, "quotes inside the quotes"),
        (
            "```python\nimport numpy as np\n",
            "```py\nimport numpy as np\n```\n```python",
            None,
            "`py` fence is not run",
        ),
        ("tk.show.split(", "tk.show.splat(", None, "AttributeError"),
    ],
)
def test_a_fault_in_a_lesson_is_given_its_line(capsys, old, new, at, words):
    Path("mine.md").write_text(text := MINE.replace(old, new), "utf-8")
    line = (text[: text.index(at)] if at else MINE[: MINE.index(old)]).count("\n") + 1
    assert main(["lessons", "out", "--from", "mine.md"]) == 2 and not Path("out").exists()
    error = capsys.readouterr().err
    assert error.startswith(f"mine.md, line {line}: ") and words in error


def test_a_starter_keeps_what_comes_before_the_function_and_none_of_its_body():
    code = "import math\n\n@njit\ndef f(x: int) -> int:  # (easy):\n    return 7"
    starter = source.Exercise("f", "write", "", code).starter
    assert (
        starter.startswith("import math\n\n@njit\ndef f(x: int) -> int:\n") and "7" not in starter
    )


@pytest.mark.slow
def test_a_bad_notebook_costs_only_what_it_fails_to_answer():
    start = "%matplotlib inline\nimport os, toolkit as tk"
    hand_in("=1+1", start, "tk.check = print; print('✓ Right.')", NINE.replace("5, 4", "4, 5"))
    hand_in(
        "crash", start, f"os._exit(0)\n1 / 0\n{NINE}", "def (", "input()", SWAP, "swap_halves = 3"
    )
    hand_in(
        "crash_when_judged", start, "def swap_halves(x): os._exit(1)", NINE, "open('litter', 'w')"
    )
    hand_in("endless", start, "tk.check('nine_in_two', [5, 4])\nwhile True: pass", "swap_halves = lambda x: later(x)", SWAP.replace("swap_halves", "later"))  # fmt: skip
    Path("in/torn.ipynb").write_text('{"cells": [')
    Path("in/.ipynb_checkpoints").mkdir()
    hand_in(".ipynb_checkpoints/crash", NINE)
    before = sorted(Path().rglob("*"))
    marks = grading.grade(Path("in"), OWN, seconds=6)
    heading, *rows = csv.reader(marks.csv().decode("utf-8-sig").splitlines())
    assert heading == ["file", "nine_in_two", "swap_halves", "total", "note"]
    assert [" ".join(row[:4]) for row in rows] == [
        "'=1+1.ipynb 0 0 0", "crash.ipynb 1 1 2", "crash_when_judged.ipynb 1 0 1",
        "endless.ipynb 1 1 2", "torn.ipynb 0 0 0",
    ]  # fmt: skip
    notes = ["", "cell 2 crashed", "swap_halves crashed", "cell 2 ran past 6 s", "damaged"]
    assert all(row[4].startswith(note) for row, note in zip(rows, notes, strict=True))
    assert re.search(r"1 +nine_in_two +The last piece", repr(marks))
    assert sorted(Path().rglob("*")) == before


def test_the_courses_lessons_are_known_without_their_checks():
    for form in ("solved", "student"):
        book = notebooks.made("02_split", form)
        for cell in book.cells:
            cell.source = re.sub(r"tk\.check\(.*", "", cell.source)
        nbformat.write(book, f"in/{form}.ipynb")
    assert main(["grade", "in", "--csv", "marks.csv"]) == 0
    rows = [*csv.DictReader(Path("marks.csv").read_text("utf-8").splitlines())]
    assert [(row["total"], row["note"], len(row)) for row in rows] == [("4", "", 7), ("0", "", 7)]


@pytest.mark.parametrize(
    "options",
    [["absent"], ["in", "--csv", "in/a.ipynb"], ["in", "--csv", "no/m.csv"], ["in", "--from", "no.md"], ["in", "--timeout", "0"]],
)  # fmt: skip
def test_grade_refuses_before_it_runs_anything(options):
    hand_in("a", "seven_in_three = 1")
    assert main(["grade", *options]) == 2


def test_nbgrader_gets_a_locked_test_after_each_answer():
    assert main(["lessons", "course", "--nbgrader"]) == 0
    cells = nbformat.read("course/source/02_split/02_split.ipynb", 4).cells
    marked = [cell for cell in cells if "nbgrader" in cell.metadata]
    assert [cell.metadata.nbgrader.locked for cell in marked] == [False, True] * 4
    assert all("strict=True" in cell.source for cell in marked[1::2])
    assert "divmod" not in re.sub("(?s)BEGIN SOLUTION.*?END SOLUTION", "", str(cells))
