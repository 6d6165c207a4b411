"""`tk.bench`: our kernels beside the installed peers and a plain copy, all in one run."""

from toolkit.bench.cases import CASES
from toolkit.bench.responsiveness import latency
from toolkit.bench.scaled_casts import quantizing
from toolkit.bench.throughput import run

__all__ = ["CASES", "latency", "quantizing", "run"]
