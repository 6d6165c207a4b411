"""The explorer of a model's outputs."""

from collections.abc import Callable, Sequence
from functools import partial

import ipywidgets as widgets
import numpy as np

from tensorglass import samples, show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import button, checkbox, dropdown, row, weakly
from tensorglass.explore.explorer import Explorer
from tensorglass.feeds import seeded_feeds
from tensorglass.scene.picture import Picture
from toolkit.errors import flag, known_names, one_of
from toolkit.formats import STRING
from toolkit.inference.infer import FIELDS, ORDERS
from toolkit.inference.model import Model, as_model
from toolkit.tables import printable

MOST_ROWS = 24  # each is several widgets, which are slow to open


class Ranking(widgets.VBox):
    """Names that can be moved up, left out and, if they are in `bindable`, bound.

    Only the first MOST_ROWS have controls. The others keep their places after those.
    """

    def __init__(
        self, names: Sequence[str], chosen: Sequence[str], changed: Callable[..., None],
        bindable: Sequence[str] = (),
    ) -> None:  # fmt: skip
        self.order = list(dict.fromkeys([*chosen, *names]))[:MOST_ROWS]
        self._changed = changed
        self._rest = list(chosen[MOST_ROWS:])
        self.wanted = {name: checkbox(name in chosen, name[:60]) for name in self.order}
        self.bound = {name: checkbox(False, "bind") for name in bindable if name in self.wanted}
        for box in self.wanted.values():
            box.layout.min_width = "90px"
        for box in (*self.wanted.values(), *self.bound.values()):
            box.observe(changed, "value")
        self._rows = {name: self._row(name) for name in self.order}
        super().__init__(list(self._rows.values()), layout={"margin": "0 30px 0 0"})

    def _row(self, name: str) -> widgets.HBox:
        up = button("↑", self.move_up, name, tooltip=f"move {printable(name)} up")
        parts = [up, self.wanted[name]]
        if name in self.bound:
            parts.append(self.bound[name])
        return widgets.HBox(parts)

    def move_up(self, name: str) -> None:
        """The first one goes round to the end."""
        place = self.order.index(name)
        self.order.remove(name)
        self.order.insert(place - 1 if place else len(self.order), name)
        for place, each in enumerate(self.order):  # by style, as moving a row would drop the focus
            self._rows[each].layout.order = str(place)
        self._changed()

    @property
    def chosen(self) -> list[str]:
        return [name for name in self.order if self.wanted[name].value] + self._rest


class OutputsExplorer(Explorer):
    """Reorder, drop and bind the outputs of `model`, or of the sample model."""

    hint = "Move outputs and fields up, tick them, or bind an output to an array of your own."

    def __init__(
        self, model: object = None, feeds: object = None,
        outputs: Sequence[str] | str | None = None, fields: Sequence[str] | str = "value", *,
        order: str = "field", flatten: bool = False,
    ) -> None:  # fmt: skip
        runner = samples.model() if model is None else as_model(model)
        if model is None:
            self._model = Named("tk.samples.model()", runner)
        else:
            self._model = self.given(model, runner)
        self._is_loaded = model is None or isinstance(model, Model)
        self._feeds = self._choose_feeds(feeds, is_sample=model is None)
        if (count := len(runner.output_names)) > MOST_ROWS:
            self.hint += f" Only the first {MOST_ROWS} of the {count:,} outputs have controls."
        chosen = [port.name for port in runner.select(outputs)]
        names = list(dict.fromkeys([*chosen, *runner.output_names]))[:MOST_ROWS]
        # One run tells the shape of the array that each output can be bound to.
        first = runner.run(self._feeds.value, names)
        numeric = [p.name for p in runner.select(names) if p.format not in (None, STRING)]
        self._buffers = {name: (first[name].shape, first[name].dtype.name) for name in numeric}
        changed = weakly(self.repaint)
        self.outputs = Ranking(names, chosen, changed, numeric)
        self.fields = Ranking(FIELDS, known_names("explore", "field", fields, FIELDS), changed)
        super().__init__(
            row(self.outputs, self.fields),
            order=dropdown(ORDERS, one_of("explore.outputs", "order", order, ORDERS)),
            flatten=checkbox(flag("explore.outputs", "flatten", flatten)),
        )

    def _choose_feeds(self, feeds: object, *, is_sample: bool) -> Named:
        if feeds is not None:
            return self.given(feeds)
        if is_sample:
            return Named("tk.samples.digits().images[:4]", samples.digits().images[:4])
        self.hint += " The feeds are made up."
        return self.given(seeded_feeds(self._model.value.inputs))

    def draw(self, changed: str) -> Picture:
        """Raw outputs are a call of `Model.run`, and anything else one of `tk.infer`."""
        names, fields = self.outputs.chosen, self.fields.chosen
        is_raw = fields == ["value"] and not self["flatten"]
        self.offer_only(order=len(fields) > 1 and not self["flatten"])
        for box in self.outputs.bound.values():
            box.disabled = not is_raw  # only raw outputs can be bound
        if not is_raw:
            flatten = self["flatten"] or None
            given = self._model, self._feeds, names, fields
            return self.call("tk.infer", show.outputs, *given, order=self["order"], flatten=flatten)
        bound = [name for name, box in self.outputs.bound.items() if box.value and name in names]
        buffers = {name: np.empty(*self._buffers[name]) for name in bound}
        spelled = [f"{name!r}: np.empty{self._buffers[name]}" for name in bound]
        out = Named(f"{{{', '.join(spelled)}}}", buffers) if buffers else None
        model = self._model if self._is_loaded else f"tk.Model({self._model})"
        run = partial(show.outputs, self._model.value)
        return self.call(f"{model}.run", run, self._feeds, names, out=out)
