"""Graphs of ATen operators: the form into which .pt2 and ONNX files are read, and from which torch runs them."""
