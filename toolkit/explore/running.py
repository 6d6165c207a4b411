"""Explorers of a model's outputs, and of a pipeline."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np

from toolkit import samples, show
from toolkit.errors import flag, known_names, one_of
from toolkit.explore.controls import button, choice, slider, tick
from toolkit.explore.explorer import Explorer, Named, row
from toolkit.formats import STRING
from toolkit.models.feeds import seeded_feeds
from toolkit.models.infer import FIELDS, ORDERS
from toolkit.models.model import as_model
from toolkit.models.pipeline import Pipeline
from toolkit.scene.labels import label
from toolkit.scene.picture import Picture
from toolkit.tables import printable

MOST_OUTPUTS = 24
CALLS = ("run", "schedule_run", "share_outputs", "release_outputs", "outputs", "reset")


def _plain(name: str) -> str:
    """A label is read as HTML or as mathematics, so such characters are spelled as escapes."""
    return re.sub(r"[<>&$\\]", lambda found: f"%{ord(found[0]):02X}", printable(name[:60]))


class Ranking(widgets.VBox):
    """Names that can be moved up, left out and, if they are in `bindable`, bound."""

    def __init__(
        self, names: Sequence[str], chosen: Sequence[str], changed: Callable[[], None],
        bindable: Sequence[str] = (),
    ) -> None:  # fmt: skip
        self.order, self._changed = list(dict.fromkeys([*chosen, *names])), changed
        self.wanted = {name: tick(name in chosen, _plain(name)) for name in self.order}
        self.bound = {name: tick(False, "bind") for name in bindable}
        for box in self.wanted.values():
            box.layout.min_width = "90px"
        for box in (*self.wanted.values(), *self.bound.values()):
            box.observe(lambda _: changed(), "value")
        self._rows = {
            name: widgets.HBox([
                button("↑", partial(self.move_up, name), f"move {name} up"),
                self.wanted[name],
                *([self.bound[name]] if name in self.bound else []),
            ])
            for name in self.order
        }  # fmt: skip
        super().__init__([self._rows[name] for name in self.order], layout={"margin": "0 30px 0 0"})

    def move_up(self, name: str) -> None:
        place = self.order.index(name)
        self.order.insert(place - 1 if place else len(self.order), self.order.pop(place))
        self.children = [self._rows[name] for name in self.order]
        self._changed()

    @property
    def chosen(self) -> list[str]:
        return [name for name in self.order if self.wanted[name].value]


class OutputsExplorer(Explorer):
    """Reorder, drop and bind the outputs of `model`, or of the sample model."""

    hint = "Move outputs and fields up, tick them, or bind an output to an array of your own."

    def __init__(
        self, model: Any = None, feeds: Any = None, outputs: Any = None, fields: Any = "value", *,
        order: str = "field", flatten: bool = False,
    ) -> None:  # fmt: skip
        runner = samples.model() if model is None else as_model(model)
        self._model = Named("tk.samples.model()" if model is None else "model", runner)
        self._feeds = Named("feeds", feeds)
        if feeds is None and model is None:
            self._feeds = Named("tk.samples.digits().images[:4]", samples.digits().images[:4])
        elif feeds is None:
            self._feeds = Named("feeds", seeded_feeds(runner.inputs))
            self.hint += " The feeds are made up."
        chosen = [port.name for port in runner.select(outputs)][:MOST_OUTPUTS]
        names = list(dict.fromkeys([*chosen, *runner.output_names]))[:MOST_OUTPUTS]
        self._first = runner.run(self._feeds.value, names)
        numeric = [p.name for p in runner.select(names) if p.format not in (None, STRING)]
        self.outputs = Ranking(names, chosen, self.repaint, numeric)
        self.fields = Ranking(FIELDS, known_names("explore", "field", fields, FIELDS), self.repaint)
        super().__init__(
            row(self.outputs, self.fields),
            order=choice(ORDERS, one_of("explore.outputs", "order", order, ORDERS)),
            flatten=tick(flag("explore.outputs", "flatten", flatten)),
        )

    def draw(self, changed: str) -> Picture:
        names, fields = self.outputs.chosen, self.fields.chosen
        is_raw = fields == ["value"] and not self["flatten"]
        for box in self.outputs.bound.values():
            box.disabled = not is_raw  # only raw outputs can be bound
        if not is_raw:
            flatten = self["flatten"] or None
            given = self._model, self._feeds, names, fields
            return self.call("tk.infer", show.outputs, *given, order=self["order"], flatten=flatten)
        bound = [name for name, box in self.outputs.bound.items() if box.value and name in names]
        buffers = {name: np.empty_like(self._first[name]) for name in bound}
        spelled = [f"{n!r}: np.empty({x.shape}, {x.dtype.name!r})" for n, x in buffers.items()]
        out = Named(f"{{{', '.join(spelled)}}}", buffers) if buffers else None
        run = partial(show.outputs, self._model.value)
        return self.call(f"{self._model}.run", run, self._feeds, names, out=out)


class PipelineExplorer(Explorer):
    """Step a pipeline call by call, and watch the views that were kept of its batches."""

    def __init__(self, source: Any = None, step: Any = None, *, prefetch: int = 2) -> None:
        self._source, self._step = Named("source", source), step
        if source is None:
            made = [np.full((2, 3), k) for k in range(8)]
            self._source = Named("[np.full((2, 3), k) for k in range(8)]", made)
        self._pipeline = Pipeline(self._source.value, step, prefetch=prefetch)
        self._lines: list[str] = []
        self._kept: list[np.ndarray] = []
        self.buttons = {name: button(f"{name}()", partial(self.repaint, name)) for name in CALLS}
        self.buttons["start again"] = button("start again", partial(self.repaint, "prefetch"))
        super().__init__(
            row(*self.buttons.values()),
            prefetch=slider(prefetch, 1, 4),
            keep=choice(["views", "copies"], "views"),
        )

    def draw(self, changed: str) -> Picture:
        self.hint = "Press run() a few times, or begin with schedule_run()."
        if changed in CALLS:
            self.hint = self._make(changed)
        elif changed:
            self._pipeline.close()
            self._pipeline = Pipeline(self._source.value, self._step, prefetch=self["prefetch"])
            self._lines, self._kept = [], []
        picture = show.pipeline(self._pipeline)
        if self._kept:
            firsts = " ".join(label(x.flat[0]) if x.size else "∅" for x in self._kept)
            self.hint += f" The kept {self['keep']} now begin with: {firsts}"
        step = ", step" * (self._step is not None)
        made = f"p = tk.Pipeline({self._source}{step}, prefetch={self['prefetch']}); kept = []"
        self.code = "\n".join([made, *self._lines])
        return picture

    def _make(self, call: str) -> str:
        try:
            outputs = getattr(self._pipeline, call)()
        except StopIteration as stop:
            return f"{call}() raised StopIteration. {stop}"
        line = f"p.{call}()"
        if outputs and len(outputs[0]):
            copies = self["keep"] == "copies"
            self._kept = [
                *self._kept[-11:],
                outputs[0].at(0).copy() if copies else outputs[0].at(0),
            ]
            line = f"kept.append({line}[0].at(0){'.copy()' * copies})"
        self._lines.append(line)
        return f"{call}() returned {'a batch' if outputs else 'nothing'}."
