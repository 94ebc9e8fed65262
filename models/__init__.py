"""Architectures, loaders that never execute an upload, and the tuned forward pass."""
