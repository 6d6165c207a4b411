"""A short flow, drawn whole: an element keeps its number and its colour from top to bottom."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from tensorglass.following.flow_colours import Palette, roots_of
from tensorglass.following.flow_panels import (
    Panels,
    alarm,
    panel,
    pattern_line,
    source_line,
    warning_lines,
)
from tensorglass.following.flow_words import action
from tensorglass.following.reading import Reading
from tensorglass.following.steps import UNSURE, FlowStep
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow, note

LINE_GAP = 10  # above each line of source


def is_worth_drawing(step: FlowStep) -> bool:
    """Whether it moves elements. Inside a helper, an axis of length 1 is not worth the room."""

    def squeezed(step: FlowStep) -> np.ndarray:
        return step.origins.reshape(step.shape).squeeze()

    if step.same_as:
        return False
    is_idle = any(np.array_equal(squeezed(step), squeezed(parent)) for parent in step.parents)
    if step.scope and is_idle and step.kind != "cast":
        return False
    return len(step.moved) > 0 or UNSURE in step.origins


def line_of(step: FlowStep) -> tuple[str, int, str]:
    return step.scope, step.lineno, step.line


def shown_steps(reading: Reading) -> list[FlowStep]:
    """Of a called function, only the moves and what they read, and the doubts and warnings."""
    steps = reading.found.steps
    moves = list(filter(is_worth_drawing, steps))
    wanted = {*moves, *(parent for move in moves for parent in move.parents)}
    wanted.update(warning.step for warning in reading.warnings)
    return [step for step in steps if not step.scope or step.doubt or step in wanted]


def sheet(reading: Reading, steps: Sequence[FlowStep]) -> Canvas:
    """The inputs, and under them each line of source with the tensors that it makes."""
    found = reading.found
    everything = [*found.inputs, *found.steps]
    roots = {move: roots_of(move, everything) for move in filter(is_worth_drawing, steps)}
    palette = Palette(roots, reading.naming, reading.warnings, reading.bands)
    coloured = [*palette.roots, *roots]
    panels = Panels(palette, coloured, may_use_cells=True)

    def elements_of(step: FlowStep) -> Canvas | None:
        """A join of blocks always shows its parts, though a later repeat has painted over them."""
        is_join = len(step.parents) > 1 and len(roots.get(step, ())) > 1
        is_painted_over = is_join and any(palette.swatch(k).title for k in palette.used_by(step))
        if is_painted_over and not panels.cell_count and not reading.bands:
            by_part = Palette({step: roots[step]}, reading.naming, [], None)
            return Panels(by_part, coloured, may_use_cells=False).elements(step)
        return panels.elements(step) if step in coloured else None

    def side_by_side(some: Sequence[FlowStep]) -> Canvas:
        drawn = []
        for step in some:
            if step.same_as:
                drawn.append(note(f"{step.name} is {step.same_as.name}."))
                continue
            what = action(step, reading) if step in found.inputs or step.is_written else step.kind
            drawn.append(panel(step, what, elements_of(step), is_alone=len(some) == 1))
        return flow(drawn, gap=24, line_gap=8)

    drawing, dividers = side_by_side(found.inputs), []
    for line, group in groupby(steps, line_of):
        made = list(group)
        dividers.append(drawing.height + LINE_GAP)
        drawing.below(source_line(*line), LINE_GAP)
        for step in made[:1] if len({step.pattern for step in made}) == 1 else made:
            drawing.below(pattern_line(step), -3)
        drawing.below(side_by_side(made), 3)
        for step in made:
            drawing.below(warning_lines(step, reading.warnings), 6)
    if found.failed_at:
        dividers.append(drawing.height + LINE_GAP)
        drawing.below(failure(reading), LINE_GAP)
    panels.finish(drawing)
    for y in dividers:  # last, so that they are no wider than what they divide
        drawing.line([(0, y), (drawing.width, y)], theme.RULE, 0.6)
    return drawing


def failure(reading: Reading) -> Canvas:
    """The line that raised, if one did."""
    found = reading.found
    if not found.failed_at:
        return Canvas()
    line = source_line("", found.failed_at.lineno, found.failed_at.text)
    return line.below(alarm(f"✗ This line raised {type(found.error).__name__}."), 3)
