"""`tk.diff`: where two models that should agree begin to differ.

Read diff.py first: it runs both models and matches their outputs. If those differ, searching.py
starts the search in search/, and says what that could not settle. diff_report.py words the result,
drift.py draws it, and mending.py writes a copy with its outputs fixed. The modules are private.
"""
