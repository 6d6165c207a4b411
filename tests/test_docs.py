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
    "page",
    [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda p: p.relative_to(ROOT).as_posix(),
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


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"(?ms)^(`{3,}).*?^\1$", "", page.read_text("utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@each_page
def test_links(page):
    assert broken_links(page) == []


def test_a_link_to_no_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    links = ["#the-tkcast-call", "a.md#the-tkcast-call", "#the-tkcast", "a.md#comment", "b.md"]
    text = "# The `tk.cast` call\n```sh\n# comment\n```\n"
    page.write_text(text + " ".join(f"[link]({link})" for link in links), "utf-8")
    assert broken_links(page) == links[2:]


def undocumented(names, text):
    """Each must begin some code there, as a whole word: `cast_report` does not document `cast`."""
    return [name for name in names if not re.search(rf"`{re.escape(name)}\b", text)]


def test_a_longer_name_does_not_document_a_shorter_one():
    assert undocumented(["cast", "cat"], "`cast_report(x)` and `cat(tensors)`") == ["cast"]


def test_the_docs_keep_up_with_the_code():
    assert undocumented(tk.__all__, (ROOT / "docs/api.md").read_text("utf-8")) == []
    assert f"{len(exercises())} checked exercises" in (ROOT / "README.md").read_text("utf-8")
    assert {*exact.NUMERIC, "string"} == set(tk.formats.FORMATS)
