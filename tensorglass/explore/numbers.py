"""Explorers of a cast, and of one number's bits."""

import re

import numpy as np
from numpy.typing import ArrayLike

from tensorglass import show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import checkbox, dropdown, pressable, text_box, typed_tensor
from tensorglass.explore.explorer import Explorer
from tensorglass.scene.picture import Picture
from tensorglass.show.bit_fields import code_of, from_code
from toolkit.errors import brief, flag, refusal
from toolkit.formats import FLOAT32, FORMATS, STRING, Format, resolve
from toolkit.kernels.routes import ROUND_MODES
from toolkit.ops.arrays import as_array
from toolkit.ops.bits import pack
from toolkit.ops.cast import cast, checked_options, source_format

EXAMPLE = "0.1, 1, -2.5, 464, 470, 0.0001, inf"
OPSETS = sorted({fmt.since_opset for fmt in FORMATS.values()} - {1})
MOST_BITS = 64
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

    hint = "Click a bit to flip it, or type a number. 0x7f or 0b101 gives the bits themselves."

    def __init__(
        self, x: ArrayLike | None = None, to: object = None, *, saturate: bool = True
    ) -> None:
        value = as_array("explore.bits", 0.3 if x is None else x)
        if to is None:
            to = "float8_e4m3fn" if x is None else source_format("explore.bits", value.dtype)
        if error := show.bits(value, to).error:
            raise error
        # The number keeps its own type until another is typed: through text it could change.
        self._number, self._read = _spelled(value.reshape(())), _text(value)
        buttons = pressable(self.flip, MOST_BITS)
        self.bits = buttons.children
        super().__init__(
            buttons,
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
            self.controls["value"].value = self._read = _text(self._number.value)
        elif self["value"] != self._read:
            self._number = _spelled(_typed(self["value"].strip(), target))
            self._read = self["value"]
        saturate = False if _may_saturate(target) and not self["saturate"] else None
        return self.call("tk.show.bits", show.bits, self._number, target.name, saturate=saturate)


def _text(x: np.ndarray) -> str:
    return str(cast(x, STRING).item())


def _typed(text: str, target: Format) -> np.ndarray:
    """A bit pattern of `target`, or a number. Digits alone are an integer, which may wrap."""
    if re.fullmatch(r"0x[0-9a-f]+|0b[01]+", text, re.IGNORECASE):
        code = int(text, 0)
        if code.bit_length() > target.bits:
            cause = (
                f"{brief(text)} has {code.bit_length()} bits, and {target.name} has {target.bits}."
            )
            raise refusal("", cause, "Type fewer, or choose a wider type.")
        return from_code(code, target)
    is_integer = re.fullmatch(r"[+-]?[0-9]{1,20}", text) and text != "-0"  # only a float has a -0
    if is_integer and np.iinfo(np.int64).min <= int(text) <= np.iinfo(np.uint64).max:
        return np.array(int(text))
    return cast(text, "float64")


def _spelled(x: np.ndarray) -> Named:
    """Python for exactly this number, in exactly this type."""
    source = source_format("explore.bits", x.dtype)
    if source is STRING:
        return Named(repr(_text(x)), x)
    if source.name in ("int64", "float64") and np.isfinite(x):
        return Named(repr(x.item()), x)
    # Text loses a NaN's bits, and a cast from it may saturate an infinity or round a scale up.
    if code_of(cast(_text(x), source)) == code_of(x):
        return Named(f"tk.cast({_text(x)!r}, {source.name!r})", x)
    return Named(f"tk.unpack({pack(x).tolist()}, {source.name!r}, ())", x)
