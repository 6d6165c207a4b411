"""Every explorer, driven as a user would in real JupyterLab."""

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser import jupyterlab

NAMES = ["split", "cat", "cast", "bits", "outputs", "pipeline", "nodes"]
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    cells = ["import toolkit as tk", *(f"tk.explore.{name}()" for name in NAMES)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(
        cells=[*map(nbformat.v4.new_code_cell, cells)], metadata=kernel
    )
    nbformat.write(notebook, folder / "explorers.ipynb")
    with jupyterlab(folder) as run_all:
        page = run_all("explorers.ipynb")
        expect(page.locator(".tg-stage img")).to_have_count(len(NAMES))
        yield page


class Driver:
    def __init__(self, page, name):
        self.root = page.locator(".tg-explorer").nth(NAMES.index(name))
        self.code, self.status = self.root.locator(".tg-code"), self.root.locator(".tg-status")
        self.image, self.figure = (
            self.root.locator(".tg-stage img"),
            self.root.locator("[role=figure]"),
        )

    def control(self, label):
        return self.root.locator(f'.widget-inline-hbox:has(label:text-is("{label}"))')

    def choose(self, label, option):
        self.control(label).locator("select").select_option(label=option)

    def type(self, label, text):
        self.control(label).locator("input").fill(text)
        self.control(label).locator("input").press("Enter")

    def says(self, words):
        expect(self.root.locator(f'[role=figure][aria-label*="{words}"]')).to_have_count(1)


def test_split(page):
    split = Driver(page, "split")
    image, before = split.image.element_handle(), split.image.get_attribute("src")
    split.choose("rule", "balanced")
    split.says("[3, 2, 2]")
    expect(split.code).to_contain_text("rule='balanced'")
    assert image.get_attribute("src") != before and image.evaluate("e => e.isConnected")
    split.choose("rule", "equal")
    split.says("cannot go into 3 parts")
    split.type("shape", "two")
    expect(split.status).to_contain_text("Type whole numbers")
    split.type("shape", "2, 6")
    split.says("[2, 2, 2]")
    split.control("parts").locator("[role=slider], .ui-slider-handle").press("ArrowLeft")
    split.says("[3, 3]")


def test_pointing_and_the_keyboard_light_up_partners(page):
    cat = Driver(page, "cat")
    cell, following = cat.root.locator(".tg-cell").nth(2), cat.root.locator(".tg-cell").nth(3)
    lit = "e => [...e.querySelectorAll('i')].filter(i => getComputedStyle(i).boxShadow != 'none').length"
    assert cell.evaluate(lit) == 0
    cell.locator("i").first.click()
    expect(cell.locator("b")).to_have_text(
        "result[0, 2], at offset 2, is input #1 [0, 0], at offset 0"
    )
    expect(cell.locator("b")).to_be_visible()
    assert cell.evaluate(lit) == 4
    page.mouse.move(0, 0)
    page.keyboard.press("Tab")
    expect(following.locator("b")).to_be_visible()
    assert (cell.evaluate(lit), following.evaluate(lit)) == (0, 4)


def test_cat(page):
    cat = Driver(page, "cat")
    before = cat.image.get_attribute("src")
    cat.root.locator(".widget-play button").first.click()
    expect(cat.image).not_to_have_attribute("src", before)
    cat.root.locator(".widget-play button").nth(1).click()
    cat.choose("axis", "0")
    cat.says("They differ on axis 1")
    cat.type("shapes", "1, 2; 3, 2")
    cat.says("single copy")


def test_cast(page):
    cast = Driver(page, "cast")
    cast.says("2 saturated")
    cast.root.get_by_role("checkbox").uncheck()
    cast.says("2 overflowed")
    cast.choose("opset", "13")
    cast.says("Use opset 19 or later")
    cast.choose("to", "bfloat16")
    expect(cast.code).to_contain_text("'bfloat16', saturate=False, opset=13")


def test_bits(page):
    bits = Driver(page, "bits")
    bits.root.get_by_title("flip bit 7", exact=True).click()
    bits.says("-0.3125")
    bits.type("value", "470")
    bits.says("stored as 448")


def test_outputs(page):
    outputs = Driver(page, "outputs")
    outputs.root.get_by_title("move high up").click()
    expect(outputs.code).to_contain_text("['digit', 'high', 'odd']")
    outputs.root.get_by_role("checkbox").nth(2).check()
    outputs.says("Binding changes who owns")
    outputs.root.get_by_role("checkbox").nth(8).check()
    outputs.says("Field by field")
    outputs.choose("order", "output")
    outputs.says("Output by output")


def test_pipeline(page):
    pipeline = Driver(page, "pipeline")
    for _ in range(5):
        pipeline.root.get_by_role("button", name="run()", exact=True).click()
    expect(pipeline.status).to_contain_text("4 5 4 5 4")
    pipeline.says("a kept view was overwritten")
    pipeline.root.get_by_role("button", name="share_outputs()").click()
    expect(pipeline.status).to_contain_text("cannot be mixed")


def test_nodes(page):
    nodes = Driver(page, "nodes")
    nodes.choose("node", "2 Concat joined")
    nodes.says("Concat node joined")
    expect(nodes.code).to_contain_text(", 2)")
