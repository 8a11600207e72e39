"""Tunes a booster: its trials, AutoML and the final fit."""
