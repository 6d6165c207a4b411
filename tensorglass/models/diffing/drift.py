"""The picture of a diff: error against depth, and the place where it first goes wrong."""

from collections.abc import Sequence

import numpy as np

from tensorglass.explaining.match_picture import picture_of_match
from tensorglass.models.dataflow import GraphStep
from tensorglass.models.diffing.diff_report import Diff
from tensorglass.models.diffing.search.first import First, Pair
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, note, paragraph
from tensorglass.scene.charts import LEFT, LogAxis, draw_frame, draw_y_tick
from tensorglass.scene.lettering import width_of
from tensorglass.scene.picture import Picture
from toolkit.errors import refusal

TOP, HEIGHT = 24, 170  # pixels: above the chart, for the wrong tensor's name; and of the chart
LOWEST, HIGHEST = -8, 1  # decades: from under float32's rounding, to ten times the values
MOST_POINTS = 300  # more would only cover one another
MOST_ACROSS = 3  # neighbours in one row, so that their names can be read
ROW = 76  # pixels from one row of nodes to the next

Wire = tuple[str, GraphStep | None]  # a tensor, and the node at its other end if there is one


def diff(found: Diff) -> Picture:
    """Each paired tensor's error in graph order, then the first wrong one among its neighbours."""
    if not isinstance(found, Diff):
        raise refusal("show.diff", "pass what tk.diff returned.")
    if not found.was_searched or not found.pairs:
        offer = " Pass always_search=True to see the error inside." if found.agrees else ""
        return Picture(
            "No search inside", picture_of_match(found).drawing, found.verdict + offer, found
        )
    drawing, first = _chart(found.pairs, found.first), found.first
    if first is None:
        return Picture("Error against depth", drawing, found.verdict, found)
    drawing.below(paragraph("The nodes before and after it", face="bold"))
    drawing.below(_wiring(first.around, first.tensor), 6)
    explained = first.explanation.picture
    drawing.below(paragraph(explained.title, face="bold")).below(paragraph(explained.caption), 2)
    drawing.below(explained.drawing, 8)
    return Picture("The first wrong tensor", drawing, found.verdict, found)


def _chart(pairs: Sequence[Pair], first: First | None) -> Canvas:
    """A line through each pair's error, on a log axis, with the first wrong tensor marked."""
    drawing, width = Canvas(), theme.ROOM - LEFT - 10
    errors = np.nan_to_num([[pair.error, pair.own_error] for pair in pairs], nan=np.inf)
    decades = np.log10(errors.clip(10.0**LOWEST, 10.0**HIGHEST))
    low = min(int(np.floor(decades[:, 0].min())), -2)
    axis = LogAxis(HIGHEST, low, TOP, HEIGHT)
    heights = axis.pixel(decades[:, 0])
    across = LEFT + width * (np.arange(len(pairs)) + 1) / (len(pairs) + 1)
    for decade in range(0, low - 1, -2 if low < -4 else -1):
        y = axis.pixel(decade)
        drawing.line([(LEFT, y), (LEFT + width, y)], theme.RULE, 0.6)
        draw_y_tick(drawing, y, _tick_label(decade))
    draw_frame(drawing, TOP, TOP + HEIGHT, width)
    drawing.line(list(zip(across, heights, strict=True)), theme.ACCENT, 1)
    wrong = [k for k, pair in enumerate(pairs) if first and pair.tensor == first.tensor]
    # Of each run of neighbours, the worst gets the point.
    runs = np.array_split(np.arange(len(pairs)), min(len(pairs), MOST_POINTS))
    worst = [int(run[errors[run, 0].argmax()]) for run in runs]
    for k in sorted({*worst, *wrong}):
        pair, key = pairs[k], Key("tensor", pairs[k].tensor)
        half, colour = (5, theme.ALARM) if k in wrong else (2.5, theme.ACCENT)
        drawing.add(Box(across[k] - half, heights[k] - half, 2 * half, 2 * half, colour, key=key))
        drawing.notes[key] = (
            f"{_tail(pair.tensor, 420)} is off by {pair.error:.2g}. "
            f"On right inputs it is off by {pair.own_error:.2g}."
        )
    for k in wrong:
        drawing.line([(across[k], 18), (across[k], TOP + HEIGHT)], theme.ALARM)
        text = f"✗ {_tail(pairs[k].tensor, width - 40)}"
        drawing.text(across[k], 8, text, theme.SMALL, theme.ALARM, align=(across[k] - LEFT) / width)
    across_and_up = (
        f"Across: the {len(pairs):,} tensors that both models have, in graph order. Up: each one's "
        "relative RMS error."
    )
    return drawing.below(note(across_and_up), 6)


