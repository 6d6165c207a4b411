"""A long flow, as one row a step. A row unfolds to its source and its result, side by side.

Each row has colours of its own, along the axis that its step moves. It is a `<details>` element, so
it needs no script, and works by keyboard and in a saved page.
"""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tensorglass.following.flow_blocks import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, thumbnail
from tensorglass.following.flow_colours import Palette
from tensorglass.following.flow_panels import (
    Panels,
    panel,
    pattern_line,
    source_line,
    warning_lines,
)
from tensorglass.following.flow_sheet import failure, is_worth_drawing, line_of
from tensorglass.following.flow_words import action, axes_text
from tensorglass.following.reading import Reading
from tensorglass.following.steps import FlowStep
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, flow, note
from tensorglass.scene.hues import FILLS, MOST_BANDS
from tensorglass.scene.picture import Picture
from tensorglass.scene.svg import svg_of
from toolkit.errors import brief, counted
from toolkit.tables import NO_MATHEMATICS, html_text

# These keep its HTML small enough to store in a notebook.
MOST_ROWS, MOST_INPUTS, MOST_SOURCES, MOST_CELLS = 48, 8, 6, 600
LAST_ROWS = 4  # which are drawn however many come before them
ROW_HEIGHT = 21
HINT = "Choose a row to unfold it. Then point at its picture, or use the arrow keys."
NAME_WIDTH, AXES_WIDTH, SHAPE_WIDTH, GAP = 130, 278, 108, 8


class Row(NamedTuple):
    words: str
    folded: Canvas
    unfolded: Canvas | None = None  # None for a remark between the steps
    is_open: bool = False


def rows_of(reading: Reading, steps: Sequence[FlowStep]) -> list[Row]:
    """The first row that has a warning is open."""
    warned = [warning.step for warning in reading.warnings]
    inputs = reading.found.inputs
    kept = {*inputs[:MOST_INPUTS], *warned[:MOST_INPUTS], *steps[-LAST_ROWS:]}
    kept.update([step for step in steps if step not in kept][: MOST_ROWS - len(kept)])

    rows, left_out, cells_left = [], 0, MOST_CELLS
    for step in (*inputs, *steps):
        if step not in kept:
            left_out += 1
            continue
        if left_out:
            rows.append(_remark(f"Not drawn: {counted(left_out, 'step')}."))
            left_out = 0
        may_use_cells = cells_left > 0 or step in warned
        row, cell_count = _row(reading, step, _pieces_beside(step, steps), may_use_cells)
        rows.append(row._replace(is_open=step in warned[:1]))
        cells_left -= cell_count
    if reading.found.failed_at:
        folded = Canvas()
        folded.text(0, ROW_HEIGHT / 2, "✗ The function raised an error", theme.SMALL, theme.ALARM)
        folded.reach(theme.ROOM, ROW_HEIGHT)
        rows.append(Row("The function raised an error", folded, failure(reading), is_open=True))
    return rows


def _remark(words: str) -> Row:
    return Row(words, note(words))


def _pieces_beside(step: FlowStep, steps: Sequence[FlowStep]) -> list[FlowStep]:
    """All that its line cuts from the same tensor, which share their colours. It is among them."""
    fellows = (x for x in steps if x.parents == step.parents and line_of(x) == line_of(step))
    return [*islice(filter(is_worth_drawing, fellows), MOST_BANDS), step]


