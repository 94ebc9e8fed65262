"""The mathematics, on NumPy and SciPy alone: confidence, stopping, radii and limits."""
