"""`tk.bench`: our kernels beside the installed peers and a plain copy, all in one run."""

from tensorglass.bench.cases import CASES
from tensorglass.bench.responsiveness import latency
from tensorglass.bench.scaled_casts import quantizing
from tensorglass.bench.throughput import run

__all__ = ["CASES", "latency", "quantizing", "run"]
