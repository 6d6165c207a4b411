"""`tk.bench`: our kernels beside the installed peers and a plain copy, all in one run.

Each answer is checked before it is timed, and the contenders take turns. Read `throughput.py`
first: it races the `cases.py` among the `contenders.py`. `scaled_casts.py` is quantising, and
`responsiveness.py` is latency. `gpu.py`, `scaled_on_gpu.py` and `bandwidth.py` are for a GPU.

The names in `__all__` are public. The modules are private.
"""

from tensorglass.bench.cases import CASES
from tensorglass.bench.responsiveness import latency
from tensorglass.bench.scaled_casts import quantizing
from tensorglass.bench.throughput import run

__all__ = ["CASES", "latency", "quantizing", "run"]
