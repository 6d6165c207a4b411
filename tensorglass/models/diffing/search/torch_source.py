"""A torch module as the reference. Every torch function that it calls is a step."""

import inspect
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from tensorglass.models.dataflow import Dataflow, GraphStep
from tensorglass.models.diffing.search.reference import Visit
from tensorglass.nesting import flattened, tensors_in, top_level
from tensorglass.saved_state import SavedState
from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import FORMATS
from toolkit.ops.arrays import as_array, to_torch

# ONNX's names for torch's functions, where they are not simply the same with a capital.
_OPS = {
    "bmm": "MatMul", "matmul": "MatMul", "linear": "Gemm", "conv1d": "Conv", "conv2d": "Conv",
    "permute": "Transpose", "view": "Reshape", "chunk": "Split", "cat": "Concat", "truediv": "Div",
    "iadd": "Add", "radd": "Add", "rmul": "Mul", "contiguous": "Identity", "clone": "Identity",
    "detach": "Identity", "to": "Cast", "float": "Cast", "type_as": "Cast",
}  # fmt: skip


class TorchSource:
    """It runs in eval mode with no gradients, on copies of the feeds, and is left as it was."""

    def __init__(self, module: Any, feeds: Mapping[str, Any]) -> None:
        self.module, self.feeds = module, feeds
        self.formats = {
            FORMATS.get(str(p.dtype).removeprefix("torch.")) for p in module.parameters()
        }

    def run(self) -> Any:
        try:
            with _in_eval_mode(self.module) as saved:
                return saved.unshared(self._call(self._tensors()))
        except Exception as error:  # the user's own code
            raise refusal(
                "diff",
                f"the module failed on the feeds {brief(list(self.feeds))}: {error!r}.",
                "Name the feeds as its forward() does, or give them in its order.",
            ) from error

    def _tensors(self) -> dict[str, Any]:
        like = next((p for p in self.module.parameters() if p.is_floating_point()), torch.zeros(0))
        tensors = {name: to_torch(x.copy()).to(like.device) for name, x in self.feeds.items()}
        return {n: x.to(like.dtype) if x.is_floating_point() else x for n, x in tensors.items()}

    def _call(self, tensors: dict[str, Any]) -> Any:
        try:
            takes_names = tensors.keys() <= inspect.signature(self.module.forward).parameters.keys()
        except ValueError:  # a traced module has no signature
            takes_names = False
        return self.module(**tensors) if takes_names else self.module(*tensors.values())

    def play(self, visit: Visit) -> None:
        watcher, tensors = _Watcher(visit), self._tensors()
        for name, tensor in tensors.items():
            watcher.note(name, tensor)
        with _in_eval_mode(self.module):
            with watcher.following(self.module), watcher:
                result = self._call(tensors)
            leaves = flattened(top_level(result, "reference"))
            outputs = [
                watcher.name_of(leaf.value) or watcher.step("", "output", [], [leaf.value])[0]
                for leaf in leaves
            ]
        self.flow = Dataflow(watcher.steps, self.feeds, outputs)


@contextmanager
def _in_eval_mode(root: Any) -> Iterator[SavedState]:
    """Its state is put back afterwards, so that a cache in it is the same in every run."""
    # The parameters may be huge, and a forward pass only reads them.
    saved = SavedState(root, should_copy=lambda x: not isinstance(x, torch.nn.Parameter))
    with ExitStack() as undo, torch.no_grad():
        undo.callback(saved.restore)
        for module in list(root.modules()):
            undo.callback(setattr, module, "training", module.training)
            module.training = False
        yield saved


class _Watcher(torch.overrides.TorchFunctionMode):
    def __init__(self, visit: Visit) -> None:
        super().__init__()
        self.visit, self.within = visit, [""]
        self.steps: list[GraphStep] = []
        self.names: dict[int, tuple[weakref.ref[Any], str]] = {}

    @contextmanager
    def following(self, root: Any) -> Iterator[None]:
        """Keep the dotted name of the submodule that is running at the end of `within`."""
        names = {module: name for name, module in root.named_modules()}

        def enter(module: Any, _: object) -> None:
            self.within.append(names[module])

        def leave(*_: object) -> None:
            self.within.pop()

        with ExitStack() as hooks:
            for module in names:
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.callback(module.register_forward_pre_hook(enter).remove)
                    hooks.callback(module.register_forward_hook(leave).remove)
            yield

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        word = getattr(function, "__name__", "call").strip("_")
        if made := _tensors_in(args[0] if word == "setitem" else result):
            given = _tensors_in([args, list((kwargs or {}).values())])
            self.step(self.within[-1], word, [self.name_of(x) or "a weight" for x in given], made)
        return result

    def step(self, module: str, word: str, inputs: list[str], made: list[Any]) -> tuple[str, ...]:
        stem = f"{module}.{word}#{len(self.steps)}".lstrip(".")
        outputs = tuple(f"{stem}[{k}]" for k in range(len(made))) if made[1:] else (stem,)
        self.steps.append(
            GraphStep(module, _OPS.get(word, word.capitalize()), tuple(inputs), outputs)
        )
        for name, tensor in zip(outputs, made, strict=True):
            self.note(name, tensor)
        return outputs

    def note(self, name: str, tensor: Any) -> None:
        if isinstance(tensor, torch.Tensor):
            self.names[id(tensor)] = weakref.ref(tensor), name
        try:
            value = as_array("diff", tensor)
        except ToolkitError:  # sparse, quantised or nested
            return
        self.visit(name, value)

    def name_of(self, tensor: object) -> str | None:
        alive, name = self.names.get(id(tensor), (lambda: None, None))
        return name if alive() is tensor else None


def _tensors_in(value: object) -> list[Any]:
    return [x for _, x in tensors_in(value, read_attributes=False) if isinstance(x, torch.Tensor)]
