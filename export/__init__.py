"""From a checkpoint or another tool's model to a checked ONNX file.

Only `tracing.py` and `imported.py` import PyTorch.
"""
