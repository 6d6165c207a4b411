"""Finds the weights of a torch module's products, by watching one run."""

from typing import Any

import torch

from tensorglass.models.auditing.subject import Layer, Place, See, WeightUses
from tensorglass.models.auditing.torch_lines import Tracer, is_dense_float, only_moves
from tensorglass.models.torch_calls import Call, torch_tensors_in

NO_PRODUCT = ("add", "add_", "cat", "layer_norm")  # what these read is a bias or an embedding
# For each product, the positions of the arguments that may be weights, and each one's output axis.
_OUTPUT_AXES = {
    op: axes
    for ops, axes in [
        (("linear", "conv1d", "conv2d", "conv3d"), {1: 0}),
        (("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), {1: 1}),
        (("matmul", "mm", "bmm", "grouped_mm", "_grouped_mm"), {0: -2, 1: -1}),
        (("addmm", "baddbmm"), {1: -2, 2: -1}),
        (("multi_head_attention_forward",), {5: 0, 11: 0}),
    ]
    for op in ops
}


class LayerFinder(Tracer):
    """Notes the parameters that products read, themselves or through a view such as `.T`."""

    def __init__(self, module: Any, see: See | None) -> None:
        super().__init__(see)
        self.found = WeightUses()
        self._weights = {
            id(weight): (name, weight)
            for name, weight in module.named_parameters()
            if is_dense_float(weight) and weight.ndim > 1 and weight.numel()
        }

    def handle(self, call: Call) -> Any:
        args = [*call.args, call.kwargs.get("weight")]
        if call.op in ("embedding", "embedding_bag") and (found := self._weight_of(args[1])):
            self.found.looked_up.add(found[0])
        axes = _einsum_axes(args) if call.op == "einsum" else _OUTPUT_AXES.get(call.op, {})
        for position, axis in axes.items():
            if position < len(args) and (found := self._weight_of(args[position])):
                name, weight = found
                own_axis = _same_axis(args[position], axis, weight)
                layer = Layer(
                    Place("layer", name, name), weight.numel(), 8 * weight.itemsize, own_axis
                )
                self.found.multiplied.setdefault(name, layer)
        if call.op not in NO_PRODUCT and not only_moves(call):
            for name, weight in filter(None, map(self._weight_of, torch_tensors_in(args))):
                self.found.read[name] = weight.numel()
        return super().handle(call)

    def _weight_of(self, x: Any) -> tuple[str, Any] | None:
        if not isinstance(x, torch.Tensor) or x.ndim < 2:
            return None
        return self._weights.get(id(x)) or self._weights.get(id(x._base))


def _einsum_axes(args: list[Any]) -> dict[int, int]:
    """For each operand, its last axis that is in the result."""
    terms, _, result = str(args[0]).replace(" ", "").partition("->")
    axes = {}
    for position, term in enumerate(terms.split(","), 1):
        kept = [axis for axis, letter in enumerate(term) if letter in result]
        if kept and "." not in term:
            axes[position] = kept[-1]
    return axes


def _same_axis(view: Any, axis: int, weight: Any) -> int:
    """The axis of `weight` that this axis of a view of it runs along."""
    if view is weight:
        return axis % weight.ndim
    strides = weight.stride()
    return strides.index(view.stride(axis)) if view.stride(axis) in strides else 0
