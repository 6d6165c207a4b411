"""The same call in other frameworks. The line that is shown for a library is the line that is run.

Lines are built from checked integers and names in the format table, never from a user's text.
"""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from toolkit.errors import ToolkitError
from toolkit.formats import STRING, Format, format_of
from toolkit.inference.model import Model
from toolkit.inference.runtime import tiny_model
from toolkit.on_demand import imported
from toolkit.ops.arrays import as_array, plain, to_torch

Inputs = Mapping[str, np.ndarray]
NOT_INSTALLED, NO_SUCH_TYPE = "not installed", "cannot be tried"
USUAL_OPSET = 23 if onnxruntime.__version__.startswith("1.23.") else 24  # that one goes no further


@dataclass(frozen=True)
class Trial:
    """One framework's answer: its arrays, or why it gave none."""

    framework: str
    basis: str  # the version that was run, "written rule", or why it was not tried
    code: str
    result: tuple[np.ndarray, ...] | None = None
    refusal: str = ""
    agrees: bool | None = None  # with the ONNX spec; None if it could not be tried


def attempt(framework: str, basis: str, code: str, run: Callable[[], Any]) -> Trial:
    """What `run` returns or raises. `code` is the line that is shown for it."""
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = run()
            arrays = result if isinstance(result, list | tuple) else [result]
            return Trial(framework, basis, code, tuple(as_array("compare", x) for x in arrays))
    except Exception as error:  # each library has its own ways to say no
        return Trial(framework, basis, code, refusal=" ".join(str(error).split()))


def written(framework: str, code: str, run: Callable[[], Any]) -> Trial:
    """For a framework that is not run: `run` is our own code, which follows its rule."""
    return attempt(framework, "written rule", code, run)


def in_numpy(code: str, inputs: Inputs) -> Trial:
    scope = {"np": np, "ml_dtypes": ml_dtypes, **inputs}
    extra = f", ml_dtypes {ml_dtypes.__version__}" if "ml_dtypes" in code else ""
    return attempt("NumPy", np.__version__ + extra, code, lambda: eval(code, scope))


def has_torch() -> bool:
    return find_spec("torch") is not None


def in_torch(
    code: str, inputs: Inputs, rule: Callable[[], Any] | None = None, to: Format | None = None
) -> Trial:
    """Without torch, `rule` stands in for it, if there is one."""
    if not has_torch():
        if rule:
            return written("PyTorch", code, rule)
        return Trial("PyTorch", NOT_INSTALLED, code, refusal="Install torch to see this row.")
    torch = imported("torch")

    for fmt in [*(format_of(x.dtype) for x in inputs.values()), to]:
        if fmt and (fmt.bits < 8 or not hasattr(torch, fmt.name)):
            reason = f"It has no {fmt.name} to compute with."
            return Trial("PyTorch", NO_SUCH_TYPE, code, refusal=reason)

    def run() -> Any:
        tensors = {name: to_torch(plain(x).copy()) for name, x in inputs.items()}
        return eval(code, {"torch": torch, **tensors})

    return attempt("PyTorch", torch.__version__, code, run)


def one_node_model(code: str, inputs: Inputs, opset: int, to: Format | None = None) -> Model:
    """`code` is one node in ONNX's text syntax. Shapes are left undeclared."""

    def declared(name: str, fmt: Format | None) -> onnx.ValueInfoProto:
        if fmt is None:
            raise TypeError("this dtype cannot be fed to it")
        return onnx.helper.make_tensor_value_info(name, fmt.onnx_number, None)

    node = onnx.parser.parse_node(code)
    formats = [format_of(x.dtype) for x in inputs.values()]
    outputs = [declared(name, to or formats[0]) for name in node.output]
    return Model(tiny_model([node], list(map(declared, inputs, formats)), outputs, opset))


def in_runtime(code: str, inputs: Inputs, opset: int = 23, to: Format | None = None) -> Trial:
    def run() -> Any:
        try:
            return one_node_model(code, inputs, opset, to).run(inputs)
        except ToolkitError as error:  # the runtime's own words, without ours around them
            raise ValueError(without_source_code(error.detail) or error.cause) from None

    return attempt("ONNX Runtime", onnxruntime.__version__, code, run)


def without_source_code(message: str) -> str:
    """ONNX Runtime's reason, less the place and the condition in its C++ that come before it.

    >>> without_source_code("split.cc:81 Compute n >= 0 was false. All values must be >= 0")
    'All values must be >= 0'
    """
    reason = message.split("Status Message: ")[-1].strip()
    if re.fullmatch(r"sto[a-z]+", reason):  # all that it says is the C++ function that raised
        return "It cannot read this text as a number."
    for preamble in (r"^.* was false\. (?=\S)", r"^.*\[with .*\] ", r"^\S+\.(?:cc|h):\d+ \S+ "):
        reason = re.sub(preamble, "", reason, flags=re.DOTALL)
    return reason


def numpy_type(fmt: Format) -> str:
    if fmt is STRING:
        return "str"
    return f"{'ml_dtypes' if fmt.is_narrow else 'np'}.{fmt.name}"
