"""The explorer of quantising."""

from numpy.typing import ArrayLike

from tensorglass import show
from tensorglass.explore.controls import checkbox, dropdown, pressable, text_box, typed_tensor
from tensorglass.explore.explorer import Explorer
from tensorglass.scene.picture import Picture
from tensorglass.show.schemes import USUAL, usual_arguments
from toolkit.errors import one_of
from toolkit.ops.arrays import as_array
from toolkit.ops.quantize import SCALE_RULES, TARGETS, quantize, target_of

EXAMPLE = "0.3, -0.5, 0.1, 9, -0.7, 0.4, -0.2, 0.6, 0.3, -0.5, 0.1, 0.8"
EXAMPLE_BLOCK = 6  # two blocks, of which one has the outlier
BLOCKS = {2, 4, 8, 16, 32, 64, 128}


class QuantizeExplorer(Explorer):
    """Quantise `x`, or any numbers that you type. Other arguments set the controls."""

    hint = "Click a scheme to choose it."

    def __init__(
        self, x: ArrayLike | None = None, to: object = "int4", *, axis: int | None = None,
        block: int | None = None, symmetric: bool | None = None, scale_rule: str = "floor",
    ) -> None:  # fmt: skip
        self._x = None if x is None else self.given(x, as_array("explore.quantize", x))
        element, scheme = target_of("explore.quantize", to)
        one_of("explore.quantize", "scale_rule", scale_rule, SCALE_RULES)
        sample = (self._x or typed_tensor(EXAMPLE, "float32")).value
        if x is None and not scheme and axis is None and block is None:
            block = EXAMPLE_BLOCK
        # The operation itself checks the arguments, and fills in their defaults for the controls.
        first = quantize(sample, to, axis=axis, block=block, symmetric=symmetric)
        grouping = _grouping(first.axis, first.block)
        block = first.block or 32
        axes = range(max(sample.ndim, 1))
        one_scale_per = dropdown(["tensor", "index", "block"], grouping)
        one_scale_per.description = "scale per"
        self.schemes = pressable(self.choose, len(USUAL))
        super().__init__(
            self.schemes,
            **({"values": text_box(EXAMPLE, 430)} if x is None else {}),
            to=dropdown(TARGETS, (scheme or element).name),
            one_scale_per=one_scale_per,
            axis=dropdown(axes, axes[-1] if first.axis is None else first.axis),
            block=dropdown(sorted(BLOCKS | {block}), block),
            symmetric=checkbox(first.zero_point is None),
            scale_rule=dropdown(SCALE_RULES, scale_rule),
        )

    def choose(self, number: int) -> None:
        """Set the controls to one of the usual schemes, as the picture has it."""
        if self.error or not self.picture or self.picture.error:
            return
        if arguments := usual_arguments(number, self.picture.result):
            to, how = arguments
            _, scheme = target_of("explore.quantize", to)
            block = scheme.block if scheme else how.get("block")
            last_axis = self.controls["axis"].options[-1][1]
            self.set_controls(
                to=to,
                one_scale_per=_grouping(how.get("axis"), block),
                axis=how.get("axis", last_axis),
                block=block or self["block"],
                symmetric=True,
                scale_rule="floor",
            )

    def draw(self, changed: str) -> Picture:
        """A block format fixes its own grouping, so its picture has fewer controls."""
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
        x = self._x or typed_tensor(self["values"], "float32")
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


def _grouping(axis: int | None, block: int | None) -> str:
    if block:
        return "block"
    return "tensor" if axis is None else "index"