def _tick_label(decade: int) -> str:
    if decade == LOWEST:
        return "0"
    return f"1e{decade}" if decade < -2 else f"{10.0**decade:.0%}"


def _tail(name: str, room: float, size: float = theme.SMALL) -> str:
    """An exporter's names differ at their ends, so that is the part to keep."""
    kept = name[-120:]
    while len(kept) > 1 and width_of(f"…{kept}", size) > room:
        kept = kept[1:]
    return name if kept == name else f"…{kept}"


def _wiring(steps: Sequence[GraphStep], tensor: str) -> Canvas:
    """The node that makes `tensor`, under those that feed it and over those that read it."""
    middle = next(step for step in steps if tensor in step.outputs)
    producers = {name: step for step in steps for name in step.outputs}
    above = [(name, producers.get(name)) for name in middle.inputs]
    below: list[Wire] = []
    for name in middle.outputs:
        below += [(name, step) for step in steps if name in step.inputs] or [(name, None)]
    drawing = Canvas()
    _draw_neighbours(drawing, middle, above, tensor, are_inputs=True)
    _draw_neighbours(drawing, middle, below, tensor, are_inputs=False)
    _draw_node(drawing, middle, theme.ROOM / 2, ROW, 460, theme.ALARM_FILL)
    hidden = max(len(above) - MOST_ACROSS, 0) + max(len(below) - MOST_ACROSS, 0)
    return drawing.below(note(f"{hidden} more connections are not drawn." if hidden else ""), 4)


def _draw_neighbours(
    drawing: Canvas, middle: GraphStep, wires: Sequence[Wire], marked: str, are_inputs: bool
) -> None:
    """One row of nodes, each joined to `middle` by a wire that is labelled with its tensor."""
    chosen = sorted(wires, key=lambda wire: wire[0] != marked)[:MOST_ACROSS]  # never leave it out
    shown = [wire for wire in wires if wire in chosen][:MOST_ACROSS]
    if are_inputs:
        side, slots, node_y, edge_y, inward = "Input", middle.inputs, 0, ROW, 1
    else:
        side, slots, node_y = "Output", middle.outputs, 2 * ROW
        edge_y, inward = ROW + theme.CELL_HEIGHT - 2, -1
    label_y = edge_y - 28 * inward
    centre, width = theme.ROOM / 2, min(theme.ROOM / max(len(shown), 1), 420)
    for k, (name, step) in enumerate(shown):
        x, key = centre + (k - (len(shown) - 1) / 2) * width, Key("wire", name)
        colour, mark = (theme.ALARM, "✗ ") if name == marked else (theme.INK, "")
        edge_x = centre + (x - centre) / 3
        drawing.line([(x, label_y + 9 * inward), (edge_x, edge_y)], colour, key=key)
        text = f"{mark}{slots.index(name)}: {_tail(name, width - 50)}"
        drawing.text(x, label_y, text, theme.SMALL, colour, align=0.5, key=key)
        drawing.notes[key] = f"{side} {slots.index(name)} is the tensor {name}"
        if step:
            drawing.line([(x, label_y - 9 * inward), (x, label_y - 23 * inward)], colour, key=key)
            _draw_node(drawing, step, x, node_y, width - 8, theme.PLAIN)


def _draw_node(
    drawing: Canvas, step: GraphStep, x: float, y: float, width: float, fill: str
) -> None:
    name = _tail(step.name, width - width_of(step.op, theme.BODY) - 24, theme.BODY)
    key = Key("node", step.name)
    drawing.cell(x - width / 2, y, width, f"{step.op} {name}", fill, key=key)
    drawing.notes[key] = f"{step.op} node {step.name}"
