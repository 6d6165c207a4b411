"""A picture that repaints in place, and lights up a cell's partners with no trip to the kernel."""

from collections import defaultdict
from html import escape

import ipywidgets as widgets

from toolkit.scene import theme
from toolkit.scene.canvas import Box
from toolkit.scene.picture import Picture
from toolkit.tables import html_text, printable

STYLE = f"""<style>
.tg-stage {{ position: relative; width: {theme.WIDTH}px; max-width: 100%; overflow: visible }}
.tg-stage img {{ width: 100%; margin: 0; border-radius: 6px }}
.tg-stage .tg-map {{ position: absolute; inset: 0; margin: 0 }}
.tg-map .widget-html-content {{ position: static }}
.tg-cell {{ outline: none }}
.tg-cell i {{ position: absolute; border-radius: 4px; cursor: pointer }}
.tg-cell b {{ display: none; position: absolute; inset: 0 0 auto; padding: 5px 20px;
  color: {theme.PAPER}; background: {theme.INK}; font-size: 14px; border-radius: 6px 6px 0 0 }}
.tg-cell:is(:hover, :focus) i {{ box-shadow: 0 0 0 1px {theme.PAPER}, 0 0 0 4px {theme.INK} }}
.tg-cell:is(:hover, :focus) b {{ display: block }}
.tg-map:has(.tg-cell:hover) .tg-cell:not(:hover) :is(i, b) {{ box-shadow: none; opacity: 0 }}
.tg-code pre {{ margin: 0; padding: 6px 10px; white-space: pre-wrap; user-select: all;
  line-height: 1.4; border-left: 3px solid {theme.RULE} }}
.tg-status {{ min-height: 28px }}
</style>"""


class Stage(widgets.Box):
    def __init__(self) -> None:
        self.image = widgets.Image(format="png")
        self.map = widgets.HTML().add_class("tg-map")
        super().__init__([self.image, self.map])
        self.add_class("tg-stage")

    def show(self, picture: Picture) -> None:
        self.image.value = picture.png
        self.map.value = cell_map(picture)


def cell_map(picture: Picture) -> str:
    """One focusable group for each element, with a transparent box wherever it is drawn."""
    canvas, boxes = picture.canvas, defaultdict(list)
    for mark in canvas.marks:
        if isinstance(mark, Box) and mark.key in canvas.notes:
            boxes[mark.key].append(
                f'<i style="left:{mark.x / canvas.width:.2%};top:{mark.y / canvas.height:.2%};'
                f'width:{mark.width / canvas.width:.2%};height:{mark.height / canvas.height:.2%}">'
                "</i>"
            )
    cells = "".join(
        f'<div class="tg-cell" tabindex="0" aria-label="{escape(printable(canvas.notes[key]))}">'
        f"{''.join(boxes[key])}<b>{html_text(canvas.notes[key])}</b></div>"
        for key in sorted(boxes)  # type: ignore[type-var]
    )
    return f'<div role="figure" aria-label="{escape(picture.alt)}">{cells}</div>'
