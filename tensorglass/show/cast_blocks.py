"""Lays out a large cast: two blocks, the worst element magnified, and a histogram of all."""

from functools import cache
from math import ceil

import numpy as np

from tensorglass.scene import blocks, theme
from tensorglass.scene.blocks import COLUMN, Placed, View
from tensorglass.scene.canvas import Box, Canvas, Key, PlayStep, Point, legend
from tensorglass.scene.grid import Axes, Cell, heading
from tensorglass.scene.images import FRAME, ImageStyle, tile, zoom_for
from tensorglass.scene.labels import subscript
from tensorglass.scene.magnifier import draw_lens, magnifier_on
from tensorglass.scene.window import Index
from tensorglass.show.conversion import Conversion, meaning
from tensorglass.show.histogram import histogram
from tensorglass.show.number_line import rounds_to_nearest
from toolkit.errors import counted
from toolkit.formats import STRING, Format
from toolkit.ops.arrays import index_of
from toolkit.ops.report import FATES

BEFORE, AFTER = Key("block", "before"), Key("block", "after")
MOST_DOTS, DOT = 24, 7  # of each fate; and the side of one, in pixels
HARMLESS = ("exact", "rounded")
TALLEST_BLOCKS, GAP = 250, 10


def cast_blocks(conversion: Conversion, axes: Axes, style: ImageStyle | None) -> Canvas:
    """The result has the colour of the commonest fate, and dots on elements that were harmed."""
    x, report = conversion.before, conversion.report
    view = blocks.view_of(x.shape) if style is None else _image_view(style)
    worst = report.worst[0] if report.worst else (0,) * x.ndim
    details, moves = _magnifiers(conversion, worst, view, axes)
    if not conversion.has_text:
        details.below(histogram(x, report, conversion.target), GAP)
    usual = max(FATES, key=report.counts.__getitem__)
    dotted = [] if style else _harmed_sample(conversion, usual)
    details.below(_legend(conversion, has_dots=bool(dotted)), 6)

    tallest = min(TALLEST_BLOCKS, theme.SCREEN - details.height - GAP)
    fill = theme.SOLID if usual == "exact" else theme.FATES[usual][1]

    def placed(name: str, values: np.ndarray, fmt: Format, colour: str, key: Key) -> Placed:
        detail = fmt.name if fmt is STRING else f"{fmt.name}, {_bytes_text(x.size, fmt)}"
        if style:
            title = heading(name, detail, room=COLUMN)
            return _image(title, values, x, worst, style, tallest, colour, key)
        title = blocks.block_heading(name, detail, view, x.shape, axes)
        return blocks.measured_block(title, view, x.shape, axes, colour, key, (COLUMN, tallest))

    before = placed("before", x, conversion.source, theme.SOLID, BEFORE)
    after = placed("after", conversion.after, conversion.target, fill, AFTER)
    top = after.canvas.height + GAP
    for index in dotted:
        _draw_dot(after.canvas, after.point(view, x.shape, index), conversion, index)
        moves.append((Key("nowhere"), Key("dot", index)))  # it waits, hollow, for the block
    for side in (before, after):
        draw_lens(side.canvas, side.point(view, x.shape, worst), top)
    level = after.corner[1] + after.sides[blocks.DOWN] / 2
    drawing = blocks.side_by_side(before.canvas, after.canvas, level)
    drawing.paste(details, 0, top)

    words = f"{report.counts[usual]:,} of the {counted(x.size, 'element')}: {usual}"
    drawing.link(BEFORE, AFTER)
    drawing.notes[BEFORE] = words
    drawing.steps.append(PlayStep(words, [(BEFORE, AFTER), *moves]))
    return drawing


def _legend(conversion: Conversion, *, has_dots: bool) -> Canvas:
    """A short one, which leaves the counts to the caption and the room to the blocks."""
    entries = []
    for fate, count in conversion.report.counts.items():
        is_plain = fate == "exact" or (fate == "rounded" and rounds_to_nearest(conversion.target))
        words = fate if is_plain else f"{fate} ({meaning(fate, conversion.target)})"
        if count:
            entries.append((*theme.FATES[fate], words))
    if has_dots:
        entries.append(("▫", theme.PAPER, "some that were harmed"))
    return legend(entries)


