"""Runs the one Optuna search loop, for any function."""
