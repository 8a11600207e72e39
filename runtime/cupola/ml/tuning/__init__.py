"""Searches for settings with one Optuna loop, for any function and for boosters."""
