"""Small controls, and the reading of what is typed into them."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import ipywidgets as widgets
import numpy as np

from toolkit.errors import brief, refusal
from toolkit.explore.explorer import Named

MOST_ELEMENTS, HIGHEST_RANK = 1_000_000, 8


def choice(options: Iterable[Any], value: Any) -> widgets.Dropdown:
    """None is offered as "none". A value that the user asked for is offered too."""
    values = list(dict.fromkeys([*options, value]))
    labelled = [("none" if option is None else str(option), option) for option in values]
    return widgets.Dropdown(options=labelled, index=values.index(value), layout={"width": "auto"})


def offer(dropdown: widgets.Dropdown, options: list[Any], fallback: Any) -> None:
    """Change a dropdown's options, keeping its value if that is still among them."""
    labelled = tuple(("none" if option is None else str(option), option) for option in options)
    if labelled != tuple(dropdown.options):
        value = dropdown.value if dropdown.value in options else fallback
        dropdown.options = labelled
        dropdown.index = options.index(value)


def field(text: str, width: int = 170) -> widgets.Text:
    return widgets.Text(text, continuous_update=False, layout={"width": f"{width}px"})


def tick(value: bool, description: str = "") -> widgets.Checkbox:
    return widgets.Checkbox(value, description=description, indent=False, layout={"width": "auto"})


def slider(value: int, lowest: int, highest: int) -> widgets.IntSlider:
    return widgets.IntSlider(
        value, min(lowest, value), max(highest, value), layout={"width": "230px"}
    )


def button(text: str, act: Callable[[], None], tooltip: str = "") -> widgets.Button:
    made = widgets.Button(description=text, tooltip=tooltip, layout={"width": "auto"})
    made.on_click(lambda _: act())
    return made


def words(text: str) -> list[str]:
    return text.translate(str.maketrans("()[],", "     ")).split()


def integers(name: str, text: str) -> list[int]:
    try:
        return [int(word) for word in words(text)]
    except ValueError:
        raise refusal("", f"{name} is {brief(text)}.", "Type whole numbers, as in 2, 3.") from None


def spelled(numbers: Any) -> str:
    return ", ".join(map(str, np.ravel(numbers).tolist()))


def counting(text: str, start: int = 0) -> Named:
    """A tensor of the typed shape that counts up, so that each value names its own place."""
    shape = tuple(integers("shape", text))
    size = prod(shape)
    if not 0 < len(shape) <= HIGHEST_RANK or min(shape) < 0 or max(size, *shape) > MOST_ELEMENTS:
        raise refusal(
            "",
            f"shape is {brief(text)}.",
            f"Type 1 to {HIGHEST_RANK} extents of 0 or more, with at most {MOST_ELEMENTS:,} "
            "elements in all.",
        )
    made = f"np.arange({start}, {start + size})" if start else f"np.arange({size})"
    reshaped = f".reshape{shape}" * (len(shape) > 1)
    return Named(made + reshaped, np.arange(start, start + size).reshape(shape))
