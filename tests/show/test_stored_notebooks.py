"""What is kept of a picture in a committed notebook, and in an exported page."""

import base64
import io

from nbformat import v4
from PIL import Image

from tensorglass.cli.classroom import _cell_html
from tensorglass.course import notebooks

CELLS = [
    "import toolkit as tk; tk.explore.split()",
    "for axis in (0, 1, 2): display(tk.show.split(tk.samples.photo(), 3, axis=axis))",
]


def run(cells, **how):
    return notebooks.executed(v4.new_notebook(cells=[*map(v4.new_code_cell, cells)]), **how)


def test_a_committed_notebook_has_only_pngs_and_is_light():
    book = run(CELLS)
    words, *pictures = [output.data for cell in book.cells for output in cell.outputs]
    assert words == {"text/plain": "Run this cell for the controls."}
    assert [set(bundle) for bundle in pictures] == [{"image/png", "text/plain"}] * 4
    widths = [Image.open(io.BytesIO(base64.b64decode(b["image/png"]))).width for b in pictures]
    assert min(widths) > 600 and len(notebooks.as_bytes(book)) < 480_000


def test_an_exported_explorer_is_live_and_has_no_png():
    html = _cell_html(run(CELLS[:1], live=True).cells[0])
    assert "data-scene" in html and "image/png" not in html and html.count("has controls") == 1
