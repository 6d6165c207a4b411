"""A learner's copy: what goes into it, and what is never lost from it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

import nbformat
import pytest
from nbformat import v4

from tensorglass.cli import main
from tensorglass.course import folders, notebooks, progress
from tensorglass.course.source import exercises, lessons

MINE = Path("tensorglass-lessons")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lab(monkeypatch):
    """Runs the command as far as Jupyter's start, and returns the folder that it would open."""
    popen = MagicMock()
    popen.return_value.__enter__.return_value.returncode = 0
    monkeypatch.setattr(subprocess, "Popen", popen)

    def run(*options):
        assert main(["lab", *options]) == 0
        return popen.call_args.kwargs["cwd"].resolve()

    return run


def write_in(path, words):
    book = nbformat.read(path, 4)
    book.cells[2].source = words
    nbformat.write(book, path)


def test_lessons_are_unrun_linked_and_give_nothing_away():
    assert main(["lessons", "mine", "--solutions"]) == 0
    for path in Path("mine").rglob("*.ipynb"):
        cells = nbformat.read(path, 4).cells
        assert "Shift+Enter" in cells[1].source
        assert (path.parent / re.search(r"\]\((.*)\)", cells[-1].source)[1]).is_file()
        assert not any(cell.get("execution_count") for cell in cells)
        assert any(cell.get("outputs") for cell in cells) == (path.stem == notebooks.TOUR)
    text = Path("mine/02_split.ipynb").read_text("utf-8")
    assert "divmod" not in text and "divmod" in Path("mine/solutions/02_split.ipynb").read_text(
        "utf-8"
    )
    assert text.index("<details>") < text.index("repeats two elements") < text.index("</details>")


def test_lessons_never_overwrite_a_learners_work(capsys):
    folders.hand_out(MINE, {"a": b"old", "b": b"old"})
    (MINE / "b").write_text("my answers")
    for _ in range(2):
        folders.hand_out(MINE, {"a": b"newer", "b": b"newer"})
        assert [(MINE / name).read_text() for name in "ab"] == ["newer", "my answers"]
        (MINE / folders.RECORD).write_text("damaged")
    assert "Kept your own" in capsys.readouterr().out


def test_answers_in_a_clone_are_carried_over_once_and_never_handed_out(lab, monkeypatch):
    Path("toolkit/course").mkdir(parents=True)
    tracked = shutil.copytree(Path(__file__).parents[2] / "notebooks", Path("notebooks").resolve())
    for name in ("00_tour", "02_split"):
        write_in(tracked / f"{name}.ipynb", "my first answer")
    (tracked / "data.csv").write_text("1,2")
    assert lab() == MINE.resolve() and not (MINE / "README.md").exists()
    assert "my first answer" in (MINE / "02_split.ipynb").read_text("utf-8")
    assert (MINE / "data.csv").exists() and "image/png" not in (MINE / "01_memory.ipynb").read_text(
        "utf-8"
    )

    write_in(MINE / "02_split.ipynb", "my second answer")
    lab()
    assert not list(MINE.glob("*carried*"))
    write_in(tracked / "02_split.ipynb", "my third answer")
    lab()
    assert "my second answer" in (MINE / "02_split.ipynb").read_text("utf-8")
    assert "my third answer" in (MINE / "02_split_carried_1.ipynb").read_text("utf-8")

    assert main(["lessons", "class"]) == 0 and main(["lab", "--dir", "notebooks"]) == 2
    assert not any(
        b"my first" in p.read_bytes() or b"my third" in p.read_bytes()
        for p in Path("class").iterdir()
    )
    mine = MINE.resolve()
    for place in (tracked, mine):
        monkeypatch.chdir(place)
        assert lab() == mine


def test_progress_counts_saved_ticks(capsys):
    assert main(["progress"]) == 2
    main(["lessons", str(MINE)])
    book = nbformat.read(MINE / "02_split.ipynb", 4)
    checks = [cell for cell in book.cells if cell.cell_type == "code" and "tk.check" in cell.source]
    checks[0].outputs = [v4.new_output("stream", text="✓ Right.")]
    checks[1].outputs = [
        v4.new_output("execute_result", {"text/plain": "✓ Right."})
    ]  # as 0.1.0 did
    checks[2].outputs = [v4.new_output("stream", text="✗ Not yet.")]
    book.cells.remove(checks[3])
    nbformat.write(book, MINE / "02_split.ipynb")
    (MINE / "01_memory.ipynb").write_text("{")
    assert [*progress.progress(MINE).ticks["02_split"].values()] == [True, True, False, False]
    assert main(["progress"]) == 0
    printed = capsys.readouterr().out
    assert f"2 of {len(exercises())} " in printed and "01_memory.ipynb cannot be read" in printed


def test_an_interrupted_file_is_absent_and_is_written_next_time(monkeypatch):
    write_bytes = Path.write_bytes

    def interrupted(path, content):
        if b"# 2. Split" not in content:
            return write_bytes(path, content)
        write_bytes(path, content[:99])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", interrupted)
        assert main(["lessons", "mine"]) == 130
    written = json.loads(Path("mine", folders.RECORD).read_text())["files"]
    assert {*os.listdir("mine")} == {folders.RECORD, *written} and len(written) == 2
    assert main(["lessons", "mine"]) == 0 and len(os.listdir("mine")) == len(lessons()) + 1


@pytest.mark.skipif(os.name == "nt", reason="it sends a signal")
def test_ctrl_c_while_a_lesson_runs_for_export():
    code = """
import sys, nbformat.v4 as v4, toolkit.cli, tensorglass.course.notebooks as n
cells = [v4.new_code_cell("open('begun', 'w').close(); import time; time.sleep(1)")] * 60
n.made = lambda *_: v4.new_notebook(cells=cells)
sys.exit(toolkit.cli.main(["export", "site"]))"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stderr=subprocess.PIPE, text=True
    ) as export:
        while not Path("begun").exists() and export.poll() is None:
            time.sleep(0.05)
        export.send_signal(signal.SIGINT)
        assert "Traceback" not in export.stderr.read() and export.wait() == 130
    assert os.listdir("site") == []
