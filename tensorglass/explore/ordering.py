"""The explorer of a model's outputs."""

from collections.abc import Callable, Sequence
from functools import partial

import ipywidgets as widgets
import numpy as np

from tensorglass import samples, show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import button, choice, row, tick, weakly
from tensorglass.explore.explorer import Explorer
from tensorglass.feeds import seeded_feeds
from tensorglass.scene.picture import Picture
from toolkit.errors import flag, known_names, one_of
from toolkit.formats import STRING
from toolkit.inference.infer import FIELDS, ORDERS
from toolkit.inference.model import Model, as_model
from toolkit.tables import printable

MOST_ROWS = 24


class Ranking(widgets.VBox):
    """Names that can be moved up, left out and, if they are in `bindable`, bound.

    Only the first MOST_ROWS have controls. The others keep their places after those.
    """

    def __init__(
        self, names: Sequence[str], chosen: Sequence[str], changed: Callable[..., None],
        bindable: Sequence[str] = (),
    ) -> None:  # fmt: skip
        self.order, self._changed = list(dict.fromkeys([*chosen, *names]))[:MOST_ROWS], changed
        self._rest = list(chosen[MOST_ROWS:])
        self.wanted = {name: tick(name in chosen, name[:60]) for name in self.order}
        self.bound = {name: tick(False, "bind") for name in bindable if name in self.wanted}
        for box in self.wanted.values():
            box.layout.min_width = "90px"
        for box in (*self.wanted.values(), *self.bound.values()):
            box.observe(changed, "value")
        self._rows = {
            name: widgets.HBox([
                button("↑", self.move_up, name, tooltip=f"move {printable(name)} up"),
                self.wanted[name],
                *([self.bound[name]] if name in self.bound else []),
            ])
            for name in self.order
        }  # fmt: skip
        super().__init__(list(self._rows.values()), layout={"margin": "0 30px 0 0"})

    def move_up(self, name: str) -> None:
        place = self.order.index(name)
        self.order.insert(place - 1 if place else len(self.order), self.order.pop(place))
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
        self._model = (
            Named("tk.samples.model()", runner) if model is None else self.given(model, runner)
        )
        self._is_loaded = model is None or isinstance(model, Model)
        if feeds is not None:
            self._feeds: Named = self.given(feeds)
        elif model is None:
            self._feeds = Named("tk.samples.digits().images[:4]", samples.digits().images[:4])
        else:
            self._feeds = self.given(seeded_feeds(runner.inputs))
            self.hint += " The feeds are made up."
        if (count := len(runner.output_names)) > MOST_ROWS:
            self.hint += f" Only the first {MOST_ROWS} of the {count:,} outputs have controls."
        chosen = [port.name for port in runner.select(outputs)]
        names = list(dict.fromkeys([*chosen, *runner.output_names]))[:MOST_ROWS]
        first = runner.run(self._feeds.value, names)
        numeric = [p.name for p in runner.select(names) if p.format not in (None, STRING)]
        self._buffers = {name: (first[name].shape, first[name].dtype.name) for name in numeric}
        changed = weakly(self.repaint)
        self.outputs = Ranking(names, chosen, changed, numeric)
        self.fields = Ranking(FIELDS, known_names("explore", "field", fields, FIELDS), changed)
        super().__init__(
            row(self.outputs, self.fields),
            order=choice(ORDERS, one_of("explore.outputs", "order", order, ORDERS)),
            flatten=tick(flag("explore.outputs", "flatten", flatten)),
        )

    def draw(self, changed: str) -> Picture:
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
