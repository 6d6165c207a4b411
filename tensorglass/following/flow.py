"""`tk.follow`: each tensor that a function names, beside its line, coloured by where it began."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from tensorglass.following.flow_colours import Palette
from tensorglass.following.flow_words import remarks, summary
from tensorglass.following.lineage import CONSTANT, UNSURE, FlowStep
from tensorglass.following.runs import Followed
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow, note, paragraph
from tensorglass.scene.grid import Cell, heading
from tensorglass.scene.hues import FILLS, MOST_BANDS, cells
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.picture import Picture
from toolkit.errors import counted, refusal, whole_number

# These keep a picture to a few screens, and its HTML small enough to store in a notebook.
MOST_CELLS, MOST_STEPS, MOST_INPUTS = 700, 40, 12
MORE_CELLS_FOR_THE_RESULT = 300
LAST_STEPS = 4  # which are drawn however many come before them
# A grid may be tall in a picture that has few, if its tensor is small enough to be seen whole.
TALL_GRID, SHORT_GRID, FEW_GRIDS, SMALL_TENSOR = 300, 160, 8, 200
LINE_GAP = 14  # above each line of source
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
    """Lays out the inputs, and under them each line of source with the tensors that it makes."""

    def __init__(self, found: Followed, axis: int | None, parts: int | None) -> None:
        self.found = found
        moves = [step for step in found.steps if _is_worth_cells(step)]
        self.palette = Palette([*found.inputs, *found.steps], moves, axis, parts)
        self.with_grids = {*moves, *self.palette.roots}
        self.cells_left = MOST_CELLS
        self.signs_used: set[str] = set()
        self.places: dict[int, list[str]] = defaultdict(list)  # where each origin is drawn

    def draw(self) -> Canvas:
        """The whole picture. Of a called function, it has only the moves and the doubts."""
        drawing = self._inputs()
        steps = [
            step
            for step in self.found.steps
            if not step.scope or step.doubt or step in self.with_grids
        ]
        left_out = max(0, len(steps) - MOST_STEPS)
        if left_out:
            del steps[MOST_STEPS - LAST_STEPS : -LAST_STEPS]

        dividers = []
        for line, group in groupby(steps, lambda step: (step.scope, step.lineno, step.line)):
            dividers.append(drawing.height + LINE_GAP)
            drawing.below(_source_line(*line), LINE_GAP)
            drawing.below(flow(map(self._panel, group), gap=24, line_gap=8), 3)
        if left_out:
            drawing.below(note(f"Not drawn: {counted(left_out, 'step')} before the last four."))
        if failed := self.found.failed_at:
            dividers.append(drawing.height + LINE_GAP)
            drawing.below(_source_line("", failed.lineno, failed.text), LINE_GAP)
            raised = f"✗ This line raised {type(self.found.error).__name__}."
            drawing.below(paragraph(raised, colour=theme.ALARM, face="bold"), 3)
        if self.places:
            signs = [f"“{sign}” is {SIGNS[sign]}." for sign in SIGNS if sign in self.signs_used]
            numbers = "Each element keeps the number that it starts with."
            drawing.below(note(" ".join([numbers, *signs])))
        for y in dividers:  # last, so that they are no wider than what they divide
            drawing.line([(0, y), (drawing.width, y)], theme.RULE, 0.6)
        drawing.notes |= {origin: self._journey(origin) for origin in self.places}
        return drawing

    def _inputs(self) -> Canvas:
        inputs = self.found.inputs
        grids_first = sorted(inputs, key=lambda step: step not in self.with_grids)
        drawn = [step for step in inputs if step in grids_first[:MOST_INPUTS]]
        drawing = Canvas().below(flow(map(self._panel, drawn)))
        if more := len(inputs) - len(drawn):
            drawing.below(note(f"Not drawn: {counted(more, 'more input')}."), 4)
        return drawing

    def _journey(self, origin: int) -> str:
        """What pointing at an element says: where it began, and each place where it is drawn."""
        root, index = self.found.element(origin)
        first = f"{root.name}{subscript(index)}"
        later = [place for place in dict.fromkeys(self.places[origin]) if place != first]
        shortened = [*later[:2], "…", *later[-2:]]
        if len(later) > len(shortened):
            later = shortened
        return " → ".join([f"{first} = {label(root.values[index], 4)}", *later])

    def _kind(self, step: FlowStep) -> str:
        if step in self.found.inputs:
            return "input"
        if step.is_written:
            verb = {"copy": "copied into", "cast": "cast into"}.get(step.kind, "changed")
            return f"{verb} in place"
        return "" if step.same_as else step.kind

    def _panel(self, step: FlowStep) -> Canvas:
        panel = heading(step.name, typed_shape(step.values))
        panel.text(panel.width + 8, 10, self._kind(step), colour=theme.ACCENT, face="bold")
        if step in self.with_grids:
            room = self.cells_left + (MORE_CELLS_FOR_THE_RESULT if step.is_result else 0)
            panel.below(self._grid(step) if room > 0 else note("No room is left for its cells."), 2)
        colour = theme.ALARM if step.doubt else theme.MUTED
        return panel.below(paragraph(" ".join(remarks(step)), theme.SMALL, colour), 3)

    def _cell(self, origin: int) -> Cell:
        if text := self.palette.label(origin):
            return Cell(text, FILLS[self.palette.hues[origin]], key=origin)
        sign = {CONSTANT: "·", UNSURE: "?"}.get(origin, "new")
        self.signs_used.add(sign)
        return Cell(sign)

    def _grid(self, step: FlowStep) -> Canvas:
        """The cells that fit. A root shows the start of each band, and has a legend."""
        root = self.palette.roots.get(step)
        edges = root.edges if root and root.axis == len(step.shape) - 1 else []
        wanted = [k for edge in edges for k in (edge, edge + 1) if k < step.shape[-1]]
        may_be_tall = len(self.with_grids) <= FEW_GRIDS and step.values.size <= SMALL_TENSOR
        drawing, window = cells(
            step.shape,
            lambda flat: self._cell(int(step.origins[flat])),
            lambda flats: self.palette.hues[step.origins[flats]],
            TALL_GRID if may_be_tall else SHORT_GRID,
            wanted,
        )
        self.cells_left -= window.size
        for index in window.indices():
            origin = int(step.origins.reshape(step.shape)[index])
            if self.palette.label(origin):
                self.places[origin].append(f"{step.name}{subscript(index)}")
        if root and root.edges:
            drawing.below(root.legend(step.shape), 6)
        return drawing


def _is_worth_cells(step: FlowStep) -> bool:
    """Inside another function, an axis of length 1 that comes or goes is not worth the room."""

    def squeezed(step: FlowStep) -> np.ndarray:
        return step.origins.reshape(step.shape).squeeze()

    if step.same_as:
        return False
    if step.scope and any(np.array_equal(squeezed(step), squeezed(x)) for x in step.parents):
        return False
    return len(step.moved) > 0 or UNSURE in step.origins


def _source_line(scope: str, lineno: int, text: str) -> Canvas:
    where = []
    if scope:
        where.append(f"in {scope}")
    if lineno:
        where.append(f"line {lineno}")
    canvas, left = Canvas(), 0.0
    if where:
        left = canvas.text(0, 14, ", ".join(where), theme.SMALL, theme.MUTED, room=260) + 10
    canvas.paste(paragraph(text[:400], theme.SMALL, face="code", room=theme.ROOM - left), left, 5)
    return canvas
