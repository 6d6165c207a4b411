"""The explorer of a model's nodes."""

from typing import Any

import ipywidgets as widgets

from toolkit import show
from toolkit.errors import refusal
from toolkit.explore.explorer import Explorer, Named
from toolkit.models.debug.inspection import Inspection, inspect
from toolkit.samples import DIGITS_MODEL, digits
from toolkit.scene.picture import Picture
from toolkit.tables import printable


class NodesExplorer(Explorer):
    """Pick a node of `model`, or of an inspection, and see it work on its real tensors."""

    def __init__(self, model: Any = None, feeds: Any = None) -> None:
        if isinstance(model, Inspection):
            self._report = Named("report", model)
        elif model is None:
            text = "tk.inspect(tk.samples.DIGITS_MODEL, tk.samples.digits().images[:1])"
            self._report = Named(text, inspect(DIGITS_MODEL, digits().images[:1]))
        else:
            text = "tk.inspect(model)" if feeds is None else "tk.inspect(model, feeds)"
            self._report = Named(text, inspect(model, feeds))
        nodes = self._report.value.nodes
        if not nodes:
            raise refusal("explore.nodes", "this model has no Split, Concat or Cast to show.")
        order = sorted(
            range(len(nodes)), key=lambda k: (not nodes[k].flags, nodes[k].is_shape_arithmetic)
        )
        options = [
            (
                f"{'✗ ' * bool(nodes[k].flags)}{k} {nodes[k].op_type} "
                + printable(nodes[k].name[:80])
                + " (shape arithmetic)" * nodes[k].is_shape_arithmetic,
                k,
            )
            for k in order
        ]
        super().__init__(node=widgets.Dropdown(options=options, layout={"width": "auto"}))

    def draw(self, changed: str) -> Picture:
        return self.call("tk.show.node", show.node, self._report, self["node"])
