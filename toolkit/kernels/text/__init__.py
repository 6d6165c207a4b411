"""Kernels between numbers and their decimal text.

Both ways rest on one exact product of an integer and a power of ten. Read `parsing.py` first, and
`decimals.py` for that product. All of it is private.
"""
