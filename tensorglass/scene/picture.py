"""What every `tk.show` call returns."""

import base64
import os
from functools import cached_property
from html import escape
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tensorglass.files import write_whole
from tensorglass.scene import figures, live, theme
from tensorglass.scene.canvas import Box, Canvas, paragraph
from tensorglass.scene.page import html_page
from tensorglass.scene.svg import svg_of
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.tables import printable

MOST_BYTES = 385_000  # of HTML, which leaves room for a page around it
SMALLEST_STILL, LARGEST_STILL = 40_000, 140_000  # bytes of the PNG within the HTML
NARROWEST = 460  # the room for a caption over a small drawing


class Picture:
    """A drawing, the one point that it makes (`caption`), and the operation's `result`.

    If the operation was refused, `result` is None and `error` says why. The caption stands over
    the drawing, as a verdict should, unless `is_drawing_first`.
    """

    is_drawing_first = False  # for a picture that was pickled without it

    def __init__(
        self, title: str, drawing: Canvas, caption: str | ToolkitError, result: Any = None,
        *, is_drawing_first: bool = False,
    ) -> None:  # fmt: skip
        self.title, self.caption, self.result = title, str(caption), result
        self.drawing, self.is_drawing_first = drawing, is_drawing_first
        self.error = caption if isinstance(caption, ToolkitError) else None

    @cached_property
    def canvas(self) -> Canvas:
        """The whole sheet, as files have it. In HTML the browser sets the title and caption."""
        room = min(max(self.drawing.width, NARROWEST), theme.ROOM)
        colour = theme.ALARM if self.error else theme.INK
        content = paragraph(self.title, theme.TITLE, face="bold")
        caption = paragraph(self.caption, colour=colour, room=max(room, content.width))
        if self.is_drawing_first:
            content.below(self.drawing, 10).below(caption, 14)
        else:
            content.below(caption, 4).below(self.drawing)
        sheet = Canvas()
        sheet.paste(content, theme.MARGIN, theme.MARGIN - 6)
        # Versions of Python differ in the last bits of a sum, which must not add a pixel.
        right, bottom = (round(side + theme.MARGIN, 3) for side in (sheet.width, sheet.height))
        # Even sides make a whole number of pixels, at a SHARPNESS of 1.5.
        sheet.reach(2 * ceil(right / 2), 2 * ceil(bottom / 2))
        return sheet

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
        """Write a .png, .svg or .pdf file, or a live .html page, and return its path."""
        target = Path(path).expanduser()
        kind = target.suffix.lower().removeprefix(".")
        if kind not in ("png", "svg", "pdf", "html"):
            fix = f"end the name {brief(target.name)} with .html, .png, .svg or .pdf."
            raise refusal("save", fix)
        content = self._file(kind)
        try:
            write_whole(target, content)
        except OSError as error:
            raise refusal(
                "save", f"cannot write {target}: {error.strerror}.", "Choose another place."
            ) from None
        return target

    def _file(self, kind: str) -> bytes:
        if kind == "html":
            return html_page(self.title, self.html()).encode()
        if kind == "pdf" or "figure" in vars(self):  # whoever took the figure may have drawn on it
            return figures.file_of(self.figure, kind)
        if kind == "png":
            return self.png
        sheet = Canvas()
        sheet.add(Box(0, 0, self.canvas.width, self.canvas.height, theme.PAPER))
        sheet.paste(self.canvas, 0, 0)
        size = f'width="{sheet.width:.0f}" height="{sheet.height:.0f}" style="white-space:pre"'
        return f'<?xml version="1.0"?>\n{svg_of(sheet, self.alt, {}, size)}'.encode()

    def markup(self, still: str = "") -> str:
        """The live picture, less the style and script that `html` adds."""
        return live.figure(
            self.title,
            self.caption,
            self.drawing,
            bool(self.error),
            still,
            is_drawing_first=self.is_drawing_first,
        )

    def html(self) -> str:
        """The picture as self-contained, live HTML."""
        html = live.fragment(self.markup())
        return html if len(html.encode()) <= MOST_BYTES else self._still(self.png)

    def _still(self, png: bytes) -> str:
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        return f'<img src="{source}" alt="{escape(self.alt)}" width="{self.canvas.width:.0f}">'

    def __repr__(self) -> str:
        return self.alt

    def _repr_html_(self) -> str:
        """Jupyter prefers HTML to a PNG even where it strips it, so the HTML holds the PNG too."""
        blank = self._still(b"")
        html = live.fragment(self.markup(blank))
        spare = (MOST_BYTES - len(html.encode())) * 3 // 4  # base64 holds 3 bytes in 4
        if spare < SMALLEST_STILL:
            return self._still(self.png)
        spare = min(spare, LARGEST_STILL)
        png = self.png if len(self.png) <= spare else figures.png_of(self.canvas, spare)
        return html.replace(blank, self._still(png))

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return self.png, {"width": int(self.canvas.width), "alt": self.alt}
