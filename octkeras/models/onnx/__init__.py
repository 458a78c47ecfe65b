"""Translating a Keras model to ONNX, and running the result."""
