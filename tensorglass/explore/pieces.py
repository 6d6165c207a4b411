"""Explorers of split and cat."""

from collections.abc import Callable, Sequence
from math import ceil, prod
from typing import Any

import ipywidgets as widgets
from numpy.typing import ArrayLike

from tensorglass import show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import (
    checkbox,
    counting_tensor,
    dropdown,
    integers,
    set_options,
    slider,
    spelled,
    text_box,
)
from tensorglass.explore.explorer import Explorer
from tensorglass.scene.picture import Picture
from toolkit.errors import ToolkitError, flag, one_of, refusal, whole_number
from toolkit.formats import type_name
from toolkit.ops.arrays import as_array
from toolkit.ops.axes import layout_letters, resolve_axis
from toolkit.ops.cast import cast
from toolkit.ops.cat import listed
from toolkit.ops.sizes import RULES

LAYOUTS = {2: ["HW"], 3: ["CHW", "HWC"], 4: ["NCHW", "NHWC"]}
MOST_STEPS, MOST_SHAPES = 200, 100
LEAST_REACH = 12  # of the slider, so that a short axis can have more parts than elements


class _AxisExplorer(Explorer):
    """An axis, a layout that names it, and names for the pieces."""

    def __init__(
        self, shape: tuple[int, ...], axis: int | str, layout: str | None,
        names: Sequence[str] | None, /, **controls: widgets.Widget,
    ) -> None:  # fmt: skip
        letters = layout_letters("explore", layout, shape)
        number = resolve_axis("explore", axis, layout, shape)
        self._own_layout, self._axis, self._names = letters, number, names
        super().__init__(
            **controls,
            layout=dropdown([], letters or None),
            axis=dropdown([], letters[number] if letters else number),
            # The picture has a player of its own. This one is for programs: 1 is nothing copied.
            play=widgets.Play(max=1, layout={"display": "none"}),
        )
        if self.error and names is not None:
            raise self.error

    def axis_arguments(self, rank: int, changed: str) -> dict[str, Any]:
        """Offer the layouts and axes that suit this `rank`, and return those that are chosen."""
        layouts = [None, *LAYOUTS.get(rank, [])]
        if len(self._own_layout) == rank and self._own_layout not in layouts:
            layouts.append(self._own_layout)
        set_options(self.controls["layout"], layouts, None)
        axes = list(self["layout"] or range(rank))
        set_options(self.controls["axis"], axes, axes[min(self._axis, rank - 1)])
        self._axis = axes.index(self["axis"])
        if changed != "play":
            self.controls["play"].value = 0
        return {"axis": self["axis"], "layout": self["layout"]}

    def drawn_by(
        self, show_it: Callable[..., Picture], *, is_reversed: bool = False
    ) -> Callable[..., Picture]:
        """`show_it`, with the arguments that the picture takes and the operation does not."""

        def draw(*args: object, **keywords: object) -> Picture:
            keywords["copied"] = self["play"] - 1 if self["play"] else None
            if self.picture is None:  # the first time, wrong names are the user's to hear of
                return show_it(*args, **keywords, names=self._names)
            names = self._names[::-1] if self._names and is_reversed else self._names
            try:
                return show_it(*args, **keywords, names=names)
            except ToolkitError:  # the controls now give another number of pieces than of names
                return show_it(*args, **keywords)

        return draw

    def count_steps(self, pieces: Sequence[Any]) -> None:
        """Give the hidden player one step for each run that is copied."""
        runs = sum(prod(piece.shape[: self._axis]) for piece in pieces if piece.size)
        self.controls["play"].max = runs + 1 if runs <= MOST_STEPS else 0


