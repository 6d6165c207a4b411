"""`tk.diff`: where two models that should agree begin to differ.

Read diff.py first: it runs both models (runs.py) and matches their outputs. If those differ,
searching.py starts the search in search/, and says what that could not settle. first.py turns what
it found into a `First`, with its advice (advice.py) and both models' steps (step_text.py,
side_by_side.py). diff_report.py words the result, drift.py draws it, and mending.py writes a copy
with its outputs fixed. The modules are private.
"""
