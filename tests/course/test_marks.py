"""Every file that is handed in gets a row, and no mark is lost in silence."""

import csv
import io
import json
import os
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat import v4

import toolkit as tk
from tensorglass.cli import main
from tensorglass.course import grading, notebooks, source, submissions
from tensorglass.course.progress import progress
from tensorglass.course.saved_notebooks import SavedCell, saved_verdicts
from tensorglass.course.submissions import submissions_in

NAMES = ["hinted", "blanked", "pasted", "displaced", "mended", "stale", "prose", "misspelt"]
OWN = [source.Exercise(name, "predict", "", "7") for name in NAMES]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def code(text, shown=""):
    return v4.new_code_cell(text, outputs=[v4.new_output("stream", text=shown)] if shown else [])


def book(*cells):
    return nbformat.writes(v4.new_notebook(cells=list(cells))).encode()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def listed(path):
    return {file.name: file.why_not for file in submissions_in(Path(path))}


WORK = book(code("seven_in_three = [3, 3, 1]"))
FROM_A_MAC = {
    "hw/02_split.ipynb": WORK,
    "hw/.ipynb_checkpoints/02_split-checkpoint.ipynb": WORK,
    "hw/.DS_Store": b"",
    "__MACOSX/hw/._02_split.ipynb": b"\0\5",
}
CANVAS = {
    "smithann_101_9001_02_split-1.ipynb": WORK,
    "núñezjosé_LATE_102_9002_hw.zip": zipped(FROM_A_MAC),
    "leebo_103_9003_02_split.ipynb.txt": WORK,
    "leebo_103_9004_02_split.pdf": b"%PDF-1.4\n\xff",
    "okoroada_104_text.html": b"<p>See my link</p>",
}
MOODLE = {
    "Ann Smith_11_assignsubmission_file_/02_split.IPYNB": WORK,
    "José Núñez_12_assignsubmission_file/hw.zip": zipped(FROM_A_MAC),
    "Bo Lee_13_assignsubmission_file_02_split.ipynb": WORK,
    "Ada Okoro_14_assignsubmission_onlinetext/onlinetext.html": b"<p>Sorry</p>",
}


@pytest.mark.parametrize("files", [CANVAS, MOODLE], ids=["Canvas", "Moodle"])
def test_a_sites_zip_and_its_unpacked_folder_give_the_same_rows(files):
    Path("all.zip").write_bytes(zipped(files))
    zipfile.ZipFile("all.zip").extractall("in")
    expected = {
        f"{name}/hw/02_split.ipynb" if name.endswith(".zip") else name: (
            "not marked: it is not a notebook" if name.endswith((".pdf", ".html")) else ""
        )
        for name in files
    }
    assert listed("all.zip") == listed("in") == expected


def test_what_cannot_be_marked_says_why(monkeypatch):
    monkeypatch.setattr(submissions, "MOST_MEGABYTES", 1)
    locked = bytearray(zipped({"a.ipynb": WORK}))
    locked[locked.index(b"PK\1\2") + 8] |= 1  # the flag for a password
    nested = WORK
    for _ in range(6):
        nested = zipped({"z.zip": nested})
    files = {
        "torn.zip": (zipped({"a.ipynb": WORK})[:-30], "cannot be read as a zip"),
        "locked.zip": (locked, "password"),
        "only_old.zip": (zipped({".ipynb_checkpoints/a.ipynb": WORK}), "holds no work"),
        "huge.zip": (zipped({"a.ipynb": bytes(2_000_000)}), "over 1 MB"),
        "nested.zip": (nested, "other zips"),
        "work.tar.gz": (b"\x1f\x8b", "unpack"),
        "empty.ipynb": (b"", "damaged"),
        "list.ipynb": (b"[]", "damaged"),
        "work.py": (b"seven_in_three = 1", "not a notebook"),
    }
    for name, (content, _) in files.items():
        Path("in", name).write_bytes(content)
    Path("in/nobody").mkdir()
    found = {name.split("/")[0]: why for name, why in listed("in").items()}
    assert "no work" in found.pop("nobody") and found.keys() == files.keys()
    assert [name for name, (_, words) in files.items() if words not in found[name]] == []


def test_notebooks_as_they_are_really_saved():
    text = WORK.decode()
    files = {"bom.ipynb": text.encode("utf-8-sig"), "notepad.txt": text.encode("utf-16"), "bare": WORK, ".dot.ipynb": WORK}  # fmt: skip
    for name, content in files.items():
        Path("in", name).write_bytes(content)
    unflagged = zipped({"dir\\Jos--.ipynb": WORK}).replace(b"Jos--", "José".encode())
    Path("in/renamed.ipynb").write_bytes(unflagged)
    assert listed("in") == dict.fromkeys([*files, "renamed.ipynb/dir/José.ipynb"], "")


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")
def test_links_are_followed_but_not_round_in_circles():
    Path("elsewhere").mkdir()
    Path("elsewhere/a.ipynb").write_bytes(WORK)
    for link, target in {"in/ann": "../elsewhere", "elsewhere/up": "..", "in/gone": "no"}.items():
        Path(link).symlink_to(target)
    found = listed("in")
    assert list(found) == ["ann/a.ipynb", "ann/up", "gone"]
    assert "link to a folder" in found["ann/up"] and "broken link" in found["gone"]


