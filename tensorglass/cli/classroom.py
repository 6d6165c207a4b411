"""`tensorglass lab`, `lessons`, `progress` and `export`."""

import os
import re
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, suppress
from html import escape
from pathlib import Path
from subprocess import DEVNULL

from nbformat import NotebookNode

from tensorglass.cli.children import child, exiting_on_signals
from tensorglass.course import notebooks, source
from tensorglass.course.folders import RECORD, carry_over, hand_out
from tensorglass.course.progress import progress as progress_in
from tensorglass.scene.page import html_page
from toolkit.errors import refusal
from toolkit.on_demand import imported
from toolkit.progress import progress as progress_bar

FIRST = f"{notebooks.TOUR}.ipynb"


def _is_tracked(folder: Path) -> bool:
    """Whether it is a clone's own notebooks/, where git would see a learner's answers."""
    folder = folder.resolve()
    return folder.name == "notebooks" and (folder.parent / "toolkit" / "course").is_dir()


def _home() -> Path:
    return Path("..") if _is_tracked(Path()) else Path()


def _learners_folder(given: Path | None) -> Path:
    """The one given, or else the course folder that we are in or beside, or else a new one."""
    if given and _is_tracked(given):
        raise refusal("", f"{given} holds the project's own notebooks.", "Choose another folder.")
    if given:
        return given
    if Path(FIRST).is_file() and not _is_tracked(Path()):
        return Path()
    if Path("notebooks", RECORD).is_file() and not _is_tracked(Path("notebooks")):
        return Path("notebooks")
    return _home() / "tensorglass-lessons"


def lab(options: Namespace) -> int:
    """Bring the learner's folder up to date, and run JupyterLab there until either of us ends."""
    folder, tracked = _learners_folder(options.dir), _home() / "notebooks"
    is_old_copy = (tracked / FIRST).is_file() and not (tracked / RECORD).exists()
    if _is_tracked(tracked) or is_old_copy:
        carry_over(tracked, folder)
    if options.dir or folder != Path():
        hand_out(folder, _student_files())
    arguments = _jupyter_arguments(options.rest)
    # This environment's own kernel, rather than another "python3" that the user once registered.
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    with (
        exiting_on_signals(),
        compiling_in_background(),
        child("jupyterlab", *arguments, cwd=folder, env=environment) as jupyter,
    ):
        while jupyter.returncode is None:
            with suppress(KeyboardInterrupt):  # Jupyter gets it too, and asks whether to stop
                jupyter.wait()
    return jupyter.returncode


def compiling_in_background() -> AbstractContextManager[object]:
    return child("tensorglass.course.warming", stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)


def _jupyter_arguments(given: list[str]) -> list[str]:
    ours = [FIRST]
    if not any("default_url" in word for word in given):  # where the printed link leads
        ours.append(f"--LabApp.default_url=/lab/tree/{FIRST}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        ours.append("--allow-root")
    return [*ours, *given]


def lessons(options: Namespace) -> None:
    """Write the course, or an instructor's own lesson, in each form that was asked for."""
    folder = _learners_folder(options.dir)
    if options.own:
        authoring = imported("tensorglass.course.authoring")
        own = authoring.own_lesson(options.own)
        for warning in authoring.warnings_about(own, options.own):
            print(f"Warning: {warning}", file=sys.stderr)
        names = [options.own.stem]
        files = {f"{names[0]}.ipynb": notebooks.as_bytes(notebooks.made(names[0], "student", own))}
    else:
        own, files = None, _student_files()
        names = [name for name, lesson in source.lessons().items() if source.exercises_in(lesson)]
    places: dict[notebooks.Form, str] = {}
    if options.solutions or own:
        places["solved"] = "solutions/{0}.ipynb"
    if options.nbgrader:
        files, places["nbgrader"] = {}, "source/{0}/{0}.ipynb"
    for form, place in places.items():
        files |= {place.format(k): notebooks.as_bytes(notebooks.made(k, form, own)) for k in names}
    hand_out(folder, files)


def progress(options: Namespace) -> None:
    folder = _learners_folder(options.dir)
    if not any(folder.glob("*.ipynb")):
        cause = f"there are no notebooks in {folder}."
        raise refusal("progress", cause, "Name your folder, or begin with `tensorglass lab`.")
    print(progress_in(folder))


def export(options: Namespace) -> None:
    options.dir.mkdir(parents=True, exist_ok=True)
    pages, links = {}, []
    for name, lesson in progress_bar(source.lessons().items(), "export", "lessons"):
        title = source.title_of(lesson)
        book = notebooks.executed(notebooks.made(name, "page"), live=True)
        body = '<p><a href="index.html">All lessons</a></p>' + "\n".join(
            map(_cell_html, book.cells)
        )
        pages[f"{name}.html"] = html_page(title, body).encode()
        links.append(f'<p><a href="{name}.html">{escape(title)}</a></p>')
    pages["index.html"] = html_page("Tensorglass", "<h1>Tensorglass</h1>" + "".join(links)).encode()
    hand_out(options.dir, pages)


def _student_files() -> dict[str, bytes]:
    books = {f"{name}.ipynb": notebooks.notebook(name) for name in source.lessons()}
    books[FIRST] = notebooks.tour_with_pictures()
    return {name: notebooks.as_bytes(book) for name, book in books.items()}


def _cell_html(cell: NotebookNode) -> str:
    """One cell of an exported page: prose, or code with its outputs."""
    from nbconvert.filters import markdown2html

    from tensorglass.explore.stage import REVIVE
    from tensorglass.scene.live import without_stills

    if cell.cell_type == "markdown":
        html = re.sub(r'<a class="anchor-link".*?</a>', "", markdown2html(cell.source))
        return html.replace('.ipynb"', '.html"')
    parts = [f'<pre class="code">{escape(cell.source)}</pre>']
    for output in cell.outputs:
        data = output.get("data", {"text/plain": output.get("text", "")})
        text = escape(data.get("text/plain", ""))
        if "image/png" in data and "text/html" not in data:
            parts.append(f'<img alt="{text}" src="data:image/png;base64,{data["image/png"]}">')
        else:  # a page is never stripped, so its pictures need no PNG inside them
            parts.append(without_stills(data.get("text/html", "")) or f"<pre>{text}</pre>")
    return "\n".join(parts).replace(REVIVE, "In the notebook, this picture has controls.")
