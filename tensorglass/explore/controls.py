"""Small controls, and the reading of what is typed into them."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any
from weakref import WeakMethod

import ipywidgets as widgets
import numpy as np
from numpy.typing import ArrayLike

from tensorglass.explore.arguments import Named
from toolkit.errors import brief, refusal
from toolkit.ops.cast import cast

MOST_ELEMENTS, HIGHEST_RANK = 1_000_000, 8  # so that a slip of the finger cannot fill the memory


def dropdown(options: Iterable[object], value: object) -> widgets.Dropdown:
    """None is offered as "none". A value that the user asked for is offered too."""
    values = list(dict.fromkeys([*options, value]))
    return widgets.Dropdown(
        options=_labelled(values), index=values.index(value), layout={"width": "auto"}
    )


def _labelled(options: list[Any]) -> tuple[tuple[str, Any], ...]:
    return tuple(("none" if option is None else str(option), option) for option in options)


def set_options(control: widgets.Dropdown, options: list[Any], fallback: object) -> None:
    """Change a dropdown's options, keeping its value if that is still among them."""
    labelled = _labelled(options)
    if labelled != tuple(control.options):
        value = control.value if control.value in options else fallback
        control.options = labelled
        control.index = options.index(value)


def text_box(text: str, widest: int = 130) -> widgets.Text:
    layout = {"width": "auto", "max_width": f"{widest}px"}
    return widgets.Text(text, continuous_update=False, layout=layout)


def checkbox(value: bool) -> widgets.Checkbox:
    return widgets.Checkbox(value, indent=False, layout={"width": "auto"})


def slider(value: int, lowest: int, highest: int) -> widgets.IntSlider:
    layout = {"width": "auto", "max_width": "200px"}
    return widgets.IntSlider(value, min(lowest, value), max(highest, value), layout=layout)


def weakly(method: Callable[..., None], *arguments: object) -> Callable[..., None]:
    """A callback that does not keep the method's owner alive, as ipywidgets does every control."""
    reference = WeakMethod(method)

    def call(_event: object = None) -> None:
        if alive := reference():
            alive(*arguments)

    return call


def button(
    text: str, method: Callable[..., None], *arguments: object, tooltip: str = ""
) -> widgets.Button:
    made = widgets.Button(description=text, tooltip=tooltip, layout={"width": "auto"})
    made.on_click(weakly(method, *arguments))
    return made


def pressable(method: Callable[[int], None], count: int) -> widgets.Box:
    """Hidden buttons that call `method(k)`. A click on a mark whose press is `str(k)` uses one."""
    buttons = [button("", method, k).add_class(f"tg-press-{k}") for k in range(count)]
    return widgets.Box(buttons, layout={"display": "none"})


def split_words(text: str) -> list[str]:
    """Brackets and commas count as spaces, so that a pasted list or tuple reads well."""
    return text.translate(str.maketrans("()[],", "     ")).split()


def integers(name: str, text: str) -> list[int]:
    try:
        return [int(word) for word in split_words(text)]
    except ValueError:
        raise refusal("", f"{name} is {brief(text)}.", "Type whole numbers, as in 2, 3.") from None


def spelled(numbers: ArrayLike | None) -> str:
    return ", ".join(map(str, np.ravel(np.asarray(numbers, object)).tolist()))


def typed_tensor(text: str, dtype: str) -> Named:
    """A vector of the numbers that were typed."""
    words = split_words(text)
    return Named(f"tk.cast({words}, {dtype!r})", cast(words, dtype))


def counting_tensor(text: str, start: int = 0) -> Named:
    """A tensor of the typed shape that counts up, so that each value names its own place."""
    shape = tuple(integers("shape", text))
    size = prod(shape)
    is_valid = 0 < len(shape) <= HIGHEST_RANK and min(shape) >= 0
    if not is_valid or max(start + size, *shape) > MOST_ELEMENTS:
        raise refusal(
            "",
            f"shape is {brief(text)}.",
            f"Type 1 to {HIGHEST_RANK} extents of 0 or more, with at most {MOST_ELEMENTS:,} "
            "elements in all.",
        )
    made = f"np.arange({start}, {start + size})" if start else f"np.arange({size})"
    reshaped = f".reshape{shape}" if len(shape) > 1 else ""
    return Named(made + reshaped, np.arange(start, start + size).reshape(shape))
