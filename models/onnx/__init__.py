"""ONNX files: translated to torch where their operators allow, and run by onnxruntime where not."""
