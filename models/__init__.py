"""Architectures, and loaders that never execute an upload."""
