"""`tk.follow`: where the elements of a function's tensors go, found with no change to its code.

The function runs once on the real inputs, and then many times on random ones: the probes. After
each statement, the tensors that it names are copied. An element that equals an earlier element in
every run was moved from there; one that equals none was computed. So no operation needs a rule of
its own, and NumPy, torch and einops are all followed in the same way.

Read `runs.py` first. It directs the rest:

1. `recording.py` runs the function once, under `sys.settrace`. `statements.py` reads its source,
   and `variables.py` its variables.
2. `probes.py` makes the random inputs, and `fingerprints.py` compares values across the runs.
3. `lineage.py` gives each element its origin, in the steps of `steps.py`. `operands.py` notes what
   each step read.

`flow.py` takes it from there:

4. `naming.py` names each step's axes, in the terms of `factors.py`. `moves.py` reads one move by
   the arithmetic of `digits.py`, and writes its einops pattern.
5. `cautions.py` finds the warnings. `regrouping.py` judges a reshape.
6. `flow_sheet.py` draws a short flow whole, and `flow_rows.py` folds a long one. Both use the other
   `flow_` modules.

`limits.py` says what is too large. Only `tk.follow` is public: these modules are private.
"""
