"""The CPU's kernels under one name. The `cuda` package offers the same on a GPU."""

from toolkit.kernels.cast import run_cast
from toolkit.kernels.copy import copy_order, run_copy
from toolkit.kernels.pack import run_pack

__all__ = ["copy_order", "run_cast", "run_copy", "run_pack"]
