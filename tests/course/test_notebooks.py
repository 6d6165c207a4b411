import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser import jupyterlab
from toolkit.course import notebooks
from toolkit.course.source import Exercise, lessons

FOLDER = notebooks.shipped_folder()
WITH_EXERCISES = [
    name for name, parts in lessons().items() if any(isinstance(p, Exercise) for p in parts)
]


def pictures(book):
    return sum(
        "image/png" in out.get("data", {}) for cell in book.cells for out in cell.get("outputs", [])
    )


@pytest.mark.parametrize("name", lessons())
def test_the_committed_notebook_is_current_and_light(name):
    path = FOLDER / f"{name}.ipynb"
    committed = nbformat.read(path, 4)
    made = notebooks.notebook(name)
    assert [c.source for c in committed.cells] == [c.source for c in made.cells], (
        "run `make notebooks`"
    )
    assert pictures(committed) and path.stat().st_size < 500_000
    assert b"jupyter.widget" not in path.read_bytes()


@pytest.mark.notebooks
@pytest.mark.parametrize("name", lessons())
def test_a_student_can_run_all_with_nothing_answered(name):
    assert pictures(notebooks.executed(notebooks.notebook(name)))


@pytest.mark.notebooks
@pytest.mark.parametrize("name", WITH_EXERCISES)
def test_the_solutions_pass_strictly(name, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_STRICT", "1")
    text = nbformat.writes(notebooks.executed(notebooks.notebook(name, solved=True)))
    assert text.count("✓ Right") == sum(isinstance(part, Exercise) for part in lessons()[name])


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
        expect(page.locator(".jp-RenderedImage img")).to_have_count(7, timeout=60_000)
        page.locator(".tg-explorer").locator("[role=slider], .ui-slider-handle").press("ArrowRight")
        expect(page.locator(".tg-code")).to_contain_text("parts=4", timeout=60_000)
        assert page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0
