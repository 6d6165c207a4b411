"""The CPU's kernels under one name. The `cuda` package has their twins."""

from toolkit.kernels.cast import run_cast
from toolkit.kernels.copy import copy_order, run_copy
from toolkit.kernels.pack import run_pack
from toolkit.kernels.scaled import LONGEST_BLOCK, run_scaled

__all__ = ["LONGEST_BLOCK", "copy_order", "run_cast", "run_copy", "run_pack", "run_scaled"]
