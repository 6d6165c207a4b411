"""The committed gallery is what the code draws today. `make gallery` renews it."""

import io
import re
import runpy
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import toolkit as tk
from tensorglass.scene.canvas import Bitmap
from tensorglass.scene.theme import SHARPNESS

ROOT = Path(__file__).parents[2]
gallery = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/build_gallery.py")))
BLUR = 3  # pixels: versions of the libraries differ in how they smooth edges and fit palettes
MOST_DIFFERENCE = 48  # of 255
TITLE_AND_CAPTION = 120  # pixels


@pytest.fixture(scope="module")
def drawn():
    return gallery.pictures()


def difference(a, b):
    assert a.size == b.size
    a, b = (np.asarray(image.convert("RGB").reduce(BLUR), int) for image in (a, b))
    return abs(a - b).max()


def image(picture):
    return Image.open(io.BytesIO(picture.png))


def with_coarse_bitmaps(image, picture):
    """Versions of matplotlib resample a bitmap differently, by up to a pixel."""
    for m in (mark for mark in picture.canvas.marks if isinstance(mark, Bitmap)):
        box = [round(SHARPNESS * at) for at in (m.x - 2, m.y - 2, m.x + m.width + 2, m.y + m.height + 2)]  # fmt: skip
        part = image.crop(box)
        image.paste(part.reduce(16).resize(part.size), box)
    return image


def has_the_gallerys_libraries():
    """The pinned versions of all that a comparison runs, with torch's CPU build, as CI has them."""
    pins = dict(re.findall(r"(?m)^(\w+)==([\d.]+)", (ROOT / "constraints.txt").read_text("utf-8")))
    pins["torch"] += "+cpu"
    names = "numpy", "ml_dtypes", "onnxruntime", "torch"
    return all(find_spec(name) and version(name) == pins[name] for name in names)


def test_the_page_and_its_files(drawn):
    assert (ROOT / "docs/gallery.md").read_text("utf-8") == gallery.page(drawn)
    files = {f"gallery/{path.name}" for path in (ROOT / "docs/gallery").iterdir()}
    assert files == {*map(gallery.file_name, drawn), gallery.ANIMATION}


@pytest.mark.parametrize("title", gallery.PICTURES)
def test_each_picture(drawn, title):
    pair = [image(drawn[title]), Image.open(ROOT / "docs" / gallery.file_name(title))]
    pair = [with_coarse_bitmaps(x.convert("RGB"), drawn[title]) for x in pair]
    if gallery.PICTURES[title].startswith("tk.compare") and not has_the_gallerys_libraries():
        tops = [x.crop((0, 0, x.width, TITLE_AND_CAPTION)) for x in pair]
        assert difference(*tops) < MOST_DIFFERENCE
        pytest.skip("its rows show the versions and words of other libraries than are installed")
    assert difference(*pair) < MOST_DIFFERENCE


def test_the_animation(drawn):
    with Image.open(ROOT / "docs" / gallery.ANIMATION) as animation:
        animation.seek(gallery.FRAMES_A_STEP * 3 // 2)
        assert difference(animation, gallery.frame(drawn["Split"].canvas, 1, 0.5)) < MOST_DIFFERENCE


def test_one_wrong_digit_would_be_noticed():
    assert difference(*(image(tk.show.tensor([n])) for n in (6, 8))) > MOST_DIFFERENCE
