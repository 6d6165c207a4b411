"""What the pictures of a cut share, whether they show cells or images."""

from collections.abc import Callable, Sequence

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, flow, note, paragraph
from tensorglass.scene.grid import heading
from tensorglass.scene.lettering import width_of
from tensorglass.show.cut import Cut
from toolkit.errors import counted

WHOLE = "whole"
ARROW_ROOM, GAP = 44, 16
# The strip has as many whole rows as make about USUAL_RUNS, which are wide enough for their tags.
USUAL_RUNS, MOST_RUNS = 18, 48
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


def runs_panel(cut: Cut, colour: Callable[[int], str]) -> Canvas:
    """The first runs of the whole, to scale. Each row of the whole has a run of every piece."""
    row = [(piece, run) for piece, run in enumerate(cut.runs[:MOST_PIECES_READ]) if run]
    if not row:
        return Canvas()
    rows = min(cut.rows, max(1, USUAL_RUNS // len(row)))
    runs = (row * rows)[:MOST_RUNS]
    covered, size = sum(run for _, run in runs), cut.whole.size
    strip, start = Canvas(), 0
    for piece, run in runs:
        left, width = theme.ROOM * start / covered, theme.ROOM * run / covered
        key = Key("run", start)
        if width > 8 + width_of(cut.tag(piece)[:6], theme.SMALL):
            strip.cell(left, 0, width, cut.tag(piece), colour(piece), key=key, size=theme.SMALL)
        else:
            strip.add(
                Box(left, 0, max(width - 1, 1), theme.CELL_HEIGHT - 2, colour(piece), key=key)
            )
        strip.link(key, Key(piece))
        strip.notes[key] = (
            f"{counted(run, 'element')} of {cut.name(piece)}, from place {start:,} on"
        )
        start += run
    detail = "to scale" if covered == size else f"the first {covered:,} of {size:,} elements"
    if not cut.whole.flags.c_contiguous:
        name = f"{cut.whole_name} in the order of its indices"
        return heading(name, "which is not how it is stored").below(strip, 4).below(note(detail), 2)
    return heading(f"memory of {cut.whole_name}", detail).below(strip, 4)
