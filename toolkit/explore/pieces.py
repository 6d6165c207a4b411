"""Explorers of split and cat."""

from functools import partial
from math import prod
from typing import Any

import ipywidgets as widgets
import numpy as np

from toolkit import show
from toolkit.errors import flag, one_of, whole_number
from toolkit.explore.controls import choice, counting, field, integers, offer, slider, spelled, tick
from toolkit.explore.explorer import Explorer, Named
from toolkit.formats import type_name
from toolkit.ops.arrays import as_array
from toolkit.ops.axes import layout_letters, resolve_axis
from toolkit.ops.cast import cast
from toolkit.ops.cat import listed
from toolkit.ops.sizes import RULES
from toolkit.scene.picture import Picture

LAYOUTS = {2: ["HW"], 3: ["CHW", "HWC"], 4: ["NCHW", "NHWC"]}
MOST_STEPS = 200


class _AxisExplorer(Explorer):
    """An axis, a layout that names it, and a player that shows the kernel copying run by run."""

    def __init__(self, shape: tuple[int, ...], axis: Any, layout: Any, /, **controls: Any) -> None:
        letters = layout_letters("explore", layout, shape)
        number = resolve_axis("explore", axis, layout, shape)
        self._own_layout, self._axis = letters, number
        super().__init__(
            **controls,
            layout=choice([], letters or None),
            axis=choice([], letters[number] if letters else number),
            play=widgets.Play(max=1, interval=600, show_repeat=False),
        )

    def axis_arguments(self, rank: int, changed: str) -> dict[str, Any]:
        layouts = [
            None,
            *LAYOUTS.get(rank, []),
            *[self._own_layout] * (len(self._own_layout) == rank),
        ]
        offer(self.controls["layout"], list(dict.fromkeys(layouts)), None)
        axes = list(self["layout"] or range(rank))
        offer(self.controls["axis"], axes, axes[min(self._axis, rank - 1)])
        self._axis = axes.index(self["axis"])
        if changed != "play":
            self.controls["play"].value = 0
        return {"axis": self["axis"], "layout": self["layout"]}

    def played(self, show_it: Any) -> Any:
        """At rest the player shows the finished result. Its first step has nothing copied yet."""
        return partial(show_it, copied=self["play"] - 1 if self["play"] else None)

    def count_steps(self, pieces: Any) -> None:
        rows = prod(pieces[0].shape[: self._axis])
        runs = rows * sum(piece.size > 0 for piece in pieces)
        self.controls["play"].max = runs + 1 if runs <= MOST_STEPS else 0


class SplitExplorer(_AxisExplorer):
    """Split `x`, or a tensor of any shape that you type. Other arguments set the controls."""

    def __init__(
        self, x: Any = None, parts: int | None = None, *, sizes: Any = None, at: Any = None,
        every: Any = None, axis: int | str | None = None, rule: str = "onnx",
        layout: str | None = None, copy: bool = True,
    ) -> None:  # fmt: skip
        self._x = None if x is None else Named("x", as_array("explore.split", x))
        forms = {"parts": parts, "sizes": sizes, "at": at, "every": every}
        form = next((name for name, value in forms.items() if value is not None), "parts")
        count = whole_number(
            "explore.split", "the count", next(n for n in (parts, every, 3) if n is not None)
        )
        super().__init__(
            self._x.value.shape if self._x else (3, 7),
            (0 if self._x else 1) if axis is None else axis,
            layout,
            **({} if self._x else {"shape": field("3, 7")}),
            by=choice(forms, form),
            count=slider(count, 1, 12),
            numbers=field(spelled(forms[form]) if form in ("sizes", "at") else "2, 5"),
            rule=choice(RULES, one_of("explore.split", "rule", rule, RULES)),
            copy=tick(flag("explore.split", "copy", copy)),
        )

    def draw(self, changed: str) -> Picture:
        form, is_list = self["by"], self["by"] in ("sizes", "at")
        for name, is_used in (
            ("count", not is_list),
            ("numbers", is_list),
            ("rule", form == "parts"),
        ):
            self.controls[name].layout.display = None if is_used else "none"
        self.controls["count"].description = "every" if form == "every" else "parts"
        x = self._x or counting(self["shape"])
        picture = self.call(
            "tk.split",
            self.played(show.split),
            x,
            **{form: integers(form, self["numbers"]) if is_list else self["count"]},
            **self.axis_arguments(x.value.ndim, changed),
            rule=self["rule"] if form == "parts" else None,
            copy=None if self["copy"] else False,
        )
        self.count_steps(picture.result if picture.result and self["copy"] else [np.empty(0)])
        return picture


class CatExplorer(_AxisExplorer):
    """Join `tensors`, or tensors of any shapes that you type, with semicolons between them."""

    def __init__(
        self, tensors: Any = None, axis: int | str | None = None, *, layout: str | None = None
    ) -> None:
        given = [] if tensors is None else listed(tensors)
        self._given = [as_array("explore.cat", x, f"input {k}") for k, x in enumerate(given)]
        example = {
            "shapes": field("3, 2; 3, 3", 240),
            "last_dtype": choice(["int64", "float32"], "int64"),
        }
        super().__init__(
            self._given[0].shape if given else (3, 2),
            (0 if given else 1) if axis is None else axis,
            layout,
            **({} if given else example),
            reverse=tick(False),
        )

    def draw(self, changed: str) -> Picture:
        tensors = Named("tensors", self._given) if self._given else self._typed()
        if self["reverse"]:
            tensors = Named(f"{tensors.text}[::-1]", tensors.value[::-1])
        arguments = self.axis_arguments(tensors.value[0].ndim, changed)
        picture = self.call("tk.cat", self.played(show.cat), tensors, **arguments)
        self.count_steps([np.empty(0)] if picture.error else tensors.value)
        return picture

    def _typed(self) -> Named:
        made: list[Named] = []
        for text in self["shapes"].strip(" ;").split(";")[:12]:
            made.append(counting(text, sum(x.value.size for x in made)))
        if (dtype := self["last_dtype"]) != type_name(made[-1].value.dtype):
            made[-1] = Named(f"tk.cast({made[-1]}, {dtype!r})", cast(made[-1].value, dtype))
        return Named(repr(made), [x.value for x in made])
