"""`tk.follow`: each tensor that a function names, beside its line, coloured by where it began."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from toolkit.errors import counted
from toolkit.moves.following import Followed
from toolkit.moves.steps import CONSTANT, UNSURE, Step
from toolkit.scene import theme
from toolkit.scene.canvas import Canvas, flow, note, paragraph
from toolkit.scene.grid import Cell, heading
from toolkit.scene.labels import label, subscript, typed_shape
from toolkit.scene.picture import Picture
from toolkit.show.flow_cells import cells, fill
from toolkit.show.flow_colours import Palette
from toolkit.show.flow_words import remarks, summary

MOST_CELLS, MOST_STEPS, MOST_INPUTS = 700, 40, 12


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
        drawing = _Sheet(found, Palette(found, axis, parts)).draw()
        super().__init__(title, drawing, " ".join(summary(found)), found.result)
        self.error = found.error  # type: ignore[assignment]

    def colour_by(self, axis: int, parts: int | None = None) -> "Flow":
        """The same steps, coloured by position on `axis`, in `parts` bands such as the heads."""
        return Flow(self.title, self._found, axis, parts)


class _Sheet:
    def __init__(self, found: Followed, palette: Palette) -> None:
        self.found, self.palette = found, palette
        self.roots = {root.step: root for root in palette.roots.values()}
        self.places: dict[int, list[str]] = defaultdict(list)  # where each element is drawn
        self.room, self.signs = MOST_CELLS, set[str]()

    def has_cells(self, step: Step) -> bool:
        is_news = not step.same_as and (len(step.moved) or step.doubt == "equals")
        return step in self.roots or bool(is_news)

    def draw(self) -> Canvas:
        found, drawing = self.found, Canvas()
        # Inside other functions, only what moves is worth the room.
        steps = [s for s in found.steps if not s.scope or s.doubt or self.has_cells(s)]
        left_out = max(0, len(steps) - MOST_STEPS)
        steps = steps[: MOST_STEPS - 4] + steps[MOST_STEPS - 4 + left_out :]
        inputs = sorted(found.inputs, key=lambda step: not self.has_cells(step))[:MOST_INPUTS]
        self.grids = sum(map(self.has_cells, [*inputs, *steps]))
        drawing.below(flow(self.panel(step) for step in found.inputs if step in inputs))
        if more := len(found.inputs) - len(inputs):
            drawing.below(note(f"Not drawn: {counted(more, 'more input')}."), 4)
        for (scope, lineno, line, is_result), group in groupby(
            steps, lambda step: (step.scope, step.lineno, step.line, step.is_result)
        ):
            block = _source_line(scope, lineno, line or ("what it returned" if is_result else ""))
            drawing.below(block.below(flow(map(self.panel, group), 24, 8), 3), 14)
        if left_out:
            drawing.below(
                note(f"Not drawn: {counted(left_out, 'step')} before the last four. See .steps.")
            )
        if found.error and (failed := found.failed_at):
            drawing.below(_source_line("", failed.lineno, failed.text), 14)
            raised = f"✗ This line raised {type(found.error).__name__}."
            drawing.below(paragraph(raised, colour=theme.ALARM, face="bold"), 3)
        drawing.notes |= {origin: self.story(origin) for origin in self.places}
        return self.key().below(drawing, 10)

    def key(self) -> Canvas:
        meanings = {"·": "a constant", "new": "computed there", "?": "of doubtful origin"}
        signs = "".join(
            f" “{sign}” is {what}." for sign, what in meanings.items() if sign in self.signs
        )
        return note(
            f"Each element keeps the number that it starts with.{signs}" if self.places else ""
        )

    def story(self, origin: int) -> str:
        root, index = self.found.element(origin)
        first = f"{root.name}{subscript(index)}"
        later = [place for place in dict.fromkeys(self.places[origin]) if place != first]
        later = [*later[:2], "…", *later[-2:]] if later[5:] else later
        return " → ".join([f"{first} = {label(root.values[index], 4)}", *later])

    def panel(self, step: Step) -> Canvas:
        kind: str = "input" if step in self.found.inputs else step.kind
        if step.is_written:
            kind = {"copy": "copied into", "cast": "cast into"}.get(kind, "changed") + " in place"
        panel = heading(step.name, typed_shape(step.values))
        panel.text(
            panel.width + 8, 10, "" if step.same_as else kind, colour=theme.ACCENT, face="bold"
        )
        if self.has_cells(step) and (self.room > 0 or step.is_result) and self.room > -300:
            root = self.roots.get(step)
            edges = root.edges if root and root.axis == len(step.shape) - 1 else []
            wanted = [k for edge in edges for k in (edge, edge + 1) if k < step.shape[-1]]
            drawn, window = cells(
                step.shape,
                lambda flat: self.cell(step, flat),
                lambda flat: self.palette.hues(step.origins[flat]),
                300 if self.grids <= 8 and step.values.size <= 200 else 160,
                wanted,
            )
            self.room -= window.size
            for index in window.indices():
                if self.palette.root_of(origin := int(step.origins.reshape(step.shape)[index])):
                    self.places[origin].append(f"{step.name}{subscript(index)}")
            panel.below(drawn, 2).below(root.key() if root else Canvas(), 6)
        elif self.has_cells(step):
            panel.below(note("No room is left for its cells."), 2)
        colour = theme.ALARM if step.doubt else theme.MUTED
        return panel.below(paragraph(" ".join(remarks(step)), theme.SMALL, colour), 3)

    def cell(self, step: Step, flat: int) -> Cell:
        origin = int(step.origins[flat])
        if root := self.palette.root_of(origin):
            number = origin - root.step.first
            return Cell(
                f"{root.letter}{number}", fill(root.hues(np.array([number]))[0]), key=origin
            )
        self.signs.add(sign := {CONSTANT: "·", UNSURE: "?"}.get(origin, "new"))
        return Cell(sign)


def _source_line(scope: str, lineno: int, text: str) -> Canvas:
    canvas = Canvas()
    canvas.line([(0, 0), (theme.ROOM, 0)], theme.RULE, 0.6)
    where = ", ".join(filter(None, [scope and f"in {scope}", f"line {lineno}" if lineno else ""]))
    left = canvas.text(0, 14, where, theme.SMALL, theme.MUTED, room=260) + 10 if where else 0
    canvas.paste(paragraph(text[:400], theme.SMALL, face="code", room=theme.ROOM - left), left, 5)
    return canvas
