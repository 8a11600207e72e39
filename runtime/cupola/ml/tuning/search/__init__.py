"""The one Optuna search loop, for any function."""
