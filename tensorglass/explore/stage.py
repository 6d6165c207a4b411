"""Where an explorer's picture is shown: in its widget, and as a still that needs no kernel."""

import asyncio
import base64
import secrets
from contextlib import suppress
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from tensorglass import saved_stills
from tensorglass.scene import live
from tensorglass.scene.page import picture_script
from tensorglass.scene.picture import Picture
from toolkit.tables import html_text

REVIVE = "Run this cell for the controls."
SECONDS_TO_SETTLE = 0.6  # longer than the pauses while a slider is dragged
UNSAVED = "The notebook would be saved with an older picture. Run this cell again to renew it."
LIVE = ":not(.jupyter-widgets-disconnected)"  # ipywidgets' class for a widget whose kernel is gone
# With no kernel, JupyterLab has only an error to show for the widget that comes before a still.
STILL_STYLE = """.jp-OutputArea-child:has(+ * .tg-still):not(:has(.tg-explorer)) { display: none }
.tg-still:has(> style) > p { display: block !important; font-style: italic }"""
_PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def preamble() -> widgets.HTML:
    return widgets.HTML(_styles_and_scripts(), layout={"display": "none"})


@cache
def _styles_and_scripts() -> str:
    """A widget runs no script tag, but it does load an image."""
    css, script = (
        Path(__file__).with_suffix(suffix).with_stem("explorer").read_text("utf-8")
        for suffix in (".css", ".js")
    )
    start = f'<img src="{_PIXEL}" alt="" onload="{escape(picture_script() + script)}">'
    return f"<style>{css}</style>{live.style()}{start}"


def code_html(code: str) -> str:
    return f"<pre>{'<br>'.join(map(html_text, code.splitlines()))}</pre>"


class Still:
    """An ordinary output, which a notebook saves. It is hidden while its widget is alive."""

    def __init__(self) -> None:
        self.name = f"tg-{secrets.token_hex(6)}"  # also a class of the widget
        self._is_shown = False
        self._version = 0
        self._pending: asyncio.TimerHandle | None = None

    def show(self, picture: Picture, code: str) -> None:
        self._is_shown = True
        data, metadata = self._output(picture, code)
        display(data, metadata=metadata, raw=True, display_id=self.name)

    def _output(self, picture: Picture, code: str) -> tuple[dict[str, Any], dict[str, Any]]:
        png, about = picture._repr_png_()
        hidden = f"body:has(.{self.name}{LIVE}) .{self.name}-still, .{self.name}-{self._version}"
        data = {
            "text/html": (
                f'<div class="tg-still {self.name}-still">'
                f"<style>{hidden} {{ display: none }}{STILL_STYLE}</style>"
                f'<p hidden style="display:none">{REVIVE}</p>'
                f"{picture._repr_html_()}{code_html(code)}</div>"
            ),
            "image/png": base64.b64encode(png).decode(),
            "text/plain": code,
        }
        return data, {"image/png": about, saved_stills.NAME_KEY: self.name}

    def update_soon(self, picture: Picture, code: str) -> str:
        """Catch up once the controls have come to rest, since a PNG is too slow for each change.

        Returns a warning for the widget to hold, which the new still will hide. After a reload no
        new still reaches the page, so unless the server takes it, that warning comes to be seen.
        """
        if self._pending:
            self._pending.cancel()
        if not self._is_shown:
            return ""
        self._version += 1
        with suppress(RuntimeError):  # no event loop, and so no notebook
            self._pending = asyncio.get_running_loop().call_later(
                SECONDS_TO_SETTLE, self._update, picture, code
            )
        if saved_stills.is_served():
            return ""
        return f'<p class="tg-unsaved {self.name}-{self._version}">{UNSAVED}</p>'

    def _update(self, picture: Picture, code: str) -> None:
        self._pending = None
        data, metadata = self._output(picture, code)
        saved_stills.leave(self.name, data, metadata)
        display(data, metadata=metadata, raw=True, display_id=self.name, update=True)
