import ast
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect

from tensorglass.course import notebooks
from tensorglass.course.source import Exercise, lessons, parse
from tests.browser import jupyterlab

FOLDER = Path(__file__).parents[2] / "notebooks"
WITH_EXERCISES = [
    name for name, parts in lessons().items() if any(isinstance(p, Exercise) for p in parts)
]


DRAWS = re.compile(
    r"^(tk\.(show|explore|compare)\.\w+\(|tk\.(trace|follow|explain)\(|plt\.show|.*\.plot\(\)$)"
)


def blank_cells(book):
    """Those whose last statement should have drawn, and did not."""
    return [
        cell.source
        for cell in book.cells
        if cell.cell_type == "code"
        and (statements := ast.parse(cell.source).body)
        and DRAWS.match(ast.unparse(statements[-1]))
        and not any("image/png" in out.get("data", {}) for out in cell.outputs)
    ]


@pytest.mark.parametrize("name", lessons())
def test_the_committed_notebook_is_current_and_light(name):
    path = FOLDER / f"{name}.ipynb"
    committed = nbformat.read(path, 4)
    made = notebooks.notebook(name)
    assert [c.source for c in committed.cells] == [c.source for c in made.cells], (
        "run `make notebooks`"
    )
    assert not blank_cells(committed) and path.stat().st_size < 500_000
    assert b"jupyter.widget" not in path.read_bytes()
    assert not any(cell.get("execution_count") for cell in committed.cells)


@pytest.mark.parametrize("name", lessons())
def test_a_page_asks_nothing_of_a_kernel_and_shows_each_bug(name):
    text = "\n".join(cell.source for cell in notebooks.made(name, "page").cells)
    assert not re.search(
        r"(?i)drag |untick|run all|shift\+enter|the controls|the cell and|live>", text
    )
    for task in (part for part in lessons()[name] if isinstance(part, Exercise)):
        assert task.solved in text and (task.kind != "mend" or task.starter in text)


def test_a_learners_tour_has_the_pictures_of_the_committed_one():
    committed = nbformat.read(FOLDER / f"{notebooks.TOUR}.ipynb", 4)
    tour = notebooks.tour_with_pictures()
    assert notebooks.stills_in(tour) == notebooks.stills_in(committed) and not blank_cells(tour)


CODE = "\n```python\nx\n```\n"


@pytest.mark.parametrize(
    ("after", "hidden", "shown"),
    [
        ("A\n\nB\n\n## C\n\nD", "A\n\nB", "## C\n\nD"),
        (f"{CODE}A\n\nB", "A\n\nB", ""),
        (f"A\n\nB\n\nC{CODE}", "A\n\nB", "---\n\nC"),
        (f"A\n\n**Predict:** B{CODE}", "A", "---\n\n**Predict:** B"),
    ],
)
def test_all_of_a_predictions_result_is_folded(after, hidden, shown):
    lesson = parse(f"**Predict:** what?{CODE}{after}", "mine.md")
    cells = notebooks.made("mine", "student", lesson).cells
    (folded,) = [cell.source for cell in cells if "<details>" in cell.source]
    inside, _, outside = folded.partition("</summary>")[2].partition("</details>")
    assert (inside.strip(), outside.strip()) == (hidden, shown)


@pytest.mark.notebooks
@pytest.mark.parametrize("name", lessons())
def test_a_student_runs_all_with_nothing_answered_and_then_solves_it(name):
    book, solved = notebooks.notebook(name), notebooks.notebook(name, solved=True)
    answers = [
        new.source
        for old, new in zip(book.cells, solved.cells, strict=True)
        if old != new and new.cell_type == "code"
    ]
    assert len(answers) == sum(isinstance(part, Exercise) for part in lessons()[name])
    book.cells += map(nbformat.v4.new_code_cell, answers)
    NotebookClient(book, timeout=300, store_widget_state=False).execute()
    outputs = [output for cell in book.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert blank_cells(book) == []
    verdicts = [
        repr(cell.outputs)
        for cell in book.cells
        if 'tk.check("' in cell.source and "outputs" in cell
    ]
    assert ["✓ Right" in verdict for verdict in verdicts] == [False] * len(answers) + [True] * len(
        answers
    )


def test_the_solutions_are_tidy(tmp_path):
    pytest.importorskip("ruff")
    for name in WITH_EXERCISES:
        nbformat.write(notebooks.notebook(name, solved=True), tmp_path / f"{name}.ipynb")
    lint = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=E,F",
        "--line-length=100",
    ]
    assert subprocess.run([*lint, tmp_path], check=False).returncode == 0


@pytest.mark.browser
def test_the_tour_and_its_slider_in_jupyterlab(tmp_path):
    nbformat.write(notebooks.notebook("00_tour"), tmp_path / "tour.ipynb")
    with jupyterlab(tmp_path) as run_all:
        page = run_all("tour.ipynb")
        expect(page.locator(".tg-explorer svg").first).to_be_visible(timeout=60_000)
        page.locator(".tg-explorer").locator("[role=slider], .ui-slider-handle").press("ArrowRight")
        expect(page.locator(".tg-code")).to_contain_text("parts=4", timeout=60_000)
        assert page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0
