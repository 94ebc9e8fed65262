"""The `generator_bound` job."""
