"""Makes each form of a lesson's notebook, and runs it."""

import base64
import io
import json
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL
from typing import Literal

import nbformat
from nbformat import NotebookNode, v4

from tensorglass.course.source import (
    KINDS,
    Code,
    Exercise,
    Lesson,
    exercises_in,
    for_adoption,
    lessons,
    title_of,
)
from toolkit.on_demand import imported, uninterrupted

Form = Literal["student", "solved", "page", "nbgrader"]
TOUR = "00_tour"
TOUR_STILLS = Path(__file__).parent / "tour_stills.json"  # by scripts/build_notebooks.py
HOW_TO_RUN = (
    "*To run a cell, click it and press* **Shift+Enter**. *Go from the top, each time you open "
    "this notebook: a* `NameError` *means that a cell above has not been run.*"
)
_CHECKS = """# Run this cell first: it holds the lesson's checks.
import toolkit as tk
from toolkit.course.source import adopt

adopt("{}")"""
_PREDICT = "**Predict"
WIDGET = "application/vnd.jupyter.widget-view+json"
PNG_BYTES = 340_000  # in one notebook, which then stays under 500 KB and opens on GitHub
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def notebook(lesson: str, *, solved: bool = False) -> NotebookNode:
    """One of the course's lessons, unrun."""
    return made(lesson, "solved" if solved else "student")


def made(name: str, form: Form, own: Lesson | None = None) -> NotebookNode:
    """Lesson `name` of the course, or else an instructor's `own`, which carries its checks."""
    parts = own or lessons(live=form != "page")[name]
    cells = _body(parts, form)
    opening = [] if form == "page" else [v4.new_markdown_cell(HOW_TO_RUN)]
    if own:
        checks = _CHECKS.format(for_adoption(exercises_in(own)))
        opening.append(v4.new_code_cell(checks, metadata={"jupyter": {"source_hidden": True}}))
    place = 1 if isinstance(parts[0], str) else 0
    cells[place:place] = opening
    if not own and form != "nbgrader":
        cells.append(v4.new_markdown_cell(_onward(name, form)))
    for place, cell in enumerate(cells):
        cell.id = f"cell-{place}"
    return v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


def _body(parts: Lesson, form: Form) -> list[NotebookNode]:
    """A cell for each part. On a learner's copy, what follows a prediction's code is folded."""
    cells, number = [], 0
    last_prose, follows_code = "", False
    for part, following in zip(parts, [*parts[1:], ""], strict=True):
        if isinstance(part, Exercise):
            number += 1
            cells += _exercise_cells(part, number, form)
            last_prose = ""
        elif isinstance(part, Code):
            cells.append(v4.new_code_cell(part.text))
        else:
            is_hidden = follows_code and _PREDICT in last_prose and form in ("student", "nbgrader")
            text = _folded(part, leads_to_code=isinstance(following, Code)) if is_hidden else part
            cells.append(v4.new_markdown_cell(text))
            last_prose = part
        follows_code = isinstance(part, Code)
    return cells


def _exercise_cells(task: Exercise, number: int, form: Form) -> list[NotebookNode]:
    """The question and its answer. A page also shows the bug, and nbgrader gets a locked test."""

    def cell(answer: str, option: str = "hint=0") -> NotebookNode:
        gap = "\n" if task.kind == "predict" else "\n\n\n"
        check = f'tk.check("{task.name}", {task.name}, {option})'
        return v4.new_code_cell(f"{answer}{gap}{check}".lstrip())

    ask = v4.new_markdown_cell(f"**Exercise {number}. {KINDS[task.kind]}.** {task.ask.strip()}")
    if form == "page" and task.kind == "mend":
        fixed = v4.new_markdown_cell(f"**Fixed.** {task.wrong_answers[0][1]}")
        return [ask, cell(task.starter, "strict=False"), fixed, cell(task.solved)]
    if form != "nbgrader":
        return [ask, cell(task.starter if form == "student" else task.solved)]
    answer = cell(f"{task.starter}\n### BEGIN SOLUTION\n{task.solved}\n### END SOLUTION")
    test = cell("", "strict=True")
    for each, is_test in ((answer, False), (test, True)):
        each.metadata.nbgrader = {
            "schema_version": 3, "grade_id": task.name if is_test else f"{task.name}-answer",
            "solution": not is_test, "grade": is_test, "locked": is_test, "task": False,
        }  # fmt: skip
    test.metadata.nbgrader["points"] = 1
    return [ask, answer, test]


