"""A picture as HTML that answers the pointer and the keyboard, and plays, with no kernel."""

import json
import re
from collections.abc import Hashable
from functools import cache
from pathlib import Path

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas
from tensorglass.scene.page import picture_script
from tensorglass.scene.svg import svg_of
from toolkit.tables import NO_MATHEMATICS, html_text, printable

MOST_ZOOM = 1.25  # in a wide column; more would make its text larger than the page's
PLAYER = "".join(
    f'<button type="button" data-act="{name.lower()}">{name}</button>'
    for name in ("Play", "Back", "Step", "Reset")
)


@cache
def style() -> str:
    """live.css, and a rule for each colour that a dark page changes."""
    css = Path(__file__).with_name("live.css").read_text("utf-8")
    rules = [" ".join(css.split())]
    both = {light: f"light-dark({light},{dark})" for light, dark in theme.DARK.items()}
    names = {"paper": theme.PAPER, "ink": theme.INK, "muted": theme.MUTED, "rule": theme.RULE}
    names |= {"alarm": theme.ALARM, "accent": theme.ACCENT}
    variables = ";".join(f"--{name}:{both[colour]}" for name, colour in names.items())
    rules.append(f".tg-picture{{{variables}}}")
    strokes = [*names.values(), *theme.PIECES]
    rules += [f'.tg-picture [fill="{c}"]{{fill:{pair}}}' for c, pair in both.items()]
    rules += [f'.tg-picture [stroke="{c}"]{{stroke:{both[c]}}}' for c in strokes]
    return f"<style>{''.join(rules)}</style>"


def fragment(figure: str) -> str:
    return f"{style()}{figure}<script>{picture_script()}</script>"


def figure(
    title: str, caption: str, drawing: Canvas, is_error: bool, still: str = "",
    *, is_drawing_first: bool = False,
) -> str:  # fmt: skip
    """The title, the caption, the player and the SVG, with the data that live.js needs.

    `still` is what remains where styles and SVG are stripped, as in an untrusted notebook.
    """
    numbers = _numbered(drawing)
    scene = json.dumps(_scene(drawing, numbers), ensure_ascii=False, separators=(",", ":"))
    scene = scene.replace("&", "&amp;").replace("'", "&#39;").replace("<", "&lt;")
    bar = ""
    if numbers or drawing.steps:
        hint = "Point at the picture, or focus it and use the arrow keys." if numbers else ""
        bar = (
            f'<div class="tg-bar">{PLAYER if drawing.steps else ""}'
            f'<span class="tg-note" role="status" data-hint="{hint}"></span></div>'
        )
    zoom = min(MOST_ZOOM, max(1, theme.SCREEN / (drawing.height or 1)))  # never off the screen
    attributes = f'style="max-width:{zoom * drawing.width:.0f}px"'
    if numbers:
        attributes += ' tabindex="0"'
    svg = svg_of(drawing, title, numbers, attributes)
    # Hidden until the style sheet says otherwise: a sanitizer would leave a heap of bare labels.
    hidden = ' hidden style="display:none"' if still else ""
    caption_class = "tg-caption tg-refusal" if is_error else "tg-caption"
    parts = [f'<div class="{caption_class}">{html_text(caption)}</div>', bar, svg]
    if is_drawing_first:
        parts.reverse()
    return (
        f"<div class=\"tg-picture {NO_MATHEMATICS}\" data-scene='{scene}'>"
        f'<div class="tg-live"{hidden}><div class="tg-title">{html_text(title)}</div>'
        f"{''.join(parts)}</div>{still}</div>"
    )


def without_stills(html: str) -> str:
    return re.sub("(?:(?<=</svg></div>)|(?<=</div></div>))<img [^>]*>(?=</div><script>)", "", html)


def _numbered(drawing: Canvas) -> dict[Hashable, int]:
    """The keys that have something to say or to do. Those that are drawn come first."""
    linked = [key for link in drawing.links for key in link]  # a chain may pass an undrawn key
    active = {*drawing.notes, *drawing.presses, *linked}
    for step in drawing.steps:
        active.update(step.lit, *step.moves)
    drawn = [mark.key for mark in drawing.marks if mark.key in active]
    return {key: number for number, key in enumerate(dict.fromkeys([*drawn, *linked]))}


def _scene(drawing: Canvas, numbers: dict[Hashable, int]) -> dict[str, object]:
    """What live.js reads, with each key as its number."""
    return {
        "notes": [printable(drawing.notes.get(key, "")) for key in numbers],
        "links": [(numbers[source], numbers[target]) for source, target in drawing.links],
        "presses": {numbers[key]: name for key, name in drawing.presses.items() if key in numbers},
        "steps": [
            (
                printable(step.note),
                [(numbers.get(source), numbers.get(target)) for source, target in step.moves],
                [numbers[key] for key in step.lit if key in numbers],
            )
            for step in drawing.steps
        ],
    }
