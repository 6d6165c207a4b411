"""The operations: each checks its arguments, makes a plan and hands it to the kernels."""
