"""Makes a lesson's student or solution notebook, and runs it."""

import base64
import io
from pathlib import Path

import nbformat
from nbformat import NotebookNode, v4

from toolkit.course.source import KINDS, Code, Exercise, lessons

WIDGET = "application/vnd.jupyter.widget-view+json"
HEAVIEST_PNG = 110_000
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
    for cell in book.cells:
        if "outputs" in cell:
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
            if live:  # the still that follows each says how to get the controls
                cell.outputs = [out for out in cell.outputs if WIDGET not in out.get("data", {})]
            for output in cell.outputs:
                data = output.get("data", {})
                data.pop(WIDGET, None)
                if "image/png" in data and not live:
                    data.pop("text/html", None)
                    data["image/png"] = _lightened(data["image/png"])
    return book


def _lightened(text: str) -> str:
    """A PNG in base64, with fewer pixels if it is as heavy as a photograph."""
    from PIL import Image

    from toolkit.scene.figures import packed

    png = base64.b64decode(text)
    if len(png) <= HEAVIEST_PNG:
        return text
    image = Image.open(io.BytesIO(png)).convert("RGB")
    return base64.b64encode(packed(image, HEAVIEST_PNG, has_photo=True)).decode()


def as_bytes(book: NotebookNode) -> bytes:
    return (nbformat.writes(book) + "\n").encode()
