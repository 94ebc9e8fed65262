"""Measurements on plain torch callables: noise, votes, modulus, attacks and training."""
