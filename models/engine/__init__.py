"""The tuned forward pass: rewrites of a model that leave its function as it was, and the checks that they did."""

from smoothcert.models.engine.folding import fold

__all__ = ["fold"]