def _row(
    reading: Reading, step: FlowStep, pieces: list[FlowStep], may_use_cells: bool
) -> tuple[Row, int]:
    """The row, and how many cells it has."""
    unfolded = source_line(step.scope, step.lineno, step.line).below(pattern_line(step), -3)
    what, small, cell_count = action(step, reading), Canvas(), 0
    if is_worth_drawing(step):
        roots = dict.fromkeys(pieces, step.parents)
        palette = Palette(roots, reading.naming, reading.warnings, reading.bands)
        sources = palette.roots[:MOST_SOURCES]
        panels = Panels(palette, [*palette.roots, step], may_use_cells)
        drawn = [panel(source, "", panels.elements(source)) for source in sources]
        if more := len(palette.roots) - len(sources):
            drawn.append(note(f"and {more:,} more"))
        drawn.append(panel(step, step.kind, panels.elements(step)))
        unfolded.below(flow(drawn, gap=30, line_gap=10), 6)
        panels.finish(unfolded)
        cell_count = panels.cell_count
        small = thumbnail(palette.swatches_of(step), lambda k: FILLS[palette.swatch(k).hue])
    else:
        unfolded.below(panel(step, what, None, is_alone=True), 6)
    unfolded.below(warning_lines(step, reading.warnings), 6)
    unfolded.reach(theme.ROOM, 0)  # so that every row has the same scale

    is_warned = any(warning.step is step for warning in reading.warnings)
    words = f"{step.name} {axes_text(step)} {step.shape} {what}"
    folded = _folded(step, small, f"⚠ {what}" if is_warned else what, is_warned)
    return Row(f"Warning: {words}" if is_warned else words, folded, unfolded), cell_count


def _folded(step: FlowStep, small: Canvas, what: str, is_warned: bool) -> Canvas:
    """Its name, a thumbnail of its colours, its axes, its shape and what it does."""
    canvas, x, y = Canvas(), 0.0, ROW_HEIGHT / 2
    ink = theme.ALARM if is_warned else theme.INK
    canvas.text(
        x,
        y,
        step.own_name,
        theme.SMALL,
        ink,
        "bold" if is_warned else "plain",
        room=NAME_WIDTH - GAP,
    )
    x += NAME_WIDTH
    canvas.paste(small, x, y - THUMBNAIL_HEIGHT / 2)
    x += THUMBNAIL_WIDTH + GAP
    canvas.text(x, y, axes_text(step), theme.SMALL, ink, room=AXES_WIDTH - GAP)
    x += AXES_WIDTH
    canvas.text(x, y, brief(step.shape), theme.SMALL, theme.MUTED, room=SHAPE_WIDTH - GAP)
    x += SHAPE_WIDTH
    colour = (
        theme.ALARM if is_warned or step.doubt else theme.ACCENT if small.marks else theme.MUTED
    )
    canvas.text(x, y, what, theme.SMALL, colour, room=theme.ROOM - x)
    canvas.reach(theme.ROOM, ROW_HEIGHT)
    return canvas


def still_of(rows: Sequence[Row]) -> Canvas:
    """For a file that cannot unfold: the rows as they are at first."""
    canvas = Canvas()
    for row in rows:
        canvas.line([(0, canvas.height), (theme.ROOM, canvas.height)], theme.RULE, 0.4)
        canvas.below(row.folded, 0)
        if row.is_open and row.unfolded:
            canvas.below(row.unfolded, 0).reach(0, canvas.height + GAP)
    return canvas


def markup_of(title: str, caption: str, rows: Sequence[Row], still: str) -> str:
    """In the frame of any other picture. Each unfolded row is a live picture of its own."""
    parts = []
    for row in rows:
        if row.unfolded is None:
            parts.append(f"<p>{html_text(row.words)}</p>")
            continue
        # The attribute keeps Jupyter from taking Enter for itself.
        summary = (
            f"<summary data-lm-suppress-shortcuts>{svg_of(row.folded, row.words, {})}</summary>"
        )
        inside = Picture(row.words, row.unfolded, "", is_drawing_first=True).markup()
        parts.append(f"<details{' open' if row.is_open else ''}>{summary}{inside}</details>")
    style = " ".join(Path(__file__).with_name("flow_rows.css").read_text("utf-8").split())
    hidden = ' hidden style="display:none"' if still else ""
    return (
        f'<style>{style}</style><div class="tg-picture {NO_MATHEMATICS}">'
        f'<div class="tg-live"{hidden}><div class="tg-title">{html_text(title)}</div>'
        f'<div class="tg-caption">{html_text(caption)}</div>'
        f'<div class="tg-rows">{"".join(parts)}<p>{HINT}</p></div>'
        f"</div>{still}</div>"
    )
