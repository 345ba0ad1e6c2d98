"""Export a fitted model to torch or ONNX."""