def _bytes_text(count: int, fmt: Format) -> str:
    """What that many elements take. Those of under 8 bits share their bytes only once packed."""
    size = ceil(count * fmt.bits / 8) if fmt.kind != "bool" else count
    packed = " packed" if fmt.bits < 8 and fmt.kind != "bool" else ""
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if size >= 0.9995 * unit:
            return f"{size / unit:.3g} {name}{packed}"
    return counted(size, "byte") + packed


def _image_view(style: ImageStyle) -> View:
    return View((style.letters.index("W"), style.letters.index("H"), None), ())


def _image(
    title: Canvas, values: np.ndarray, source: np.ndarray, at: Index, style: ImageStyle,
    tallest: float, frame: str, key: Key,
) -> Placed:  # fmt: skip
    """The image or the plane that holds the element `at`, on the grey scale of the `source`."""
    place = dict(zip(style.letters, at, strict=True))
    channel = place.get("C", 0)
    channels = slice(None) if style.is_colour(source) else slice(channel, channel + 1)
    planes, given = (style.nchw(x)[place.get("N", 0), channels] for x in (values, source))
    _, height, width = planes.shape
    top = title.height + 4
    zoom = min(zoom_for([height, width], COLUMN - 20), (tallest - top - 2 * FRAME - 1) / height)
    canvas, picture = Canvas().below(title), tile(planes, style.levels_for(given), zoom, frame, key)
    left = (COLUMN - picture.width) / 2
    canvas.paste(picture, left, top)
    return Placed(canvas, (left + FRAME, top + FRAME), (width * zoom, height * zoom, 0))


def _magnifiers(
    conversion: Conversion, at: Index, view: View, axes: Axes
) -> tuple[Canvas, list[tuple[Key, Key]]]:
    """The elements round `at`, before and after, and how Play moves them."""

    @cache
    def cells(index: Index) -> tuple[Cell, Cell]:
        return conversion.cells(index)

    across, down, _ = view.ways
    near = magnifier_on(
        conversion.before.shape, at, across, down, lambda k: [c.label for c in cells(k)], rows=2
    )
    worst = f"{conversion.name}{subscript(at)}"
    title = f"the worst is {worst}" if conversion.report.worst else "nothing changed"
    canvas = near.draw(f"{conversion.name}{near.subscript}", lambda index: cells(index)[0], axes)
    after = near.draw(title, lambda index: cells(index)[1], axes)
    canvas.paste(after, COLUMN + blocks.ARROW_ROOM, 0)
    moves = [(Key("before", index), Key("after", index)) for index in near.indices()]
    for source, target in moves:
        canvas.link(source, target)
        canvas.notes[source] = conversion.story(source.at)
    return canvas, moves


def _harmed_sample(conversion: Conversion, usual: str) -> list[Index]:
    """The worst elements, and some of each harm but the `usual` one."""
    report, shape = conversion.report, conversion.before.shape
    # At random, since evenly spaced ones could all fall in one column, and look like a pattern.
    random, chosen = np.random.default_rng(0), list[Index]()
    for number, fate in enumerate(FATES):
        if report.counts[fate] and fate not in (usual, *HARMLESS):
            places = np.flatnonzero(report.fates == number)
            sample = random.choice(places, min(len(places), MOST_DOTS), replace=False)
            chosen += [index_of(place, shape) for place in sample.tolist()]
    chosen += [index for index in report.worst if conversion.fate(index) not in HARMLESS]
    return list(dict.fromkeys(chosen))


def _draw_dot(canvas: Canvas, centre: Point, conversion: Conversion, index: Index) -> None:
    (x, y), key = centre, Key("dot", index)
    _, fill = theme.FATES[conversion.fate(index)]
    canvas.marks.append(Box(x - DOT / 2, y - DOT / 2, DOT, DOT, fill, theme.INK, key))
    canvas.notes[key] = conversion.story(index)