def test_the_csv_suits_excel_and_is_not_itself_marked(capsys):
    Path("in/José.zip").write_bytes(zipped({"a.ipynb": WORK, "a.pdf": b""}))
    Path("in/marks.csv").write_text("from the last run")
    assert main(["grade", "in", "--csv", "in/marks.csv"]) == 0
    content = Path("in/marks.csv").read_bytes()
    rows = csv.DictReader(content.decode("utf-8-sig").splitlines())
    assert content.startswith(b"\xef\xbb\xbf") and "Marked 1 of 2 files" in capsys.readouterr().out
    assert [(row["file"], row["total"]) for row in rows] == [
        ("José.zip/a.ipynb", "1"),
        ("José.zip/a.pdf", "0"),
    ]


def test_a_blank_takes_no_mark_away_and_each_lost_mark_has_a_note():
    cells = [
        code("import toolkit as tk"),
        code("hinted = 7\ntk.check('hinted', hinted)"),
        code("tk.check('hinted', hint=1)"),
        code("blanked = 7"),
        code("blanked = ...\ntk.check('blanked', blanked)"),
        code("pasted = 7\npasted = ...\ntk.check('pasted', pasted)"),
        code("tk.check('displaced', 7)"),
        code("displaced = 8"),
        code("for guess in (6, 7):\n    tk.check('mended', guess)"),
        code("tk.check('stale', 8)", shown="✓ Right."),
        v4.new_markdown_cell("prose = 7\ntk.check('prose', prose)"),
        code("tk.check('mispelt', 7)"),
        code("1 / 0\n" * 5),
    ]
    Path("in/a.ipynb").write_bytes(book(*cells))
    (row,) = grading.grade(Path("in"), OWN, seconds=60).rows
    assert [name for name in NAMES if row.score(name)] == ["hinted", "blanked", "pasted", "mended"]
    for words in (
        "displaced was right in cell 7, but a later try in cell 8 is not",
        "stale is ticked in the file, but run from the top it gets 'wrong value'",
        "prose is answered in a cell that is not code",
        "there is no exercise 'mispelt'",
        "2 more errors",
    ):
        assert words in row.note
    assert not any(name in row.note for name in ("hinted", "blanked", "pasted", "mended"))


def test_saved_verdicts_read_what_check_really_says():
    task = next(task for task in source.exercises().values() if task.kind == "mend")
    scope = {"tk": tk}
    exec(task.starter, scope)
    said = {
        "right": tk.check("seven_in_three", [3, 3, 1], hint=9),
        "wrong": tk.check("seven_in_three", [3, 2, 2]),
        "unanswered": tk.check(task.name, scope[task.name]),
    }
    blank = SavedCell("code", "tk.check('a', hint=1)", repr(tk.check("seven_in_three", hint=1)))
    for shown, verdict in said.items():
        cell = SavedCell("code", "tk.check('a', a)", repr(verdict))
        assert saved_verdicts([cell]) == saved_verdicts([cell, blank]) == {"a": shown}


def test_progress_counts_copies_once_and_says_what_it_cannot_see():
    ticked = code("tk.check('seven_in_three', x)", "✓ Right.")
    Path("in/02_split.ipynb").write_bytes(book(code("tk.check('seven_in_three', ...)")))
    Path("in/02_split-Copy1.ipynb").write_bytes(book(ticked, code("tk.check('typo', 1)")))
    Path("in/mine.ipynb").write_bytes(book(code("tk.check('to_bgr', f); tk.check('join', g)", "✗ No.")))  # fmt: skip
    for name, lesson in {"a": "first", "a (1)": "first", "b": "second"}.items():
        adopt = code(f"from toolkit.course.source import adopt\nadopt('{lesson}')")
        Path(f"in/{name}.ipynb").write_bytes(book(adopt, code("tk.check('q', q)", "✓ Right.")))
    found = progress("in")
    assert f"3 of {len(source.exercises()) + 2} exercises" in repr(found)
    assert found.ticks["02_split"]["seven_in_three"] and list(found.ticks)[-2:] == ["a", "b"]
    assert found.unseen == ["to_bgr"]


@pytest.mark.slow
def test_progress_and_grade_agree_on_a_notebook_that_was_really_run():
    first, second, third, fourth = source.exercises_in(source.lessons()["02_split"])

    def tried(task, answer):
        return code(f"{answer}\ntk.check('{task.name}', {task.name})")

    lesson = notebooks.made("02_split", "student")
    lesson.cells = [
        code("import numpy as np, toolkit as tk"),
        *(tried(task, task.solved) for task in (first, second, fourth)),
        code(f"tk.check('{first.name}', hint=1)"),
        tried(second, second.wrong_answers[-1][0]),
        tried(third, third.wrong_answers[-1][0]),
        tried(third, third.solved),
        *(cell for cell in lesson.cells if cell.cell_type == "code" and "tk.check" in cell.source),
    ]
    Path("in/02_split.ipynb").write_text(json.dumps(NotebookClient(lesson).execute()))
    (row,) = grading.grade(Path("in"), None, seconds=60).rows
    ticks = progress("in").ticks["02_split"]
    assert ticks == {name: row.score(name) == 1 for name in row.marks}
    assert list(ticks.values()) == [True, False, True, True] and second.name in row.note
