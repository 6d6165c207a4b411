"""Compiles the kernels that the course uses before a lesson has to wait for them."""

import numpy as np

import toolkit as tk
from toolkit.formats import FORMATS
from toolkit.progress import progress


def compile_everything() -> None:
    from tensorglass import show

    for source in progress(FORMATS, "compiling", "types"):
        x = tk.cast(np.ones(8, np.float32), source)
        for target in FORMATS:
            tk.cast(x, target)
        if 0 < FORMATS[source].bits < 8:
            tk.unpack(tk.pack(x), source, x.shape)
    show.quantize(np.ones((2, 2), np.float32), "uint4", axis=1)
