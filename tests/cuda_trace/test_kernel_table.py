import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numba
import numpy as np
import pytest
from numba import cuda

import toolkit as tk
from tensorglass.course.cases import cases_of
from tensorglass.course.source import evaluate, exercises
from tensorglass.cuda_trace.findings import run_traced
from tests.cuda_trace.kernel_table import REFUSED, SOUND, UNSOUND, X, kernel_of

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
needs_the_compiler = pytest.mark.skipif(
    SIMULATED or not find_spec("numba_cuda"), reason="needs numba-cuda's real compiler"
)


def traced(body):
    out = np.zeros(64, np.float32)
    return run_traced(kernel_of(body), 2, 32, (X.copy(), out)).faults, out


def ptx_of(kernel, *arguments):
    types = tuple(map(numba.typeof, arguments))
    device = SimpleNamespace(compute_capability=(7, 5))  # asked for by each device function
    with patch("numba.cuda.dispatcher.get_current_device", lambda: device):
        return cuda.compile_ptx(kernel.py_func, numba.void(*types), cc=(7, 5))[0]


def really_builds(kernel, folder, *arguments):
    """Through NVIDIA's compiler, and then its assembler, which is what counts shared memory."""
    try:
        (folder / "k.ptx").write_text(ptx_of(kernel, *arguments))
    except Exception:
        return False
    nvidia = find_spec("nvidia").submodule_search_locations
    ptxas = next(found for root in nvidia for found in Path(root).glob("*/bin/ptxas*"))
    is_linked_later = "nocopy_reshape" in (folder / "k.ptx").read_text()  # from numba-cuda's C
    command = [ptxas, "-O0", "-arch=sm_75", "k.ptx", *(["-c"] if is_linked_later else [])]
    return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_gives_a_gpus_values(name):
    body, expected = SOUND[name]
    faults, out = traced(body)
    assert faults == ()
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_has_the_line_and_a_plain_reason(name):
    body, words = REFUSED[name]
    (fault,), out = traced(body)
    assert fault.kind == "does not compile" and not out.any()
    if name != "in a helper":
        assert fault.line == 4 + body.count("\n") and body.splitlines()[-1] in fault.message
    assert words in fault.message.replace(body.splitlines()[-1], "")


@pytest.mark.parametrize("name", UNSOUND)
def test_a_planted_fault_is_found(name):
    body, kinds, words = UNSOUND[name]
    faults, _ = traced(body)
    assert {fault.kind for fault in faults} == kinds and words in faults[0].message


@needs_the_compiler
@pytest.mark.slow
def test_the_real_compiler_refuses_just_what_we_do(tmp_path):
    table = {name: row[0] for name, row in (SOUND | REFUSED | UNSOUND).items()}
    refused = {
        name for name, body in table.items() if not really_builds(kernel_of(body), tmp_path, X, X)
    }
    assert refused == {*REFUSED, "too much shared"}


@needs_the_compiler
def test_every_solution_really_compiles(tmp_path):
    tasks = [task for task in exercises().values() if task.is_cuda]
    assert len(tasks) >= 8
    for task in tasks:
        arguments = next(cases_of(task))[2:]
        assert really_builds(evaluate(task.solved, task.name), tmp_path, *arguments), task.name


@pytest.mark.parametrize("body", ["out[i] = np.sum(x)", "out[i] = np.sum(x[i])"])
def test_a_sum_is_refused_unless_numba_cuda_really_builds_it(body):
    tk.cast([1.5], "int8")  # compiling for the CPU teaches Numba more of NumPy
    faults, _ = traced(body)
    if not find_spec("numba_cuda"):
        assert "cannot use" in faults[0].message and "np.sum" in faults[0].message
    elif not SIMULATED:
        assert not faults and ptx_of(kernel_of(body), X, X)


@pytest.mark.slow
def test_in_the_simulator():
    chosen = (
        "jitable or device or butterfly or misaligned or astype or each or overlapping or decorat"
    )
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).parent, "-k", chosen]
    run = subprocess.run(
        command,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout
