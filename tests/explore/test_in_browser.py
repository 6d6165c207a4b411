"""Explorers and pictures, driven as a user would in real JupyterLab, in its dark theme."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser import choose, jupyterlab

NAMES = ["split", "cat", "cast", "bits", "outputs", "pipeline", "nodes", "quantize"]
HOSTILE = "p<0.5 $a$"
CELLS = [
    "import onnx, toolkit as tk\n"
    "model = onnx.load(tk.samples.DIGITS_MODEL)\n"
    f"model.graph.node.append(onnx.helper.make_node('Neg', ['odd'], ['{HOSTILE}']))\n"
    f"model.graph.output.append(onnx.helper.make_tensor_value_info('{HOSTILE}', 1, ['n', 2]))",
    *(f"tk.explore.{name}({'model' if name == 'outputs' else ''})" for name in NAMES),
    "tk.show.split(range(4), 2, names=['$a$', '日本'])",
]
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def open_notebook(folder):
    with jupyterlab(folder, dark=True) as run_all:
        yield run_all


@pytest.fixture(scope="module")
def page(folder, open_notebook):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)], metadata=kernel)
    nbformat.write(book, folder / "explorers.ipynb")
    page = open_notebook("explorers.ipynb")
    expect(page.locator(".tg-stage svg")).to_have_count(len(NAMES))
    return page


class Driver:
    def __init__(self, page, name):
        self.root = page.locator(".tg-explorer").nth(NAMES.index(name))
        self.code, self.status = self.root.locator(".tg-code"), self.root.locator(".tg-status")

    def control(self, label):
        return self.root.locator(f'.widget-inline-hbox:has(label:text-is("{label}"))')

    def choose(self, label, option):
        self.control(label).locator("select").select_option(label=option)

    def type(self, label, text):
        self.control(label).locator("input").fill(text)
        self.control(label).locator("input").press("Enter")

    def says(self, words):
        expect(self.root.locator(".tg-live")).to_contain_text(words)


def test_a_picture_is_live_dark_and_as_written(page):
    expect(page.locator(".tg-picture:visible")).to_have_count(len(NAMES) + 1)  # and no stills
    picture = page.locator(".tg-picture").last
    expect(picture.locator("img")).to_be_hidden()
    expect(picture.locator("text", has_text="日本").first).to_have_css("fill", "rgb(242, 244, 247)")
    picture.locator("[data-key]").first.click()
    page.keyboard.press("ArrowRight")
    expect(picture.get_by_role("status")).to_have_text(
        "x[1] is 1, at offset 1. It is $a$ [1], at offset 1"
    )
    assert picture.locator("text", has_text="$a$").count() == 3


def test_split(page):
    split = Driver(page, "split")
    split.choose("rule", "balanced")
    split.says("[3, 2, 2]")
    expect(split.code).to_contain_text("rule='balanced'")
    split.type("shape", "two")
    expect(split.status).to_contain_text("Type whole numbers")
    expect(split.root.locator(".tg-stage")).to_have_css("opacity", "0.3")
    split.type("shape", "2, 6")
    split.says("[2, 2, 2]")
    split.control("parts").locator(".widget-readout").fill("2")
    page.keyboard.press("Enter")
    split.says("[3, 3]")


def test_cat(page):
    cat = Driver(page, "cat")
    cat.root.get_by_role("button", name="Step").press("Enter")
    cat.says("1/6: a run of 2 elements, from input #0 to the result")
    cat.choose("axis", "0")
    cat.says("They differ on axis 1")


def test_cast(page):
    cast = Driver(page, "cast")
    cast.root.get_by_role("checkbox").uncheck()
    cast.says("2 overflowed")
    cast.choose("opset", "13")
    cast.says("Use opset 19 or later")


def test_a_drawn_bit_flips_by_pointer_and_by_keyboard(page):
    bits = Driver(page, "bits")
    bits.root.locator("[data-key]").first.click()
    bits.says("-0.3125 is stored")
    page.mouse.move(
        0, 0
    )  # or the browser may point at that bit again, once the new one is laid out
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    bits.says("-80 is stored")
    bits.type("value", "470")
    bits.says("stored as 448")


def test_outputs(page):
    outputs = Driver(page, "outputs")
    outputs.root.locator("svg text", has_text="[2] high").click()
    expect(outputs.code).to_contain_text("['digit', 'high', 'odd', ")
    outputs.root.locator("svg text", has_text=re.compile("^odd$")).click()
    page.mouse.move(0, 0)
    outputs.says("not asked for")
    page.keyboard.press("Enter")  # the card has kept the focus
    expect(outputs.code).to_contain_text(f"['digit', 'high', '{HOSTILE}', 'odd']")
    outputs.choose("bind", HOSTILE)
    outputs.says("Binding changes who owns")


def test_pipeline(page):
    pipeline = Driver(page, "pipeline")
    for _ in range(5):
        pipeline.root.get_by_role("button", name="run", exact=True).click()
    expect(pipeline.status).to_contain_text("4 5 4 5 4")
    pipeline.says("a kept view was overwritten")


def test_quantize(page):
    quantize = Driver(page, "quantize")
    quantize.root.locator("svg text", has_text="nvfp4").click()
    quantize.says("this: nvfp4")
    expect(quantize.control("to").locator("select")).to_have_value("nvfp4")


def test_the_controls_make_one_row_in_a_narrow_column(page):
    rows = page.locator(".tg-controls").all()
    assert len(rows) == len(NAMES) and all(row.bounding_box()["height"] < 60 for row in rows)


def test_nodes(page):
    nodes = Driver(page, "nodes")
    nodes.choose("node", "2 Concat joined")
    nodes.says("Concat node joined")


def test_saved_and_opened_again_with_a_new_kernel_or_without_trust(page, folder, open_notebook):
    Driver(page, "split").type("shape", "5, 4")
    expect(page.locator(".tg-still").first).to_contain_text("Split (5, 4)")
    choose(page, "File", "Save Notebook")
    for _ in range(300):
        if "Split (5, 4)" in (saved := (folder / "explorers.ipynb").read_text("utf-8")):
            break
        page.wait_for_timeout(100)
    (folder / "again.ipynb").write_text(saved, "utf-8")  # trust goes by content, a kernel by name
    (folder / "stranger.ipynb").write_text(saved.replace("import onnx", "import  onnx"), "utf-8")

    again = open_notebook("again.ipynb", run=False)
    expect(again.locator(".tg-live:visible")).to_have_count(len(NAMES) + 1)
    expect(again.locator(".tg-live").first).to_contain_text("Split (5, 4)")
    again.locator("[data-key]").first.hover()
    expect(again.locator(".tg-lit")).to_have_count(4)
    shown = again.locator(".jp-Notebook").inner_text()
    assert shown.count("Run this cell for the controls") == len(NAMES)
    assert not re.search("Error displaying|Loading widget", shown)

    stranger = open_notebook("stranger.ipynb", run=False)
    pictures = stranger.locator('.jp-OutputArea img[src^="data:image/png"]:visible')
    expect(pictures).to_have_count(len(NAMES) + 1)
    shown = stranger.locator(".jp-Notebook").inner_text()
    assert shown.count("Run this cell for the controls") == len(NAMES)
    assert not re.search("tg-|runs across|addEventListener", shown)
