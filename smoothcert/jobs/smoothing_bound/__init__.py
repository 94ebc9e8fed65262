"""The `smoothing_bound` job."""
