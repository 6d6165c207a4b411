"""Lets numba-cuda compile beside NumPy 2.5. This is the only place that knows of the clash.

numba-cuda 0.30 names `np.row_stack` when it loads its array functions, and NumPy 2.5 removed that
name. Its makers will not change it. So the name is lent for that one import, and then taken back.
"""

from importlib.util import find_spec

import numpy as np
from numba import config

from toolkit.on_demand import imported


def prepare_compiler() -> None:
    """Call this before the first CUDA kernel is compiled. After it, users' kernels compile too."""
    if hasattr(np, "row_stack") or config.ENABLE_CUDASIM or not find_spec("numba_cuda"):
        return
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        imported("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]
