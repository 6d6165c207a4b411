"""Quantising on a GPU, beside the same arithmetic written in torch, eager and compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorglass.bench.cases import CASES
from tensorglass.bench.clock import in_turns
from tensorglass.bench.gpu import GpuBench, repeated
from tensorglass.bench.results import CAST, MOST_NEAR_TIES, OURS
from toolkit.on_demand import imported
from toolkit.ops.arrays import as_array
from toolkit.ops.cast import cast
from toolkit.ops.quantize import quantize, target_of
from toolkit.progress import progress

REPEATS = 3


def race(cases: dict[str, tuple[str, int | None]], side: int) -> dict[str, dict[str, float]]:
    """Each contender's seconds for each case, of those that give our codes."""
    bench, seconds = GpuBench(), {}
    x = bench.with_quick_allocator(repeated(CASES["float32 to float16"].sample(), (side, side)))
    for case, (to, axis) in progress(cases.items(), "quantize", "cases"):
        calls: dict[str, Callable[[], object]] = {
            OURS: partial(quantize, x, to, axis=axis),
            CAST: partial(cast, x, target_of("bench", to)[0]),
        }
        if "torch" in bench.peers:
            calls |= _in_torch(x, to, axis)
        times = in_turns(list(calls.values()), REPEATS, bench.time)
        seconds[case] = dict(zip(calls, times, strict=True))
    return seconds


def _in_torch(x: Any, to: str, axis: int | None) -> dict[str, Callable[[], object]]:
    torch = imported("torch")
    values = as_array("bench", quantize(x, to, axis=axis).values)
    codes = torch.from_numpy(values.view(np.uint8)).to(x.device)
    eager: Any = {"mxfp4": _mxfp4, "nvfp4": _nvfp4, "int8": partial(_int8, axis=axis or 0)}[to]
    found: dict[str, Callable[[], object]] = {}
    for name, function in (("torch", eager), ("torch.compile", torch.compile(eager))):
        try:
            theirs = function(x)[0].view(torch.uint8).reshape(codes.shape)
        except RuntimeError:  # compiling needs Triton, and a recent GPU
            continue
        if (theirs != codes).sum() < MOST_NEAR_TIES * codes.numel():
            found[name] = partial(function, x)
    return found


def _int8(x: Any, axis: int) -> tuple[Any, Any]:
    import torch

    scale = x.abs().amax(1 - axis, keepdim=True) / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


def _mxfp4(x: Any) -> tuple[Any, Any]:
    import torch

    blocks = x.view(-1, 32)
    exponent = ((blocks.abs().amax(1, keepdim=True).view(torch.int32) >> 23) - 2).clamp(min=1)
    return _e2m1_codes(blocks / (exponent << 23).view(torch.float32)), exponent.to(torch.uint8)


def _nvfp4(x: Any) -> tuple[Any, Any]:
    import torch

    blocks, global_scale = x.view(-1, 16), x.abs().amax() / (448 * 6)
    wanted = blocks.abs().amax(1, keepdim=True) / 6 / global_scale
    scale = wanted.clamp(2**-6, 448).to(torch.float8_e4m3fn)
    return _e2m1_codes(blocks / (scale.float() * global_scale)), scale


def _e2m1_codes(x: Any) -> Any:
    """A byte for each, as ours are. The steps are 0.5 up to 2, then 1 up to 4, and then 2."""
    import torch

    size = x.abs().clamp(max=6)
    upper = torch.where(size < 4, size.round() + 2, (size / 2).round() + 4)
    code = torch.where(size < 2, (size * 2).round(), upper)
    return torch.where(x.view(torch.int32) < 0, code + 8, code).to(torch.uint8)
