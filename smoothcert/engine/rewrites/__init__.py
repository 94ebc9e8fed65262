"""Changes to a model's graph that make it faster and leave its function as it was."""
