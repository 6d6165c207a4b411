"""What the pictures of a cut share, whether they show cells, blocks or images."""

from collections.abc import Callable, Sequence

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, flow, note, paragraph
from tensorglass.scene.grid import heading
from tensorglass.scene.lettering import width_of
from tensorglass.show.cut import Cut
from toolkit.errors import counted

WHOLE, PART = "whole", "part"  # in keys: an element of the whole, and a piece's share of its block
ARROW_ROOM, GAP = 44, 16
# The strip has as many whole rows as make about USUAL_RUNS, which are wide enough for their tags.
USUAL_RUNS, MOST_RUNS = 18, 48
THINNEST_RUN = 7  # pixels
MOST_PIECES_READ = 4096  # in search of those that are not empty


def arranged(cut: Cut, whole: Canvas, pieces: Sequence[Canvas]) -> Canvas:
    """Before and after, side by side if that is no taller than one above the other."""
    room = theme.ROOM - whole.width - ARROW_ROOM
    beside, under = flow(pieces, GAP, room=room), flow(pieces, GAP)
    if beside.width > room or beside.height > whole.height + under.height - 40:
        return under.below(whole) if cut.joining else whole.below(under)
    first, second = (beside, whole) if cut.joining else (whole, beside)
    arrow = Canvas()
    arrow.paste(paragraph("→", 26, theme.MUTED), 0, min(first.height, second.height) / 2 - 6)
    return flow([first, arrow, second], 10)


def left_out(cut: Cut, drawn: int) -> Canvas:
    count = len(cut.pieces)
    return note(f"{drawn} of {count:,} {cut.noun}s are drawn." if drawn < count else "")


def runs_panel(
    cut: Cut,
    colour: Callable[[int], str],
    link: Callable[[Key, int], tuple[Key, Key]] = lambda run, piece: (run, Key(piece)),
) -> Canvas:
    """The first runs of the whole, to scale. Each row of the whole has a run of every piece.

    `link` ties a run's key to what else stands for its piece.
    """
    row = [(piece, run) for piece, run in enumerate(cut.runs[:MOST_PIECES_READ]) if run]
    if not row:
        return Canvas()
    rows = min(cut.rows, max(1, USUAL_RUNS // len(row)))
    runs = (row * rows)[:MOST_RUNS]
    covered, size = sum(run for _, run in runs), cut.whole.size
    widths = [max(theme.ROOM * run / covered, THINNEST_RUN) for _, run in runs]
    squeeze = theme.ROOM / sum(widths)
    strip, start, left = Canvas(), 0, 0.0
    for (piece, run), wish in zip(runs, widths, strict=True):
        width = wish * squeeze
        key = Key("run", start)
        if width > 8 + width_of(cut.tag(piece)[:6], theme.SMALL):
            strip.cell(left, 0, width, cut.tag(piece), colour(piece), key=key, size=theme.SMALL)
        else:
            strip.add(Box(left, 0, width - 2, theme.CELL_HEIGHT - 2, colour(piece), key=key))
        strip.link(*link(key, piece))
        strip.notes[key] = (
            f"{counted(run, 'element')} of {cut.name(piece)}, from place {start:,} on"
        )
        start, left = start + run, left + width
    detail = f"the first {covered:,} of {size:,} elements"
    if covered == size:
        detail = "to scale" if min(widths) > THINNEST_RUN else "with the shortest runs widened"
    if not cut.whole.flags.c_contiguous:
        name = f"{cut.whole_name} in index order"
        return heading(name, f"not as stored; {detail}").below(strip, 4)
    return heading(f"memory of {cut.whole_name}", detail).below(strip, 4)
