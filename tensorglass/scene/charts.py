"""What charts share: a logarithmic axis, its tick labels, and the frame round the plot."""

from typing import Any, NamedTuple

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas

LEFT = 64  # where the plot starts: the tick labels lie to the left of it


class LogAxis(NamedTuple):
    """Places exponents, of any one base, along `length` pixels from `start`.

    Pixels count downward, so a vertical axis has its highest exponent `first`.

    >>> LogAxis(first=2, last=-2, start=10, length=100).pixel(1)
    35.0
    """

    first: float
    last: float
    start: float
    length: float

    def pixel(self, exponent: Any) -> Any:
        """Of one exponent, or of an array of them."""
        return self.start + self.length * (exponent - self.first) / (self.last - self.first)


def draw_frame(canvas: Canvas, top: float, bottom: float, width: float) -> None:
    """The left and the lower edge of the plot."""
    canvas.line([(LEFT, top), (LEFT, bottom), (LEFT + width, bottom)], theme.MUTED)


def draw_y_tick(canvas: Canvas, y: float, text: str) -> None:
    canvas.text(LEFT - 6, y, text, theme.SMALL, theme.MUTED, align=1)
