"""What every picture must be: within its sheet and its budget, live, and with no text overlapping."""

import itertools

from tensorglass.scene import theme
from tensorglass.scene.canvas import Text
from tensorglass.scene.lettering import width_of


def texts(picture):
    return [mark.text for mark in picture.canvas.marks if isinstance(mark, Text)]


def assert_readable(picture):
    assert picture.canvas.width <= theme.WIDTH + 4 and picture.canvas.height < 2100
    assert picture.caption and "<svg" in picture.html()  # or else it was too large
    boxes = sorted(
        (
            m.y - 0.45 * m.size,
            m.y + 0.45 * m.size,
            m.x,
            m.x + width_of(m.text.rstrip(), m.size, m.face),
            m.text,
        )
        for m in picture.canvas.marks
        if isinstance(m, Text)
    )
    for k, (top, bottom, left, right, text) in enumerate(boxes):
        assert top > 0 and left > 0 and right < picture.canvas.width, text
        for other in itertools.takewhile(
            lambda box, bottom=bottom: box[0] < bottom, boxes[k + 1 :]
        ):
            assert other[2] >= right - 0.5 or other[3] <= left + 0.5, (text, other[4])
