"""Generators G(z, y), brought to one input: each row is a latent, and then the number of its class."""
