"""Quantising beside a plain cast, torchao and ONNX Runtime. Each works its own scales out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from math import isqrt

import numpy as np

from tensorglass.bench.cases import USUAL_SIZE
from tensorglass.bench.clock import in_turns
from tensorglass.bench.results import CAST, MOST_NEAR_TIES, OURS
from toolkit.errors import one_of, whole_number
from toolkit.inference import runtime
from toolkit.inference.onnx_files import OnnxFile
from toolkit.kernels.pool import thread_count
from toolkit.on_demand import imported
from toolkit.ops.bits import pack
from toolkit.ops.cast import cast
from toolkit.ops.devices import gpu_module
from toolkit.ops.quantize import quantize, target_of
from toolkit.progress import progress
from toolkit.tables import Document, Report, Table

CASES = {
    "mxfp4": ("mxfp4", None),
    "nvfp4": ("nvfp4", None),
    "int8, axis=0": ("int8", 0),
    "int8, axis=1": ("int8", 1),
}
PER_CHANNEL = """<ir_version: 10, opset_import: ["": 21]> g (float[m,n] x) => (int8[m,n] y) {{
    other = Constant<value_ints=[{other}]>()  limit = Constant<value_float=127.0>()  sizes = Abs(x)
    top = ReduceMax<keepdims=0>(sizes, other)  scale = Div(top, limit)
    y = QuantizeLinear<axis={axis}, output_dtype=3>(x, scale) }}"""


@dataclass(frozen=True, repr=False)
class Scalings(Report):
    """`seconds[case][contender]`. A peer is absent where it cannot do a case, or gets it wrong."""

    seconds: dict[str, dict[str, float]]

    def document(self) -> Document:
        names = list(dict.fromkeys(name for row in self.seconds.values() for name in row))
        rows = [
            (
                case,
                *(f"{row[n] * 1e3:.3g}" if n in row else "-" for n in names),
                f"{row[OURS] / row[CAST]:.2f}x",
            )
            for case, row in self.seconds.items()
        ]
        return [Table(("quantize, fresh, ms", *names, "of a plain cast's time"), rows)]


def quantizing(size: int = USUAL_SIZE, *, device: str = "cpu") -> Scalings:
    """Time `tk.quantize` on a square float32 weight of about `size` elements."""
    side = max(32, isqrt(whole_number("bench", "size", size, least=1)) // 32 * 32)
    if one_of("bench", "device", device, ("cpu", "cuda")) == "cuda":
        gpu_module("bench")
        return Scalings(imported("tensorglass.bench.scaled_on_gpu").race(CASES, side))
    x, seconds = np.random.default_rng(0).standard_normal((side, side), np.float32), {}
    for case, (to, axis) in progress(CASES.items(), "quantize", "cases"):
        calls: dict[str, Callable[[], object]] = {
            OURS: partial(quantize, x, to, axis=axis),
            CAST: partial(cast, x, target_of("bench", to)[0]),
        }
        wanted = pack(quantize(x, to, axis=axis).values)
        for name, call in _peers(x, to, axis).items():
            if np.mean(call().view(np.uint8).ravel() != wanted) < MOST_NEAR_TIES:
                calls[name] = call
        seconds[case] = dict(zip(calls, in_turns(list(calls.values()), 7), strict=True))
    return Scalings(seconds)


def _peers(x: np.ndarray, to: str, axis: int | None) -> dict[str, Callable[[], np.ndarray]]:
    found: dict[str, Callable[[], np.ndarray]] = {}
    if axis is not None:
        model = imported("onnx.parser").parse_model(PER_CHANNEL.format(axis=axis, other=1 - axis))
        session = runtime.open_session(
            "bench", OnnxFile(model, None), runtime.session_options(spin=True)
        )
        found["ONNX Runtime"] = lambda: session.run(None, {"x": x})[0]
    if find_spec("torchao"):
        found["torchao"] = partial(_with_torchao, x, to, axis)
    return found


def _with_torchao(x: np.ndarray, to: str, axis: int | None) -> np.ndarray:
    torch = imported("torch")
    torch.set_num_threads(thread_count())
    tensor = torch.from_numpy(x)
    if to == "mxfp4":
        mx = imported("torchao.prototype.mx_formats.mx_tensor")
        values = mx.to_mx(tensor, torch.float4_e2m1fn_x2, 32)[1]
    elif to == "nvfp4":
        nv = imported("torchao.prototype.mx_formats.nvfp4_tensor")
        values = nv.nvfp4_quantize(tensor, 16, nv.per_tensor_amax_to_scale(tensor.abs().max()))[1]
    else:
        ao, block = imported("torchao.quantization"), (len(x), 1) if axis else (1, len(x))
        how = ao.choose_qparams_affine(
            tensor, ao.MappingType.SYMMETRIC, block, torch.int8, -127, 127
        )
        values = ao.quantize_affine(tensor, block, *how, torch.int8)
    return values.view(torch.uint8).numpy()
