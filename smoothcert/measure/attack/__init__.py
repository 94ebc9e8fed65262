"""The search for the smallest perturbation that changes a class."""
