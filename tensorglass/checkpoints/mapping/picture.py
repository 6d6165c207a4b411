"""The picture of a map: for each recipe, its sources as a strip above the result as a strip.

A strip is the one axis along which things were moved. Pieces keep their source's colour, and Play
moves them down. An order too fine to draw is shown by its first few indices.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.lines import NOWHERE, Indices
from tensorglass.checkpoints.mapping.recipe import Part, Recipe, short_names
from tensorglass.checkpoints.mapping.steps import Reshape, Take, Transpose
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, PlayStep, note, paragraph
from tensorglass.scene.lettering import width_of
from tensorglass.scene.picture import Picture
from toolkit.errors import counted

MOST_RECIPES = 4
MOST_PIECES = 24
ZOOMED = 12  # indices
LEFT, GAP, DROP = 118, 10, 30  # for the strips' labels; between sources; between the strips
STRIP, HEIGHT = theme.ROOM - LEFT - 2, theme.CELL_HEIGHT - 3


class Panel(NamedTuple):
    """One recipe to draw, under a heading and a sentence."""

    recipe: Recipe
    heading: str
    words: str
    is_odd: bool = False


class _Trace(NamedTuple):
    """For each index of the result's axis: which source it is from, and from where in that."""

    sources: list[str]
    lengths: list[int]
    source_of: Indices
    index_of: Indices
    axes: tuple[str, str]  # in words: the sources' and the result's


class _Piece(NamedTuple):
    source: int
    start: int  # in the source
    stop: int
    at: int  # in the result
    length: int  # there


def _axis_name(axis: int | None, rank: int) -> str:
    if axis is None:
        return "lines"
    return ("rows", "columns")[axis] if rank == 2 else "elements" if rank < 2 else f"axis {axis}"


def _followed_back(part: Part, axis: int, length: int) -> tuple[Indices, int, int | None]:
    """The part's indices along `axis`, the length of the axis they are from, and which that is."""
    indices = np.arange(length)
    for step in reversed(part.steps):
        if isinstance(step, Transpose):
            axis = step.axes[axis]
        elif isinstance(step, Take) and step.axis == axis:
            indices, length = step.indices[indices], step.length
        elif isinstance(step, Reshape):
            return indices, length, None
    return indices, length, axis


def _trace(recipe: Recipe) -> _Trace:
    axis, lengths = recipe.axis, [part.length for part in recipe.parts]
    steps = recipe.parts[0].steps
    is_in_place = not any(isinstance(step, Reshape | Transpose) for step in steps)
    if len(lengths) == 1 and is_in_place and steps and isinstance(steps[0], Take):
        axis, lengths = steps[0].axis, [len(steps[0].indices)]
    sources: dict[str, int] = {}
    source_of, index_of, source_axes = [], [], set()
    for part, length in zip(recipe.parts, lengths, strict=True):
        indices, whole, source_axis = _followed_back(part, axis, length)
        if part.source is not None:
            sources[part.source] = whole
            source_axes.add(source_axis)
        owner = NOWHERE if part.source is None else list(sources).index(part.source)
        source_of.append(np.full(length, owner))
        index_of.append(indices)
    order, result_axis = np.arange(sum(lengths)), axis
    is_reshaped = any(isinstance(step, Reshape) for step in recipe.finish)
    for step in recipe.finish:
        if isinstance(step, Take):
            order = step.indices
        elif isinstance(step, Transpose) and not is_reshaped:
            result_axis = step.axes.index(axis)
    rank = len(recipe.shape)
    axes = (
        _axis_name(source_axes.pop() if len(source_axes) == 1 else None, rank),
        _axis_name(None if is_reshaped else result_axis, rank),
    )
    tables = (np.concatenate(table)[order] for table in (source_of, index_of))
    return _Trace(list(sources), list(sources.values()), next(tables), next(tables), axes)


def _pieces(trace: _Trace) -> tuple[list[_Piece], int | None]:
    """The pieces to draw; and if they hide a finer order, the place where that begins."""
    changes_source = np.diff(trace.source_of) != 0
    jumps = changes_source | (np.diff(trace.index_of) != 1)
    cuts = next((each for each in (jumps, changes_source) if each.sum() < MOST_PIECES), None)
    count = len(trace.source_of)
    if cuts is None:  # finely interleaved: even stripes stand for it
        edges = np.linspace(0, count, MOST_PIECES + 1).astype(int)
        owners = np.resize(
            trace.source_of[np.append(0, np.flatnonzero(changes_source) + 1)], MOST_PIECES
        )
        pieces = []
        for owner, (start, stop) in zip(owners.tolist(), pairwise(edges.tolist()), strict=True):
            whole = trace.lengths[owner] / count
            pieces.append(_Piece(owner, int(start * whole), int(stop * whole), start, stop - start))
        return pieces, int(jumps.argmax())
    pieces = []
    for start, stop in pairwise([0, *(np.flatnonzero(cuts) + 1).tolist(), count]):
        indices = trace.index_of[start:stop]
        span = int(indices.min()), int(indices.max()) + 1
        pieces.append(_Piece(int(trace.source_of[start]), *span, start, stop - start))
    return pieces, None if cuts is jumps else int((jumps & ~cuts).argmax())


