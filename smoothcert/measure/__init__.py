"""Measurements by gradient or by search, on plain torch callables: attacks, the modulus, and training."""
