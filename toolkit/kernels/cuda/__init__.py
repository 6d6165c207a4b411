"""The CUDA kernels: the twin of `cpu`. Each is queued on its target's stream, and not waited for.

Every loop is a grid-stride loop, so neighbouring threads touch neighbouring memory. The hot ones
use `while`, because a `range` with a run-time step costs each thread a division.
"""

from toolkit.kernels.cuda.cast import run_cast
from toolkit.kernels.cuda.copy import run_copy, run_restride
from toolkit.kernels.cuda.pack import run_pack
from toolkit.kernels.cuda.scaled import LONGEST_BLOCK, run_scaled

__all__ = ["LONGEST_BLOCK", "run_cast", "run_copy", "run_pack", "run_restride", "run_scaled"]
