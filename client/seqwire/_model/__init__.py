"""ONNX models, uploaded or served."""
