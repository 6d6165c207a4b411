"""The explorer of quantising."""

from numpy.typing import ArrayLike

from tensorglass import show
from tensorglass.explore.arguments import Named
from tensorglass.explore.controls import choice, field, tick, words
from tensorglass.explore.explorer import Explorer
from tensorglass.scene.picture import Picture
from toolkit.errors import one_of
from toolkit.ops.arrays import as_array
from toolkit.ops.cast import cast
from toolkit.ops.quantize import SCALE_RULES, TARGETS, quantize, target_of

EXAMPLE = "0.3, -0.5, 0.1, 9, -0.7, 0.4, -0.2, 0.6, 0.3, -0.5, 0.1, 0.8"


class QuantizeExplorer(Explorer):
    """Quantise `x`, or any numbers that you type. Other arguments set the controls."""

    def __init__(
        self, x: ArrayLike | None = None, to: object = "int4", *, axis: int | None = None,
        block: int | None = None, symmetric: bool | None = None, scale_rule: str = "floor",
    ) -> None:  # fmt: skip
        self._x = None if x is None else self.given(x, as_array("explore.quantize", x))
        element, scheme = target_of("explore.quantize", to)
        one_of("explore.quantize", "scale_rule", scale_rule, SCALE_RULES)
        sample = cast(words(EXAMPLE), "float32") if self._x is None else self._x.value
        block = 6 if x is None and not scheme and axis is None and block is None else block
        first = quantize(sample, to, axis=axis, block=block, symmetric=symmetric)
        grouping = "block" if first.block else "tensor" if first.axis is None else "index"
        axes = range(max(sample.ndim, 1))
        super().__init__(
            **({"values": field(EXAMPLE, 430)} if x is None else {}),
            to=choice(TARGETS, (scheme or element).name),
            one_scale_per=choice(["tensor", "index", "block"], grouping),
            axis=choice(axes, axes[-1] if first.axis is None else first.axis),
            block=choice(sorted({2, 4, 8, 16, 32, 64, 128, first.block or 32}), first.block or 32),
            symmetric=tick(first.zero_point is None),
            scale_rule=choice(SCALE_RULES, scale_rule),
        )

    def draw(self, changed: str) -> Picture:
        element, scheme = target_of("explore.quantize", self["to"])
        if scheme and changed == "to":
            self.controls["block"].value = scheme.block
        grouping = "block" if scheme else self["one_scale_per"]
        is_mx = scheme is not None and scheme.scale.kind == "scale"
        self.offer_only(
            one_scale_per=not scheme,
            axis=grouping != "tensor",
            block=grouping == "block",
            symmetric=element.kind == "int",
            scale_rule=is_mx,
        )
        x: Named | None = self._x
        if x is None:
            texts = words(self["values"])
            x = Named(f"tk.cast({texts}, 'float32')", cast(texts, "float32"))
        return self.call(
            "tk.quantize",
            show.quantize,
            x,
            self["to"],
            axis=None if grouping == "tensor" else self["axis"],
            block=self["block"] if grouping == "block" else None,
            symmetric=False if element.kind == "int" and not self["symmetric"] else None,
            scale_rule=self["scale_rule"] if is_mx else None,
        )
