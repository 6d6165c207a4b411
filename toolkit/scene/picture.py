"""What every `tk.show` call returns."""

import base64
import os
from functools import cached_property
from html import escape
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.scene import figures, theme
from toolkit.scene.canvas import Canvas, paragraph
from toolkit.tables import printable


class Picture:
    """A drawing, the one point that it makes (`caption`), and the operation's `result`.

    If the operation was refused, `result` is None and `error` holds the refusal.
    """

    def __init__(
        self, title: str, drawing: Canvas, caption: str | ToolkitError, result: Any = None
    ) -> None:
        self.title, self.caption, self.result = title, str(caption), result
        self.drawing = drawing
        self.error = caption if isinstance(caption, ToolkitError) else None
        content = paragraph(title, theme.TITLE, face="bold")
        content.below(paragraph(self.caption, colour=theme.ALARM if self.error else theme.INK), 4)
        self.canvas = Canvas()
        self.canvas.paste(content.below(drawing), theme.MARGIN, theme.MARGIN - 6)
        self.canvas.reach(theme.WIDTH, 2 * ceil((self.canvas.height + theme.MARGIN) / 2))

    @cached_property
    def figure(self) -> Figure:
        return figures.figure_of(self.canvas, live_text=True)

    @cached_property
    def png(self) -> bytes:
        return figures.png_of(self.canvas)

    @property
    def alt(self) -> str:
        return printable(f"{self.title}. {self.caption}")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .png, .svg or .pdf file, and return its path."""
        target = Path(path).expanduser()
        kind = target.suffix.lower().removeprefix(".")
        if kind not in ("png", "svg", "pdf"):
            raise refusal("save", f"end the name {brief(target.name)} with .png, .svg or .pdf.")
        try:
            with target.open("wb") as stream:
                if kind == "png" and "figure" not in vars(self):
                    stream.write(self.png)
                else:
                    self.figure.savefig(stream, format=kind, dpi="figure", facecolor=theme.PAPER)
        except OSError as error:
            raise refusal(
                "save", f"cannot write {target}: {error.strerror}.", "Choose another place."
            ) from None
        return target

    def html(self) -> str:
        """The picture as self-contained HTML."""
        source = f"data:image/png;base64,{base64.b64encode(self.png).decode()}"
        return f'<p><img src="{source}" alt="{escape(self.alt)}" width="{theme.WIDTH}"></p>'

    def __repr__(self) -> str:
        return self.alt

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return self.png, {"width": theme.WIDTH, "alt": self.alt}
