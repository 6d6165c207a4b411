"""Every example in the README and docs/ runs, and every link leads somewhere."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import toolkit as tk
from tensorglass.cli import main
from tensorglass.course.source import exercises
from tests import exact

ROOT = Path(__file__).parent.parent
each_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)


@each_page
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tk.samples.DIGITS_MODEL, "good.onnx")
    onnx.save(tk.samples.broken_export(), "suspect.onnx")
    swapped = onnx.load("good.onnx")
    next(node for node in swapped.graph.node if node.name == "heads").output[1:] = ["high", "odd"]
    onnx.save(swapped, "swapped.onnx")
    np.save("images.npy", tk.samples.digits().images[:2])
    text, scope = page.read_text("utf-8"), {"np": np, "tk": tk}
    assert not doctest.testfile(
        page.as_posix(), False, globs=scope, optionflags=doctest.ELLIPSIS, encoding="utf-8"
    ).failed
    for command in re.findall(r"^tensorglass ((?:inspect|audit|diff) .*)", text, re.M):
        assert main(shlex.split(command)) == 0
    for code in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        for package in re.findall(r"^import (\w+)", code, re.M):
            pytest.importorskip(package)
        exec(code, scope)


@each_page
def test_links(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_docs_keep_up_with_the_code():
    api = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in tk.__all__ if f"`{name}" not in api] == []
    assert f"{len(exercises())} checked exercises" in (ROOT / "README.md").read_text("utf-8")
    assert {*exact.NUMERIC, "string"} == set(tk.formats.FORMATS)
