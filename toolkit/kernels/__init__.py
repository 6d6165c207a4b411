"""Scalar rules, and the CPU and CUDA loops around them. Only this package imports Numba."""
