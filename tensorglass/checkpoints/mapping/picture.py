"""The picture of a map: for each recipe, its sources as a strip above the result as a strip.

A strip is the one axis along which things were moved. Pieces keep their source's colour, and Play
moves them down. An order too fine to draw is shown by its first few indices.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorglass.checkpoints.mapping.layers import Group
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
LEFT, GAP, DROP = 104, 10, 30  # for the strips' labels; between sources; between the strips
STRIP, HEIGHT = theme.ROOM - LEFT - 2, theme.CELL_HEIGHT - 3


class _Panel(NamedTuple):
    group: Group
    other: Group | None = None  # an odd layer's fellows, or the other way round


class _Trace(NamedTuple):
    """For each index of the result's axis: which source it is from, and from where in that."""

    sources: list[str]
    lengths: list[int]
    source_of: Indices
    index_of: Indices
    axes: tuple[str, str]  # in words: the sources' and the result's


class _Span(NamedTuple):
    left: float
    width: float


class _Piece(NamedTuple):
    above: _Span | None  # None for padding
    below: _Span
    fill: str
    labels: list[str]  # the longest first
    place: str  # in the result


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
    """Follow the axis on which parts are joined, or else the first that is reordered."""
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


def _in_order_of(trace: _Trace, usual: _Trace) -> _Trace:
    """With its sources where the other layers have theirs, so that colours stay and lines cross."""
    names, wanted = short_names(trace.sources), short_names(usual.sources)
    if sorted(names) != sorted(set(wanted)):
        return trace
    order = [names.index(name) for name in wanted]
    renumbered = np.append(np.argsort(order), NOWHERE)  # NOWHERE indexes the last
    return trace._replace(
        sources=[trace.sources[k] for k in order],
        lengths=[trace.lengths[k] for k in order],
        source_of=renumbered[trace.source_of],
    )


def _runs(trace: _Trace, is_cut: NDArray[np.bool_]) -> Iterator[tuple[int, int, int, int, int]]:
    """For each run of the result: its source, its span there, and its own span."""
    for start, stop in pairwise([0, *(np.flatnonzero(is_cut) + 1).tolist(), len(is_cut) + 1]):
        indices = trace.index_of[start:stop]
        yield int(trace.source_of[start]), int(indices.min()), int(indices.max()) + 1, start, stop


def _fill(trace: _Trace, source: int, rank: int) -> str:
    """By source; or, if there is only one, by the piece's `rank` in it."""
    if source == NOWHERE:
        return theme.PLAIN
    return theme.piece_colour(source if len(trace.sources) > 1 else rank)


def _whole_pieces(trace: _Trace, is_cut: NDArray[np.bool_]) -> tuple[list[_Piece], list[_Span]]:
    """The pieces to scale, and the outline of each source."""
    names = short_names(trace.sources)
    gap = min(GAP, STRIP / 4 / len(names))
    scale = (STRIP - gap * (len(names) - 1)) / max(sum(trace.lengths), len(trace.source_of))
    lefts = np.cumsum([0, *trace.lengths]) * scale + gap * np.arange(len(names) + 1)
    runs = list(_runs(trace, is_cut))
    starts = sorted({start for source, start, *_ in runs if source != NOWHERE})
    pieces = []
    for source, start, stop, at, end in runs:
        below = _Span(at * scale, (end - at) * scale)
        if source == NOWHERE:
            pieces.append(_Piece(None, below, theme.PLAIN, ["padding", "0"], f"{at}:{end}"))
            continue
        name, span = names[source], f"{start}:{stop}"
        labels = [name] if stop - start == trace.lengths[source] else [f"{name}[{span}]", span]
        if (np.diff(trace.index_of[at:end]) != 1).any():
            labels = [f"{labels[0]}, reordered", f"{name[:1]}, reordered", f"{name[:1]} ⇄"]
        above = _Span(lefts[source] + start * scale, (stop - start) * scale)
        fill = _fill(trace, source, starts.index(start))
        pieces.append(_Piece(above, below, fill, [*labels, name[:1]], f"{at}:{end}"))
    outlines = [_Span(left, n * scale) for left, n in zip(lefts, trace.lengths, strict=False)]
    return pieces, outlines