class SplitExplorer(_AxisExplorer):
    """Split `x`, or a tensor of any shape that you type. Other arguments set the controls."""

    def __init__(
        self, x: ArrayLike | None = None, parts: int | None = None, *,
        sizes: Sequence[int] | None = None, at: Sequence[int] | int | None = None,
        every: int | None = None, axis: int | str | None = None, rule: str = "onnx",
        layout: str | None = None, copy: bool = True, names: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        self._x = None if x is None else self.given(x, as_array("explore.split", x))
        forms = {"parts": parts, "sizes": sizes, "at": at, "every": every}
        form = next((name for name, value in forms.items() if value is not None), "parts")
        usual = len(names) if isinstance(names, list | tuple) else 3
        count = next(n for n in (parts, every, usual) if n is not None)
        if axis is None:
            axis = 0 if self._x else 1  # the operation's default; the example is clearer on 1
        self._suggestion = "" if form in ("parts", "every") else None  # in the box of numbers
        super().__init__(
            self._x.value.shape if self._x else (3, 7),
            axis,
            layout,
            names,
            **({} if self._x else {"shape": text_box("3, 7")}),
            by=dropdown(forms, form),
            count=slider(whole_number("explore.split", "the count", count), 1, LEAST_REACH),
            numbers=text_box(spelled(forms[form]) if form in ("sizes", "at") else ""),
            rule=dropdown(RULES, one_of("explore.split", "rule", rule, RULES)),
            copy=checkbox(flag("explore.split", "copy", copy)),
        )

    def draw(self, changed: str) -> Picture:
        """One slider serves both `parts` and `every`, and one text box both `sizes` and `at`."""
        form = self["by"]
        is_list = form in ("sizes", "at")
        self.offer_only(count=not is_list, numbers=is_list, rule=form == "parts")
        x = self._x or counting_tensor(self["shape"])
        place = self.axis_arguments(x.value.ndim, changed)
        length, count = x.value.shape[self._axis], self.controls["count"]
        count.description = "every" if form == "every" else "parts"
        count.max = max(LEAST_REACH, count.value, length)
        if self["numbers"] == self._suggestion:  # until the user types others, they fit the axis
            first = min(ceil(length / 4), length // 2)
            self.controls["numbers"].value = self._suggestion = f"{first}, {length - first}"
        picture = self.call(
            "tk.split",
            self.drawn_by(show.split),
            x,
            **{form: integers(form, self["numbers"]) if is_list else count.value},
            **place,
            rule=self["rule"] if form == "parts" else None,
            copy=None if self["copy"] else False,
        )
        self.count_steps(picture.result if picture.result and self["copy"] else [])
        return picture


class CatExplorer(_AxisExplorer):
    """Join `tensors`, or tensors of any shapes that you type, with semicolons between them."""

    def __init__(
        self, tensors: Sequence[ArrayLike] | None = None, axis: int | str | None = None, *,
        layout: str | None = None, names: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        own = [] if tensors is None else listed(tensors)
        arrays = [as_array("explore.cat", x, f"input {k}") for k, x in enumerate(own)]
        is_kept = isinstance(tensors, list | tuple)  # anything else may be readable only once
        self._tensors = self.given(tensors if is_kept else own, arrays) if own else None
        if axis is None:
            axis = 0 if own else 1  # the operation's default; the example is clearer on 1
        super().__init__(
            arrays[0].shape if own else (3, 2),
            axis,
            layout,
            names,
            **({} if own else self._example()),
            reverse=checkbox(False),
        )

    @staticmethod
    def _example() -> dict[str, widgets.Widget]:
        dtypes = dropdown(["int64", "float32"], "int64")
        return {"shapes": text_box("3, 2; 3, 3", 240), "last_dtype": dtypes}

    def draw(self, changed: str) -> Picture:
        tensors = self._tensors or self._typed()
        if self["reverse"]:
            spelling = repr(tensors)
            if self._tensors and not spelling.isidentifier():  # as `a + b` needs
                spelling = f"({spelling})"
            tensors = Named(f"{spelling}[::-1]", tensors.value[::-1])
        place = self.axis_arguments(max(x.ndim for x in tensors.value), changed)
        drawn = self.drawn_by(show.cat, is_reversed=self["reverse"])
        picture = self.call("tk.cat", drawn, tensors, **place)
        self.count_steps([] if picture.error else tensors.value)
        return picture

    def _typed(self) -> Named:
        """Tensors of the typed shapes. Each counts on from the one before."""
        texts = self["shapes"].strip(" ;").split(";")
        if len(texts) > MOST_SHAPES:
            raise refusal("", f"that is {len(texts):,} shapes.", f"Type at most {MOST_SHAPES}.")
        made: list[Named] = []
        for text in texts:
            made.append(counting_tensor(text, sum(x.value.size for x in made)))
        if (dtype := self["last_dtype"]) != type_name(made[-1].value.dtype):
            made[-1] = Named(f"tk.cast({made[-1]}, {dtype!r})", cast(made[-1].value, dtype))
        return Named(repr(made), [x.value for x in made])
