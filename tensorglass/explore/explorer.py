"""What every explorer shares: controls above a picture, and the line of Python below it."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from tensorglass.explore import stage
from tensorglass.explore.arguments import Given, Named
from tensorglass.explore.controls import weakly
from tensorglass.scene import theme
from tensorglass.scene.picture import Picture
from toolkit.errors import ToolkitError
from toolkit.on_demand import announcing
from toolkit.tables import html_text

COMPILING = "Preparing a kernel for these types. The first time takes a few seconds…"
WIDGET = "application/vnd.jupyter.widget-view+json"


class Explorer(widgets.VBox):
    """`controls` holds each control by name; `picture` and `code` are its present state.

    While what is typed cannot be read, `error` says why, and those two are stale.
    A subclass passes any boxes of buttons, and its controls, to `__init__`, and defines `draw`.
    """

    hint = "The line of Python under the picture gives this result."
    given = Given  # wraps an argument of the user's, to be spelled in `code`
    _is_closed = False

    def __init__(self, *buttons: widgets.Widget, **controls: widgets.Widget) -> None:
        self.controls, self.code = controls, ""
        self.picture: Picture | None = None
        self.error: Exception | None = None
        self.stage = widgets.HTML().add_class("tg-stage")
        self.status = widgets.HTML().add_class("tg-status")
        self._line = widgets.HTML().add_class("tg-code")
        self._still, self._is_busy = stage.Still(), False
        for name, control in controls.items():
            control.description = control.description or name.replace("_", " ")
            control.style.description_width = "initial"
            control.observe(weakly(self.repaint, name), "value")
        row = widgets.Box([*buttons, *controls.values()]).add_class("tg-controls")
        super().__init__([stage.preamble(), row, self.status, self.stage, self._line])
        self.add_class("tg-explorer").add_class(self._still.name)
        self.repaint()

    def __getitem__(self, name: str) -> Any:
        return self.controls[name].value

    def draw(self, changed: str) -> Picture:
        """Set `code`, and draw the present state. It may adjust the controls.

        `changed` names the control or the button that was used, if any.
        """
        raise NotImplementedError

    def call(self, name: str, show: Callable[..., Picture], *args: Any, **keywords: Any) -> Picture:
        """Draw a call, and spell the very same call as `code`. A keyword of None is left out."""
        keywords = {key: value for key, value in keywords.items() if value is not None}
        picture = show(*map(_value, args), **{key: _value(v) for key, v in keywords.items()})
        spelled = [*map(repr, args), *(f"{key}={value!r}" for key, value in keywords.items())]
        self.code = f"{name}({', '.join(spelled)})"
        return picture

    def offer_only(self, **is_used: bool) -> None:
        """Hide the controls that would change nothing."""
        for name, shown in is_used.items():
            self.controls[name].layout.display = None if shown else "none"

    def set_controls(self, **values: object) -> None:
        """Set several controls, and repaint once."""
        self._is_busy = True
        try:
            for name, value in values.items():
                self.controls[name].value = value
        finally:
            self._is_busy = False
        self.repaint()

    def repaint(self, changed: str = "") -> None:
        """Show what `draw` gives, or its error. A control that `draw` sets starts no other."""
        if self._is_busy or self._is_closed:
            return
        self._is_busy = True
        self.error = None
        try:
            with announcing(lambda: self._say(COMPILING)):
                self.picture = self.draw(changed)
            self.stage.value = self.picture.markup()
            warning = self._still.update_soon(self.picture, self.code)
            self._line.value = stage.code_html(self.code) + warning
            self._say("Refused. The picture says why." if self.picture.error else self.hint)
        except ToolkitError as error:
            self.error = error.with_traceback(None)
            self._say(f"✗ {error}")
        except Exception as error:  # said here too, since from a callback it reaches no cell
            self.error = error
            self._say(f"✗ {type(error).__name__}: {error}")
            raise
        finally:
            if self.error:
                self.add_class("tg-stale")
            else:
                self.remove_class("tg-stale")
            self._is_busy = False

    def _say(self, words: str) -> None:
        is_alarm = words.startswith("✗")
        look = f"color:{theme.ALARM};background:{theme.ALARM_FILL};padding:4px" if is_alarm else ""
        self.status.value = f'<span role="status" style="{look}">{html_text(words)}</span>'

    def _ipython_display_(self) -> None:
        """The live widget, and a still picture for wherever there is no kernel."""
        if self._is_closed:
            print("This explorer is closed.")
            return
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({WIDGET: view, "text/plain": stage.REVIVE}, raw=True)
        if self.picture:
            self._still.show(self.picture, self.code)

    def open(self) -> None:
        """Put off until it is shown, since ipywidgets keeps an open widget alive for ever."""

    @property
    def model_id(self) -> str:
        if not self._is_closed:
            super().open()
        return super().model_id

    def close(self) -> None:
        """Let go of the controls, the picture and the user's tensors."""
        was_made = "_trait_values" in vars(self)  # __del__ calls this even if __init__ has failed
        if self._is_closed or not was_made:
            return
        self._is_closed, self.picture, self.error = True, None, None
        for name, value in list(vars(self).items()):
            if isinstance(value, Named):
                delattr(self, name)
        _close_parts(self)
        super().close()


def _value(argument: object) -> object:
    return argument.value if isinstance(argument, Named) else argument


def _close_parts(widget: widgets.Widget) -> None:
    made = widget._trait_values  # asking for a layout that was never made would make one
    for part in filter(None, [*made.get("children", ()), made.get("layout"), made.get("style")]):
        _close_parts(part)
        part.close()