def _close_up(trace: _Trace, start: int) -> list[_Piece]:
    """A few single indices from `start` on. Above, they lie in their sources' order."""
    names = short_names(trace.sources)
    places = [k for k in range(start, len(trace.source_of)) if trace.source_of[k] != NOWHERE]
    origins = {k: (int(trace.source_of[k]), int(trace.index_of[k])) for k in places[:ZOOMED]}
    ordered = sorted(set(origins.values()))
    is_after_gap = [(a, i + 1) != (b, j) for (a, i), (b, j) in pairwise(ordered)]
    run_of = np.cumsum([False, *is_after_gap]).tolist()
    width = (STRIP - GAP * run_of[-1]) / max(len(origins), ZOOMED // 2)
    pieces = []
    for k, (place, (source, index)) in enumerate(origins.items()):
        rank = ordered.index((source, index))
        above = _Span(rank * width + GAP * run_of[rank], width)
        labels = [f"{names[source]}[{index}]", f"{names[source][:1]} {index}", str(index)]
        fill = _fill(trace, source, run_of[rank])
        shown = labels if len(names) > 1 else labels[-1:]
        pieces.append(_Piece(above, _Span(k * width, width), fill, shown, str(place)))
    return pieces


def _bar(canvas: Canvas, span: _Span, y: float, piece: _Piece, key: Key) -> None:
    """With the first of the piece's labels that fits."""
    x, width = LEFT + span.left, span.width
    canvas.add(Box(x, y, max(width - 2, 1), HEIGHT, piece.fill, key=key))
    label = next((text for text in piece.labels if width_of(text, theme.SMALL) < width - 6), "")
    canvas.text(x + width / 2 - 1, y + HEIGHT / 2, label, theme.SMALL, align=0.5, key=key)


def _strips(
    name: str, axes: tuple[str, str], pieces: list[_Piece], outlines: Sequence[_Span] = ()
) -> Canvas:
    """The sources above, the result below, and a line from each piece to where it went."""
    canvas, low = Canvas(), HEIGHT + DROP
    for y, text in ((0, f"from {axes[0]}"), (low, f"to {axes[1]}")):
        canvas.text(0, y + HEIGHT / 2, text, theme.SMALL, theme.MUTED, room=LEFT - 6)
    for left, width in outlines:
        canvas.add(Box(LEFT + left, 0, width - 2, HEIGHT, theme.PAPER, theme.RULE))
    moves = []
    for k, piece in enumerate(pieces):
        above, below = Key(("from", name), k), Key(("to", name), k)
        _bar(canvas, piece.below, low, piece, below)
        canvas.notes[below] = f"{axes[1]} {piece.place} of the result: {piece.labels[0]}"
        if piece.above:
            _bar(canvas, piece.above, 0, piece, above)
            top, bottom = (LEFT + s.left + s.width / 2 - 1 for s in (piece.above, piece.below))
            canvas.line([(top, HEIGHT), (bottom, low)], theme.MUTED, 1)
            canvas.notes[above] = f"{piece.labels[0]} goes to {axes[1]} {piece.place}"
            canvas.link(above, below)
            moves.append((above, below))
    canvas.steps.append(PlayStep(name, moves))
    return canvas


def _drawing(heading: str, trace: _Trace, other: _Trace | None) -> Canvas:
    """Every run, if they are few. Else the sources whole, and a close-up of what matters."""
    changes_source = np.diff(trace.source_of) != 0
    jumps = changes_source | (np.diff(trace.index_of) != 1)
    if jumps.sum() < MOST_PIECES:
        return _strips(heading, trace.axes, *_whole_pieces(trace, jumps))
    canvas = Canvas()
    if 0 < changes_source.sum() < MOST_PIECES:
        canvas = _strips(heading, trace.axes, *_whole_pieces(trace, changes_source))
        jumps &= ~changes_source
    if other and len(other.index_of) == len(trace.index_of):
        differs = trace.index_of != other.index_of
        jumps = differs[1:] if differs.any() else jumps
    start = int(jumps.argmax())
    canvas.below(note(f"Close up, from index {start} of the result:"), 4)
    return canvas.below(_strips(f"{heading}, close up", trace.axes, _close_up(trace, start)), 2)


def _panels(recipes: Mapping[str, Recipe], groups: Sequence[Group]) -> list[_Panel]:
    """Odd layers, each above its fellows; then the weights that were cut the most, once each."""

    def interest(group: Group) -> tuple[bool, int, bool]:
        recipe = recipes[group.names[0]]
        cuts = len(recipe.parts) - 1 + sum(isinstance(step, Take) for step in recipe.steps)
        return len(recipe.shape) > 1, cuts, any(isinstance(s, Transpose) for s in recipe.steps)

    panels: dict[str, _Panel] = {}
    for group in groups:
        if group.fellows:
            panels[group.title] = _Panel(group, group.fellows)
            panels.setdefault(group.fellows.title, _Panel(group.fellows, group))
    drawn = {recipes[panel.group.names[0]].moves for panel in panels.values()}
    for group in sorted(groups, key=interest, reverse=True):
        moves = recipes[group.names[0]].moves
        if moves not in drawn and (any(interest(group)[1:]) or not panels):
            drawn.add(moves)
            panels[group.title] = _Panel(group)
    return list(panels.values())[:MOST_RECIPES]


def picture_of_map(
    recipes: Mapping[str, Recipe], groups: Sequence[Group], verdict: str, result: object
) -> Picture:
    drawing, panels = Canvas(), _panels(recipes, groups)
    for group, other in panels:
        recipe = recipes[group.names[0]]
        if group.fellows:
            part = paragraph(f"✗ {group.title}", colour=theme.ALARM, face="bold")
        else:
            part = paragraph(group.title, face="bold")
        part.below(note(f"From {group.origin(recipes)}: {recipe.moves or 'not moved'}."), 0)
        trace, compared = _trace(recipe), _trace(recipes[other.names[0]]) if other else None
        if group.fellows and compared:
            trace = _in_order_of(trace, compared)
        drawing.below(part.below(_drawing(group.title, trace, compared), 6), 18)
    if more := len(groups) - len(panels):
        drawing.below(note(f"The report has {counted(more, 'more recipe')}."), 12)
    if not panels:
        drawing.below(note("There is no recipe to draw."))
    return Picture("How the candidate's tensors were made", drawing, verdict, result)
