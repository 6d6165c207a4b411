"""Explorers of a cast, and of one number's bits."""

import re

import numpy as np
from numpy.typing import ArrayLike

from tensorglass import show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import (
    button,
    checkbox,
    dropdown,
    row,
    text_box,
    typed_tensor,
)
from tensorglass.explore.explorer import Explorer
from tensorglass.scene.picture import Picture
from tensorglass.show.bit_fields import code_of, from_code
from toolkit.errors import flag
from toolkit.formats import FLOAT32, FORMATS, STRING, Format, resolve
from toolkit.kernels.routes import ROUND_MODES
from toolkit.ops.arrays import as_array
from toolkit.ops.bits import pack
from toolkit.ops.cast import cast, checked_options, source_format

EXAMPLE = "0.1, 1, -2.5, 464, 470, 0.0001, inf"
OPSETS = sorted({fmt.since_opset for fmt in FORMATS.values()} - {1})
NUMERIC_TYPES = [name for name in FORMATS if name not in ("bool", "string")]


def _may_saturate(target: Format) -> bool:
    return target.is_float and target.bits == 8


class CastExplorer(Explorer):
    """Cast `x`, or any numbers that you type. Other arguments set the controls."""

    def __init__(
        self, x: ArrayLike | None = None, to: object = "float8_e4m3fn", *, saturate: bool = True,
        round_mode: str = "up", opset: int | None = None,
    ) -> None:  # fmt: skip
        self._x = None if x is None else self.given(x, as_array("explore.cast", x))
        options = checked_options(FLOAT32, FLOAT32, saturate, round_mode, opset)
        target = resolve("explore.cast", to)
        example = {}
        if x is None:
            example = {"values": text_box(EXAMPLE, 350), "from": dropdown(FORMATS, "float32")}
        super().__init__(
            **example,
            to=dropdown(FORMATS, target.name),
            saturate=checkbox(bool(options.saturate)),
            opset=dropdown(["newest", *OPSETS], "newest" if opset is None else int(opset)),
            round_mode=dropdown(ROUND_MODES, round_mode),
        )

    def draw(self, changed: str) -> Picture:
        target = FORMATS[self["to"]]
        self.offer_only(round_mode=target.kind == "scale", saturate=_may_saturate(target))
        x = self._x or typed_tensor(self["values"], self["from"])
        return self.call(
            "tk.cast",
            show.cast,
            x,
            target.name,
            saturate=False if _may_saturate(target) and not self["saturate"] else None,
            opset=None if self["opset"] == "newest" else self["opset"],
            round_mode=self["round_mode"] if target.kind == "scale" else None,
        )


class BitsExplorer(Explorer):
    """One number in the type `to`. Type another, or click a bit to flip it."""

    hint = "Click a bit to flip it, or type a number."

    def __init__(
        self, x: ArrayLike | None = None, to: object = None, *, saturate: bool = True
    ) -> None:
        value = as_array("explore.bits", 0.3 if x is None else x)
        if to is None:
            to = "float8_e4m3fn" if x is None else source_format("explore.bits", value.dtype)
        if error := show.bits(value, to).error:
            raise error
        # The number keeps its own type until another is typed: through text it could change.
        self._number = _spelled(value.reshape(()))
        # A click on a drawn bit presses its button here.
        self.bits = [button(f"bit {k}", self.flip, k).add_class(f"tg-press-{k}") for k in range(64)]
        hidden = row(*self.bits)
        hidden.layout.display = "none"
        super().__init__(
            hidden,
            value=text_box(_text(value), 260),
            to=dropdown(NUMERIC_TYPES, resolve("explore.bits", to).name),
            saturate=checkbox(flag("explore.bits", "saturate", saturate)),
        )

    def flip(self, place: int) -> None:
        target = FORMATS[self["to"]]
        if not self.picture or self.error or self.picture.error or place >= target.bits:
            return
        flipped = code_of(self.picture.result) ^ (1 << place)
        self._number = _spelled(from_code(flipped, target))
        self.repaint("bit")

    def draw(self, changed: str) -> Picture:
        target = FORMATS[self["to"]]
        self.offer_only(saturate=_may_saturate(target))
        if changed == "bit":
            self.controls["value"].value = _text(self._number.value)
        elif changed == "value" or self["value"] != _text(self._number.value):
            self._number = _spelled(_typed(self["value"].strip()))
        saturate = False if _may_saturate(target) and not self["saturate"] else None
        picture = self.call("tk.show.bits", show.bits, self._number, target.name, saturate=saturate)
        if not picture.error:
            code = code_of(picture.result)
            for place in range(target.bits):
                self.bits[place].description = str((code >> place) & 1)
        return picture


def _text(x: np.ndarray) -> str:
    return str(cast(x, STRING).item())


def _typed(text: str) -> np.ndarray:
    """As Python would read it: digits alone are an integer, which a narrower type wraps."""
    is_integer = re.fullmatch(r"[+-]?[0-9]{1,20}", text) and text != "-0"  # only a float has a -0
    if is_integer and np.iinfo(np.int64).min <= int(text) <= np.iinfo(np.uint64).max:
        return np.array(int(text))
    return cast(text, "float64")


def _spelled(x: np.ndarray) -> Named:
    """Python for exactly this number, in exactly this type."""
    source = source_format("explore.bits", x.dtype)
    if source is STRING:
        return Named(repr(_text(x)), x)
    if source.is_float and np.isnan(x):  # text would lose its sign and its other bits
        return Named(f"tk.unpack({pack(x).tolist()}, {source.name!r}, ())", x)
    if source.name in ("int64", "float64") and np.isfinite(x):
        return Named(repr(x.item()), x)
    return Named(f"tk.cast({_text(x)!r}, {source.name!r})", x)
