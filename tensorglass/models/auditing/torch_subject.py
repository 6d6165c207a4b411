"""A torch module under audit. Only copies of it are ever run."""

from collections.abc import Iterator, Mapping, Set
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any

import torch

from tensorglass.models.auditing.narrowing import Narrowing
from tensorglass.models.auditing.subject import Array, Arrays, Layer, Place, See, Touch
from tensorglass.models.auditing.torch_layers import LayerFinder
from tensorglass.models.auditing.torch_lines import Tracer, WideLines, is_dense_float
from tensorglass.models.torch_calls import (
    call_model,
    evaluating,
    output_leaves,
    torch_feeds,
    torch_tensors_in,
)
from tensorglass.nesting import map_leaves, names_of
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.ops.arrays import as_array, to_torch

COMPUTES_IN = ("float16", "bfloat16", "float32", "float64")
UPCAST = (
    "The module holds 16-bit tensors, so it is compared with a float32 copy of itself. What "
    "they have already lost is not counted: for that, load it in float32."
)


@contextmanager
def opened(module: Any, feeds: object, narrowing: Narrowing) -> Iterator["TorchSubject"]:
    """With no gradients and no compiling. The user's random numbers go on as if nothing had run."""
    if not isinstance(module, torch.nn.Module):
        cause = "the model is a function, which has no weights to cast."
        raise refusal("audit", cause, "Call it from the forward() of a torch.nn.Module.")
    if feeds is None:
        cause = "a torch module does not say what it takes."
        raise refusal("audit", cause, "Pass feeds: a tensor, a tuple of them, or a dict by name.")
    with torch.random.fork_rng(devices=[]), evaluating(None):
        yield TorchSubject(getattr(module, "_orig_mod", module), feeds, narrowing)


