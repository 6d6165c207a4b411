"""The picture of a diff: the two sides' steps where they part, and error against depth."""

from collections.abc import Sequence

import numpy as np

from tensorglass.explaining.match_picture import picture_of_match
from tensorglass.models.diffing.diff_report import Diff, Pair
from tensorglass.models.diffing.first import First
from tensorglass.models.diffing.side_by_side import LEGEND, Cell, Row, shortened
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, note, paragraph
from tensorglass.scene.charts import LEFT, LogAxis, draw_frame, draw_y_tick
from tensorglass.scene.lettering import width_of, wrapped
from tensorglass.scene.picture import Picture
from toolkit.errors import refusal

TOP, HEIGHT = 24, 130  # pixels: above the chart, for the wrong tensor's name; and of the chart
LOWEST, HIGHEST = -8, 1  # decades: from under float32's rounding, to ten times the values
MOST_POINTS = 300  # more would only cover one another
LINE, GUTTER = 19, 28  # pixels: a line's height, and the room between the two sides
MOST_CODE_LINES = 3  # that one line of source is wrapped to
UNNAMED = "the model"  # the label of one that was not read from a file


def diff(found: Diff) -> Picture:
    """Both models' steps where they first part, and each paired tensor's error in order."""
    if not isinstance(found, Diff):
        raise refusal("show.diff", "pass what tk.diff returned.")
    if not found.was_searched or not found.pairs:
        offer = " Pass always_search=True to see the error inside." if found.agrees else ""
        return Picture(
            "No search inside", picture_of_match(found).drawing, found.verdict + offer, found
        )
    chart = _chart(found.pairs, found.first)
    if found.first is None:
        return Picture("Error against depth", chart, found.verdict, found)
    drawing = _two_sides(found.first.rows, found.sources)
    drawing.below(paragraph("Error against depth", face="bold")).below(chart, 4)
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


def _two_sides(rows: Sequence[Row], sources: tuple[str, str]) -> Canvas:
    """The reference's steps on the left and the candidate's on the right, with a mark between."""
    drawing, width = Canvas(), (theme.ROOM - GUTTER) / 2
    lefts = 0, width + GUTTER
    for left, role, source in zip(lefts, ("Reference", "Candidate"), sources, strict=True):
        heading = role if source == UNNAMED else f"{role}: {source}"
        drawing.text(left, 10, heading, face="bold", room=width)
    shown, left_out = shortened(rows)
    top = TOP
    above: tuple[Cell | None, Cell | None] = None, None
    for k, row in enumerate(shown):
        cells = row.reference, row.candidate
        texts = [_cell_lines(*pair, width - 16) for pair in zip(cells, above, strict=True)]
        height = LINE * max(map(len, texts)) + 8
        fill = theme.ALARM_FILL if row.is_blamed else theme.PLAIN
        for side, cell in enumerate(cells):
            left, key = lefts[side], Key("step", (k, side))
            if cell is None:
                drawing.add(Box(left, top, width, height, theme.PAPER, theme.RULE))
                drawing.text(left + 8, top + height / 2, "no such step", theme.SMALL, theme.MUTED)
                continue
            drawing.add(Box(left, top, width, height, fill, key=key))
            for number, text in enumerate(texts[side]):
                y, size = top + 4 + LINE * (number + 0.5), theme.SMALL if number else theme.BODY
                drawing.text(left + 8, y, text, size, room=width - 16, key=key)
            drawing.notes[key] = f"{cell.call}, at {cell.where} {cell.code}".rstrip()
        drawing.text(width + GUTTER / 2, top + height / 2, row.mark, face="bold", align=0.5)
        top, above = top + height + 4, cells
    return drawing.below(note(f"{LEGEND} {left_out}".rstrip()), 6)


def _cell_lines(cell: Cell | None, above: Cell | None, room: float) -> list[str]:
    """A step's call, and where it is, unless the step above is there too."""
    if cell is None or (above and above.where == cell.where):
        return [cell.call if cell else ""]
    code = wrapped(cell.code, room, theme.SMALL, "plain")[:MOST_CODE_LINES] if cell.code else []
    return [cell.call, f"at {_tail(cell.where, room - 20)}", *code]
