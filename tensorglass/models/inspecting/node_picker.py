"""The explorer of a model's nodes."""

import ipywidgets as widgets

from tensorglass.explore.arguments import Named
from tensorglass.explore.explorer import Explorer
from tensorglass.models.inspecting import node_picture
from tensorglass.models.inspecting.inspection import Inspection, inspect
from tensorglass.models.inspecting.nodes import Node, by_interest
from tensorglass.samples import DIGITS_MODEL, digits
from tensorglass.scene.picture import Picture
from toolkit.errors import refusal
from toolkit.tables import printable

LONGEST_NAME = 80  # characters: the list must fit a notebook's width


class NodesExplorer(Explorer):
    """Pick a node of `model`, or of an inspection, and see it work on its real tensors."""

    def __init__(self, model: object = None, feeds: object = None) -> None:
        self._model: Named
        if model is None:
            self._model = Named("tk.samples.DIGITS_MODEL", DIGITS_MODEL)
        else:
            self._model = self.given(model)
        self._feeds: Named | None = None if feeds is None else self.given(feeds)
        if model is None and feeds is None:
            self._feeds = Named("tk.samples.digits().images[:1]", digits().images[:1])
        if not isinstance(model, Inspection):
            model = inspect(self._model.value, self._feeds and self._feeds.value)
        self._report = Named("", model)
        nodes = self._report.value.nodes
        if not nodes:
            raise refusal("explore.nodes", "this model has no Split, Concat or Cast to show.")
        order = sorted(range(len(nodes)), key=lambda number: by_interest(nodes[number]))
        options = [(_label(number, nodes[number]), number) for number in order]
        super().__init__(node=widgets.Dropdown(options=options, layout={"width": "auto"}))

    def draw(self, changed: str) -> Picture:
        report = self._model
        if report.value is not self._report.value:
            given = f"{self._model}, {self._feeds}" if self._feeds else f"{self._model}"
            report = Named(f"tk.inspect({given})", self._report.value)
        return self.call("tk.show.node", node_picture.node, report, self["node"])


def _label(number: int, node: Node) -> str:
    mark = "✗ " if node.flags else ""
    remark = " (shape arithmetic)" if node.is_shape_arithmetic else ""
    return f"{mark}{number} {node.op_type} {printable(node.name[:LONGEST_NAME])}{remark}"
