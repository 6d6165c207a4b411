"""Explorers of a cast, and of one number's bits."""

from functools import partial
from typing import Any

import numpy as np

from toolkit import show
from toolkit.errors import flag
from toolkit.explore.controls import button, choice, field, tick, words
from toolkit.explore.explorer import Explorer, Named, row
from toolkit.formats import FLOAT32, FORMATS, resolve
from toolkit.kernels.routes import ROUND_MODES
from toolkit.ops.arrays import as_array
from toolkit.ops.bits import pack
from toolkit.ops.cast import cast, checked_options, source_format
from toolkit.scene import theme
from toolkit.scene.labels import label
from toolkit.scene.picture import Picture
from toolkit.show.bit_fields import code_of, fields, from_code

EXAMPLE = "0.1, 1, -2.5, 464, 470, 0.0001, inf"
OPSETS = sorted({row.since_opset for row in FORMATS.values()} - {1})


class CastExplorer(Explorer):
    """Cast `x`, or any numbers that you type. Other arguments set the controls."""

    def __init__(
        self, x: Any = None, to: Any = "float8_e4m3fn", *, saturate: bool = True,
        round_mode: str = "up", opset: int | None = None,
    ) -> None:  # fmt: skip
        self._x = None if x is None else Named("x", as_array("explore.cast", x))
        options = checked_options(FLOAT32, FLOAT32, saturate, round_mode, opset)
        example = {"values": field(EXAMPLE, 350), "from": choice(FORMATS, "float32")}
        super().__init__(
            **({} if self._x else example),
            to=choice(FORMATS, resolve("explore.cast", to).name),
            saturate=tick(options.saturate),
            opset=choice(["newest", *OPSETS], "newest" if opset is None else int(opset)),
            round_mode=choice(ROUND_MODES, round_mode),
        )

    def draw(self, changed: str) -> Picture:
        is_scale = FORMATS[self["to"]].kind == "scale"
        self.controls["round_mode"].layout.display = None if is_scale else "none"
        x = self._x
        if x is None:
            texts = words(self["values"])
            x = Named(f"tk.cast({texts}, {self['from']!r})", cast(texts, self["from"]))
        return self.call(
            "tk.cast",
            show.cast,
            x,
            self["to"],
            saturate=None if self["saturate"] else False,
            opset=None if self["opset"] == "newest" else self["opset"],
            round_mode=self["round_mode"] if is_scale else None,
        )


class BitsExplorer(Explorer):
    """One number in the type `to`. Type another, or click a bit to flip it."""

    hint = "Click a bit to flip it, or type a number."

    def __init__(self, x: Any = None, to: Any = None, *, saturate: bool = True) -> None:
        value = as_array("explore.bits", 0.3 if x is None else x)
        if to is None:
            to = "float8_e4m3fn" if x is None else source_format("explore.bits", value.dtype)
        show.bits(value, to)  # refuses what is not one number
        self._flipped: int | None = None
        self.bits = [button("0", partial(self.flip, k), f"flip bit {k}") for k in range(64)]
        for bit in self.bits:
            bit.layout.padding, bit.layout.width, bit.style.text_color = "0", "23px", theme.INK
        super().__init__(
            row(*reversed(self.bits)),
            value=field(str(cast(value, "string").item()), 260),
            to=choice(list(FORMATS)[1:-1], resolve("explore.bits", to).name),
            saturate=tick(flag("explore.bits", "saturate", saturate)),
        )

    def flip(self, place: int) -> None:
        if self.picture and not self.picture.error:
            self._flipped = code_of(self.picture.result) ^ (1 << place)
            self.repaint("bit")

    def draw(self, changed: str) -> Picture:
        target = FORMATS[self["to"]]
        self.controls["saturate"].layout.display = None if "float8" in target.name else "none"
        if changed == "bit" and self._flipped is not None:
            x = from_code(self._flipped, target)
            self.controls["value"].value = label(x[()], 17)
            stored = Named(f"tk.unpack({pack(x).tolist()}, {target.name!r}, ())", x)
            picture = self.call("tk.show.bits", show.bits, stored)
        else:
            text = self["value"].strip()
            is_long = text.removeprefix("-").isdecimal() and len(text) > 15
            whole_type = "int64" if text.startswith("-") else "uint64"
            number = cast(text, whole_type if is_long and target.is_integer else "float64").item()
            typed = number if np.isfinite(number) else Named(f"float('{number}')", number)
            saturate = None if self["saturate"] else False
            picture = self.call("tk.show.bits", show.bits, typed, target.name, saturate=saturate)
        code, names = code_of(picture.result), fields(target)[::-1]
        for place, bit in enumerate(self.bits):
            bit.layout.display = None if place < target.bits else "none"
            if place < target.bits:
                bit.description = str(code >> place & 1)
                bit.style.button_color = theme.BIT_FIELDS[names[place]]
        return picture
