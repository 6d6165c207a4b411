"""The operations: each checks its arguments, makes a plan and hands it to the kernels.

Read `cast.py` first; `split.py`, `cat.py`, `quantize.py` and `bits.py` have the same form. Each
asks `devices.py` where it runs, and that site gives it memory and kernels: `Host` for the CPU, or
`Gpu`. These modules are private. Their public names are offered by `toolkit` itself.
"""
