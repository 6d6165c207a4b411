"""A large tensor as a solid block: one axis runs across, one down, and one into the page."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import NamedTuple

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Face, Point, flow
from tensorglass.scene.grid import Axes, heading
from tensorglass.scene.lettering import fitted, width_of

ACROSS, DOWN, DEEP = range(3)
Sides = tuple[float, float, float]  # in pixels, in that order
SLANT = (0.62, -0.46)  # how far right and down a pixel of depth goes
COLUMN, ARROW_ROOM = 328, 44  # the source and the result have a column each
# To scale, 8 tokens beside 4,096 features would be a hairline. A side grows as this power of its
# length instead, so the longer axis still has the longer side.
POWER = 0.23
LONGEST_SIDE, SHORTEST_SIDE, WIDEST_ELEMENT = 230, 16, 24
FINEST_RULING = 4  # pixels to an element; closer lines would only grey the face
LONGEST_NAME = 84  # pixels
ROOM_ABOVE = 28  # for the name of the axis that runs across
SHRINKING = tuple(0.9**step for step in range(14))  # the scales at which a drawing is tried


class View(NamedTuple):
    """Which of a tensor's axes runs each way. Any others only repeat the block."""

    ways: tuple[int | None, ...]  # by ACROSS, DOWN and DEEP
    repeating: tuple[int, ...]

    def lengths(self, shape: Sequence[int]) -> list[int]:
        return [1 if axis is None else shape[axis] for axis in self.ways]


def view_of(shape: Sequence[int], marked: int | None = None) -> View:
    """The last axis runs across and the one before it down, as in a grid of cells.

    An axis of length 1 takes no room, and the `marked` one is always in sight.

    >>> view_of((2, 1, 32, 128, 64), marked=0)
    View(ways=(4, 3, 0), repeating=(2,))
    """
    kept = [axis for axis, length in enumerate(shape) if length != 1 or axis == marked]
    ways: list[int | None] = [*kept[::-1], None, None, None][:3]
    if marked is not None and marked not in ways:
        ways[DEEP] = marked
    return View(tuple(ways), tuple(axis for axis in kept if axis not in ways))


def sides_of(view: View, shape: Sequence[int], scale: float, longest: int = 0) -> Sides:
    """Blocks that are to be compared share one `longest` length."""
    lengths = view.lengths(shape)
    longest = max(longest, *lengths)

    def side(length: int) -> float:
        full = min(LONGEST_SIDE * (length / longest) ** POWER, length * WIDEST_ELEMENT)
        return max(full * scale, SHORTEST_SIDE)

    width, height, depth = map(side, lengths)
    if view.ways[DOWN] is None:
        height = WIDEST_ELEMENT
    return width, height, 0 if view.ways[DEEP] is None else depth


def rise_of(depth: float) -> float:
    """How far the back of a block stands above its front."""
    return -SLANT[1] * depth


def moved(corner: Point, way: int, distance: float) -> Point:
    right, down = ((1, 0), (0, 1), SLANT)[way]
    return corner[0] + right * distance, corner[1] + down * distance


def draw_block(
    canvas: Canvas, corner: Point, sides: Sides, lengths: Sequence[int], fill: str,
    key: Hashable = None,
) -> None:  # fmt: skip
    """The front, the top and the right side, from the front's top left `corner`."""
    (x, y), (width, height, depth) = corner, sides
    columns, rows, layers = (
        length if side >= FINEST_RULING * length else 1
        for length, side in zip(lengths, sides, strict=True)
    )
    across, down, back = (width, 0), (0, height), moved((0, 0), DEEP, depth)
    canvas.marks.append(Face(x, y, (across, down), (columns, rows), fill, key))
    if depth:
        top, side = theme.SHADES[fill]
        canvas.marks.append(Face(x, y, (across, back), (columns, layers), top, key))
        canvas.marks.append(Face(x + width, y, (back, down), (layers, rows), side, key))
    canvas.reach(x + width + back[0], y + height)


def _name(axis: int, axes: Axes) -> str:
    name = axes.letters[axis] if axes.letters else f"axis {axis}"
    return fitted(name, LONGEST_NAME, theme.SMALL, "bold")


def room_at_left(view: View, shape: Sequence[int], axes: Axes) -> float:
    """What `draw_extents` needs beside the block."""
    named = [axis for axis in view.ways[DOWN:] if axis is not None]
    texts = [text for axis in named for text in (_name(axis, axes), f"{shape[axis]:,}")]
    return max((width_of(text, theme.SMALL, "bold") + 15 for text in texts), default=1)


