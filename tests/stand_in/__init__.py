"""A stand-in for NVIDIA's driver, under which numba-cuda's real compiler and launch code run.

It is not a GPU: it says nothing of speed or of races. Use it as `STAND_IN=1 pytest -m gpu`.
"""
