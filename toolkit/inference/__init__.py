"""ONNX models and pipelines: running them, and the order of their outputs."""
