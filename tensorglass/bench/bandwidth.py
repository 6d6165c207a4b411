"""How fast each operation moves bytes on a GPU, beside a plain copy of as many bytes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tensorglass.bench import contenders
from tensorglass.bench.cases import CASES
from tensorglass.bench.clock import in_turns
from tensorglass.bench.gpu import GpuBench, repeated
from toolkit.formats import BLOCK_FORMATS
from toolkit.ops.cast import cast
from toolkit.ops.device_arrays import DeviceArray
from toolkit.ops.quantize import dequantize, quantize
from toolkit.ops.quantized import where_they_are
from toolkit.ops.split import split

REPEATS = 3
# Each scheme's source type, its arguments, and how many times it must read the source.
SCHEMES: dict[str, tuple[str, dict[str, Any], int]] = {
    **{name: ("float32", {"to": name}, 1) for name in BLOCK_FORMATS if name.startswith("mx")},
    "bfloat16 to mxfp4": ("bfloat16", {"to": "mxfp4"}, 1),
    "bfloat16 to mxfp8_e4m3": ("bfloat16", {"to": "mxfp8_e4m3"}, 1),
    "nvfp4": ("float32", {"to": "nvfp4"}, 2),
    "uint4, block=128": ("float32", {"to": "uint4", "block": 128}, 1),
    "int8, axis=0": ("float32", {"to": "int8", "axis": 0}, 1),
    "int8, axis=1": ("float32", {"to": "int8", "axis": 1}, 2),
    "int8": ("float32", {"to": "int8"}, 2),
}


class Speed(NamedTuple):
    name: str
    bytes_per_second: float
    of_a_copy: float


class Work(NamedTuple):
    name: str
    call: Callable[[], object]
    traffic: int  # the bytes that it must read and write


def speeds(bench: GpuBench, side: int) -> Iterator[Speed]:
    """On tensors of about `side` by `side` elements. Each is a whole call, with Python's share."""
    for name, call, traffic in workloads(bench, side):
        ours, copy = in_turns([call, bench.plain_copy(traffic)[0]], REPEATS, bench.time)
        yield Speed(name, traffic / ours, copy / ours)


def workloads(bench: GpuBench, side: int) -> Iterator[Work]:
    """The benchmark's cases, strided casts, and each scheme there and back."""
    for name, case in CASES.items():
        whole = repeated(case.sample(), case.shape_for(side * side))
        if case.op == "cast":
            inputs, outs = [whole], [_as_ours(cast(whole, case.to))]
        else:
            pieces = [*map(_as_ours, split(whole, case.parts, axis=case.axis))]
            inputs, outs = ([whole], pieces) if case.op == "split" else (pieces, [whole])
        traffic = sum(x.nbytes for x in (*inputs, *outs))
        yield Work(name, contenders.ours(case, inputs, outs)[0], traffic)

    normal = CASES["float32 to float16"].sample()
    square = repeated(normal, (side, side))
    views = {
        "left half": split(square, 2, axis=1, copy=False)[0],
        "transposed": replace(square, strides=square.strides[::-1]),
    }
    for name, view in views.items():
        out = cast(view, "float16")
        call = partial(cast, view, "float16", out=out)
        yield Work(f"float32 to float16, {name}", call, view.nbytes + out.nbytes)

    for name, (dtype, how, reads) in SCHEMES.items():
        source = _as_ours(cast(square, dtype))
        x = bench.with_quick_allocator(source)
        quantized = quantize(x, **how)
        scales = [each for each in where_they_are(quantized) if each is not None]
        narrow = side * side * quantized.element.dtype.itemsize + sum(s.nbytes for s in scales)
        yield Work(f"quantize {name}", partial(quantize, x, **how), reads * source.nbytes + narrow)
        if dtype == "float32":
            yield Work(f"dequantize {name}", partial(dequantize, quantized), narrow + source.nbytes)


def _as_ours(result: Any) -> DeviceArray:
    return DeviceArray.of("bench", result)