def draw_extents(
    canvas: Canvas, corner: Point, sides: Sides, view: View, shape: Sequence[int], axes: Axes
) -> None:
    """A measuring line along one edge for each axis, with the axis's name and length."""
    (x, y), (width, height, depth) = corner, sides
    back_x, back_y = moved(corner, DEEP, depth)

    def measure(axis: int, start: Point, stop: Point, outward: Point) -> None:
        ends = [(start, 0.5), (start, 1), (stop, 1), (stop, 0.5)]
        points = [(a + outward[0] * share, b + outward[1] * share) for (a, b), share in ends]
        is_marked = axis == axes.marked
        canvas.line(points, axes.colour if is_marked else theme.RULE, 1.6 if is_marked else 1.1)

    def length_colour(axis: int) -> str:
        return axes.colour if axis == axes.marked else theme.INK

    def write_beside(axis: int, right: float, middle: float) -> None:
        canvas.text(right, middle - 8, _name(axis, axes), *axes.style(axis), align=1)
        length = f"{shape[axis]:,}"
        canvas.text(right, middle + 8, length, theme.SMALL, length_colour(axis), "bold", align=1)

    across, down, deep = view.ways
    if across is not None:
        measure(across, (back_x, back_y), (back_x + width, back_y), (0, -8))
        name, length = f"{_name(across, axes)}: ", f"{shape[across]:,}"
        size, colour, face = axes.style(across)
        needed = width_of(name, size, face) + width_of(length, size, "bold")
        left = back_x + max((width - needed) / 2, 0)
        left = canvas.text(left, back_y - 19, name, size, colour, face)
        canvas.text(left, back_y - 19, length, size, length_colour(across), "bold")
    if down is not None:
        measure(down, corner, (x, y + height), (-8, 0))
        write_beside(down, x - 14, y + max(height / 2, 15))
    if deep is not None:
        measure(deep, corner, (back_x, back_y), (-5, -6.5))
        write_beside(deep, (x + back_x) / 2 - 17, min((y + back_y) / 2 - 18, y - 20))


def block_heading(name: str, detail: str, view: View, shape: Sequence[int], axes: Axes) -> Canvas:
    """With a second line if the tensor has more axes than a block can show."""
    canvas = heading(name, detail, room=COLUMN)
    if view.repeating:
        count = prod(shape[axis] for axis in view.repeating)
        along = " and ".join(_name(axis, axes) for axis in view.repeating)
        words = f"one of {count:,} such blocks, along {along}"
        canvas.text(0, 28, words, theme.SMALL, theme.MUTED, room=COLUMN)
    return canvas


class Placed(NamedTuple):
    """A drawing of one block, and where in it the block is."""

    canvas: Canvas
    corner: Point
    sides: Sides

    def point(self, view: View, shape: Sequence[int], index: Sequence[int]) -> Point:
        """Where an element lies, as seen from the front."""
        point = self.corner
        for way, axis in enumerate(view.ways[:DEEP]):
            share = 0.5 if axis is None else (index[axis] + 0.5) / shape[axis]
            point = moved(point, way, share * self.sides[way])
        return point


def measured_block(
    title: Canvas, view: View, shape: Sequence[int], axes: Axes, fill: str, key: Hashable,
    room: Point, longest: int = 0,
) -> Placed:  # fmt: skip
    """One block under its `title`, with its extents, as large as that width and height allow."""
    left = room_at_left(view, shape, axes)
    for scale in SHRINKING:
        sides = sides_of(view, shape, scale, longest)
        corner = left, title.height + ROOM_ABOVE + rise_of(sides[DEEP])
        canvas = Canvas().below(title)
        draw_block(canvas, corner, sides, view.lengths(shape), fill, key)
        draw_extents(canvas, corner, sides, view, shape, axes)
        if canvas.width <= room[0] and canvas.height <= room[1]:
            break
    return Placed(canvas, corner, sides)


def side_by_side(source: Canvas, result: Canvas, level: float) -> Canvas:
    """Each in its column, with an arrow between them at that `level`."""
    canvas = flow([source])
    left = (min(source.width, COLUMN) + COLUMN + ARROW_ROOM) / 2
    canvas.text(left, level, "→", 26, theme.MUTED, align=0.5)
    canvas.paste(result, COLUMN + ARROW_ROOM, 0)
    return canvas
