"""The explorer of a model's outputs."""

from collections.abc import Sequence
from functools import partial
from itertools import permutations

import numpy as np

from tensorglass import samples, show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import checkbox, dropdown, pressable
from tensorglass.explore.explorer import Explorer
from tensorglass.feeds import seeded_feeds
from tensorglass.scene.picture import Picture
from toolkit.errors import flag, known_names, one_of
from toolkit.formats import STRING
from toolkit.inference.infer import FIELDS, ORDERS
from toolkit.inference.model import Model, as_model

MOST_CHOSEN = 128  # outputs that a click can reach: each is two widgets, which are slow to open
FIELD_LISTS = [", ".join(each) for count in (1, 2, 3) for each in permutations(FIELDS, count)]


class OutputsExplorer(Explorer):
    """Reorder, drop and bind the outputs of `model`, or of the sample model."""

    hint = "Click an output on the left to leave it out or ask for it, and a result to move it up."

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
        self.chosen = [port.name for port in runner.select(outputs)]
        self._names = runner.output_names[:MOST_CHOSEN]
        # One run tells the shape of the array that each output can be bound to.
        first = runner.run(self._feeds.value, self._names)
        numeric = [p.name for p in runner.select(self._names) if p.format not in (None, STRING)]
        self._buffers = {name: (first[name].shape, first[name].dtype.name) for name in numeric}
        self.cards = pressable(self._press, 2 * len(self._names))
        super().__init__(
            self.cards,
            fields=dropdown(
                FIELD_LISTS, ", ".join(known_names("explore", "field", fields, FIELDS))
            ),
            order=dropdown(ORDERS, one_of("explore.outputs", "order", order, ORDERS)),
            bind=dropdown([None, *numeric], None),
            flatten=checkbox(flag("explore.outputs", "flatten", flatten)),
        )

    def _choose_feeds(self, feeds: object, *, is_sample: bool) -> Named:
        if feeds is not None:
            return self.given(feeds)
        if is_sample:
            return Named("tk.samples.digits().images[12:16]", samples.digits().images[12:16])
        self.hint += " The feeds are made up."
        return self.given(seeded_feeds(self._model.value.inputs))

    def _press(self, press: int) -> None:
        number, is_result = divmod(press, 2)
        (self.move_up if is_result else self.toggle)(self._names[number])

    def toggle(self, name: str) -> None:
        """Ask for an output after the others, or leave it out. The last one stays."""
        if name not in self.chosen:
            self.chosen.append(name)
        elif len(self.chosen) > 1:
            self.chosen.remove(name)
        self.repaint()

    def move_up(self, name: str) -> None:
        """The first one goes round to the end."""
        if name in self.chosen:  # a slow page may still show one that was left out
            place = self.chosen.index(name)
            self.chosen.remove(name)
            self.chosen.insert(place - 1 if place else len(self.chosen), name)
        self.repaint()

    def draw(self, changed: str) -> Picture:
        """Raw outputs are a call of `Model.run`, and anything else one of `tk.infer`."""
        names, fields, bound = list(self.chosen), self["fields"].split(", "), self["bind"]
        is_raw = fields == ["value"] and not self["flatten"]
        self.offer_only(order=len(fields) > 1 and not self["flatten"], bind=is_raw)
        if not is_raw:
            flatten = self["flatten"] or None
            given = self._model, self._feeds, names, fields
            return self.call("tk.infer", show.outputs, *given, order=self["order"], flatten=flatten)
        out = None
        if bound in names:
            buffer = self._buffers[bound]
            out = Named(f"{{{bound!r}: np.empty{buffer}}}", {bound: np.empty(*buffer)})
        model = self._model if self._is_loaded else f"tk.Model({self._model})"
        run = partial(show.outputs, self._model.value)
        return self.call(f"{model}.run", run, self._feeds, names, out=out)
