"""`tk.trace`: runs a learner's CUDA kernel thread by thread, with no GPU, and finds its faults.

Numba's CUDA compiler types the kernel. An interpreter then runs that typed code for each thread,
on arrays that log every access. Faults, costs and the picture are all read from that one log.

    compile     compiling, compile_errors, second_process
    run         launching, translating, stepping, cuda_calls, barriers, arithmetic, watched
    the log     records
    read it     faults, unwritten, costs
    show it     traces, drawing, bank_drawing

Read findings.py first: it calls each of these in turn. A new fault that shows in the accesses goes
in faults.py; one that ends the launch is raised where it happens, with `Thread.stopped`.
Only `trace` is public. The modules are private.
"""
