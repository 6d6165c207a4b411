"""A part of the picture of quantising: the elements that share a scale, on their grid."""

import numpy as np

from tensorglass.explaining.closeness import relative_error
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, PlayStep, note
from tensorglass.scene.grid import heading
from tensorglass.scene.labels import label, subscript
from tensorglass.show.round_trip import RoundTrip
from toolkit.errors import counted
from toolkit.ops.arrays import index_of

LEFT, WIDTH = 10, theme.ROOM - 20
MOST_DOTS = 48
MOST_TICKS = 260  # every value of an 8-bit type; more would be too close to tell apart
# An outlier is drawn apart if it is over twice the next in size, and if it makes the others' error
# half as large again, and large enough to show in a percentage with one decimal.
OUTLIER_SIZE, OUTLIER_HARM, VISIBLE_LOSS = 2, 1.5, 0.001


def group_lines(trip: RoundTrip, most: int, *, is_brief: bool) -> tuple[Canvas, str]:
    """The `most` groups with the most error, and what to say of an outlier in the first.

    Unless `is_brief`, that group is drawn again without its outlier.
    """
    squared_errors = np.bincount(trip.groups.ravel(), trip.error.ravel().astype(np.float64) ** 2)
    worst_first = np.argsort(-squared_errors, kind="stable").tolist()
    drawing, remark = Canvas(), ""
    for group in worst_first[:most]:
        members = np.flatnonzero((trip.groups == group) & trip.is_counted)
        if not members.size:
            continue
        largest = members[abs(trip.x.flat[members]).argmax()]
        others = members[members != largest]
        drawing.below(heading(trip.group_name(group), trip.scale_words(group)), 8)
        drawing.below(_line(trip, group, np.r_[largest, _sample(others)], "x"), 2)
        if group == worst_first[0]:
            without, remark = _without_outlier(trip, largest, others)
            if without and not is_brief:
                place = subscript(index_of(largest, trip.x.shape))
                drawing.below(heading(f"without x{place}", without.scale_words(group)), 4)
                drawing.below(_line(without, group, _sample(others), "without"), 2)

    words = "Ticks are the values that it can hold."
    if len(worst_first) > most:
        words = f"{counted(most, 'group')} of {len(worst_first):,}, with most error. {words}"
    if trip.x.size // len(worst_first) > MOST_DOTS:
        words += f" About {MOST_DOTS} elements are drawn."
    return drawing.below(note(words), 4), remark


def _sample(positions: np.ndarray) -> np.ndarray:
    return positions[:: len(positions) // MOST_DOTS + 1]


def _without_outlier(
    trip: RoundTrip, largest: int, others: np.ndarray
) -> tuple[RoundTrip | None, str]:
    """Quantise again with the group's `largest` element zeroed. If that helps, say so."""
    value, next_size = trip.x.flat[largest], float(abs(trip.x.flat[others]).max(initial=0))
    is_outlier = 0 < OUTLIER_SIZE * next_size < abs(value)
    if not is_outlier or not trip.is_finite or trip.how.get("scale") is not None:
        return None, ""
    zeroed = trip.x.copy()
    zeroed.flat[largest] = 0
    without = RoundTrip(zeroed, trip.to, trip.how)
    loss = relative_error(trip.back.flat[others], trip.x.flat[others])
    loss_without = relative_error(without.back.flat[others], without.x.flat[others])
    if not (loss > OUTLIER_HARM * loss_without and loss >= VISIBLE_LOSS):
        return None, ""
    place = subscript(index_of(largest, trip.x.shape))
    return without, (
        f"The outlier x{place}, {label(value)}, stretches its grid: the "
        f"{counted(len(others), 'other')} there lose {loss:.1%}, and without it "
        f"would lose {loss_without:.1%}."
    )


def _line(trip: RoundTrip, group: int, shown: np.ndarray, name: str) -> Canvas:
    """The group's grid as ticks on a line. Each element in `shown` is a dot that slides to one."""
    values, ticks = trip.x.ravel()[shown], trip.grid_values(group)
    # A given scale may leave most of the grid unused, so draw only a little beyond the values.
    reach = 1.3 * float(abs(values).max()) or np.inf
    low = min(max(float(ticks[0]), -reach), float(values.min()))
    high = max(min(float(ticks[-1]), reach), float(values.max()))

    def place(value: float) -> float:
        share = (float(value) - low) / ((high - low) or 1)
        return LEFT + WIDTH * min(max(share, 0), 1)

    canvas = Canvas()
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    canvas.line([(LEFT, 34), (LEFT + WIDTH, 34)], theme.RULE)
    if len(ticks) > MOST_TICKS:
        canvas.add(Box(place(ticks[0]), 30, place(ticks[-1]) - place(ticks[0]), 9, theme.RULE))
    else:
        for x in dict.fromkeys(round(place(tick)) for tick in ticks):
            canvas.line([(x, 30), (x, 39)], theme.MUTED, 1)
    for value, align in ((low, 0), (high, 1)):
        canvas.text(place(value), 48, label(value), theme.SMALL, theme.MUTED, align=align)
    if LEFT + 90 < place(0) < LEFT + WIDTH - 90:  # clear of the labels at the ends
        canvas.text(place(0), 48, "0", theme.SMALL, theme.MUTED, align=0.5)

    moves = []
    for flat in shown.tolist():
        index = index_of(flat, trip.x.shape)
        start, stop = place(trip.x[index]), place(trip.back[index])
        dot, landed = Key(f"{name} dot", index), Key(f"{name} landed", index)
        canvas.line([(start, 9), (stop, 30)], theme.ACCENT, 0.8)
        canvas.add(Box(start - 4, 1, 8, 8, theme.piece_colour(group), theme.INK, dot))
        canvas.add(Box(stop - 3, 31, 6, 6, theme.ACCENT, key=landed))
        canvas.notes[dot] = canvas.notes[landed] = trip.story(index)
        canvas.link(Key(name, index), dot)
        canvas.link(dot, landed)
        moves.append((dot, landed))
    canvas.steps.append(PlayStep(f"{trip.group_name(group)}, at {trip.scale_words(group)}", moves))
    return canvas
