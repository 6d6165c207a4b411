"""`tk.audit`: what a narrower type would do to each of a model's tensors.

The model runs in its own types, and each tensor is narrowed by itself, so errors do not add up.
Read audit.py first. narrowing.py measures one tensor, audit_report.py words the result, and
audit_chart.py draws it. The modules are private.
"""
