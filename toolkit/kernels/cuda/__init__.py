"""The CUDA kernels: the twin of `cpu`. Each is queued on its target's stream, and not waited for.

Memory is the limit on a GPU, so neighbouring threads take neighbouring words, of 16 bytes where
the tensor allows. Every loop is a grid-stride loop. The hot ones use `while`, because a `range`
with a run-time step costs each thread a division.

Read `cast.py` first, then `copy.py` for split and cat, and `scaled_runs.py` for quantising.
`driver.py` and `instructions.py` hold what is particular to numba-cuda. All of it is private.
"""

from toolkit.kernels.cuda.cast import run_cast
from toolkit.kernels.cuda.copy import run_copy
from toolkit.kernels.cuda.pack import run_pack
from toolkit.kernels.cuda.strided import run_strided
from toolkit.kernels.numba_cuda import prepare_compiler

prepare_compiler()

__all__ = ["run_cast", "run_copy", "run_pack", "run_strided"]
