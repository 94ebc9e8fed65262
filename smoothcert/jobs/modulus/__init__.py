"""The `modulus` job."""
