"""Exports: one ONNX graph from pixels to objects, the runtimes that run it, and the gate that it must pass."""
