"""`tk.follow`: where the elements of a function's tensors go, found with no change to its code.

The function runs once on the real inputs, and then many times on random ones: the probes. After
each statement, the tensors that it names are copied. An element that equals an earlier element in
every run was moved from there; one that equals none was computed. So no operation needs a rule of
its own, and NumPy, torch and einops are all followed in the same way.

Read `runs.py` first. It directs the rest:

1. `recording.py` runs the function once, under `sys.settrace`. `statements.py` reads its source.
2. `probes.py` makes the random inputs, and `fingerprints.py` compares values across the runs.
3. `lineage.py` gives each element its origin.
4. `flow.py` draws the result, with `flow_colours.py` and `flow_words.py`.

`limits.py` says what is too large. Only `tk.follow` is public: these modules are private.
"""
