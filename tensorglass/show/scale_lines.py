"""Two parts of the picture of quantising: a group on its grid, and the schemes side by side."""

import numpy as np

from tensorglass.explaining.closeness import relative_error
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, PlayStep, note
from tensorglass.scene.grid import heading
from tensorglass.scene.labels import label, subscript
from tensorglass.show.round_trip import RoundTrip
from toolkit.errors import counted
from toolkit.formats import FLOAT32
from toolkit.ops.arrays import index_of
from toolkit.ops.cast import cast
from toolkit.ops.quantize import dequantize, quantize

MOST_DOTS, MOST_RUNGS, LEFT, WIDTH = 48, 260, 10, theme.ROOM - 20
SCHEMES = ("int8", "mxfp8_e4m3", "mxfp6_e2m3", "int4", "nvfp4", "mxfp4")


def group_lines(trip: RoundTrip, most: int) -> tuple[Canvas, str]:
    """The groups with the most error, and the first of them again without its largest element."""
    harm = np.bincount(trip.groups.ravel(), trip.error.ravel().astype(np.float64) ** 2)
    drawing, remark = Canvas(), ""
    for rank, group in enumerate(np.argsort(-harm, kind="stable")[:most].tolist()):
        members = np.flatnonzero((trip.groups == group) & trip.counts)
        if not members.size:
            continue
        values = trip.x.ravel()[members]
        top = int(abs(values).argmax())
        others = np.delete(members, top)
        shown = np.r_[members[top], others[:: len(others) // MOST_DOTS + 1]]
        drawing.below(heading(trip.group_name(group), trip.scale_words(group)), 8)
        drawing.below(_line(trip, group, shown, "x"), 2)
        is_outlier = 0 < 2 * float(abs(trip.x.ravel()[others]).max(initial=0)) < abs(values[top])
        if rank or not is_outlier or not trip.is_finite or trip.how.get("scale") is not None:
            continue
        calmer = trip.x.copy()
        calmer.reshape(-1)[members[top]] = 0
        without = RoundTrip(calmer, trip.to, trip.how)
        losses = [relative_error(t.back.flat[others], t.x.flat[others]) for t in (trip, without)]
        if losses[0] > 1.5 * losses[1] and losses[0] >= 0.001:
            place = subscript(index_of(members[top], trip.x.shape))
            drawing.below(heading(f"without x{place}", without.scale_words(group)), 4)
            drawing.below(_line(without, group, shown[1:], "without"), 2)
            remark = (
                f"The outlier x{place}, {label(values[top])}, stretches its grid: the "
                f"{counted(len(others), 'other')} there lose {losses[0]:.1%}, and without it "
                f"would lose {losses[1]:.1%}."
            )
    which = (
        f"{counted(most, 'group')} of {len(harm):,}, with the most error. "
        if len(harm) > most
        else ""
    )
    words = "Ticks are the values that a group can hold. Each element slides to one of them."
    if trip.x.size // len(harm) > MOST_DOTS:
        words += f" About {MOST_DOTS} of its elements are drawn."
    return drawing.below(note(which + words), 4), remark


def _line(trip: RoundTrip, group: int, shown: np.ndarray, name: str) -> Canvas:
    values, rungs = trip.x.ravel()[shown], trip.rungs(group)
    reach = 1.3 * float(abs(values).max()) or np.inf  # a given scale may leave most of it unused
    span = (
        min(max(float(rungs[0]), -reach), float(values.min())),
        max(min(float(rungs[-1]), reach), float(values.max())),
    )

    def place(value: float) -> float:
        share = (float(value) - span[0]) / ((span[1] - span[0]) or 1)
        return LEFT + WIDTH * min(max(share, 0), 1)

    canvas = Canvas()
    rungs = rungs[(rungs >= span[0]) & (rungs <= span[1])]
    canvas.line([(LEFT, 34), (LEFT + WIDTH, 34)], theme.RULE)
    if len(rungs) > MOST_RUNGS:  # too close to tell apart
        canvas.add(Box(place(rungs[0]), 30, place(rungs[-1]) - place(rungs[0]), 9, theme.RULE))
    else:
        for x in dict.fromkeys(round(place(rung)) for rung in rungs):
            canvas.line([(x, 30), (x, 39)], theme.MUTED, 1)
    for value, align in ((span[0], 0), (span[1], 1)):
        canvas.text(place(value), 48, label(value), theme.SMALL, theme.MUTED, align=align)
    if LEFT + 90 < place(0) < LEFT + WIDTH - 90:
        canvas.text(place(0), 48, "0", theme.SMALL, theme.MUTED, align=0.5)
    moves = []
    for flat in shown.tolist():
        index = index_of(flat, trip.x.shape)
        start, stop = place(trip.x[index]), place(trip.back[index])
        key, landed = Key(f"{name} dot", index), Key(f"{name} landed", index)
        canvas.line([(start, 9), (stop, 30)], theme.ACCENT, 0.8)
        canvas.add(Box(start - 4, 1, 8, 8, theme.piece_colour(group), theme.INK, key))
        canvas.add(Box(stop - 3, 31, 6, 6, theme.ACCENT, key=landed))
        canvas.notes[key] = canvas.notes[landed] = trip.story(index)
        canvas.link(Key(name, index), key)
        canvas.link(key, landed)
        moves.append((key, landed))
    canvas.steps.append(PlayStep(f"{trip.group_name(group)}, at {trip.scale_words(group)}", moves))
    return canvas


def scheme_bars(trip: RoundTrip) -> Canvas:
    x, q = trip.x, trip.quantized
    unscaled = cast(cast(x, q.element), FLOAT32)
    rows = [(f"{q.element.name}, no scale", float(q.element.bits), relative_error(unscaled, x))]
    along = {"axis": q.axis} if q.block else {}
    channel = q.axis if q.axis is not None and not q.block else 0
    for name in SCHEMES:
        ways = {name: along}
        if name.startswith("int"):
            ways = {f"{name}, one scale": {}}
            ways |= {f"{name}, axis={channel}": {"axis": channel}} if x.ndim > 1 else {}
        for words, how in ways.items():
            other = quantize(np.atleast_1d(x), name, **how)  # type: ignore[arg-type]
            rows.append((words, other.bits_per_value, relative_error(dequantize(other), x)))
    own = f"this: {trip.name}", q.bits_per_value, trip.loss
    rows = sorted([own, *(row for row in rows if row[1:] != own[1:])], key=lambda r: (-r[1], r[2]))

    canvas, most_bits = Canvas(), max(bits for _, bits, _ in rows)
    worst = min(max(loss for _, _, loss in rows), 1) or 1
    for left, title in ((0, "on this tensor"), (220, "bits a value"), (440, "error")):
        canvas.text(left, 10, title, face="bold")
    for number, (name, bits, loss) in enumerate(rows, 1):
        y, key, is_own = 12 + 20 * number, Key("scheme", name), name == own[0]
        canvas.text(0, y, name, theme.SMALL, face="bold" if is_own else "plain", room=214, key=key)
        bars = (
            (220, 150 * bits / most_bits, f"{bits:.3g}"),
            (440, 190 * min(loss / worst, 1), f"{loss:.1%}"),
        )
        for left, length, text in bars:
            fill = theme.ACCENT if is_own else theme.RULE
            canvas.add(Box(left, y - 7, max(length, 1), 14, fill, key=key))
            canvas.text(left + length + 6, y, text, theme.SMALL, room=62, key=key)
        canvas.notes[key] = (
            f"{name}: {bits:.4g} bits a value, with its scales, and an error of {loss:.2%}."
        )
    return canvas