class TorchSubject:
    """See `Subject`."""

    def __init__(self, module: Any, feeds: object, narrowing: Narrowing) -> None:
        self.label, self.target = type(module).__name__, narrowing.target.name
        self.notes: list[str] = []
        self.layers: list[Layer] = []
        self.passed_over: dict[str, int] = {}
        self.places: list[Place] = []
        self.read_wide: list[str] = []
        self.unseen = ""
        self.cast_method = (
            f"A copy of the module was run after .to(torch.{self.target}), with its float feeds "
            "in that type."
        )
        self._original, self._writes_weights = module, False
        self._module = self._working_copy()
        self._feeds = map_leaves(_at_least_float32, torch_feeds(self._module, feeds))
        floats = filter(is_dense_float, [*_state(self._module), *torch_tensors_in(self._feeds)])
        self.wide_type = next((x.dtype for x in floats), torch.float32)

    def _working_copy(self) -> Any:
        module = _copied(self._original, lambda _, weight: _at_least_float32(weight.detach(), True))
        if any(is_dense_float(x) and x.element_size() == 2 for x in _state(self._original)):
            self.notes = [UPCAST]
            module.float()
        module.eval()
        return module

    def _fresh(self, weights: Arrays | None = None) -> Any:
        """A copy for one run, so that no cache outlives it. It shares the weights if it may."""

        def value(name: str, weight: Any) -> Any:
            x = to_torch(weights[name]).to(weight.device) if weights and name in weights else weight
            return x.detach().clone() if self._writes_weights else x.detach()

        return _copied(self._module, value)

    def _call(self, module: Any, feeds: Any, watcher: AbstractContextManager[Any]) -> Arrays:
        with watcher:
            result = call_model("audit", module, feeds)
        return {name: as_array("audit", x).copy() for name, x in self._outputs(result).items()}

    def _outputs(self, result: Any) -> dict[str, Any]:
        """A cache object is the model's own business, unless there is nothing else."""
        if isinstance(result, torch.Tensor):
            return {"output": result}
        if isinstance(result, Mapping):
            result = {key: x for key, x in result.items() if not _is_object(x)} or result
        elif type(result) in (tuple, list) and not all(map(_is_object, result)):
            result = [None if _is_object(x) else x for x in result]
        leaves = [leaf for leaf in output_leaves(result) if isinstance(leaf.value, torch.Tensor)]
        return {name: leaf.value for name, leaf in zip(names_of(leaves), leaves, strict=True)}

    def run(self, weights: Arrays | None = None, see: See | None = None) -> Arrays:
        module, feeds = self._fresh(weights), deepcopy(self._feeds)
        if weights is not None:
            return self._call(module, feeds, Tracer(see) if see else nullcontext())
        finder = LayerFinder(module, see)
        versions = [weight._version for weight in self._module.parameters()]
        outputs = self._call(module, feeds, finder)
        self.layers, self.passed_over = finder.found.layers, finder.found.passed_over
        if versions != [weight._version for weight in self._module.parameters()]:
            self._writes_weights, self._module = True, self._working_copy()
        return outputs

    def _narrow_type(self) -> Any:
        if self.target not in COMPUTES_IN:
            fix = "To quantise its weights, pass scaled=True or a scheme such as 'mxfp4'."
            raise refusal("audit", f"torch cannot compute in {self.target}.", fix)
        return getattr(torch, self.target)

    def run_cast(self, see: See) -> Arrays:
        """The outputs are plain torch's, with nothing watching. A second run is for `see`."""
        narrow = self._narrow_type()
        feeds = map_leaves(
            lambda x: x.to(narrow) if is_dense_float(x) else x, deepcopy(self._feeds)
        )
        outputs = self._call(self._fresh().to(narrow), feeds, nullcontext())
        with suppress(ToolkitError):  # a scripted part cannot be narrowed a line at a time
            self.run_wide(frozenset(), see)
        return outputs

    def run_wide(
        self, wide: Set[Place], see: See | None = None, touch: Touch | None = None
    ) -> Arrays:
        module, feeds = self._fresh(), deepcopy(self._feeds)
        held = filter(is_dense_float, [*_state(module), *torch_tensors_in(feeds)])
        watcher = WideLines(module, (self.wide_type, self._narrow_type()), held, wide, see, touch)
        outputs = self._call(module, feeds, watcher)
        self.places = self.places or list(watcher.places)
        state = [*module.named_parameters(), *module.named_buffers()]
        self.read_wide = [name for name, x in state if watcher.has_read_wide(x)]
        return outputs

    def weight(self, layer: Layer) -> Array:
        return as_array("audit", self._module.get_parameter(layer.place.name))

    def where(self, tensor: str) -> str:
        return tensor

    def given(self) -> Iterator[tuple[str, str, Array]]:
        """The name, kind and value of each float tensor that `.to` would cast, and each feed."""
        feeds = self._feeds.items() if isinstance(self._feeds, dict) else enumerate(self._feeds)
        for kind, named in [
            ("input", ((f"feed {name}", x) for name, x in feeds)),
            ("weight", self._module.named_parameters()),
            ("constant", self._module.named_buffers()),
        ]:
            yield from ((n, kind, as_array("audit", x)) for n, x in named if is_dense_float(x))


def _state(module: Any) -> list[Any]:
    return [*module.parameters(), *module.buffers()]


def _is_object(value: object) -> bool:
    return not (isinstance(value, torch.Tensor | tuple | list | Mapping) or is_dataclass(value))


def _at_least_float32(x: Any, copy: bool = False) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    is_half = is_dense_float(x) and x.element_size() == 2
    return x.to(torch.float32 if is_half else x.dtype, copy=copy)


def _copied(module: Any, value: Any) -> Any:
    """A deep copy, in which each parameter holds `value(name, parameter)`. Ties are kept."""
    memo = {}
    for name, weight in module.named_parameters():
        if type(weight) is torch.nn.Parameter:
            memo[id(weight)] = torch.nn.Parameter(value(name, weight), requires_grad=False)
            vars(memo[id(weight)]).update(vars(weight))
    for part in module.modules():  # deepcopy refuses a tensor that was computed with gradients
        for x in (*vars(part).values(), *part._buffers.values()):
            if isinstance(x, torch.Tensor) and not x.is_leaf:
                memo[id(x)] = x.detach().clone()
    try:
        return deepcopy(module, memo)
    except Exception as error:  # it holds the user's own objects
        cause = f"the module cannot be copied: {brief(str(error))}."
        raise refusal("audit", cause, "Make copy.deepcopy(module) work.") from error
