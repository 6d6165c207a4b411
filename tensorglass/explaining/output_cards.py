"""Outputs as cards that stand in columns, and travel from one to the next along ribbons.

Every picture of the order of outputs is one of these. A colour stays with an output's values,
wherever they go and whatever they are called, so a swap is two ribbons that cross.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.explaining.thumbnails import Thumbnail
from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Canvas, Key, PlayStep, note
from tensorglass.scene.labels import label
from tensorglass.scene.lettering import width_of
from toolkit.formats import format_of

MOST_ROWS, FEW_ROWS = 18, 3  # the most, of one line each, fill HEIGHT
HEIGHT, TOP = 420, 44  # of the cards, so that a picture fits one screen; and of their headings
WIDEST_PITCH, TWO_LINES = 58, 38  # from one row to the next; the least card with room for two lines
THUMBNAIL_WIDTH, PAD = 64, 5
WIDEST_RIBBON, CURVE_POINTS = 16, 24
REMARK_ROOM = 122
MOST_LETTERS = 60  # no card holds so many
# Translucent, so that the page shows through, light or dark.
POSITIVE, NEGATIVE = (30, 115, 220), (232, 100, 20)
KEY = "A colour stays with its values. In a thumbnail, blue is positive and orange negative."
BAR_HEIGHT, BAR_WIDTH = 16, 4  # in a thumbnail's own pixels


class Card(NamedTuple):
    key: Key
    title: str
    thumbnail: Thumbnail
    fill: str
    words: str  # said when it is pointed at
    detail: str = ""  # its second line, if not its shape and type
    remark: str = ""  # beside it, in the last column
    is_wrong: bool = False


class Column(NamedTuple):
    heading: str
    subheading: str
    cards: Sequence[Card]


class Route(NamedTuple):
    """Values go from one card to another, in the next column on either side."""

    source: Key
    target: Key
    words: str  # said as Play moves them


class _Place(NamedTuple):
    card: Card
    x: float
    y: float
    width: float
    height: float


def rows_to_draw(count: int, wanted: Iterable[int] = ()) -> list[int]:
    """All the positions, if they fit. If not, the `wanted` ones, with a few of the first.

    >>> rows_to_draw(3, [2]), rows_to_draw(61, [42, 41])
    ([0, 1, 2], [0, 1, 2, 41, 42])
    """
    kept = dict.fromkeys(wanted)
    kept |= dict.fromkeys(range(FEW_ROWS if kept and count > MOST_ROWS else min(count, MOST_ROWS)))
    return sorted(list(kept)[:MOST_ROWS])


def footnote(drawn: int, count: int, words: str = KEY) -> Canvas:
    left_out = f"{drawn} of {count:,} are drawn." if drawn < count else ""
    return note(f"{left_out} {words}".strip())


def journey(columns: Sequence[Column], routes: Sequence[Route]) -> Canvas:
    """The cards, the ribbons between them, and a step of Play for each arrival."""
    canvas = Canvas()
    places = _laid_out(canvas, columns)
    routes = [route for route in routes if route.source in places and route.target in places]
    _draw_ribbons(canvas, routes, places)
    for place in places.values():
        _draw_card(canvas, place)
    arrivals = defaultdict(list)
    for route in routes:
        arrivals[route.target].append(route)
    for together in arrivals.values():
        moves = [(route.source, route.target) for route in together]
        lit = [Key("route", move) for move in moves]
        canvas.steps.append(PlayStep(together[0].words, moves, lit))
    return canvas


def _laid_out(canvas: Canvas, columns: Sequence[Column]) -> dict[Key, _Place]:
    """Write the headings, and place the cards. A shorter column is centred on the longest."""
    rows = max(1, *(len(column.cards) for column in columns))
    pitch = min(WIDEST_PITCH, HEIGHT / rows)
    has_remarks = any(card.remark for card in columns[-1].cards)
    room = theme.ROOM - (REMARK_ROOM if has_remarks else 0)
    width = min(260, room * (0.42 if len(columns) < 3 else 0.27))
    stride = (room - width) / max(len(columns) - 1, 1)
    places = {}
    for number, (heading, subheading, cards) in enumerate(columns):
        x = number * stride
        space = theme.ROOM - x if number == len(columns) - 1 else stride - 10
        canvas.text(x, 10, heading, face="bold", room=space)
        canvas.text(x, 28, subheading, theme.SMALL, theme.MUTED, room=space)
        top = TOP + (rows - len(cards)) * pitch / 2
        for row, card in enumerate(cards):
            places[card.key] = _Place(card, x, top + row * pitch, width, pitch * 0.88)
    return places


def _draw_ribbons(canvas: Canvas, routes: Sequence[Route], places: dict[Key, _Place]) -> None:
    """Ribbons that share a side of a card lie side by side there, in the order of their ends."""
    sides = defaultdict(list)
    for route in routes:
        for here, there in ((route.source, route.target), (route.target, route.source)):
            sides[here, places[there].x].append(there)
    for others in sides.values():
        others.sort(key=lambda key: places[key].y)
    weight = min(
        [WIDEST_RIBBON, *(0.7 * places[key].height / len(ends) for (key, _), ends in sides.items())]
    )

    def dock(here: Key, there: Key) -> np.ndarray:
        place, others = places[here], sides[here, places[there].x]
        offset = (others.index(there) - (len(others) - 1) / 2) * weight
        x = place.x + place.width if places[there].x > place.x else place.x
        return np.array([x, place.y + place.height / 2 + offset])

    along = np.linspace(0, 1, CURVE_POINTS)
    bend = np.clip((along - 0.04) / 0.82, 0, 1)  # it arrives level, for its arrowhead
    s_curve = np.stack([along, bend * bend * (3 - 2 * bend)], axis=1)
    for source, target, _ in routes:
        start, end = dock(source, target), dock(target, source)
        points, key = (start + s_curve * (end - start)).tolist(), Key("route", (source, target))
        back = 9 if end[0] < start[0] else -9
        tip, barb = end[0] + back / 4, min(4, weight / 2)
        head = [(tip + back * 0.7, end[1] - barb), (tip, end[1]), (tip + back * 0.7, end[1] + barb)]
        ink = theme.ALARM if places[target].card.is_wrong else theme.MUTED
        canvas.line(points, places[source].card.fill, weight - 1)
        canvas.line([*points[:-1], (tip, end[1])], ink, 1.1, key)
        canvas.line(head, ink, 1.3, key)
        canvas.link(source, key)
        canvas.link(key, target)


def _draw_card(canvas: Canvas, place: _Place) -> None:
    """One output: its thumbnail, its name and shape as far as they fit, and any remark."""
    card, x, y, width, height = place
    key, middle = card.key, y + height / 2
    edge = theme.RULE if card.fill == theme.PAPER else "none"
    canvas.add(Box(x, y, width, height, card.fill, theme.ALARM if card.is_wrong else edge, key))
    left = x + THUMBNAIL_WIDTH + 2 * PAD + 2
    room = x + width - left - PAD
    ink = theme.MUTED if card.fill == theme.PAPER else theme.INK
    title = _shortened(card.title, room)
    if height < TWO_LINES:
        canvas.text(left, middle, title, theme.SMALL, ink, room=room, key=key)
    else:
        shape, dtype, *_ = card.thumbnail
        typed = f"{shape} {dtype}"
        detail = _shortened(card.detail, room) or (typed if _fits(typed, room) else shape)
        is_short = width_of(title, theme.BODY, "bold") <= room
        size, face = (theme.BODY, "bold") if is_short else (theme.SMALL, "plain")
        canvas.text(left, middle - 9, title, size, ink, face, room=room, key=key)
        canvas.text(left, middle + 10, detail, theme.SMALL, ink, room=room, key=key)
    inset = min(PAD, height / 8)
    _draw_thumbnail(canvas, card, Box(x + PAD, y + inset, THUMBNAIL_WIDTH, height - 2 * inset, ""))
    if card.remark:
        look = (theme.ALARM, "bold") if card.is_wrong else (theme.MUTED, "plain")
        canvas.text(x + width + 8, middle, card.remark, theme.SMALL, *look, room=REMARK_ROOM - 8)
    canvas.notes[key] = card.words


def _fits(text: str, room: float) -> bool:
    return width_of(text, theme.SMALL) <= room


def _shortened(text: str, room: float) -> str:
    """The last word loses its start, since names like "decoder.layers.20.key" differ at the end."""
    if _fits(text[:MOST_LETTERS], room):
        return text
    head, space, name = text.rpartition(" ")
    kept = range(min(len(name), MOST_LETTERS), 0, -1)
    shorter = (f"{head}{space}…{name[-count:]}" for count in kept)
    return next((each for each in shorter if _fits(each, room)), text)


def _draw_thumbnail(canvas: Canvas, card: Card, frame: Box) -> None:
    """The values themselves, if they are few and short. Otherwise their pattern."""
    values = card.thumbnail.values
    x, y, width, height = frame[:4]
    canvas.add(frame._replace(fill=theme.PAPER, key=card.key))
    words = card.thumbnail.dtype if values is None else _as_text(card.thumbnail)
    if not _fits(words, width - 4):
        return
    if values is not None and not words:
        canvas.add(Bitmap(x + 2, y + 2, width - 4, height - 4, _pixels(values), card.key))
    else:
        ink, middle = theme.MUTED if values is None else theme.INK, y + height / 2
        canvas.text(
            x + width / 2, middle, words, theme.SMALL, ink, align=0.5, room=width - 4, key=card.key
        )


def _as_text(thumbnail: Thumbnail) -> str:
    """One number, or one row of integers that fits. Anything else gives ""."""
    values = thumbnail.values
    if values is None or not thumbnail.is_whole or len(values) > 1:
        return ""
    fmt = format_of(values.dtype)
    if values.size > 1 and not (fmt and fmt.is_integer):
        return ""
    words = " ".join(map(label, values.flat))
    return words if _fits(words, THUMBNAIL_WIDTH - 4) else ""


def _pixels(values: np.ndarray) -> np.ndarray:
    """RGBA. The sign gives the colour. Size is how solid a cell is, or in one row, a bar."""
    wide = values.astype(np.float64)
    is_finite = np.isfinite(wide)
    sizes = np.where(is_finite, abs(wide), 0)
    shares = np.where(is_finite, sizes / (sizes.max() or 1), 1)
    pixels = np.empty((*wide.shape, 4), np.uint8)
    pixels[..., :3] = np.where((wide < 0)[..., None], NEGATIVE, POSITIVE)
    pixels[np.isnan(wide), :3] = 128  # grey, which no number is
    if len(wide) > 1:
        pixels[..., 3] = 255 * shares**0.7  # so that small values still show
        return pixels
    pixels = pixels.repeat(BAR_HEIGHT, axis=0)
    pixels[..., 3] = 255 * _bars(np.where(wide[0] < 0, -shares[0], shares[0]))
    pixels = pixels.repeat(BAR_WIDTH, axis=1)
    pixels[:, BAR_WIDTH - 1 :: BAR_WIDTH, 3] = 0  # a gap after each
    return pixels


def _bars(heights: np.ndarray) -> np.ndarray:
    """A mask with a column for each height, filled from zero. Zero itself is one pixel."""
    low, high = min(heights.min(), 0), max(heights.max(), 0)
    rows = np.rint((high - np.r_[0, heights]) / (high - low or 1) * (BAR_HEIGHT - 1))
    zero, ends, row = rows[0], rows[1:], np.arange(BAR_HEIGHT)[:, None]
    return (np.minimum(zero, ends) <= row) & (row <= np.maximum(zero, ends))
