"""The loops that touch every element: ordinary Numba kernels, for the CPU and for CUDA."""

from toolkit.on_demand import on_demand

__getattr__ = on_demand(__name__, {"cpu": "toolkit.kernels.cpu", "rules": "toolkit.kernels.rules"})
