"""Bits against error: a dot for each scheme, and a line from it to its row of figures."""

from collections.abc import Callable, Sequence
from math import ceil, floor, inf, log10

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key
from tensorglass.scene.charts import LogAxis
from tensorglass.show.schemes import Scheme

TOP, ROW, LEAST_ROWS = 22, 17, 9
LEFT, RIGHT = 52, 300  # of the plot
ROWS_LEFT, NAME_LEFT, BITS_RIGHT, ERROR_RIGHT = 338, 360, 630, theme.ROOM - 6
MOST_TICKS = 7
LEAST_ERROR, MOST_ERROR = 1e-7, 10  # the axis ends here, and a dot beyond it lies on that end
OWN_FILL = theme.PIECES[1]


def percent(share: float) -> str:
    """With enough digits to rank by.

    >>> percent(0.1234), percent(0.0061), percent(0.0000042), percent(0)
    ('12.3%', '0.61%', '0.00042%', '0%')
    """
    if not 0 < share < 10:
        return f"{100 * share:.3g}%"
    return f"{share:.{max(1, -1 - floor(log10(share)))}%}"


def scheme_chart(schemes: Sequence[Scheme], best: Sequence[Scheme]) -> Canvas:
    """`schemes` has the worst first, as the dots do, so no two lines cross."""
    canvas, bottom = Canvas(), TOP + ROW * max(len(schemes), LEAST_ROWS)
    y_of = _error_axis(canvas, schemes, bottom)
    x_of = _bits_axis(canvas, schemes, bottom)
    for at, align, words in (
        (0, 0, "error"), (NAME_LEFT, 0, "★ the best of its size"), (BITS_RIGHT, 1, "bits"),
        (ERROR_RIGHT, 1, "error"),
    ):  # fmt: skip
        canvas.text(at, 8, words, theme.SMALL, theme.MUTED, align=align)

    step = (bottom - TOP) / len(schemes)
    middles = {scheme: TOP + (k + 0.5) * step for k, scheme in enumerate(schemes)}
    for scheme, middle in middles.items():
        x, y = x_of(scheme.bits), y_of(scheme.loss)
        points = [(x, y), (RIGHT + 4, y), (ROWS_LEFT - 6, middle), (ROWS_LEFT, middle)]
        canvas.line(points, theme.RULE, 0.7, Key("leader", scheme.name))
    if len(best) > 1:
        canvas.line([(x_of(each.bits), y_of(each.loss)) for each in best], theme.ACCENT, 1.8)
    for scheme, middle in middles.items():
        _draw_row(canvas, scheme, middle, is_best=scheme in best)
    for scheme in sorted(schemes, key=lambda each: (each in best, each.is_own)):  # these on top
        _draw_dot(canvas, scheme, x_of(scheme.bits), y_of(scheme.loss), is_best=scheme in best)
    return canvas


def _error_axis(
    canvas: Canvas, schemes: Sequence[Scheme], bottom: float
) -> Callable[[float], float]:
    """Draw a logarithmic axis, and return what places an error on it."""
    losses = [scheme.loss for scheme in schemes if 0 < scheme.loss < inf] or [0.01]
    low = log10(min(max(min(losses), LEAST_ERROR), 1))
    high = max(log10(min(max(losses), MOST_ERROR)), low + 1)
    has_zero = any(scheme.loss == 0 for scheme in schemes)
    floor_y = bottom - (2 * ROW if has_zero else ROW / 2)  # zero lies apart, under the least error
    axis = LogAxis(high, low, TOP + ROW / 2, floor_y - TOP - ROW / 2)
    steps = (1, 3) if high - low < MOST_TICKS / 2 else (1,)
    marks = [step * 10.0**power for power in range(floor(low), ceil(high) + 1) for step in steps]
    ticks = {axis.pixel(log10(m)): f"{100 * m:g}%" for m in marks if low <= log10(m) <= high}
    if has_zero:
        ticks[bottom - ROW / 2] = "0"
    for y, words in ticks.items():
        canvas.line([(LEFT - 4, y), (LEFT, y)], theme.MUTED)
        canvas.text(LEFT - 6, y, words, 11, theme.MUTED, align=1, room=LEFT - 4)

    def y_of(loss: float) -> float:
        return axis.pixel(min(max(log10(loss), low), high)) if loss else bottom - ROW / 2

    return y_of


def _bits_axis(
    canvas: Canvas, schemes: Sequence[Scheme], bottom: float
) -> Callable[[float], float]:
    """Draw the frame and a linear axis, and return what places a number of bits on it."""
    low = floor(min(scheme.bits for scheme in schemes))
    high = max(ceil(max(scheme.bits for scheme in schemes)), low + 1)

    def x_of(bits: float) -> float:
        return LEFT + 14 + (RIGHT - LEFT - 22) * (bits - low) / (high - low)

    canvas.line([(LEFT, TOP), (LEFT, bottom), (RIGHT, bottom)], theme.MUTED)
    for bits in range(low, high + 1, ceil((high - low + 1) / MOST_TICKS)):
        canvas.line([(x_of(bits), bottom), (x_of(bits), bottom + 4)], theme.MUTED)
        canvas.text(x_of(bits), bottom + 13, str(bits), theme.SMALL, theme.MUTED, align=0.5)
    canvas.text(RIGHT + 8, bottom + 13, "bits a value, with its scales", theme.SMALL, theme.MUTED)
    return x_of


def _draw_row(canvas: Canvas, scheme: Scheme, y: float, *, is_best: bool) -> None:
    key, face = Key("scheme", scheme.name), "bold" if is_best else "plain"
    fill = OWN_FILL if scheme.is_own else theme.PAPER
    canvas.add(Box(ROWS_LEFT, y - ROW / 2, theme.ROOM - ROWS_LEFT, ROW, fill, key=key))
    name = f"this: {scheme.name}" if scheme.is_own else scheme.name
    canvas.text(ROWS_LEFT + 5, y, "★" if is_best else "", theme.SMALL, theme.ACCENT, key=key)
    canvas.text(NAME_LEFT, y, name, theme.SMALL, face=face, room=236, key=key)
    canvas.text(BITS_RIGHT, y, f"{scheme.bits:.3g}", theme.SMALL, align=1, key=key)
    canvas.text(ERROR_RIGHT, y, percent(scheme.loss), theme.SMALL, align=1, room=60, key=key)
    canvas.notes[key] = (
        f"{scheme.call}: {scheme.bits:.4g} bits a value, and an error of {percent(scheme.loss)}."
    )
    canvas.link(key, Key("leader", scheme.name))
    if scheme.number is not None:
        canvas.presses[key] = str(scheme.number)


def _draw_dot(canvas: Canvas, scheme: Scheme, x: float, y: float, *, is_best: bool) -> None:
    key = Key("scheme", scheme.name)
    if scheme.is_own:
        canvas.add(Box(x - 8, y - 8, 16, 16, OWN_FILL, theme.INK, key))
    side, fill = (11, theme.ACCENT) if is_best else (8, theme.MUTED)
    canvas.add(Box(x - side / 2, y - side / 2, side, side, fill, theme.PAPER, key))
