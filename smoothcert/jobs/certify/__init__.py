"""The `certify` job."""
