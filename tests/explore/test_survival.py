"""An explorer through a reload, a restart and the keyboard, in real JupyterLab, light and dark."""

import shutil
from itertools import count
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from tensorglass import saved_stills
from tensorglass.explore.stage import REVIVE, UNSAVED
from tests.browser import choose, jupyterlab

expect.set_options(timeout=30_000)
pytestmark = pytest.mark.browser
NUMBERS = count()


@pytest.fixture(scope="module", params=["light", "dark"])
def open_explorer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    settings = folder / ".jupyter/jupyter_server_config.d"  # as installing the package does
    settings.mkdir(parents=True)
    shutil.copy(Path(saved_stills.__file__).with_suffix(".json"), settings)
    with jupyterlab(folder, dark=request.param == "dark") as run_all:

        def opened(setup=""):
            path = folder / f"{next(NUMBERS)}.ipynb"
            cells = [f"import os, toolkit as tk\n{setup}", "tk.explore.split()", "1"]
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            cells = [*map(nbformat.v4.new_code_cell, cells)]
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
            page = run_all(path.name)
            expect(page.locator(".tg-stage svg")).to_be_visible()
            return page, path

        yield opened


def type_shape(page, shape):
    box = page.locator(".tg-controls input[type=text]").first
    box.fill(shape)
    box.press("Enter")
    expect(page.locator(".tg-stage")).to_contain_text(f"({shape})")


def save_until(page, path, words):
    """A still follows its controls after a pause, so one save may come too soon."""
    for _ in range(30):
        choose(page, "File", "Save Notebook")
        page.wait_for_timeout(1000)
        if words in path.read_text("utf-8"):
            return
    pytest.fail(f"{words!r} was never saved")


def reload(page, path):
    save_until(page, path, "tg-still")
    page.wait_for_timeout(2000)  # JupyterLab stores its open tabs after a pause
    page.reload()
    expect(page.locator(".tg-stage svg")).to_be_visible()


def test_after_a_reload_the_controls_work_and_the_picture_on_screen_is_saved(open_explorer):
    page, path = open_explorer()
    reload(page, path)
    type_shape(page, "5, 4")
    expect(page.locator(".tg-picture:visible")).to_have_count(1)
    save_until(page, path, "np.arange(20).reshape(5, 4)")
    still = nbformat.read(path, 4).cells[1].outputs[-1].data
    assert "(5, 4)" in still["text/html"] and "(3, 7)" not in still["text/html"]
    expect(page.get_by_text(UNSAVED)).to_have_count(0)


def test_a_server_that_cannot_save_the_new_picture_is_owned_up_to(open_explorer):
    page, path = open_explorer(f"del os.environ['{saved_stills.FOLDER_VARIABLE}']")
    type_shape(page, "2, 6")
    expect(page.locator(".tg-unsaved")).to_have_css("display", "none")
    reload(page, path)
    type_shape(page, "5, 4")
    expect(page.get_by_text(UNSAVED)).to_be_visible()


def test_after_a_restart_the_still_stands_in_until_the_cell_is_run(open_explorer):
    page, _ = open_explorer()
    type_shape(page, "5, 4")
    expect(page.locator(".tg-still")).to_contain_text("(5, 4)")
    choose(page, "Kernel", "Restart Kernel…")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(page.locator(".tg-controls")).to_be_hidden()
    expect(page.locator(".tg-live:visible")).to_contain_text("(5, 4)")
    expect(page.locator(".tg-still").get_by_text(REVIVE)).to_be_visible()
    page.get_by_text("| Idle").wait_for()
    choose(page, "Run", "Run All Cells")
    expect(page.locator(".tg-controls")).to_be_visible()
    type_shape(page, "2, 6")
    expect(page.locator(".tg-picture:visible")).to_have_count(1)


def test_plain_keys_work_the_controls_and_leave_the_cell_alone(open_explorer):
    page, _ = open_explorer()
    code, press = page.locator(".tg-code"), page.keyboard.press
    page.locator(".tg-controls input[type=text]").first.click()
    for keys, words in (
        (["Tab", "Tab", "ArrowRight"], "parts=4"), (["ArrowDown"], "parts=3"),
        (["Tab", "Tab", "b"], "rule='balanced'"), (["Tab", "m", "d", "d", "Space"], "copy=False"),
        (["Tab", "Tab", "m", "ArrowUp"], "axis=0"),
    ):  # fmt: skip
        for key in keys:
            press(key)
        expect(code).to_contain_text(words)
    expect(page.locator(".jp-CodeCell")).to_have_count(3)
    press("Shift+Enter")  # which is still JupyterLab's
    expect(code).to_contain_text("parts=3, axis=1, rule='onnx')")
