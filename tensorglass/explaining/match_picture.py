"""The picture of a match: a ribbon takes each output's values to where the candidate has them."""

from tensorglass.explaining.match_report import Match
from tensorglass.explaining.output_cards import (
    MOST_ROWS,
    Card,
    Column,
    Route,
    footnote,
    journey,
    rows_to_draw,
)
from tensorglass.scene import theme
from tensorglass.scene.canvas import Key, paragraph
from tensorglass.scene.picture import Picture

LONGEST_CODE = 160  # two lines; a longer fix is in `Match.code`
WRONG = ("mislabelled", "overflowed", "no partner")


def picture_of_match(match: Match) -> Picture:
    """The reference's outputs on the left, the candidate's on the right, and the fix below.

    The two are lined up in the way that shows the fault: by name if a name is on the wrong
    values, and otherwise by position.
    """
    count, their_count = len(match.order), len(match.candidate_keys)
    sources = {j: i for i, j in enumerate(match.order) if j is not None}
    ours = rows_to_draw(count, (i for i in range(count) if match.status(i) != "in place"))
    partners = [j for j, i in sources.items() if i in ours]
    spare = [j for j in range(their_count) if j not in sources]
    theirs = sorted([*partners, *spare][:MOST_ROWS])
    rows = {j: i for i, j in match.namesakes.items()} if match.mislabelled else {}
    theirs.sort(key=lambda j: rows.get(j, j))
    way = f"lined up by {'name' if match.mislabelled else 'position'}"
    if any(rows.get(j, j) != i for i, j in zip(ours, theirs, strict=False)):
        way = "where those values went"  # some were left out, so a row's two do not belong together

    fills = {i: theme.piece_colour(row) for row, i in enumerate(ours)}
    left = [_reference_card(match, i, fills[i]) for i in ours]
    right = [_candidate_card(match, j, sources.get(j), fills) for j in theirs]
    routes = [
        Route(Key("reference", i), Key("candidate", j), _story(match, i, j))
        for j, i in sorted(sources.items(), key=lambda pair: pair[1])
    ]
    drawing = journey(
        [Column("reference", "what it should be", left),
         Column("candidate", way, right)],
        routes,
    )  # fmt: skip
    drawing.below(footnote(max(len(ours), len(theirs)), max(count, their_count)), 10)
    if match.code and not match.agrees and len(match.code) < LONGEST_CODE:
        drawing.below(paragraph(match.code, theme.SMALL, face="code"), 8)
    return Picture("Outputs matched by value", drawing, match.verdict, match)


def _title(names: tuple[str, ...] | None, position: int) -> str:
    return f"[{position}] {names[position][:200]}" if names else f"[{position}]"


def _story(match: Match, i: int, j: int) -> str:
    ours, theirs = _title(match.reference_names, i), _title(match.candidate_names, j)
    return f"The reference's {ours} is the candidate's {theirs}: {match.status(i)}"


def _reference_card(match: Match, i: int, fill: str) -> Card:
    title, partner = _title(match.reference_names, i), match.order[i]
    key, thumbnail = Key("reference", i), match.thumbnails[0][i]
    if partner is not None:
        return Card(key, title, thumbnail, fill, _story(match, i, partner))
    words = f"The reference's {title}, {thumbnail.shape}, is {match.status(i)}"
    return Card(key, f"✗ {title}", thumbnail, fill, words, match.status(i), is_wrong=True)


def _candidate_card(match: Match, j: int, source: int | None, fills: dict[int, str]) -> Card:
    """It has the colour of the reference's output whose values it holds."""
    title = _title(match.candidate_names, j)
    if source is None:
        status, fill = "no partner", theme.PLAIN
        words = f"The candidate's {title} has no partner in the reference"
    else:
        status, fill = match.status(source), fills.get(source, theme.PLAIN)
        words = _story(match, source, j)
    card = Card(Key("candidate", j), title, match.thumbnails[1][j], fill, words, remark=status)
    if status == "mislabelled" and source is not None:
        card = card._replace(detail=f"holds {match.labels[0][source][:200]}")
    return card._replace(remark=f"✗ {status}", is_wrong=True) if status in WRONG else card
