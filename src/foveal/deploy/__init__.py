"""Exports: one ONNX graph from pixels to objects, and the parity check that it must pass."""
