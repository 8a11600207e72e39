"""Trains, tunes, scores and evaluates models, in this process or on a Spark session."""
