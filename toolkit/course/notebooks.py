"""Makes a lesson's student or solution notebook, and runs it."""

import base64
import io
from pathlib import Path

import nbformat
from nbformat import NotebookNode, v4

from toolkit.course.source import KINDS, Code, Exercise, lessons

WIDGET = "application/vnd.jupyter.widget-view+json"
PNG_BYTES = 350_000  # in one notebook
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def shipped_folder() -> Path:
    """The student notebooks with their pictures: inside a wheel, or at the top of a checkout."""
    package = Path(__file__).parent.parent
    return (package if (package / "notebooks").is_dir() else package.parent) / "notebooks"


def notebook(lesson: str, *, solved: bool = False) -> NotebookNode:
    cells, number = [], 0
    for part in lessons()[lesson]:
        if isinstance(part, Exercise):
            number += 1
            answer = part.solved if solved else part.starter
            gap = "\n" if part.kind == "predict" else "\n\n\n"
            cells += [
                v4.new_markdown_cell(
                    f"**Exercise {number}. {KINDS[part.kind]}.** {part.ask.strip()}"
                ),
                v4.new_code_cell(f'{answer}{gap}tk.check("{part.name}", {part.name}, hint=0)'),
            ]
        else:
            cells.append(
                v4.new_code_cell(part.text)
                if isinstance(part, Code)
                else v4.new_markdown_cell(part)
            )
    for place, cell in enumerate(cells):
        cell.id = f"cell-{place}"
    return v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


def executed(book: NotebookNode, *, live: bool = False) -> NotebookNode:
    """Run in a fresh kernel. Widgets are dropped. Unless `live`, a picture keeps only its PNG."""
    from nbclient import NotebookClient

    NotebookClient(book, timeout=300, record_timing=False, store_widget_state=False).execute()
    book.metadata = nbformat.from_dict({"kernelspec": _KERNEL, "language_info": {"name": "python"}})
    bundles = []
    for cell in book.cells:
        if "outputs" in cell:
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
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

    from toolkit.scene.figures import packed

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
