"""`tensorglass lab`, `lessons` and `export`."""

import hashlib
import json
import os
import re
import subprocess
import sys
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from html import escape
from pathlib import Path

from nbformat import NotebookNode

from toolkit.course import notebooks, source
from toolkit.progress import progress
from toolkit.tables import html_page

FIRST = "00_tour.ipynb"
RECORD = ".tensorglass.json"


def lab(options: Namespace) -> int:
    """In a checkout it opens notebooks/ itself. Anywhere else, it opens a copy."""
    folder = options.dir or Path("tensorglass-lessons")
    if options.dir is None and Path("notebooks", FIRST).is_file():
        folder = Path("notebooks")
    elif options.dir is None and Path(FIRST).is_file():
        folder = Path()
    else:
        hand_out(folder, _student_files())
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as in most containers
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        FIRST,
        *(["--allow-root"] if is_root else []),
        *options.rest,
    ]
    # This environment's own kernel, rather than another "python3" that the user once registered.
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    with subprocess.Popen(command, cwd=folder, env=environment) as jupyter:
        while jupyter.returncode is None:
            with suppress(KeyboardInterrupt):  # Jupyter gets it too, and asks whether to stop
                jupyter.wait()
    return jupyter.returncode


def lessons(options: Namespace) -> None:
    files = _student_files()
    for name, parts in source.lessons().items() if options.solutions else ():
        if any(isinstance(part, source.Exercise) for part in parts):
            files[f"solutions/{name}.ipynb"] = notebooks.as_bytes(
                notebooks.notebook(name, solved=True)
            )
    hand_out(options.dir, files)


def export(options: Namespace) -> None:
    options.dir.mkdir(parents=True, exist_ok=True)
    pages, links = {}, []
    for name, parts in progress(source.lessons().items(), "export", "lessons"):
        title = str(parts[0]).splitlines()[0].lstrip("# ")
        book = notebooks.executed(notebooks.notebook(name, solved=True), live=True)
        body = '<p><a href="index.html">All lessons</a></p>' + "\n".join(
            map(_cell_html, book.cells)
        )
        pages[f"{name}.html"] = html_page(title, body).encode()
        links.append(f'<p><a href="{name}.html">{escape(title)}</a></p>')
    pages["index.html"] = html_page("Tensorglass", "<h1>Tensorglass</h1>" + "".join(links)).encode()
    hand_out(options.dir, pages)


def hand_out(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write each file, unless it has changed since it was last written here."""
    record: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError, KeyError):
        record = dict(json.loads((folder / RECORD).read_bytes())["files"])
    written = 0
    for name, content in files.items():
        path = folder / name
        if not path.exists() or record.get(name) == _digest(path.read_bytes()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        if path.read_bytes() == content:
            record[name], written = _digest(content), written + 1
        else:
            print(f"Kept your own {path}. For a fresh copy, rename it and run this again.")
    (folder / RECORD).write_text(json.dumps({"format": 1, "files": record}, indent=1), "utf-8")
    print(f"{written} files are up to date in {folder}.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _student_files() -> dict[str, bytes]:
    return {p.name: p.read_bytes() for p in sorted(notebooks.shipped_folder().glob("*.ipynb"))}


def _cell_html(cell: NotebookNode) -> str:
    from nbconvert.filters import markdown2html

    from toolkit.scene.live import without_stills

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
    return "\n".join(parts)
