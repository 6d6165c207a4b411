"""One tensor of a flow: its name, its axes, and its elements as numbered cells or as blocks."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from tensorglass.following.cautions import FlowWarning
from tensorglass.following.factors import MIXED
from tensorglass.following.flow_blocks import block_drawing
from tensorglass.following.flow_colours import Palette
from tensorglass.following.flow_words import axes_text, remarks
from tensorglass.following.steps import CONSTANT, UNSURE, FlowStep
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, flow, note, paragraph
from tensorglass.scene.grid import Axes, Cell, grid, heading
from tensorglass.scene.hues import FILLS, MOST_BANDS
from tensorglass.scene.labels import label, subscript, typed_shape
from tensorglass.scene.window import MOST_AS_CELLS, Index, Window, window_on

MOST_IN_TITLE = 20  # letters of the names of axes, over one matrix
TALLEST_GRID = 330
SIGNS = {"·": "a constant", "new": "computed there", "?": "of doubtful origin"}


class Panels:
    """Draws the `steps` that one `palette` colours: as cells if all are small, else as blocks."""

    def __init__(self, palette: Palette, steps: Sequence[FlowStep], may_use_cells: bool) -> None:
        self.palette = palette
        self.largest = max((step.values.size for step in steps), default=0)
        self._signs_used: set[str] = set()
        self._places: dict[int, list[str]] = defaultdict(list)  # where each origin is drawn
        self._notes: dict[Key, str] = {}
        self._windows: dict[FlowStep, Window] = {}
        if may_use_cells and self.largest <= MOST_AS_CELLS:
            self._numbers = self._numbered()
            windows = {step: self._window(step) for step in steps}
            if all(window.size == step.values.size for step, window in windows.items()):
                self._windows = windows
        self.cell_count = sum(window.size for window in self._windows.values())

    def _numbered(self) -> dict[int, tuple[FlowStep, int]]:
        """For each origin, the first root that has it, and its flat position there."""
        numbers: dict[int, tuple[FlowStep, int]] = {}
        for root in self.palette.roots:
            for position, origin in enumerate(root.origins.tolist()):
                if origin >= 0:
                    numbers.setdefault(origin, (root, position))
        return numbers

    def _label(self, origin: int) -> str:
        if origin not in self._numbers:
            return _sign(origin)
        root, position = self._numbers[origin]
        return f"{self.palette.letter(root)}{position}"

    def _window(self, step: FlowStep) -> Window:
        origins = step.origins.reshape(step.shape)
        return window_on(step.shape, lambda at: [self._label(origins[at])], tallest=TALLEST_GRID)

    def elements(self, step: FlowStep) -> Canvas:
        """With a legend, if it is a root."""
        if not step.values.size:
            return note("empty: no elements")
        if step in self._windows:
            drawing = self._cells(step)
        else:
            swatches, share = self.palette.swatches_of(step), step.values.size / self.largest
            drawing = block_drawing(swatches, step.axes, share, self._block)
            drawing.notes |= self._notes
        return drawing.below(self._legend(step), 5) if step in self.palette.roots else drawing

    def _cells(self, step: FlowStep) -> Canvas:
        origins, swatches = step.origins.reshape(step.shape), self.palette.swatches_of(step)

        def cell(index: Index) -> Cell:
            origin = int(origins[index])
            if origin not in self._numbers:
                self._signs_used.add(_sign(origin))
                return Cell(_sign(origin))
            self._places[origin].append(f"{step.name}{subscript(index)}")
            fill = FILLS[self.palette.swatch(swatches[index]).hue]
            return Cell(self._label(origin), fill, key=origin)

        leading = step.axes[:-2]
        is_short = len("".join(leading)) <= MOST_IN_TITLE
        is_named = self.palette.naming.has_names and is_short and MIXED not in leading
        return grid(self._windows[step], cell, Axes(step.axes if is_named else ""))

    def _block(self, number: int) -> Cell:
        if number < 0:
            self._signs_used.add(_sign(number))
            return Cell(_sign(number))
        text, title, hue = self.palette.swatch(number)
        key = Key(self.palette, number)
        self._notes[key] = f"These come from {title} {text}.".replace("  ", " ")
        return Cell(text, FILLS[hue], key=key)

    def _legend(self, root: FlowStep) -> Canvas:
        swatches = [self.palette.swatch(number) for number in self.palette.used_by(root)]
        panels = []
        for title, group in groupby(swatches[:MOST_BANDS], lambda swatch: swatch.title):
            if not title or (not self._windows and title in root.axes):  # the blocks have said it
                continue
            panels.append(Canvas())
            ending = ":" if self._windows else ""  # a block has its own label
            panels[-1].text(0, 12, f"colour by {title}{ending}", theme.SMALL, theme.MUTED, room=300)
            for text, _, hue in group if self._windows else ():
                panels.append(Canvas())
                panels[-1].cell(0, 0, 9 * len(text) + 14, text, FILLS[hue], size=theme.SMALL)
        return flow(panels, 4, 2)

    def finish(self, drawing: Canvas) -> Canvas:
        """Add what the signs mean, and what pointing at each element says."""
        sentences = [f"“{sign}” is {SIGNS[sign]}." for sign in SIGNS if sign in self._signs_used]
        if self._places:
            sentences.insert(0, "Each element keeps the number that it starts with.")
        drawing.notes |= {origin: self._journey(origin) for origin in self._places}
        return drawing.below(note(" ".join(sentences)), 10)

    def _journey(self, origin: int) -> str:
        """Where an element began, and each place where it is drawn."""
        root, position = self._numbers[origin]
        index = tuple(map(int, np.unravel_index(position, root.shape)))
        first = f"{root.name}{subscript(index)}"
        later = [place for place in dict.fromkeys(self._places[origin]) if place != first]
        shortened = [*later[:2], "…", *later[-2:]]
        if len(later) > len(shortened):
            later = shortened
        return " → ".join([f"{first} = {label(root.values[index], 4)}", *later])


def _sign(origin: int) -> str:
    return {CONSTANT: "·", UNSURE: "?"}.get(origin, "new")


def panel(step: FlowStep, action: str, elements: Canvas | None, is_alone: bool = False) -> Canvas:
    """One that is alone on its line has room for its axes beside its name."""
    canvas = heading(step.own_name, typed_shape(step.values))
    canvas.text(canvas.width + 8, 10, action, colour=theme.ACCENT, face="bold", room=170)
    if step.shape:
        axes = paragraph(axes_text(step))
        if is_alone and canvas.width + 12 + axes.width <= theme.ROOM:
            canvas.paste(axes, canvas.width + 12, 0)
        else:
            canvas.below(axes, 0)
    if elements:
        canvas.below(elements, 3)
    colour = theme.ALARM if step.doubt else theme.MUTED
    return canvas.below(paragraph(" ".join(remarks(step)), theme.SMALL, colour), 3)


def source_line(scope: str, lineno: int, text: str) -> Canvas:
    where = []
    if scope:
        where.append(f"in {scope}")
    if lineno:
        where.append(f"line {lineno}")
    return _labelled_code(", ".join(where), text)


def pattern_line(step: FlowStep) -> Canvas:
    """The step's einops pattern, unless it changes nothing."""
    before, _, after = (step.pattern or "").partition("->")
    if before.strip() == after.strip():
        return Canvas()
    lengths = [f"{name}={length}" for name, length in step.lengths.items()]
    return _labelled_code("einops", ", ".join([f'"{step.pattern}"', *lengths]))


def _labelled_code(words: str, code: str) -> Canvas:
    canvas, left = Canvas(), 0.0
    if words:
        left = canvas.text(0, 14, words, theme.SMALL, theme.MUTED, room=260) + 10
    canvas.paste(paragraph(code[:400], theme.SMALL, face="code", room=theme.ROOM - left), left, 5)
    return canvas


def alarm(text: str) -> Canvas:
    return paragraph(text, colour=theme.ALARM, face="bold")


def warning_lines(step: FlowStep, warnings: Sequence[FlowWarning]) -> Canvas:
    canvas = Canvas()
    for warning in warnings:
        if warning.step is step:
            canvas.below(alarm(f"⚠ {warning.headline}"), 4)
            canvas.below(paragraph(warning.detail, theme.SMALL, theme.ALARM), 0)
    return canvas
