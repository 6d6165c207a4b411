"""Makes each form of a lesson's notebook, and runs it."""

import base64
import io
from contextlib import ExitStack, suppress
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
HOW_TO_RUN = (
    "*To run a cell, click it and press* **Shift+Enter**. *Go from the top, each time you open "
    "this notebook: a* `NameError` *means that a cell above has not been run.*"
)
_CHECKS = """# Run this cell first: it holds the lesson's checks.
import toolkit as tk
from toolkit.course.source import adopt

adopt("{}")"""
_STILL = {"image/png", "text/plain"}
WIDGET = "application/vnd.jupyter.widget-view+json"
PNG_BYTES = 350_000  # in one notebook
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def shipped_folder() -> Path:
    """The notebooks with their pictures, at the top of a clone. A wheel needs only the tour."""
    package = Path(__file__).parent.parent
    return (package if (package / "notebooks").is_dir() else package.parent) / "notebooks"


def notebook(lesson: str, *, solved: bool = False) -> NotebookNode:
    """One of the course's lessons, unrun."""
    return made(lesson, "solved" if solved else "student")


def made(name: str, form: Form, own: Lesson | None = None) -> NotebookNode:
    """Lesson `name` of the course, or else an instructor's `own`, which carries its checks."""
    parts = own or lessons(live=form != "page")[name]
    cells, number = [], 0
    for before, previous, part in zip(["", "", *parts], ["", *parts], parts, strict=False):
        if isinstance(part, Exercise):
            number += 1
            cells += _exercise_cells(part, number, form)
        elif isinstance(part, Code):
            cells.append(v4.new_code_cell(part.text))
        else:
            is_outcome = isinstance(previous, Code) and "**Predict" in str(before)
            is_hidden = is_outcome and form in ("student", "nbgrader")
            cells.append(v4.new_markdown_cell(_folded(part) if is_hidden else part))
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


def _exercise_cells(task: Exercise, number: int, form: Form) -> list[NotebookNode]:
    def cell(answer: str, option: str = "hint=0") -> NotebookNode:
        gap = "\n" if task.kind == "predict" else "\n\n\n"
        check = f'tk.check("{task.name}", {task.name}, {option})'
        return v4.new_code_cell(f"{answer}{gap}{check}".lstrip())

    ask = v4.new_markdown_cell(f"**Exercise {number}. {KINDS[task.kind]}.** {task.ask.strip()}")
    if form == "page" and task.kind == "mend":
        mended = v4.new_markdown_cell(f"**Mended.** {task.wrong_answers[0][1]}")
        return [ask, cell(task.starter, "strict=False"), mended, cell(task.solved)]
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


def _folded(prose: str) -> str:
    """The paragraph under a prediction's cell gives its result, so it waits for a click."""
    first, _, rest = prose.partition("\n\n")
    if first.startswith("#") or "**Predict" in first or "```" in first:
        return prose
    summary = "<summary><b>Run the cell above, then click here to read why.</b></summary>"
    return f"<details>{summary}\n\n{first}\n\n</details>\n\n{rest}".strip()


def _onward(name: str, form: Form) -> str:
    names = [*lessons(), TOUR]
    following = names[names.index(name) + 1]
    # Solved notebooks have a folder of their own, where only lessons with exercises go.
    is_apart = form == "solved" and not exercises_in(lessons()[following])
    link = f"{'../' if is_apart else ''}{following}.ipynb"
    return f"**Next:** [{title_of(lessons()[following])}]({link})"


def tour_with_pictures() -> NotebookNode:
    """Only pictures are taken from the stored tour, which someone may have written in."""
    book = notebook(TOUR)
    with suppress(OSError, ValueError, nbformat.ValidationError):
        stored = nbformat.read(shipped_folder() / f"{TOUR}.ipynb", 4).cells
        outputs = {cell.source: cell.get("outputs", []) for cell in stored}
        for cell in (cell for cell in book.cells if cell.cell_type == "code"):
            cell.outputs = [
                v4.new_output(
                    "display_data", {k: out.data[k] for k in sorted(_STILL)}, metadata=out.metadata
                )
                for out in outputs.get(cell.source, [])
                if out.get("data", {}).keys() >= _STILL
            ]
    return book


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
