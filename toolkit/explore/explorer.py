"""What every explorer shares: controls above a picture, and the line of Python below it."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets as widgets
from IPython.display import display

from toolkit.errors import ToolkitError
from toolkit.explore.stage import STYLE, Stage
from toolkit.kernels.lazy import announcing
from toolkit.scene import theme
from toolkit.scene.picture import Picture
from toolkit.tables import html_text

COMPILING = "Preparing a kernel for these types. The first time takes a few seconds…"


class Named(NamedTuple):
    """An argument, and how the line of Python spells it."""

    text: str
    value: Any

    def __repr__(self) -> str:
        return self.text


class Explorer(widgets.VBox):
    """`controls` holds each control by name; `picture` and `code` are its present state."""

    hint = "Point at a cell, or click one and press Tab, to light up its partners."

    def __init__(self, *extra: widgets.Widget, **controls: widgets.Widget) -> None:
        self.controls, self.code = controls, ""
        self.picture: Picture | None = None
        self.stage = Stage()
        self.status = widgets.HTML().add_class("tg-status")
        self._line = widgets.HTML().add_class("tg-code")
        self._is_busy = False
        for name, control in controls.items():
            if not isinstance(control, widgets.Play):
                control.description = control.description or name.replace("_", " ")
                control.style.description_width = "initial"
                control.layout.margin = "2px 16px 2px 0"
            control.observe(lambda _, name=name: self.repaint(name), "value")
        style = widgets.HTML(STYLE, layout={"display": "none"})
        super().__init__(
            [style, row(*controls.values()), *extra, self.status, self.stage, self._line]
        )
        self.add_class("tg-explorer")
        self.repaint()

    def __getitem__(self, name: str) -> Any:
        return self.controls[name].value

    def draw(self, changed: str) -> Picture:
        """Set `code`, and draw the present state. Controls may be adjusted here."""
        raise NotImplementedError

    def call(self, name: str, show: Callable[..., Picture], *args: Any, **keywords: Any) -> Picture:
        """Draw a call, and spell the very same call as `code`."""
        keywords = {key: value for key, value in keywords.items() if value is not None}
        spelled = [*map(repr, args), *(f"{key}={value!r}" for key, value in keywords.items())]
        self.code = f"{name}({', '.join(spelled)})"
        return show(*map(_value, args), **{key: _value(v) for key, v in keywords.items()})

    def repaint(self, changed: str = "") -> None:
        if self._is_busy:
            return
        self._is_busy = True
        try:
            with announcing(lambda: self._say(COMPILING)):
                self.picture = self.draw(changed)
            self.stage.show(self.picture)
            self._say(self.hint if not self.picture.error else "Refused. The picture says why.")
        except Exception as error:  # from a callback it would reach no cell
            cause = "" if isinstance(error, ToolkitError) else f"{type(error).__name__}: "
            self._say(f"✗ {cause}{error}", is_alarm=True)
        finally:
            self._line.value = f"<pre>{'<br>'.join(map(html_text, self.code.splitlines()))}</pre>"
            self._is_busy = False

    def _say(self, words: str, is_alarm: bool = False) -> None:
        look = f"color:{theme.ALARM};background:{theme.ALARM_FILL};padding:4px 8px" * is_alarm
        self.status.value = f'<span role="status" style="{look}">{html_text(words)}</span>'

    def _ipython_display_(self) -> None:
        """The live widget, and a still picture for wherever there is no kernel."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        bundle: dict[str, Any] = {"application/vnd.jupyter.widget-view+json": view}
        bundle["text/plain"], metadata = self.code, {}
        if self.picture:
            png, metadata["image/png"] = self.picture._repr_png_()
            bundle["image/png"] = base64.b64encode(png).decode()
        display(bundle, metadata=metadata, raw=True)


def _value(argument: Any) -> Any:
    return argument.value if isinstance(argument, Named) else argument


def row(*children: widgets.Widget) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap", "max_width": f"{theme.WIDTH}px"})
