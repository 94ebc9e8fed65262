"""XGBoost's own model files, run by XGBoost."""
