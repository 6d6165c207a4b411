"""How each contender does a case, in the fastest way that it offers.

Each is given a case, its inputs and arrays for its outputs. It returns two functions: one that
fills those arrays, and one that makes fresh outputs. It raises if it cannot do the case.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorglass.bench.cases import Case
from tensorglass.compare import frameworks
from toolkit.formats import FORMATS
from toolkit.inference import runtime
from toolkit.kernels.pool import spread, thread_count
from toolkit.on_demand import imported
from toolkit.ops.arrays import to_torch
from toolkit.ops.bits import unpack
from toolkit.ops.cast import cast
from toolkit.ops.cat import cat
from toolkit.ops.split import split

Arrays = Sequence[Any]
Ways = tuple[Callable[[], Any], Callable[[], Any]]
Contender = Callable[[Case, Arrays, Arrays], Ways]


def ours(case: Case, inputs: Arrays, outs: Arrays) -> Ways:
    fresh = {
        "cast": partial(cast, inputs[0], case.to),
        "cat": partial(cat, inputs, case.axis),
        "split": partial(split, inputs[0], case.parts, axis=case.axis),
    }[case.op]
    return partial(fresh, out=outs if case.op == "split" else outs[0]), fresh


def with_numpy(case: Case, inputs: Arrays, outs: Arrays, library: Any = np) -> Ways:
    """CuPy speaks the same words."""
    if case.op == "cast":
        fill = partial(library.copyto, outs[0], inputs[0], "unsafe")
        return fill, partial(inputs[0].astype, case.to)
    if case.op == "cat":
        fresh = partial(library.concatenate, inputs, case.axis)
        return partial(fresh, out=outs[0]), fresh
    views = library.split(inputs[0], case.parts, case.axis)
    return lambda: list(map(library.copyto, outs, views)), lambda: [v.copy() for v in views]


def with_torch(case: Case, inputs: Arrays, outs: Arrays) -> Ways:
    torch = imported("torch")
    if isinstance(inputs[0], np.ndarray):
        torch.set_num_threads(thread_count())
        inputs, outs = list(map(to_torch, inputs)), list(map(to_torch, outs))
    if case.op == "cast":
        return partial(outs[0].copy_, inputs[0]), partial(inputs[0].to, outs[0].dtype)
    if case.op == "cat":
        fresh = partial(torch.cat, inputs, case.axis)
    else:
        fresh = partial(torch.split_copy, inputs[0], outs[0].shape[case.axis], case.axis)
    return partial(fresh, out=outs if case.op == "split" else outs[0]), fresh


def with_runtime(case: Case, inputs: Arrays, outs: Arrays) -> Ways:
    """Bound once beforehand, so that none of our own wrapping is counted against it."""
    feeds = {f"x{k}": x for k, x in enumerate(inputs)}
    names, row = [f"y{k}" for k in range(len(outs))], FORMATS[case.to or case.dtype]
    operator = {
        "cast": f"Cast<to={row.onnx_number}>",
        "cat": f"Concat<axis={case.axis}>",
        "split": f"Split<axis={case.axis}, num_outputs={case.parts}>",
    }[case.op]
    model = frameworks.one_node_model(
        f"{', '.join(names)} = {operator}({', '.join(feeds)})", feeds, 23, row
    )
    options = runtime.session_options(spin=True)
    options.enable_cpu_mem_arena = False  # or its fresh outputs would be recycled ones
    session = runtime.open_session("bench", model.file, options)
    filling, making = session.io_binding(), session.io_binding()
    for binding in (filling, making):
        for name, x in feeds.items():
            number = FORMATS[case.dtype].onnx_number
            binding.bind_input(name, "cpu", 0, number, x.shape, x.ctypes.data)
    for name, out in zip(names, outs, strict=True):
        filling.bind_output(name, "cpu", 0, row.onnx_number, out.shape, out.ctypes.data)
    is_checked = row.bits >= 8

    def fill() -> None:
        nonlocal is_checked
        session.run_with_iobinding(filling)
        if not is_checked:  # it writes packed: spread them out once, for the check
            packed = outs[0].view(np.uint8)[: -(-outs[0].size * row.bits // 8)]
            outs[0][...], is_checked = unpack(packed, row, outs[0].shape), True

    def fresh() -> None:
        for name in names:
            making.bind_output(name, "cpu")
        session.run_with_iobinding(making)

    return fill, fresh


def plain_copy(traffic: int) -> Ways:
    """memcpy on the same threads, reading and writing `traffic` bytes in all."""
    source, target = np.ones((2, traffic // 2), np.uint8)

    def copy(into: np.ndarray) -> None:
        spread(lambda a, b: np.copyto(into[a:b], source[a:b]), source.size, traffic)

    return partial(copy, target), lambda: copy(np.empty_like(source))


def learners(function: Callable[..., Any]) -> Contender:
    """`function(*inputs, *outputs)` fills the outputs."""

    def contender(_: Case, inputs: Arrays, outs: Arrays) -> Ways:
        def like(out: Any) -> Any:
            return np.empty_like(out) if isinstance(out, np.ndarray) else out.empty_like()

        return partial(function, *inputs, *outs), lambda: function(*inputs, *map(like, outs))

    return contender


def on_host() -> dict[str, Contender]:
    found: dict[str, Contender] = {"NumPy": with_numpy, "ONNX Runtime": with_runtime}
    return found | ({"torch": with_torch} if frameworks.has_torch() else {})
