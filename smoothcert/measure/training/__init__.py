"""Training that can stop after any batch and go on elsewhere, to the same weights."""
