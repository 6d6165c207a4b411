"""Every CUDA kernel, compiled for real GPUs. This needs NVIDIA's compiler, but no GPU."""

import itertools
import os
import re
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from tests import exact
from tests.conftest import SIMULATED
from toolkit.formats import FORMATS
from toolkit.kernels.routes import Options, route

if SIMULATED or not (find_spec("numba_cuda") or os.environ.get("REQUIRE_PTX")):
    pytest.skip("needs the cuda12 or cuda13 extra, and no simulator", allow_module_level=True)


def tensor(count, dtype, address=1024):
    dtype = np.dtype(dtype)
    return SimpleNamespace(
        size=count,
        nbytes=count * dtype.itemsize,
        dtype=dtype,
        address=address,
        shape=(count,),
        strides=(dtype.itemsize,),
    )


@pytest.fixture(scope="module")
def launches():
    """Each distinct kernel that the planner can ask for, with arguments that it would be given."""
    from toolkit.kernels import cuda, cuda_driver

    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            cuda_driver,
            "launch",
            lambda kernel, _, __, *arguments: found.setdefault(kernel, arguments),
        )
        patch.setattr(cuda, "_table", lambda *_: 1024)
        kernels = cuda.Kernels(0)
        for source, target, is_old in itertools.product(
            exact.NUMERIC, exact.NUMERIC, [False, True]
        ):
            steps = route(FORMATS[source], FORMATS[target], Options(fnuz_infinity_is_nan=is_old))
            kernels.convert(tensor(64, source), tensor(64, target), steps)
        for size, joining in itertools.product([1, 2, 4, 8, 16], [False, True]):
            for lanes in range(1, 5):
                kernels.copy_pieces(
                    tensor(64 * lanes, f"V{size}"), [tensor(64, f"V{size}")] * lanes, 64, joining
                )
            kernels.restride(tensor(64, f"V{size}"), tensor(64, f"V{size}"), packing=joining)
        for bits, address in itertools.product([2, 4, 6], [1, 2, 4, 8]):
            kernels.regroup(tensor(64, "u1", address), 8, tensor(8 * bits, "u1"), bits)
            kernels.regroup(tensor(8 * bits, "u1", address), bits, tensor(64, "u1"), 8)
    return found


@pytest.mark.parametrize("architecture", [(7, 5), (9, 0)], ids=["sm_75", "sm_90"])
@pytest.mark.parametrize("name", ["cast", "copy_pieces", "shuffle", "regroup", "restride"])
def test_every_kernel_compiles(launches, name, architecture, monkeypatch):
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    from toolkit.kernels.cuda_driver import typed

    device = SimpleNamespace(compute_capability=architecture)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    chosen = {
        kernel: arguments
        for kernel, arguments in launches.items()
        if kernel.py_func.__qualname__ == name
    }
    assert chosen
    for kernel, arguments in chosen.items():
        signature = (typeof(tuple(map(typed, arguments))),)
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=architecture)
        assert ".target sm_{}{}".format(*architecture) in ptx and ".entry" in ptx
        assert ".local" not in ptx, "a value was spilled from the registers"
        constants = kernel.py_func.__globals__["BODY"].py_func.__globals__
        if name == "shuffle" or (
            name == "cast" and constants["SIZE"] < 8
        ):  # else half may be unused
            assert re.search(r"(ld|st)\.global\S*\.(v2\.[ub]64|v4\.[ub]32)", ptx), (
                "no 16-byte access"
            )
        if name != "cast":
            assert not re.search(r"\.f(32|64)", ptx), "an index became a float"
