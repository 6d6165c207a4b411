"""Looks inside a model while it runs: `tk.inspect`, `tk.audit` and `tk.diff`.

A runtime shows only a model's outputs. So these tools run it one node at a time, look at each
tensor, and drop it once no later node needs it. Read dataflow.py first, which has the model as
steps, and then capture.py, which runs them. graph.py answers questions about an ONNX graph
without running it, and int8_products.py works round a fault of ONNX Runtime.
torch_calls.py runs a torch module or function, and tells of each call that it makes.
record.py has a run as steps that can each be run again, for ONNX and torch alike. For torch it
is made by torch_record.py, with torch_steps.py and attention.py.

Each tool has a folder, with its report and its picture. All of the modules are private.
"""
