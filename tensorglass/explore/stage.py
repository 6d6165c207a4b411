"""Where an explorer's picture is shown: in its widget, and as a still that needs no kernel."""

import asyncio
import base64
import secrets
from contextlib import suppress
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from tensorglass.scene import live
from tensorglass.scene.page import picture_script
from tensorglass.scene.picture import Picture
from toolkit.tables import html_text

REVIVE = "Run this cell for the controls."
SECONDS_TO_SETTLE = 0.6  # longer than the pauses while a slider is dragged
STYLE = """<style>
.tg-code pre { margin: 0; padding: 6px 10px; line-height: 1.4; border-left: 3px solid #8888;
  white-space: pre-wrap; word-break: normal; overflow-wrap: normal; overflow-x: auto;
  user-select: all }
.tg-explorer .widget-html-content { min-width: 0 }
.tg-stale :is(.tg-stage, .tg-code) { opacity: .3; filter: grayscale(1); pointer-events: none }
.tg-stale .tg-code pre { text-decoration: line-through; user-select: none }
.tg-status { min-height: 28px }
</style>"""
# With no kernel, JupyterLab has only an error to show for the widget that comes before a still.
STILL_STYLE = """.jp-OutputArea-child:has(+ * .tg-still):not(:has(.tg-explorer)) { display: none }
.tg-still:has(> style) > p { display: block !important; font-style: italic }"""
_PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def preamble() -> widgets.HTML:
    """The styles and the script. A widget runs no script tag, but it does load an image."""
    start = f'<img src="{_PIXEL}" alt="" onload="{escape(picture_script())}">'
    return widgets.HTML(STYLE + live.style() + start, layout={"display": "none"})


def code_html(code: str) -> str:
    return f"<pre>{'<br>'.join(map(html_text, code.splitlines()))}</pre>"


class Still:
    """An ordinary output, which a notebook saves. It is hidden while its widget is on the page."""

    def __init__(self) -> None:
        self.name = f"tg-{secrets.token_hex(6)}"  # also a class of the widget
        self._is_shown = False
        self._pending: asyncio.TimerHandle | None = None

    def show(self, picture: Picture, code: str, *, update: bool = False) -> None:
        png, about = picture._repr_png_()
        hidden = f"body:has(.{self.name}) .{self.name}-still {{ display: none }}"
        bundle: dict[str, Any] = {
            "text/html": (
                f'<div class="tg-still {self.name}-still"><style>{hidden}{STILL_STYLE}</style>'
                f'<p hidden style="display:none">{REVIVE}</p>'
                f"{picture._repr_html_()}{code_html(code)}</div>"
            ),
            "image/png": base64.b64encode(png).decode(),
            "text/plain": code,
        }
        metadata = {"image/png": about}
        display(bundle, metadata=metadata, raw=True, display_id=self.name, update=update)
        self._is_shown = True

    def update_soon(self, picture: Picture, code: str) -> None:
        """Catch up once the controls have come to rest, since a PNG is too slow for each change."""
        if self._pending:
            self._pending.cancel()
        if self._is_shown:
            with suppress(RuntimeError):  # no event loop, and so no notebook
                self._pending = asyncio.get_running_loop().call_later(
                    SECONDS_TO_SETTLE, self._update, picture, code
                )

    def _update(self, picture: Picture, code: str) -> None:
        self._pending = None
        self.show(picture, code, update=True)
