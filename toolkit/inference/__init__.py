"""Runs ONNX models, and keeps the names and the order of their outputs.

A run returns `Outputs`: a tuple in which every value has a name. Read outputs.py first. Then:

- model.py runs a model once. ports.py checks what it is fed, and runtime.py calls ONNX Runtime.
- infer.py adds fields and mini-batches.
- onnx_files.py reads a model's file, and onnx_graphs.py walks its graphs.
- pipeline.py prefetches batches. slots.py has its thread, and tensor_list.py its reused memory.

The modules are private. The public names are `tk.Model`, `tk.Outputs`, `tk.infer`, `tk.Pipeline`
and `tk.TensorList`.
"""
