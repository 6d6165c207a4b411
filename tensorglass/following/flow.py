"""`tk.follow`: each tensor that a function names, beside its line, coloured by where it began."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from tensorglass.following.flow_colours import Palette
from tensorglass.following.flow_words import remarks, summary
from tensorglass.following.lineage import CONSTANT, UNSURE, Step
from tensorglass.following.runs import Followed
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow, note, paragraph
from tensorglass.scene.grid import Cell, heading
from tensorglass.scene.hues import FILLS, MOST_BANDS, cells
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.picture import Picture
from toolkit.errors import counted, refusal, whole_number

MOST_CELLS, MOST_STEPS, MOST_INPUTS = 700, 40, 12
SIGNS = {"·": "a constant", "new": "computed there", "?": "of doubtful origin"}


def follow(
    function: Callable[..., Any], /, *inputs: Any, colour_by: int | None = None, **keywords: Any
) -> "Flow":
    """Run `function(*inputs, **keywords)`, and draw where the elements of its tensors go.

    It takes NumPy and torch code, or a torch module, unchanged. It runs it several times, on
    copies and on random values, and puts back what it changes. `colour_by` is an axis.

    >>> def swap(x):
    ...     left, right = np.split(x, 2, axis=1)
    ...     return np.concatenate([right, left], axis=1)
    >>> flow = follow(swap, np.zeros((2, 4)))
    >>> flow.steps
    [left: (2, 2) float64 view, right: (2, 2) float64 view, result: (2, 4) float64 copy]
    >>> flow.source("result", (1, 0))
    ('x', (1, 2))
    """
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return Flow(f"Following {name}", Followed(function, inputs, keywords), colour_by)


class Flow(Picture):
    """The picture, with `result`, `inputs`, `steps` and `source`. `error` is what was raised."""

    def __init__(
        self, title: str, found: Followed, axis: int | None = None, parts: int | None = None
    ) -> None:
        self._found, self.source = found, found.source
        self.inputs, self.steps = found.inputs, found.steps
        rank = max(len(step.shape) for step in (*found.inputs, *found.steps))
        if axis is not None and not -rank <= whole_number("follow", "colour_by", axis) < rank:
            raise refusal("follow", f"there is no axis {axis}.", f"Choose one below {rank}.")
        if parts is not None and whole_number("follow", "parts", parts, least=1) > MOST_BANDS:
            raise refusal("follow", f"there are {MOST_BANDS} colours.", "Ask for fewer parts.")
        drawing = _Sheet(found, axis, parts).draw()
        super().__init__(title, drawing, " ".join(summary(found)), found.result)
        self.error = found.error  # type: ignore[assignment]

    def colour_by(self, axis: int, parts: int | None = None) -> "Flow":
        """The same steps, coloured by position on `axis`, in `parts` bands such as the heads."""
        return Flow(self.title, self._found, axis, parts)


class _Sheet:
    def __init__(self, found: Followed, axis: int | None, parts: int | None) -> None:
        self.found, self.room, self.signs = found, MOST_CELLS, set[str]()
        moves = [step for step in found.steps if _is_worth_cells(step)]
        self.palette = Palette([*found.inputs, *found.steps], moves, axis, parts)
        self.gridded = {*moves, *self.palette.roots}
        self.places: dict[int, list[str]] = defaultdict(list)  # where each element is drawn

    def draw(self) -> Canvas:
        found, drawing = self.found, Canvas()
        steps = [
            step for step in found.steps if not step.scope or step.doubt or step in self.gridded
        ]
        left_out = max(0, len(steps) - MOST_STEPS)
        steps = steps[: MOST_STEPS - 4] + steps[MOST_STEPS - 4 + left_out :]
        inputs = sorted(found.inputs, key=lambda step: step not in self.gridded)[:MOST_INPUTS]
        drawing.below(flow(self.panel(step) for step in found.inputs if step in inputs))
        if more := len(found.inputs) - len(inputs):
            drawing.below(note(f"Not drawn: {counted(more, 'more input')}."), 4)
        rules = []
        for line, group in groupby(steps, lambda step: (step.scope, step.lineno, step.line)):
            rules.append(drawing.height + 14)
            drawing.below(_source_line(*line), 14).below(flow(map(self.panel, group), 24, 8), 3)
        if left_out:
            drawing.below(note(f"Not drawn: {counted(left_out, 'step')} before the last four."))
        if failed := found.failed_at:
            rules.append(drawing.height + 14)
            drawing.below(_source_line("", failed.lineno, failed.text), 14)
            raised = f"✗ This line raised {type(found.error).__name__}."
            drawing.below(paragraph(raised, colour=theme.ALARM, face="bold"), 3)
        if self.places:
            signs = "".join(f" “{sign}” is {SIGNS[sign]}." for sign in SIGNS if sign in self.signs)
            drawing.below(note(f"Each element keeps the number that it starts with.{signs}"))
        for y in rules:  # last, so that they are no wider than what they divide
            drawing.line([(0, y), (drawing.width, y)], theme.RULE, 0.6)
        drawing.notes |= {origin: self.story(origin) for origin in self.places}
        return drawing

    def story(self, origin: int) -> str:
        root, index = self.found.element(origin)
        first = f"{root.name}{subscript(index)}"
        later = [place for place in dict.fromkeys(self.places[origin]) if place != first]
        later = [*later[:2], "…", *later[-2:]] if later[5:] else later
        return " → ".join([f"{first} = {label(root.values[index], 4)}", *later])

    def panel(self, step: Step) -> Canvas:
        kind: str = "input" if step in self.found.inputs else "" if step.same_as else step.kind
        if step.is_written:
            kind = {"copy": "copied into", "cast": "cast into"}.get(kind, "changed") + " in place"
        panel = heading(step.name, typed_shape(step.values))
        panel.text(panel.width + 8, 10, kind, colour=theme.ACCENT, face="bold")
        if step in self.gridded:
            has_room = self.room > (-300 if step.is_result else 0)
            panel.below(self.grid(step) if has_room else note("No room is left for its cells."), 2)
        colour = theme.ALARM if step.doubt else theme.MUTED
        return panel.below(paragraph(" ".join(remarks(step)), theme.SMALL, colour), 3)

    def grid(self, step: Step) -> Canvas:
        palette, root = self.palette, self.palette.roots.get(step)

        def cell(flat: int) -> Cell:
            if text := palette.label(origin := int(step.origins[flat])):
                return Cell(text, FILLS[palette.hues[origin]], key=origin)
            self.signs.add(sign := {CONSTANT: "·", UNSURE: "?"}.get(origin, "new"))
            return Cell(sign)

        edges = root.edges if root and root.axis == len(step.shape) - 1 else []
        wanted = [k for edge in edges for k in (edge, edge + 1) if k < step.shape[-1]]
        tallest = 300 if len(self.gridded) <= 8 and step.values.size <= 200 else 160
        drawn, window = cells(
            step.shape, cell, lambda at: palette.hues[step.origins[at]], tallest, wanted
        )
        self.room -= window.size
        for index in window.indices():
            if palette.label(origin := int(step.origins.reshape(step.shape)[index])):
                self.places[origin].append(f"{step.name}{subscript(index)}")
        return drawn.below(root.key(step.shape), 6) if root and root.edges else drawn


def _is_worth_cells(step: Step) -> bool:
    """Inside another function, an axis of length 1 that comes or goes is not worth the room."""
    layouts = [x.origins.reshape(x.shape).squeeze() for x in (step, *step.parents)]
    if step.scope and any(np.array_equal(layouts[0], other) for other in layouts[1:]):
        return False
    return not step.same_as and (len(step.moved) > 0 or UNSURE in step.origins)


def _source_line(scope: str, lineno: int, text: str) -> Canvas:
    canvas = Canvas()
    where = ", ".join(filter(None, [scope and f"in {scope}", f"line {lineno}" if lineno else ""]))
    left = canvas.text(0, 14, where, theme.SMALL, theme.MUTED, room=260) + 10 if where else 0
    canvas.paste(paragraph(text[:400], theme.SMALL, face="code", room=theme.ROOM - left), left, 5)
    return canvas
