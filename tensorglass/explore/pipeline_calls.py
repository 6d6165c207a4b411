"""The explorer of a pipeline."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ipywidgets as widgets
import numpy as np

from tensorglass import show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import button, dropdown, slider
from tensorglass.explore.explorer import Explorer
from tensorglass.scene.labels import label
from tensorglass.scene.picture import Picture
from toolkit.errors import ToolkitError
from toolkit.inference.pipeline import Pipeline

CALLS = ("run", "schedule_run", "share_outputs", "release_outputs", "outputs", "reset")
SECONDS_TO_WAIT = 5  # for the worker; after that, the picture is drawn with it still busy
MOST_LISTED = 12  # kept batches, on one line
READ_ONCE = "✗ A generator can be read only once, so this cannot start again. Pass a list."


class PipelineExplorer(Explorer):
    """Step a pipeline call by call, and watch the views that were kept of its batches."""

    def __init__(
        self, source: Iterable[Any] | None = None, step: Callable[[Any], Any] | None = None, *,
        prefetch: int = 2,
    ) -> None:  # fmt: skip
        if source is None:
            made = [np.full((2, 3), k) for k in range(8)]
            self._source = Named("[np.full((2, 3), k) for k in range(8)]", made)
        elif isinstance(source, Iterator):  # what has been read from it is gone
            self._source = Named("a_fresh_generator", source)
        else:
            self._source = self.given(source)
        self._step = Named("", None) if step is None else self.given(step)
        self._start(prefetch, "views")
        self.buttons = {
            name: button(name.partition("_")[0], self.repaint, name, tooltip=f"{name}()")
            for name in CALLS
        }
        self.buttons["start again"] = button("↺", self.repaint, "prefetch", tooltip="start again")
        super().__init__(
            widgets.Box(list(self.buttons.values())),
            prefetch=slider(prefetch, 1, 4),
            keep=dropdown(["views", "copies"], "views"),
        )

    def _start(self, prefetch: int, keep: str) -> None:
        self._pipeline = Named(
            "p", Pipeline(self._source.value, self._step.value, prefetch=prefetch)
        )
        self._kept, self._keep = Named("kept", []), keep
        self._lines: list[str] = []

    def draw(self, changed: str) -> Picture:
        """A call's button makes that call. Any other change starts a new pipeline."""
        self.hint = "Press run a few times, or begin with schedule. ↺ starts again."
        if changed in CALLS:
            self.hint = self._make_call(changed)
        elif changed and self._lines and isinstance(self._source.value, Iterator):
            self.hint = READ_ONCE
            self.controls["prefetch"].value = self._pipeline.value.prefetch
            self.controls["keep"].value = self._keep
        elif changed:
            self._pipeline.value.close()
            self._start(self["prefetch"], self["keep"])
        if not self._pipeline.value.wait(SECONDS_TO_WAIT):
            self.hint += " The worker is still busy."
        if kept := self._kept.value[-MOST_LISTED:]:
            firsts = " ".join(label(x.flat[0]) if x.size else "∅" for x in kept)
            which = "kept" if len(kept) == len(self._kept.value) else f"last {MOST_LISTED} kept"
            self.hint += f" The {which} {self._keep} now begin with: {firsts}"
        given = f"{self._source}, {self._step}" if self._step.value else f"{self._source}"
        made = f"p = tk.Pipeline({given}, prefetch={self['prefetch']}); kept = []"
        self.code = "\n".join([made, *self._lines])
        return show.pipeline(self._pipeline.value)

    def _make_call(self, call: str) -> str:
        """Make the call, write it down, and say what came of it.

        Each line waits for the worker, so that a replay is the same.
        """
        line = f"p.{call}()"
        try:
            outputs = getattr(self._pipeline.value, call)()
        except Exception as error:  # the user's own source or step may raise anything
            # A call that failed may have scheduled or released a batch first.
            self._lines += [f"try: {line}", "except Exception: p.wait()"]
            if isinstance(error, ToolkitError):
                return f"✗ {error}"
            return f"✗ {call}() raised {type(error).__name__}. {error}"
        if outputs and len(outputs[0]):
            sample, line = outputs[0].at(0), f"{line}[0].at(0)"
            if self._keep == "copies":
                sample, line = sample.copy(), f"{line}.copy()"
            self._kept.value.append(sample)
            line = f"kept.append({line})"
        self._lines.append(f"{line}; p.wait()")
        return f"{call}() returned {'a batch' if outputs else 'nothing'}."
