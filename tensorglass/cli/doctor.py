"""`tensorglass doctor`: what works here, and the command that fixes what does not."""

import platform
from argparse import Namespace
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import toolkit as tk
from tensorglass import samples
from tensorglass.course.warming import compile_course
from toolkit.kernels.pool import thread_count

PIP = "python -m pip install --upgrade"
PACKAGES = ("numpy", "numba", "ml_dtypes", "matplotlib", "onnx", "onnxruntime")


class Check(NamedTuple):
    name: str
    run: Callable[[], str]
    fix: str


def _versions() -> str:
    found = ", ".join(f"{name} {import_module(name).__version__}" for name in PACKAGES)
    return f"Python {platform.python_version()}, {found}"


def _compute(device: str) -> None:
    """Every operation, and each kernel of split and cat, against answers that NumPy can give."""
    x = np.arange(192, dtype=np.float32).reshape(16, 12) % 7
    small = tk.cast(x, "int4", device=device)
    unpacked = tk.unpack(tk.pack(small, device=device), "int4", x.shape, device=device)
    trials: dict[str, tuple[ArrayLike, ArrayLike]] = {
        "cast": (tk.cast([0.3, 470.0], "e4m3", device=device).astype(float), [0.3125, 448]),
        "bitcast": (tk.bitcast(x, "int32", device=device), x.view(np.int32)),
        "quantize": (
            tk.dequantize(tk.quantize(x - 3, "mxfp4", device=device), device=device),
            x - 3,
        ),
        "pack": (unpacked.astype(float), x),
    }
    for sizes in ([5, 0, 7], [2] * 6, [1, 1, 1]):
        whole = x[:, : sum(sizes)]
        pieces = tk.split(whole.copy(), sizes=sizes, axis=1, device=device)
        trials[f"split into {sizes}"] = pieces[-1], whole[:, -sizes[-1] :]
        trials[f"cat of {sizes}"] = tk.cat(pieces, 1, device=device), whole
    for name, (got, wanted) in trials.items():
        if not np.array_equal(got, wanted):
            raise ArithmeticError(f"{name} gave a wrong answer")


def _compile() -> str:
    _compute("cpu")
    return f"kernels run, on up to {thread_count()} threads"


def _cache() -> str:
    if (folder := import_module("toolkit.kernels.cache").cache_folder()) is None:
        raise LookupError("no folder is writable, so every new kernel process compiles again")
    return folder


def _model() -> str:
    images, labels = samples.digits()
    right = tk.infer(samples.DIGITS_MODEL, images, "digit", "id")[0] == labels
    return f"the sample model reads {right.mean():.0%} of its digits"


def _widgets() -> str:
    from jupyter_core.paths import jupyter_path

    from tensorglass import explore

    if not explore.split().stage.value:
        raise RuntimeError("an explorer drew nothing")
    extension = Path("@jupyter-widgets", "jupyterlab-manager")
    if not any(
        (folder / extension).is_dir() for folder in map(Path, jupyter_path("labextensions"))
    ):
        raise ImportError("JupyterLab's widget extension is missing")
    return f"ipywidgets {version('ipywidgets')} in JupyterLab {version('jupyterlab')}"


def _tracer() -> str:
    """Lesson 10 needs this with no GPU too. A numba-cuda that is too old for Numba breaks it."""
    from tensorglass.cuda_trace.traces import trace

    def copy(x: np.ndarray) -> None:
        x[0] = x[1]

    if faults := trace(import_module("numba.cuda").jit(copy), 1, 1, np.ones(2)).faults:
        raise RuntimeError(faults[0].message)
    return "CUDA kernels can be traced"


def _cuda() -> str:
    try:
        gpu = import_module("toolkit.ops.devices").gpu_module("doctor")
    except tk.ToolkitError as error:
        raise LookupError(f"{error.cause} The course needs none") from None
    _compute("cuda")
    return f"cast, split, cat, bitcast, pack and quantize ran on {gpu.driver.gpu_name()}"


CHECKS = (
    Check("versions", _versions, f"{PIP} {' '.join(PACKAGES)}"),
    Check("compile", _compile, f"{PIP} --force-reinstall numba"),
    Check("cache", _cache, "set NUMBA_CACHE_DIR to a folder that you can write to"),
    Check("model", _model, f"{PIP} --force-reinstall onnxruntime"),
    Check("widgets", _widgets, f"{PIP} --force-reinstall ipywidgets jupyterlab jupyterlab_widgets"),
    Check("tracer", _tracer, f"{PIP} numba numba-cuda, or python -m pip uninstall numba-cuda"),
    Check("cuda", _cuda, f'with an NVIDIA driver, {PIP} "numba-cuda[cu12]"'),
)


def doctor(options: Namespace) -> int:
    """Run every check, or with `--gpu` the long check of the GPU alone. 1 means that one failed."""
    if options.gpu:
        import_module("toolkit.ops.devices").gpu_module("doctor")
        return import_module("tensorglass.cli.gpu_doctor").check_gpu()
    is_broken = False
    for check in CHECKS:
        try:
            print(f"ok    {check.name:9}{check.run()}", flush=True)
        except Exception as error:
            is_absent = type(error) is LookupError  # something optional is not there
            is_broken |= not is_absent
            cause = " ".join(str(error).split())[:200].rstrip(".")
            print(f"{'note' if is_absent else 'FAIL':6}{check.name:9}{cause}.")
            print(f"{'':15}To fix: {check.fix}")
    if options.warm and not is_broken:
        compile_course()
        print(f"ok    {'warm':9}the kernels that the lessons use are compiled")
    return int(is_broken)
