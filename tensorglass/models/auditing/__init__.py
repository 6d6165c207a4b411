"""`tk.audit`: runs a model in a narrower type, and finds by experiment what must stay wide.

Read audit.py first, and then subject.py, which says what the rest needs of a model.
onnx_subject.py provides that, and so does torch_subject.py, with the other torch_ files.

outcome.py compares a run with the original's. When that fails, search.py runs the model again with
parts of it wide: casts.py directs it for a plain cast, and schemes.py for weights with scales.
survey.py and narrowing.py measure single tensors. audit_report.py holds the result, wording.py
words it, and audit_chart.py draws it. The modules are private.
"""
