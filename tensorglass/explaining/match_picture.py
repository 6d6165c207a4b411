"""The picture of a match: a line joins each two outputs that hold the same values."""

import numpy as np

from tensorglass.explaining.match_report import Match
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, note, paragraph
from tensorglass.scene.picture import Picture

MOST_ROWS = 24
STEP = theme.CELL_HEIGHT


def rows_left_out(count: int) -> Canvas:
    return note(f"The first {MOST_ROWS} of {count:,} are drawn." if count > MOST_ROWS else "")


def picture_of_match(match: Match) -> Picture:
    """The reference's outputs on the left, the candidate's on the right, and the code below."""
    drawing, width, right = Canvas(), 220, 350
    for x, side in ((0, "reference"), (right, "candidate")):
        drawing.text(x, 8, side, face="bold")
    source = {j: i for i, j in enumerate(match.order) if j is not None}

    def entry(x: float, k: int, names: tuple[str, ...] | None, colour: str) -> float:
        y, key = 24 + k * (STEP + 6), Key("candidate" if x else "reference", k)
        drawing.cell(x, y, width, f"{k}  {names[k]}" if names else str(k), colour, key=key)
        drawing.notes[key] = f"{key.tensor} output {k}" + (f", {names[k][:200]!r}" if names else "")
        return y + STEP / 2 - 1

    for j in range(min(len(match.candidate_keys), MOST_ROWS)):
        fill = theme.piece_colour(source[j]) if j in source else theme.PLAIN
        y = entry(right, j, match.candidate_names, fill)
        status = match.status(source[j]) if j in source else "no partner"
        drawing.notes[Key("candidate", j)] += f": {status}"
        style = (theme.ALARM, "bold") if status == "mislabelled" else (theme.MUTED, "plain")
        words = f"✗ {status}" if status == "mislabelled" else status
        drawing.text(
            right + width + 8, y, words, theme.BODY, *style, room=theme.ROOM - right - width - 8
        )
    for i, partner in enumerate(match.order[:MOST_ROWS]):
        y = entry(0, i, match.reference_names, theme.piece_colour(i))
        key = Key("reference", i)
        drawing.notes[key] += f": {match.status(i)}"
        if partner is not None:
            drawing.link(key, Key("candidate", partner))
        if partner is None or partner >= MOST_ROWS:
            text = f"? {match.status(i)}" if partner is None else f"→ {partner}"
            drawing.text(width + 6, y, text, theme.SMALL, theme.ALARM)
        else:
            t = np.linspace(0, 1, 24)
            rise = (partner - i) * (STEP + 6) * t * t * (3 - 2 * t)  # an S-curve
            colour = theme.ALARM if match.status(i) == "mislabelled" else theme.INK
            drawing.line(
                list(zip(width + t * (right - width - 2), y + rise, strict=True)), colour, 1.8, key
            )
    drawing.below(note("A line joins two outputs that hold the same values."), 8)
    drawing.below(rows_left_out(max(len(match.order), len(match.candidate_keys))), 2)
    if match.code and not match.agrees and len(match.code) < 400:
        drawing.below(paragraph(match.code, face="code"), 10)
    return Picture("Outputs matched by value", drawing, match.verdict, match)
