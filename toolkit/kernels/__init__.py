"""The loops that touch every element: ordinary Numba kernels, for the CPU and for CUDA.

A *rule* is a plain function from one bit pattern to another, and a *kernel* is a loop compiled
around some rules. Read `rules.py` first, then `routes.py`, which picks rules for a pair of types,
and `cast.py`, the loop. `copy.py` is split and cat, and `scaled.py` is quantising. `machine.py`
and `instructions.py` hold the intrinsics, each with a twin in plain Python.

`rules` is public, and so are the names that lessons import: docs/api.md lists them.
"""

from toolkit.on_demand import on_demand

__getattr__ = on_demand(__name__, {"cpu": "toolkit.kernels.cpu", "rules": "toolkit.kernels.rules"})
