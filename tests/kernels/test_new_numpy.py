"""numba-cuda beside NumPy 2.5, which removed `np.row_stack`. On an older NumPy we remove it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import SIMULATED, STAND_IN

START = f"""
import numpy as np
import numba
numba.njit(lambda: 0)()  # Numba itself asks for the name by NumPy's version
vars(np).pop("row_stack", None)
if {STAND_IN}:
    from tests.stand_in import driver
    driver.install()
import toolkit as tk
"""
USES = {
    "kernels": """
x = np.arange(64, dtype="f4") % 5
half = tk.split(tk.cast(x, "float16", device="cuda"), 2, device="cuda")[1]
assert (tk.dequantize(tk.quantize(half, "mxfp4", device="cuda")) == x[32:]).all()
""",
    "tracer": """
from numba import cuda
def fill(out):
    out[cuda.grid(1)] = 1
assert not tk.trace(cuda.jit(fill), 1, 2, np.zeros(2)).faults
""",
}


@pytest.mark.gpu
@pytest.mark.skipif(SIMULATED, reason="the simulator compiles nothing")
@pytest.mark.parametrize("use", USES)
def test_it_compiles_and_numpy_is_left_as_it_was(use):
    code = f"{START}{USES[use]}assert not hasattr(np, 'row_stack')"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