def _folded(prose: str, leads_to_code: bool) -> str:
    """The paragraphs that give a prediction's result wait for a click.

    They run to the next heading or prediction, or else to the one that introduces the next cell.
    """
    paragraphs = prose.split("\n\n")
    end = len(paragraphs) - 1 if leads_to_code and len(paragraphs) > 1 else len(paragraphs)
    for place, paragraph in enumerate(paragraphs):
        if paragraph.lstrip().startswith("#") or _PREDICT in paragraph or "```" in paragraph:
            end = place
            break
    hidden, rest = "\n\n".join(paragraphs[:end]), "\n\n".join(paragraphs[end:]).strip()
    if not hidden:
        return prose
    if rest and not rest.startswith("#"):
        rest = f"---\n\n{rest}"  # or it would read as what the closed fold holds
    summary = "<summary><b>Run the code above, then click here to read why.</b></summary>"
    return f"<details>{summary}\n\n{hidden}\n\n</details>\n\n{rest}".strip()


def _onward(name: str, form: Form) -> str:
    names = [*lessons(), TOUR]
    following = names[names.index(name) + 1]
    # Solved notebooks have a folder of their own, where only lessons with exercises go.
    is_apart = form == "solved" and not exercises_in(lessons()[following])
    link = f"{'../' if is_apart else ''}{following}.ipynb"
    return f"**Next:** [{title_of(lessons()[following])}]({link})"


def tour_with_pictures() -> NotebookNode:
    """The tour as a learner first opens it: unrun, but with a still of each picture."""
    book, stills = notebook(TOUR), json.loads(TOUR_STILLS.read_bytes())
    for cell in book.cells:
        if cell.cell_type == "code":
            cell.outputs = nbformat.from_dict(stills.get(cell.source, []))
    return book


def stills_in(book: NotebookNode) -> dict[str, list[NotebookNode]]:
    """The pictures of a notebook that has been run, by their cell's code, for TOUR_STILLS."""
    stills: dict[str, list[NotebookNode]] = {}
    for cell in book.cells:
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                data = {kind: output.data[kind] for kind in ("image/png", "text/plain")}
                still = v4.new_output("display_data", data, metadata=output.metadata)
                stills.setdefault(cell.source, []).append(still)
    return stills


def executed(book: NotebookNode, *, live: bool = False) -> NotebookNode:
    """Run in a fresh kernel. Widgets are dropped. Unless `live`, a picture keeps only its PNG."""
    client = imported("nbclient").NotebookClient(book, timeout=300, record_timing=False)
    client.reset_execution_trackers()
    # nbclient answers Ctrl-C with a traceback, so it waits here for the end of a cell.
    with ExitStack() as kernel:
        with uninterrupted():
            kernel.enter_context(client.setup_kernel(stderr=DEVNULL))
        for place, cell in enumerate(book.cells):
            with uninterrupted():
                client.execute_cell(cell, place)
    book.metadata = nbformat.from_dict({"kernelspec": _KERNEL, "language_info": {"name": "python"}})
    bundles = []
    for cell in book.cells:
        if "outputs" in cell:
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
            for numbered in (cell, *cell.outputs):  # a number would say that it has run for you
                if "execution_count" in numbered:
                    numbered.execution_count = None
            if live:  # the still that follows each says how to get the controls
                cell.outputs = [out for out in cell.outputs if WIDGET not in out.get("data", {})]
            bundles += [output.data for output in cell.outputs if "data" in output]
    for bundle in bundles:
        bundle.pop(WIDGET, None)
    if not live:
        _keep_light_pngs([bundle for bundle in bundles if "image/png" in bundle])
    return book


def _keep_light_pngs(bundles: list[NotebookNode]) -> None:
    """The heaviest, which are the photographs, give up pixels until all fit in PNG_BYTES."""
    from PIL import Image

    from tensorglass.scene.figures import packed

    spare = PNG_BYTES
    for done, bundle in enumerate(sorted(bundles, key=lambda bundle: len(bundle["image/png"]))):
        png, share = base64.b64decode(bundle["image/png"]), spare // (len(bundles) - done)
        if len(png) > share:
            png = packed(Image.open(io.BytesIO(png)).convert("RGB"), share, has_photo=True)
        spare -= len(png)
        bundle["image/png"] = base64.b64encode(png).decode()
        bundle.pop("text/html", None)


def as_bytes(book: NotebookNode) -> bytes:
    return (nbformat.writes(book) + "\n").encode()