def _colour(source: int) -> str:
    return theme.PLAIN if source == NOWHERE else theme.piece_colour(source)


def _bar(
    canvas: Canvas, x: float, y: float, width: float, fill: str, labels: Sequence[str], key: Key
) -> None:
    """With the first of the labels that fits."""
    canvas.add(Box(x, y, max(width - 1, 1), HEIGHT, fill, key=key))
    label = next((text for text in labels if width_of(text, theme.SMALL) < width - 4), "")
    canvas.text(x + width / 2, y + HEIGHT / 2, label, theme.SMALL, align=0.5, key=key)


def _strips(number: int, panel: Panel) -> Canvas:
    """The sources above, the result below, and a line from each piece to where it went."""
    trace = _trace(panel.recipe)
    pieces, zoom_at = _pieces(trace)
    names = short_names(trace.sources)
    canvas, low = Canvas(), HEIGHT + DROP
    gap = min(GAP, STRIP / 4 / len(names))
    scale = (STRIP - gap * (len(names) - 1)) / max(sum(trace.lengths), len(trace.source_of))
    lefts = np.cumsum([0, *trace.lengths]) * scale + gap * np.arange(len(names) + 1) + LEFT
    for y, text in ((0, f"from {trace.axes[0]}"), (low, f"to {trace.axes[1]}")):
        canvas.text(0, y + HEIGHT / 2, text, theme.SMALL, theme.MUTED)
    for left, length in zip(lefts[:MOST_PIECES], trace.lengths, strict=False):
        canvas.add(Box(left, 0, length * scale - 1, HEIGHT, theme.PAPER, theme.RULE))
    moves = []
    for k, piece in enumerate(pieces):
        above, below = Key(("from", number), k), Key(("to", number), k)
        name = "padding" if piece.source == NOWHERE else names[piece.source]
        span = f"{piece.start}:{piece.stop}"
        is_whole = (
            piece.source == NOWHERE or piece.stop - piece.start == trace.lengths[piece.source]
        )
        labels = [name, name[:1]] if is_whole else [f"{name}[{span}]", span, name[:1]]
        x, width = LEFT + piece.at * scale, piece.length * scale
        _bar(canvas, x, low, width, _colour(piece.source), labels, below)
        canvas.notes[below] = f"{trace.axes[1]} {piece.at}:{piece.at + piece.length}: {labels[0]}"
        if piece.source != NOWHERE:
            left, size = (
                lefts[piece.source] + piece.start * scale,
                (piece.stop - piece.start) * scale,
            )
            _bar(canvas, left, 0, size, _colour(piece.source), labels, above)
            canvas.line([(left + size / 2, HEIGHT), (x + width / 2, low)], theme.MUTED, 1)
            canvas.notes[above] = f"{trace.sources[piece.source]}, {trace.axes[0]} {span}"
            canvas.link(above, below)
            moves.append((above, below))
    canvas.steps.append(PlayStep(panel.heading, moves))
    return canvas if zoom_at is None else canvas.below(_zoom(trace, names, zoom_at), 5)


def _zoom(trace: _Trace, names: list[str], start: int) -> Canvas:
    canvas, width = Canvas(), STRIP / ZOOMED
    canvas.text(0, HEIGHT / 2, f"close up, at {start}", theme.SMALL, theme.MUTED, room=LEFT - 4)
    places = range(start, min(start + ZOOMED, len(trace.source_of)))
    for k, place in enumerate(places):
        source = int(trace.source_of[place])
        initial = names[source][:1] + " " if len(names) > 1 else ""
        label = "pad" if source == NOWHERE else f"{initial}{trace.index_of[place]}"
        canvas.cell(LEFT + k * width, 0, width, label, _colour(source), size=theme.SMALL)
    return canvas


def picture_of_map(panels: Sequence[Panel], verdict: str, result: object) -> Picture:
    drawing = Canvas()
    for number, panel in enumerate(panels[:MOST_RECIPES]):
        heading = f"✗ {panel.heading}" if panel.is_odd else panel.heading
        colour = theme.ALARM if panel.is_odd else theme.INK
        part = paragraph(heading, colour=colour, face="bold").below(note(panel.words), 0)
        drawing.below(part.below(_strips(number, panel), 6), 18)
    if (more := len(panels) - MOST_RECIPES) > 0:
        drawing.below(note(f"The report has {counted(more, 'more recipe')}."), 12)
    if not panels:
        drawing.below(note("There is no recipe to draw."))
    return Picture("How the candidate's tensors were made", drawing, verdict, result)
