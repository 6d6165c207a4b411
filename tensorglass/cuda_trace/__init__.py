"""`tk.trace`: runs a learner's CUDA kernel thread by thread, and finds its faults."""
