"""Searching for settings: one Optuna loop, for any function and for boosters."""
