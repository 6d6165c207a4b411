"""Kernels between numbers and their decimal text."""
